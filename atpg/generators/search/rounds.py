"""One pattern a round, for the faults that are left: the search where every simulation is costly.

First-order estimates guide each pattern, and the simulator sees it only once it is finished.
"""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from atpg.generators.base.search import Search
from atpg.generators.search.pool import Pool
from atpg.generators.steering.effects import Aims
from faultsim.base.arrays import Array

_USUAL_ROUNDS = 64
_LEAST_GAIN = 2e-4  # of the aims: a pattern that adds less is not worth a tester's time
_PATIENCE = 6  # rounds with no such pattern


class Maker(Protocol):
    """Makes patterns [element] for the aims as they stand. first_strengths: [aim], of a typical start."""

    first_strengths: Array

    def make(self, done: int) -> Array:
        """The pattern that follows so many rounds."""

    def strengths_of(self, patterns: Array) -> Array:
        """[pattern, aim]: each estimated effect, as a multiple of the least that detects."""


def one_by_one(
    search: Search, pool: Pool, wanted: Array, maker_of: Callable[[Search, Aims, int], Maker], stage: str
) -> Iterator[Array]:
    """Until a goal is met, no pattern adds enough, or the search's allowance is spent.

    wanted: bool [fault], those to detect. maker_of: also takes the number of rounds to plan for.
    """
    problem = search.problem
    budget = search.budget
    end = budget.spent + search.allowance
    allowed_misses = (1 - (search.min_coverage or 1.0)) * wanted.sum()
    rounds = int(_USUAL_ROUNDS * max(budget.effort, 1) * problem.detections)
    most = search.max_patterns or len(pool) + rounds
    if len(pool) >= most or (wanted & pool.lacking).sum() <= allowed_misses:
        return
    budget.step(stage, 0, len(wanted))
    aims = Aims.of(search)
    least_gain = _LEAST_GAIN * aims.weights.sum() / budget.effort
    maker = maker_of(search, aims, min(most - len(pool), rounds))

    def note(patterns: Array) -> None:
        for strengths in maker.strengths_of(patterns):
            aims.note(strengths, pool.lacking, problem.detections)
            aims.put_off_easy(strengths, min(most - len(pool), _USUAL_ROUNDS))

    aims.put_off_easy(maker.first_strengths, min(most - len(pool), _USUAL_ROUNDS))
    if len(pool):
        note(pool.inputs.reshape(-1, search.size).astype(np.float32))
    failures = 0
    for done in range(2 * (most - len(pool)) + _PATIENCE):  # some may be fragile
        left = int((wanted & pool.lacking).sum())
        if len(pool) >= most or left <= allowed_misses or failures >= _PATIENCE:
            return
        if len(pool) and budget.spent > end:
            return
        budget.step(stage, len(wanted) - left, len(wanted))
        pattern = maker.make(done)
        kept = len(pool)
        counts = np.minimum(pool.counts, problem.detections).sum()
        open_weight = aims.weights[aims.listed < 0].sum()
        yield pattern[None]
        if len(pool) > kept:
            note(pattern[None])
        detects_more = np.minimum(pool.counts, problem.detections).sum() > counts
        promises_more = open_weight - aims.weights[aims.listed < 0].sum() > least_gain
        failures = 0 if detects_more or promises_more else failures + 1
