// The menus, the pointer and the keyboard. Each changes the state, and the state sets the menus.
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const CLOSED = { layer: null, neuron: null };
const within = (value, count) => Math.min(Math.max(value, 0), count - 1);
const pairwise = () => data.criteria.filter((criterion) => criterion.pairwise);
const namesake = (choices, one) => choices.find((other) => other.name === one?.name);

function update(change) {
  Object.assign(state, change);
  if (!data.faults && state.shade === "faults") state.shade = "often";
  for (const button of root.querySelectorAll("[data-shade]")) {
    button.setAttribute("aria-pressed", button.dataset.shade === state.shade);
  }
  const title = data.faults ? "" : "No faults were simulated for this set";
  Object.assign(find('[data-shade="faults"]'), { disabled: !data.faults, title });
  find(".criterion").disabled = state.shade === "faults";
  refresh();
}

function fillMenu(selector, choices, chosen, choose) {
  const menu = find(selector);
  const words = (one) => (one.title ? `${one.name} (${one.title})` : one.name);
  menu.replaceChildren();
  for (const one of choices) make(menu, "option", { value: one ? one.name : "" }, one ? words(one) : "none");
  menu.selectedIndex = choices.indexOf(chosen);
  menu.parentElement.hidden = choices.length < (selector === ".criterion" ? 1 : 2);
  menu.onchange = () => choose(choices[menu.selectedIndex]);
}

// Another set keeps the criteria and, if it is of the same network, the open layer and neuron.
function showSet(set) {
  const shape = ({ layers }) => JSON.stringify(layers.map(({ name, width }) => [name, width]));
  if (shape(set) !== shape(data)) Object.assign(state, CLOSED);
  data = set;
  state.criterion = namesake(data.criteria, state.criterion) || data.criteria[0];
  state.links = namesake(pairwise(), state.links) || null;
  fillMenu(".criterion", data.criteria, state.criterion, (criterion) => update({ criterion }));
  fillMenu(".links", [...pairwise(), null], state.links, (links) => update({ links }));
  layOut();
  update({});
}

function focusLayer(l) {
  labels.forEach((label, at) => label.setAttribute("tabindex", at === l ? 0 : -1));
  labels[l].focus({ preventScroll: true });
}

// The panels keep to the foot of the screen. The page scrolls only if they would hide what was opened.
function openPanels(place) {
  const last = state.layer;
  update(place);
  if (state.layer === null) return last === null || focusLayer(last);
  focusLayer(state.layer);
  find(".panels").scrollTop = 0;
  const shown = state.neuron === null ? labels[state.layer] : marker;
  shown.scrollIntoView({ block: "nearest", inline: "nearest" });
  const free = window.innerHeight - find(".details").offsetHeight - 16;
  window.scrollBy(0, Math.max(shown.getBoundingClientRect().bottom - free, 0));
}

function target(event) {
  const layer = event.target.closest("[data-layer]"), neuron = event.target.dataset.neuron;
  return { layer: layer && Number(layer.dataset.layer), neuron: neuron === undefined ? null : Number(neuron) };
}

function onKey(event) {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  const step = STEPS[event.key], focused = target(event).layer;
  if (event.key === "Escape") {
    openPanels(CLOSED);
  } else if (step && event.target.closest(".cells")) {
    pickCell(within([...event.target.parentElement.children].indexOf(event.target) + sum(step), data.layers[state.layer].width));
  } else if (step && focused !== null) {
    const layer = within(focused + step[0], data.layers.length), from = focused === state.layer ? state.neuron : null;
    const neuron = from === null && !step[1] ? null : within(from === null ? 0 : from + step[1], data.layers[layer].width);
    openPanels({ layer, neuron });
  } else if ((event.key === "Enter" || event.key === " ") && focused !== null) {
    openPanels({ layer: focused, neuron: focused === state.layer ? state.neuron : null });
  } else {
    return;
  }
  event.preventDefault();
}

function explainNeuron(event) {
  const { layer, neuron } = target(event);
  if (neuron === null) return;
  const shade = shading(), figures = shade.value(layer, neuron) === null ? shade.none : shade.words(layer, neuron);
  event.target.replaceChildren();
  make(event.target, "title", {}, `${data.layers[layer].name}[${neuron}]: ${figures}`);
}

// Whether the neurons differ enough to be worth a first look. Under nc:0 nearly every channel is always on.
function varies(criterion) {
  const hits = criterion.neurons.flatMap((table) => (table ? table[2] : []));
  return sum(hits) < 0.85 * most(hits) * hits.length;
}

function start() {
  state.criterion = data.criteria.find(varies);
  state.links = pairwise().find(({ links }) => links.some((part) => part.covered)) || pairwise()[0];
  fillMenu(".set", sets, data, showSet);
  showSet(data);
  for (const button of root.querySelectorAll("[data-shade]")) {
    button.addEventListener("click", () => update({ shade: button.dataset.shade }));
  }
  svg.addEventListener("click", (event) => openPanels(target(event)));
  svg.addEventListener("mouseover", explainNeuron);
  root.addEventListener("keydown", onKey);
  find(".close").addEventListener("click", () => openPanels(CLOSED));
  find(".spread").addEventListener("change", () => showSet(data));
  let laidOutFor = find(".canvas").clientWidth;
  window.addEventListener("resize", () => {
    if (laidOutFor !== find(".canvas").clientWidth) showSet(data);
    laidOutFor = find(".canvas").clientWidth;
  });
}
