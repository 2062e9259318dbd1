"""Ready-made fault lists. `make_faults` reaches them all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np

from faultsim.base import dtypes
from faultsim.base.arrays import Array
from faultsim.errors import FaultError, suggestion
from faultsim.faults.fault_list import ENDLESS, Effect, FaultList
from faultsim.faults.population import HEAD_STARS, Block, Population, channel_stars, has_heads
from faultsim.interface import BaseSimulator
from faultsim.io.text import as_share
from faultsim.model import Model, ModelInfo, Patterns, Site
from faultsim.simulator import Simulator

Source = BaseSimulator | ModelInfo
Ways = tuple[tuple[tuple[Effect, float], ...], ...]

WEIGHT_ROLES = {
    "weight-bits": "kernel",
    "bias-bits": "bias",
    "norm-bits": "norm",
    "constant-bits": "constant",
}
STUCK_PRESETS = ("stuck-at", "elements")
_ACTIVATION_BITS = ("activation-bits", "channel-bits")
PIN_EFFECTS = {"mac-gates": Effect.stuck, "mac-transitions": Effect.slow}
HARDWARE_KINDS = {"pe-registers": "register", **dict.fromkeys(PIN_EFFECTS, "gate"), "buffer-bits": "buffer"}
PRESETS = (*STUCK_PRESETS, *_ACTIVATION_BITS, *WEIGHT_ROLES, *HARDWARE_KINDS)
DEFAULT_HIGH = 6.0  # the ceiling of ReLU6, the usual way to bound a ReLU in hardware
_ELEMENTS_AT_ONCE = 2**25


@dataclass(frozen=True)
class Scope:
    """What narrows a preset down, and where its stuck values come from. See `make_faults`."""

    layers: Sequence[str] | None = None
    data: Patterns | None = None
    high: float | None = None
    values: Sequence[float] | None = None
    bits: Sequence[int] | None = None
    effects: Sequence[str] | None = None


def make_faults(
    source: Source,
    preset: str | Sequence[str] | None = None,
    *,
    layers: Sequence[str] | None = None,
    data: Patterns | None = None,
    high: float | None = None,
    values: Sequence[float] | None = None,
    bits: Sequence[int] | None = None,
    effects: Sequence[str] | None = None,
    sample: int | None = None,
    multiple: float | str | None = None,
    same_element: bool = False,
    lanes: int | None = None,
    seed: int = 0,
) -> FaultList:
    """The faults of one or more presets, for a model or a simulator.

    preset: "stuck-at" (neurons, channels and attention heads), "elements", "activation-bits",
        "channel-bits", "weight-bits", "bias-bits", "norm-bits" or "constant-bits". On hardware also
        "pe-registers", "mac-gates", "mac-transitions" or "buffer-bits". See `default_preset`.
    layers: only these tensors, layers, registers or cell types. Wildcards work.
    data, high: an unbounded activation is stuck at `high`, else at its extreme on the data, else at 6.
    values: the stuck values for every layer, in place of the ends of its range.
    bits, effects: only these bits, and any of "flip" (the default), "bit0" and "bit1". The default
        for the hardware's bits is the last two.
    sample: this many faults, drawn at random.
    multiple: `sample` multiple faults. Each takes this many neurons or bits from every preset or, below 1,
        this share of them, such as 1e-5 or "0.001%". With `same_element`, its bits are those of one stored
        value. A share holds on average, and one of less than a single neuron or bit is refused.
    lanes: the faults of an accelerator that computes channel c of every layer on lane c % `lanes`.
    """
    if sample is not None and sample < 1:
        raise FaultError(f"a sample needs at least 1 fault, not {sample}")
    if seed < 0:
        raise FaultError(f"the seed must be 0 or more, not {seed}")
    if same_element and multiple is None:
        raise FaultError("bits in the same element make a multiple fault: say how many bits it takes")
    preset = default_preset(source) if preset is None else preset
    parts = populations(source, preset, Scope(layers, data, high, values, bits, effects))
    rng = np.random.default_rng(seed)
    if lanes is not None:
        if multiple is not None:
            raise FaultError(
                "a lane's fault is a multiple fault already: ask for lanes or for multiple faults"
            )
        faults = FaultList.join([_lanes(part, lanes) for part in parts])
        if sample is not None and sample < len(faults):
            raise FaultError(
                f"a sample of broken lanes has no fresh faults to be judged on: take all {len(faults):,}, "
                "or narrow them down by bits or effects"
            )
        return faults
    if multiple is None:
        return union(parts).faults(sample, seed)
    each = size_of_multiple(multiple)
    if sample is None:
        raise FaultError("multiple faults are drawn at random: give the size of the sample")
    for pair in (STUCK_PRESETS, _ACTIVATION_BITS):
        if set(pair) <= set(preset):
            raise FaultError(
                f"a multiple fault of {' and '.join(pair)} could take one place twice: choose one"
            )
    counts = [part.sizes(sample, each, rng, same_place=same_element) for part in parts]
    rows = [part.draw(own, rng, same_place=same_element) for part, own in zip(parts, counts, strict=True)]
    owners = np.concatenate([np.repeat(np.arange(sample), own) for own in counts])
    in_order = np.concatenate(rows)[np.argsort(owners, kind="stable")]
    return replace(FaultList.from_rows(parts[0].model, in_order, np.bincount(owners)), sample_of=ENDLESS)


def size_of_multiple(multiple: float | str) -> float:
    """A count of parts, or a share below 1."""
    size = as_share(multiple)
    in_per_cent = isinstance(multiple, str) and "%" in multiple
    if not (0 < size < 1 or (1 <= size < math.inf and not size % 1 and not in_per_cent)):
        raise FaultError(f"a multiple fault takes a whole number of parts or a share below 1, not {multiple}")
    return size


def default_preset(source: Source) -> str:
    """The gates of the model's hardware, else its registers, else the network's own stuck-at faults."""
    hardware = (source.model if isinstance(source, BaseSimulator) else source).hardware
    if hardware is None:
        return "stuck-at"
    return "mac-gates" if hardware.mac else "pe-registers"


def whole_of(sample: FaultList, model: ModelInfo) -> Population | None:
    """What a random sample of an accelerator's whole presets was drawn from. None for any other list."""
    if not sample.sample_of or not sample.in_hardware().all():
        return None
    usable = [name for name in HARDWARE_KINDS if _sites(model, name, None)]
    parts = dict(zip(usable, populations(model, usable, Scope()), strict=True))
    kinds = np.array([site.kind for site in sample.sites])[sample.rows["site"]]
    firsts = {}
    for name in usable:
        own = kinds == HARDWARE_KINDS[name]
        if name in PIN_EFFECTS:
            own &= sample.rows["effect"] == PIN_EFFECTS[name]
        if own.any():
            firsts[name] = int(own.argmax())
    if sum(parts[name].size for name in firsts) != sample.sample_of:
        return None
    return union([parts[name] for name in sorted(firsts, key=firsts.__getitem__)])


