"""What the phases of a search share: all the patterns tried, and the best set among them."""

from dataclasses import dataclass, fields, replace

import numpy as np

from atpg.compaction.covers import best_subset, completed_cover, minimum_cover
from atpg.generators.base import starts
from atpg.generators.base.budget import BLOCK, Budget
from atpg.generators.base.search import Search
from atpg.generators.search.dropping import FaultDropping
from atpg.generators.steering import ties
from atpg.generators.steering.aiming import Goals
from atpg.generators.steering.evolution import WIDTH, Evolution
from atpg.generators.steering.excitation import Excitation
from atpg.generators.steering.gradients import Steering, StepPlan
from atpg.generators.steering.strength import HUGE, SURE, strengths
from faultsim.base.arrays import Array
from faultsim.detection.matrix import DetectionMatrix

_KEPT = 192  # trials, beyond those of the best set
_COVER_WORK = 0.02
_WATCHED_RESPONSES = 2**23


@dataclass(frozen=True, eq=False)
class Trials:
    """One entry, or one row of faults, for each pattern. These guide the search: they are no verdict.

    tops: the good network's label. usable: the pattern may be delivered.
    strength: the fault's effect, as a multiple of the least that detects it.
    level, drive: see `Excitation.measure`.
    """

    patterns: Array
    tops: Array
    usable: Array
    strength: Array
    level: Array
    drive: Array

    @classmethod
    def of(cls, search: Search, excitation: Excitation, values: Array, dropping: FaultDropping) -> "Trials":
        """Dropped faults are not simulated, and are taken to be detected."""
        patterns = search.space.snap(values)
        problem = search.problem
        live = dropping.live
        usable = problem.usable(problem.deliverable(patterns))
        strength, level, drive = np.full((3, len(patterns), len(problem.faults)), HUGE, np.float32)
        tensors = search.activations(patterns, excitation.tensors(live))
        for n in range(len(patterns)):
            level[n, live], drive[n, live] = excitation.measure(tensors, np.full(len(live), n), live)
        strength[:, live] = strengths(search, patterns, problem.faults[live])
        return cls(patterns, search.scores(patterns).argmax(axis=1), usable, strength, level, drive)

    @classmethod
    def none(cls, search: Search) -> "Trials":
        rows = np.zeros((0, len(search.problem.faults)), np.float32)
        return cls(
            np.zeros((0, search.size), np.float32), np.zeros(0, int), np.zeros(0, bool), rows, rows, rows
        )

    def __len__(self) -> int:
        return len(self.patterns)

    def __getitem__(self, which: Array | slice) -> "Trials":
        return Trials(*(getattr(self, column.name)[which] for column in fields(self)))

    def __add__(self, other: "Trials") -> "Trials":
        return Trials(
            *(np.concatenate([getattr(self, c.name), getattr(other, c.name)]) for c in fields(self))
        )

    @property
    def hits(self) -> Array:
        """bool [pattern, fault]."""
        return (self.strength >= SURE) & self.usable[:, None]

    def closeness(self) -> Array:
        """[pattern, fault]: higher where less change should make the pattern detect the fault.

        Best is some effect, then a neuron that is nearly excited, and last an excited one with no effect.
        """
        silent = np.maximum(self.drive - self.drive.max(axis=0), -4.0) - 2
        effect = np.log(np.clip(self.strength, 1e-3, 1e3)) / 1.5
        return np.where((self.level > 0) | (self.strength > 0), effect, silent) - 3.0 * ~self.usable[:, None]


