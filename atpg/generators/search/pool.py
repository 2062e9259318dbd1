"""The judged candidates of a run."""

import hashlib
from collections.abc import Callable, Collection, Iterator

import numpy as np

from atpg.generators.base.budget import Budget
from atpg.generators.base.problem import Problem
from atpg.generators.base.search import Search
from atpg.generators.search.dropping import FaultDropping
from atpg.patterns.tokenizing import survives_tokenizer
from faultsim.base.arrays import Array
from faultsim.detection.matrix import DetectionMatrix

Method = Callable[[Search, "Pool"], Iterator[Array]]
"""Proposes patterns in batches. Each is in the pool before the next is asked for."""


class Pool:
    """Usable patterns, all different, with the simulator's verdict on each for every fault.

    counts: int [fault], how many of them detect it.
    untestable: bool [fault]. Where the problem drops faults, these are dropped from the start.
    """

    def __init__(self, problem: Problem, budget: Budget, untestable: Collection[int] = ()) -> None:
        self.problem = problem
        self.untestable = np.zeros(len(problem.faults), bool)
        self.untestable[list(untestable)] = True
        self.counts = np.zeros(len(problem.faults), np.int64)
        self._budget = budget
        self._dropping = FaultDropping(problem)
        self._seen: set[bytes] = set()
        self._parts: list[tuple[Array, DetectionMatrix]] = []

    def __len__(self) -> int:
        return sum(len(patterns) for patterns, _ in self._parts)

    @property
    def lacking(self) -> Array:
        """bool [fault]: it has fewer detections than are wanted."""
        return self.counts < self.problem.detections

    def collect(self, proposals: Iterator[Array], count: int | None = None) -> None:
        """Snap each batch to the input space and add it, until `count` patterns have been kept."""
        end = None if count is None else len(self) + count
        for values in proposals:
            if len(values):
                patterns = self.problem.deliverable(values)
                if rules := self.problem.text:
                    patterns = patterns[survives_tokenizer(patterns, rules)]
                self.add(patterns, limit=None if end is None else end - len(self))
            if len(self) == end:
                return

    def add(self, patterns: Array, *, limit: int | None = None) -> None:
        """Judge checked patterns as they are, and keep up to `limit` of those that are new and usable."""
        problem = self.problem
        keys = {hashlib.sha256(one.tobytes()).digest(): at for at, one in reversed(list(enumerate(patterns)))}
        fresh = patterns[sorted(at for key, at in keys.items() if key not in self._seen)]
        fresh = fresh[problem.usable(fresh)][:limit]
        if len(fresh):
            if problem.drop:
                self._dropping.drop((self.counts >= problem.drop) | self.untestable)
            matrix = self._dropping.simulate(fresh, self._report)
            self._parts.append((fresh, matrix))
            self.counts += matrix.counts()
            self._budget.spent += self._budget.simulation_cost(len(fresh), len(self._dropping.live))
        self._seen.update(keys)

    def _report(self, done: int, total: int) -> None:
        """Where faults are dropped, one pattern takes long. So the time limit can end all but the first."""
        if self.problem.drop and self._parts:
            self.problem.deadline.check()
        self._budget.show("simulating", done, total)

    @property
    def inputs(self) -> Array:
        model = self.problem.simulator.model
        none = np.zeros((0, *model.input_shape), model.input_dtype)
        return np.concatenate([none, *(patterns for patterns, _ in self._parts)])

    @property
    def matrix(self) -> DetectionMatrix:
        parts = [matrix for _, matrix in self._parts]
        if len(parts) < 2:
            return parts[0] if parts else DetectionMatrix.from_numpy(np.zeros((0, len(self.counts)), bool))
        # Each part is padded to whole bytes: join the bytes, then leave the padding out.
        real = np.concatenate([np.arange(8 * part.bits.shape[1]) < part.patterns for part in parts])
        bits = np.hstack([p.bits for p in parts])
        nonfinite = np.hstack([p.nonfinite for p in parts])
        padded = DetectionMatrix(len(real), bits, nonfinite)
        return padded if real.all() else padded.select(np.flatnonzero(real))