def sizes(model: ModelInfo) -> dict[str, int]:
    """The number of faults in each preset that the model has tensors for."""
    usable = [name for name in PRESETS if _sites(model, name, None)]
    return {name: part.size for name, part in zip(usable, populations(model, usable, Scope()), strict=True)}


def populations(source: Source, preset: str | Sequence[str], scope: Scope) -> list[Population]:
    """The faults of each preset, not yet enumerated."""
    model = source.model if isinstance(source, BaseSimulator) else source
    names = [preset] if isinstance(preset, str) else list(dict.fromkeys(preset))
    for name in names or [""]:
        if name not in PRESETS:
            raise FaultError(
                f"the preset {name!r} is not one of {', '.join(PRESETS)}.{suggestion(name, PRESETS)}"
            )
    stuck = [name in (*STUCK_PRESETS, *PIN_EFFECTS) for name in names]
    if all(stuck) and (scope.bits is not None or scope.effects is not None):
        raise FaultError(f"{names[0]!r} has no bits or effects to choose: those are for the presets of bits")
    if not any(stuck) and (scope.values is not None or scope.high is not None):
        raise FaultError(f"{names[0]!r} has no stuck values to choose: those are for stuck-at and elements")
    parts = [Population(model, _blocks(source, model, name, scope)) for name in names]
    widest = max(dtypes.bit_width(block.site.dtype) for part in parts for block in part.blocks)
    if missing := [bit for bit in scope.bits or () if bit not in range(widest)]:
        raise FaultError(f"these tensors have bits 0 to {widest - 1}, so there is no bit {missing[0]}")
    return parts


def union(parts: Sequence[Population]) -> Population:
    """Presets end to end. Where they coincide, as neurons and elements of a dense layer do, once."""
    return Population(parts[0].model, tuple(dict.fromkeys(block for part in parts for block in part.blocks)))


def _sites(model: ModelInfo, preset: str, layers: Sequence[str] | None) -> list[Site]:
    if kind := HARDWARE_KINDS.get(preset):
        sites = select(model, [s for s in model.sites.values() if s.kind == kind], kind, layers)
        return [site for site in sites if site.can_be_slow or PIN_EFFECTS.get(preset) != Effect.slow]
    if preset not in WEIGHT_ROLES:
        return select(model, neuron_sites(model), "activation", layers)
    usual = [s for s in model.sites.values() if s.kind == "weight" and s.role == WEIGHT_ROLES[preset]]
    return select(model, usual, "weight", layers)


