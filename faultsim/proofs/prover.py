"""Tries the proofs in order of cost. They go on for as long as the work lasts."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from faultsim.base.arrays import Array
from faultsim.detection.observation import Label, Observation
from faultsim.detection.proofs import UNTESTABLE, Proofs, Reason
from faultsim.engines import edits
from faultsim.engines.tensor.threads import torch_threads
from faultsim.faults.fault_list import Effect, FaultList
from faultsim.graph import Graph
from faultsim.proofs import effects, intervals, relaxation
from faultsim.proofs.gains import Gains
from faultsim.proofs.network import Box, Network
from faultsim.proofs.probes import Claim, Probes
from faultsim.proofs.work import Work

NO_BIT = "changes no stored bit"
CONSTANT = "the site is constant at the stuck value"
NO_VALUE = "changes no activation"
UNREACHABLE = "cannot reach the output"
TOO_SMALL = "its exact effect is under half of what a detection needs"
NO_INPUT = "no input satisfies the conditions of a detection"

_BATCH_WORK = 0.1  # of bounding the effects of one batch of faults
_CLIMB_WORK = 0.05  # of trying to refute one claim
_CLAIMS = 64  # the most that the solver is asked about
_FAULTS = 256  # the same
_GIVE_UP = 3  # unanswered questions of one kind


def prove(
    graph: Graph,
    faults: FaultList,
    low: Array,
    high: Array,
    *,
    observe: Observation,
    threshold: float,
    work: Work,
) -> Proofs:
    """The faults that no input from `low` to `high` detects."""
    with torch_threads(1):
        start = intervals.input_box(low, high)
        prover = _Prover(graph, faults, start, isinstance(observe, Label), threshold, work)
        prover.by_bounds("interval bounds")
        for stage in (prover.by_relaxation, prover.by_flat_neurons, prover.by_solving):
            if graph.input in prover.boxes and prover.open.any() and not work.over():
                stage()
    return Proofs.of(len(faults), prover.found)


class _Prover:
    def __init__(
        self,
        graph: Graph,
        faults: FaultList,
        start: Box,
        label: bool,
        threshold: float,
        work: Work,
    ) -> None:
        self.graph = graph
        self.faults = faults
        self.start = start
        self.label = label
        self.threshold = threshold
        self.work = work
        self.found: list[tuple[Reason, Array]] = []
        self.open = np.ones(len(faults), bool)
        self.bounds = np.full(len(faults), np.inf)
        # What it took to ask whether a neuron leaves a flat part, by its input tensor, position and level.
        self.claim_work: dict[tuple[str, int, float], float] = {}
        self.network = Network(graph)
        self.boxes = intervals.propagate(self.network, start)
        # Bounds cannot tell 0 from -0, and a division that may be by zero can.
        if any(n.attrs.get("fn") in ("div", "pow") and n.output not in self.boxes for n in graph.nodes):
            self.boxes = {}

    @cached_property
    def probes(self) -> Probes:
        return Probes(self.network, self.start)

    @cached_property
    def share(self) -> float:
        """The part of the threshold that an unrounded result may use. The rest is left to rounding.

        Worst-case rounding, carried through a real network, exceeds any guard. So this one allowance is
        measured, and is never less than a float32 step at the largest value that may be observed.
        """
        observed = self.graph.scores if self.label else self.graph.output
        if not self.threshold or observed not in self.boxes:
            return 0.0
        step = float(self.boxes[observed].magnitude.max()) * intervals.ROUNDING / 2
        rounding = max(self.probes.rounding(observed), step)
        return max(min(0.5, 1 - 16 * rounding / self.threshold), 0.0)

    def by_bounds(self, method: str) -> None:
        # A new label needs the difference of two scores to go from the threshold to minus the threshold.
        needed = self.threshold * (2 if self.label else 1)
        for masks in (True, False):
            positions = np.flatnonzero(self.open)
            if not len(positions):
                return
            gains = Gains(self.network, self.boxes, label=self.label, masks=masks)
            faults = self.faults[positions]
            for turn, part in enumerate(effects.batches(faults)):
                if turn and self.work.over():
                    return
                if turn:
                    self.work.spend(_BATCH_WORK)
                batch = faults[part]
                at = positions[part]
                alters, moves, bound = effects.bound_effects(self.graph, self.boxes, gains, batch)
                self.bounds[at] = np.minimum(self.bounds[at], bound)
                self._record(at[~alters], NO_BIT)
                stuck = _all_rows(batch, _stuck_activations(batch))
                self._record(at[~moves & stuck], f"{CONSTANT} ({method})")
                self._record(at[~moves], f"{NO_VALUE} ({method})")
                self._record(at[bound == 0], f"{UNREACHABLE} ({method})")
                if ((bound > 0) & (bound < needed)).any():
                    self._record(at[bound < needed * self.share], f"{TOO_SMALL} ({method})")
            if not gains.masked:
                return

    def by_relaxation(self) -> None:
        before = self.boxes
        self.boxes = relaxation.tighten(self.network, before, self.work)
        if any(not all(map(np.array_equal, box[:2], self.boxes[name][:2])) for name, box in before.items()):
            self.by_bounds("linear bounds")

    def by_flat_neurons(self) -> None:
        from faultsim.proofs import questions
        from faultsim.proofs.program import Answer

        proved = False
        unanswered = 0
        for _, claim in zip(range(_CLAIMS), self._claims(), strict=False):
            if self.work.over() or unanswered == _GIVE_UP:
                break
            self.work.spend(_CLIMB_WORK)
            before = self.work.spent
            answer = None
            for program, variables in questions.tails(self.network, self.boxes, claim.tensor):
                if answer is None and self.probes.refutes(claim):
                    break
                variable = int(variables[claim.position])
                question = questions.can_exceed(program, variable, claim.sign, claim.level)
                answer = question.solve(self.work, towards={variable: claim.sign})
                if answer is not Answer.possible:
                    break
            self.claim_work[claim.tensor, claim.position, claim.sign * claim.level] = self.work.spent - before
            unanswered += answer is Answer.unknown
            if answer is Answer.impossible:
                proved = True
                box = self.boxes[claim.tensor]
                ends = [box.low.clone(), box.high.clone()]
                level = claim.sign * (claim.level - program.margin / 2)
                ends[claim.sign > 0].numpy().flat[claim.position] = level
                tighter = {**self.boxes, claim.tensor: Box(ends[0].minimum(ends[1]), ends[1], box.slack)}
                self.boxes = intervals.propagate(self.network, self.start, intervals.within(tighter))
        if proved:
            self.by_bounds("MILP")

    def by_solving(self) -> None:
        from faultsim.proofs import questions
        from faultsim.proofs.program import Answer, TooLargeError

        if not questions.is_small(self.network, self.boxes, label=self.label):
            return
        weights = np.array([site.kind == "weight" for site in self.faults.sites])[self.faults.rows["site"]]
        positions = np.flatnonzero(
            self.open & _all_rows(self.faults, weights | _stuck_activations(self.faults))
        )
        positions = positions[np.argsort(self.bounds[positions], kind="stable")[:_FAULTS]]
        if len(positions):
            seen = self.probes.detected(self.faults[positions], label=self.label, threshold=self.threshold)
            positions = positions[~seen]
        unanswered = 0
        for position in positions.tolist():
            if self.work.over() or unanswered == _GIVE_UP:
                break
            fault = self.faults[position]
            if self._work_to_excite(fault) > self.work.left:
                continue
            try:
                program = questions.detection(
                    self.network, self.boxes, fault, label=self.label, threshold=self.threshold
                )
            except TooLargeError:
                continue
            answer = program.solve(self.work)
            unanswered += answer is Answer.unknown
            if answer is Answer.impossible:
                self._record(np.array([position]), f"{NO_INPUT} (MILP)")

    def _work_to_excite(self, fault: FaultList) -> float:
        """For one neuron that is stuck at a flat part: what the solver spent on whether it can leave it.

        The question of a detection includes that one, and the solver cannot be stopped by its count of work.
        """
        row = fault.rows[0]
        node = self.network.nodes.get(fault.sites[row["site"]].name)
        if node is None or node.attrs.get("fn") != "clip" or len(fault.rows) > 1 or row["stars"]:
            return 0.0
        place = edits.graph_positions(self.graph.tensors[node.output], fault.rows["offset"])[0]
        return self.claim_work.get((node.inputs[0], int(place), float(row["value"])), 0.0)

    def _claims(self) -> Iterator[Claim]:
        """Neurons that no probe moves: those that open faults name, or any if those faults name weights."""
        faults = self.faults[self.open]
        graph = self.graph
        named = {site.name: faults.rows[group] for site, group in edits.by_site(faults)}
        everywhere = any(name in graph.weights for name in named)
        for node in graph.nodes:
            name = node.output
            tensor = graph.tensors[node.output]
            if node.attrs.get("fn") != "clip" or name not in self.boxes or not (everywhere or name in named):
                continue
            if tensor.size > 16 * _CLAIMS or tensor.integer or self.work.over():
                continue
            places = np.arange(tensor.size)
            if not everywhere:
                places = np.unique(
                    edits.graph_positions(tensor, edits.elements(named[name], tensor.file_shape)[1])
                )
            source = node.inputs[0]
            seen = self.probes.values(source)
            for sign, level in ((1.0, node.attrs["a"]), (-1.0, -node.attrs["b"])):
                bound = sign * self.boxes[source][sign > 0].numpy().ravel()
                doubtful = ((sign * seen).max(axis=0) <= level) & (bound > level)
                yield from (Claim(source, int(place), sign, level) for place in places[doubtful[places]])

    def _record(self, positions: Array, reason: str) -> None:
        fresh = positions[self.open[positions]]
        self.open[fresh] = False
        self.found.append((Reason(UNTESTABLE, reason), fresh))


def _stuck_activations(faults: FaultList) -> Array:
    activation = np.array([site.kind == "activation" for site in faults.sites])
    return activation[faults.rows["site"]] & (faults.rows["effect"] == Effect.stuck)


def _all_rows(faults: FaultList, holds: Array) -> Array:
    return np.logical_and.reduceat(holds, faults.starts[:-1])
