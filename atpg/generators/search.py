"""What the phases of the default flow share: all the patterns tried, and the best set among them."""

from dataclasses import replace

import numpy as np

from atpg.compaction.covers import best_subset, completed_cover, exact_cover
from atpg.generators import starts, ties
from atpg.generators.aiming import Goals
from atpg.generators.bench import Bench
from atpg.generators.budget import BLOCK
from atpg.generators.evolution import WIDTH, Evolution
from atpg.generators.excitation import Excitation
from atpg.generators.steering import Course, Steering
from atpg.generators.trials import Trials
from faultsim.base.arrays import Array
from faultsim.detection.matrix import DetectionMatrix

_KEPT = 192  # trials, beyond those of the best set
_COVER_WORK = 0.02
_WATCHED_RESPONSES = 2**23


class Search:
    """found: bool [fault], some usable pattern detects it. best: the positions in `trials` of the best set.

    batch, width: how many patterns to simulate, and to steer, at once.
    tying: whether ties between the classes help. boldness: below 1 while steered patterns are not admitted.
    """

    def __init__(self, bench: Bench, *, gradients: bool) -> None:
        self.bench, budget = bench, bench.budget
        sample = starts.varied(bench, min(2 * BLOCK, bench.batch))
        self._excitation = Excitation(bench, sample)
        steering = Steering(bench, self._excitation, sample) if gradients else None
        self._steering = (
            steering if steering and steering.sighted else Evolution(bench, self._excitation, sample)
        )
        self.tying = bench.by_label or bench.squashed(sample)
        self.trials = Trials.none(bench)
        self.found = np.zeros(len(bench.problem.faults), bool)
        self.best = np.zeros(0, int)
        self.boldness = 1.0
        spare = budget.pass_cost(0) / budget.pattern_cost
        self.batch = min(int(np.clip(1 + spare // BLOCK, 1, 2)) * BLOCK, bench.batch)
        self.width = self.batch if self._steering is steering else WIDTH
        watched = 10 * budget.pass_cost(self.width) / budget.fault_cost(self.width)
        self._watched = max(
            int(min(watched, 256, _WATCHED_RESPONSES / self.width / bench.model.score_count)), 1
        )

    def try_out(self, patterns: Array) -> Trials:
        """Simulate patterns and remember them."""
        new = Trials.of(self.bench, self._excitation, patterns)
        self.trials += new
        self.found = self.found | new.hits.any(axis=0)
        return new

    def improve(self, patterns: Array, goals: Goals, course: Course) -> Trials:
        """Steer patterns and try them out. Only the most urgent goals are watched on the way."""
        faults, first = np.unique(goals.fault, return_index=True)
        watched = np.isin(goals.fault, faults[np.argsort(first)[: self._watched]])
        # Another label would lose some of the faults that are not watched.
        free = course.free & ~np.isin(np.arange(len(patterns)), goals.pattern[~watched])
        course = replace(course, free=free, rate=course.rate * self.boldness)
        new = self.try_out(self._steering.steer(patterns, goals[watched], course))
        if self.bench.problem.admit:
            self.boldness = float(np.clip(self.boldness * (0.4 + new.usable.mean()), 0.02, 1.0))
        return new

    def choose(self, team: Trials | None = None) -> None:
        """Find the best set among the trials, and forget the oldest of the others. `team` may be a start."""
        if team:
            self.trials += team
        if not len(self.trials):
            return
        bench, matrix = self.bench, DetectionMatrix.from_numpy(self.trials.hits)
        bench.budget.spent += _COVER_WORK
        best = exact_cover(matrix, time_limit=0)[0]
        if team:
            start = np.arange(len(self.trials) - len(team), len(self.trials))
            best = min(best, completed_cover(matrix, start), key=len)
        keep = np.arange(len(self.trials)) >= len(self.trials) - _KEPT
        keep[best] = True
        if bench.max_patterns and len(best) > bench.max_patterns:
            best = best_subset(matrix, bench.max_patterns, start=self.best)
        elif len(self.best) < len(best) and self.complete:
            best = self.best
        keep[best] = True
        keep[self.trials.promise()[:, ~self.found].argmax(axis=0)[:_KEPT]] = True
        self.trials, self.best = self.trials[keep], (np.cumsum(keep) - 1)[best]

    @property
    def satisfied(self) -> bool:
        """Whether as many faults are found as were asked for."""
        return bool(self.found.mean() >= (self.bench.min_coverage or 1.0))

    @property
    def complete(self) -> bool:
        """Whether the best set detects every fault that was found. It may not, under `max_patterns`."""
        return bool(np.any(self.trials[self.best].hits, axis=0)[self.found].all())

    def rival_of(self, scores: Array) -> Array:
        """int [pattern]: a random class behind the top one. The label sets an effect's sign."""
        if scores.shape[1] < 2:
            return np.zeros(len(scores), int)
        rivals = ties.nearest(scores, scores.argmax(axis=1))
        return rivals[np.arange(len(scores)), self.bench.rng.integers(rivals.shape[1], size=len(scores))]