def _blocks(source: Source, model: ModelInfo, preset: str, scope: Scope) -> tuple[Block, ...]:
    if preset in HARDWARE_KINDS and model.hardware is None:
        raise FaultError(f"the preset {preset!r} needs a description of the hardware (--hardware)")
    if preset in PIN_EFFECTS and model.hardware and model.hardware.mac is None:
        raise FaultError(f"the preset {preset!r} needs a netlist, and the description has no [mac]")
    sites = _sites(model, preset, scope.layers)
    if not sites:
        raise FaultError(f"{model.name} has no tensor for the preset {preset!r}")
    if preset in PIN_EFFECTS:
        levels = (0, 1) if scope.values is None else dict.fromkeys(scope.values)
        ways: list[Ways] = [(tuple((PIN_EFFECTS[preset], float(level)) for level in levels),)] * len(sites)
    elif preset not in STUCK_PRESETS:
        kinds = [(dtypes.bit_width(site.dtype), site.in_hardware) for site in sites]
        by_kind = {(width, hard): _bit_ways(width, scope, in_hardware=hard) for width, hard in set(kinds)}
        ways = [by_kind[kind] for kind in kinds]
    else:
        ends: Sequence[Sequence[float]] = (
            stuck_values(source, sites, data=scope.data, high=scope.high)
            if scope.values is None
            else [list(dict.fromkeys(scope.values))] * len(sites)
        )
        ways = [(tuple((Effect.stuck, float(value)) for value in values),) for values in ends]
    whole = preset in ("stuck-at", "channel-bits")
    blocks = tuple(
        Block(site, channel_stars(site) if whole else 0, site_ways)
        for site, site_ways in zip(sites, ways, strict=True)
        if site_ways and site_ways[0]
    )
    if preset == "stuck-at":
        heads = {site.name for site in head_sites(model)}
        blocks += tuple(replace(block, stars=HEAD_STARS) for block in blocks if block.site.name in heads)
    if not blocks:
        top = max(dtypes.bit_width(site.dtype) for site in sites) - 1
        raise FaultError(f"no fault of {preset!r} has the chosen values, effects or bits (0 to {top})")
    return blocks


def _bit_ways(width: int, scope: Scope, *, in_hardware: bool) -> Ways:
    usual = ["bit0", "bit1"] if in_hardware else ["flip"]
    named = [scope.effects] if isinstance(scope.effects, str) else scope.effects
    effects = list(dict.fromkeys(usual if named is None else named))
    if unknown := [name for name in effects if name not in ("flip", "bit0", "bit1")]:
        raise FaultError(f"the effect {unknown[0]!r} is not one of flip, bit0, bit1")
    bits = [bit for bit in range(width) if scope.bits is None or bit in scope.bits]
    return tuple(tuple((Effect[name], float(bit)) for name in effects) for bit in bits)