class Shortlist:
    """found: bool [fault], some usable pattern detects it. best: the positions in `trials` of the best set.

    batch, width: how many patterns to simulate, and to steer, at once.
    tying: whether ties between the classes help. step_scale: below 1 while steered patterns are not admitted.
    """

    def __init__(self, search: Search, *, gradients: bool) -> None:
        self.search = search
        budget = search.budget
        sample = starts.varied(search, min(2 * BLOCK, search.batch))
        self._excitation = Excitation(search, sample)
        steering = Steering(search, self._excitation, sample) if gradients else None
        self._steering = (
            steering if steering and steering.has_gradient else Evolution(search, self._excitation, sample)
        )
        self.tying = search.by_label or search.outputs_are_probabilities(sample)
        self.trials = Trials.none(search)
        self.found = np.zeros(len(search.problem.faults), bool)
        self.best = np.zeros(0, int)
        self._dropping = FaultDropping(search.problem)
        self._confirmed = b""
        self.step_scale = 1.0
        width = min(_steering_width(budget), search.batch)
        self.batch = min(max(width, BLOCK), search.batch)
        self.width = width if self._steering is steering else WIDTH
        watched = 10 * budget.pass_cost(self.width) / budget.fault_cost(self.width)
        self._watched = max(
            int(min(watched, 256, _WATCHED_RESPONSES / self.width / search.model.score_count)), 1
        )

    def try_out(self, patterns: Array) -> Trials:
        """Simulate patterns and remember them. Faults that nearly all patterns detect are dropped."""
        new = Trials.of(self.search, self._excitation, patterns, self._dropping)
        self.trials += new
        self.found = self.found | new.hits.any(axis=0)
        self._dropping.drop_easy(self.trials.hits[self.trials.usable])
        return new

    def improve(self, patterns: Array, goals: Goals, plan: StepPlan) -> Trials:
        """Steer patterns and try them out. Only the most urgent goals are watched on the way."""
        faults, first = np.unique(goals.fault, return_index=True)
        watched = np.isin(goals.fault, faults[np.argsort(first)[: self._watched]])
        # Another label would lose some of the faults that are not watched.
        free = ~np.isin(np.arange(len(patterns)), goals.pattern[~watched])
        plan = replace(plan, free=free, rate=plan.rate * self.step_scale)
        new = self.try_out(self._steering.steer(patterns, goals[watched], plan))
        if self.search.problem.admit:
            self.step_scale = float(np.clip(self.step_scale * (0.4 + new.usable.mean()), 0.02, 1.0))
        return new

    def choose(self, working: Trials | None = None) -> None:
        """`pick_best`, and then take back the dropped faults that the best set misses after all."""
        search = self.search
        former = self.trials[self.best]
        self.pick_best(working)
        while len(missed := self._wrongly_dropped()):
            for some in filter(None, (self.trials, former, working)):
                some.strength[:, missed] = strengths(search, some.patterns, search.problem.faults[missed])
            self._dropping.take_back(missed)
            self.pick_best(former)

    def _wrongly_dropped(self) -> Array:
        problem = self.search.problem
        budget = self.search.budget
        dropped = int(self._dropping.dropped.sum())
        inputs = self.trials.patterns[np.sort(self.best)]
        if not dropped or inputs.tobytes() == self._confirmed:
            return np.zeros(0, int)
        budget.spend(budget.simulation_cost(2, dropped))
        missed = self._dropping.missed_by(problem.deliverable(inputs))
        self._confirmed = inputs.tobytes()
        return missed

    def pick_best(self, working: Trials | None = None) -> None:
        """Find the best set among the trials, and forget the oldest others. `working` may be a start."""
        if working:
            self.trials += working
        if not len(self.trials):
            return
        search = self.search
        matrix = DetectionMatrix.from_numpy(self.trials.hits)
        search.budget.spent += _COVER_WORK
        best = minimum_cover(matrix, time_limit=0)[0]
        if working:
            start = np.arange(len(self.trials) - len(working), len(self.trials))
            best = min(best, completed_cover(matrix, start), key=len)
        keep = np.arange(len(self.trials)) >= len(self.trials) - _KEPT
        keep[best] = True
        if search.max_patterns and len(best) > search.max_patterns:
            best = best_subset(matrix, search.max_patterns, start=self.best)
        elif len(self.best) <= len(best) and self.complete:
            best = self.best
        keep[best] = True
        keep[self.trials.closeness()[:, ~self.found].argmax(axis=0)[:_KEPT]] = True
        self.trials = self.trials[keep]
        self.best = (np.cumsum(keep) - 1)[best]

    def neuron_faults(self) -> Array:
        """The positions of the found faults that hold one neuron each, if gradients can excite them."""
        if not isinstance(self._steering, Steering):
            return np.zeros(0, int)
        return np.flatnonzero(self.found & self._excitation.of_neuron)

    def headroom(self) -> Array:
        """[fault]: the furthest that a trial drove its neuron from the stuck value, in deviations.

        It is infinite for a fault that holds anything but one neuron.
        """
        furthest = self._excitation.in_deviations(self.trials.level.max(axis=0, initial=0))
        return np.where(self._excitation.of_neuron, furthest, np.inf)

    @property
    def satisfied(self) -> bool:
        """Whether as many faults are found as were asked for."""
        return bool(self.found.mean() >= (self.search.min_coverage or 1.0))

    @property
    def complete(self) -> bool:
        """Whether the best set detects every fault that was found. It may not, under `max_patterns`."""
        return bool(np.any(self.trials[self.best].hits, axis=0)[self.found].all())

    def rival_of(self, scores: Array) -> Array:
        """int [pattern]: a random class behind the top one. The label sets an effect's sign."""
        if scores.shape[1] < 2:
            return np.zeros(len(scores), int)
        rivals = ties.nearest(scores, scores.argmax(axis=1))
        return rivals[np.arange(len(scores)), self.search.rng.integers(rivals.shape[1], size=len(scores))]


def _steering_width(budget: Budget) -> int:
    """Where a call costs more than its patterns do, more patterns come almost free."""
    free = budget.pass_cost(0) / budget.pattern_cost
    if free > BLOCK:
        return 2 * BLOCK
    return BLOCK if free > BLOCK / 4 else BLOCK // 2