def _lanes(population: Population, lanes: int) -> FaultList:
    """For each lane that has a channel, one fault for each way to fail: low, high, or a bit's effect."""
    if lanes < 1:
        raise FaultError(f"an accelerator needs at least 1 lane, not {lanes}")
    channels = [
        block for block in population.blocks if not (has_heads(block.site) and block.stars == HEAD_STARS)
    ]
    population = replace(population, blocks=tuple(channels))
    if any(
        block.stars != channel_stars(block.site) or block.site.kind != "activation"
        for block in population.blocks
    ):
        raise FaultError("a lane corrupts whole channels: use the preset stuck-at or channel-bits")
    numbers: Array = np.arange(population.size)
    owners = np.searchsorted(population.starts(), numbers, side="right") - 1
    ways = np.array([block.size // block.places for block in population.blocks])
    channel, way = np.divmod(numbers - population.starts()[owners], ways[owners])
    fault = channel % min(lanes, population.size) * ways.max() + way
    sizes = np.unique(fault, return_counts=True)[1]
    return FaultList.from_rows(population.model, population.rows(np.argsort(fault, kind="stable")), sizes)


def neuron_sites(model: ModelInfo) -> list[Site]:
    """The outputs of the activation functions, and attention's products of two activations.

    A network with no activation function gets its hidden layers with weights, or else all that it computes.
    """
    computed = [site for site in model.sites.values() if site.kind == "activation" and site.role != "input"]
    weighted = {site.layer for site in model.sites.values() if site.role == "kernel"}
    layers = [site.name for site in computed if site.name in weighted]
    chosen = {site.name for site in computed if site.bounds} or set(layers[:-1] or layers)
    products = (site for site in computed if site.role == "matmul" and site.name != model.scores)
    chosen |= {site.name for site in products if site.name not in weighted or len(site.sources) > 1}
    sites = [site for site in computed if site.name in chosen]
    return sites or computed or [site for site in model.sites.values() if site.kind == "activation"]


def head_sites(model: ModelInfo) -> list[Site]:
    """What the heads of each attention put out. Their scores, which go on to a softmax, are left out."""
    scores = set[str]()
    for site in reversed(list(model.sites.values())):
        if site.role in ("softmax", "qsoftmax") or (site.name in scores and site.role != "matmul"):
            scores.update(site.sources)
    return [site for site in neuron_sites(model) if has_heads(site) and site.name not in scores]


def select(model: ModelInfo, usual: Sequence[Site], kind: str, layers: Sequence[str] | None) -> list[Site]:
    """The `usual` sites that `layers` name: in full, by a wildcard, by their layer, or by a dotted prefix.

    A full name may also be that of any other site of this kind.
    """
    if layers is None:
        return list(usual)
    chosen: set[str] = set()
    for name in [layers] if isinstance(layers, str) else layers:
        if (name in model.sites or name in model.aliases) and model.site(name).kind == kind:
            chosen.add(model.site(name).name)
            continue
        found = {site.name for site in usual if _matches(site, name, model)}
        if not found:
            hint = suggestion(name, [site.name for site in usual]) or " `atpg inspect` lists the names."
            raise FaultError(f"no {kind} of this preset is in the layer {name!r}.{hint}")
        chosen |= found
    return [site for site in model.sites.values() if site.name in chosen]


def _matches(site: Site, name: str, model: ModelInfo) -> bool:
    names = [site.name, *(alias for alias, own in model.aliases.items() if own == site.name)]
    if name == site.layer or any(one.startswith((f"{name}.", f"{name}/")) for one in names):
        return True
    return name not in model.sites and any(fnmatchcase(one, name) for one in (*names, site.layer))


def stuck_values(
    source: Source,
    sites: Sequence[Site],
    *,
    data: Patterns | None = None,
    high: float | None = None,
) -> list[tuple[float, float]]:
    """Each site's low and high value: the ends of its range, within what its type can hold.

    An unbounded end is -`high` or `high`, else the layer's extreme on the data, else `DEFAULT_HIGH`.
    """
    if high is not None and not 0 < high < math.inf:
        raise FaultError(f"the high stuck value must be a finite number above 0, not {high}")
    spans = [_span(site) for site in sites]
    open_sites = [site for site, span in zip(sites, spans, strict=True) if not np.isfinite(span).all()]
    measured = extremes(source, open_sites, data) if open_sites and data is not None and high is None else {}
    # Three digits, so that the list does not depend on the last bits of one engine's arithmetic.
    seen = {name: (float(f"{least:.3g}"), float(f"{most:.3g}")) for name, (least, most) in measured.items()}
    values = []
    for site, (bottom, top) in zip(sites, spans, strict=True):
        reach = high or DEFAULT_HIGH
        for least, most in (
            seen.get(site.name, (math.nan, math.nan)),
            (-reach, reach),
            (top - reach, bottom + reach),
        ):
            ends = (bottom if math.isfinite(bottom) else least, top if math.isfinite(top) else most)
            if ends[0] < ends[1]:  # else the data never moved this layer, or the range lies beyond `reach`
                break
        values.append(ends if bottom < top else (bottom, top))
    return values


def _span(site: Site) -> tuple[float, float]:
    low, high = site.bounds or (-math.inf, math.inf)
    if "int" not in site.dtype:
        return low, high
    least, most = dtypes.integer_range(site.dtype)
    return float(np.ceil(max(low, least))), float(np.floor(min(high, most)))


def extremes(source: Source, sites: Sequence[Site], data: Patterns) -> dict[str, tuple[float, float]]:
    """The least and the largest finite value of each of these activations on the data."""
    simulator = _simulator(source)
    patterns = simulator.model.check_patterns(data)
    names = [site.name for site in sites]
    step = max(_ELEMENTS_AT_ONCE // sum(site.size for site in sites), 1)
    low: Array = np.full(len(names), np.inf)
    high: Array = -low
    for start in range(0, len(patterns), step):
        values = simulator.activations(patterns[start : start + step], names)
        for n, name in enumerate(names):
            finite = np.isfinite(values[name])
            low[n] = values[name].min(initial=low[n], where=finite)
            high[n] = values[name].max(initial=high[n], where=finite)
    return {name: (float(low[n]), float(high[n])) for n, name in enumerate(names)}


def _simulator(source: Source) -> BaseSimulator:
    if isinstance(source, BaseSimulator):
        return source
    if not isinstance(source, Model):
        raise FaultError("stuck values from data need a simulator, or a model with its weights")
    return Simulator(source)
