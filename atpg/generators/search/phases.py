"""One search for a small set, as at gate level: a cheap phase, targeted generation, dynamic compaction."""

from collections.abc import Iterator

import numpy as np

from atpg.compaction.covers import completed_cover, greedy_cover
from atpg.deadline import OutOfTimeError
from atpg.generators.base import starts
from atpg.generators.base.budget import BLOCK
from atpg.generators.base.search import Search
from atpg.generators.search import merging, targeting
from atpg.generators.search.shortlist import Shortlist
from atpg.generators.steering.aiming import Goals
from atpg.generators.steering.gradients import StepPlan
from faultsim.base.arrays import Array
from faultsim.detection.matrix import DetectionMatrix

_TIE_STEPS = 30
_SWEPT_AT_ONCE = 8 * BLOCK
_MOST_SWEPT = 10_000


def best_set(search: Search, *, gradients: bool, unmerged: bool) -> Iterator[Array]:
    """The best set that is found. If the work is cut short, that set still comes before the exception.

    gradients: whether to use them, where the network has any. An evolution strategy takes their place.
    unmerged: whether the set from before dynamic compaction follows, for a report to compare with, and
        the search's spares. Neither does where a later pass needs the room.
    """
    shortlist = Shortlist(search, gradients=gradients)
    budget = search.budget
    end = budget.spent + search.allowance
    earlier = shortlist.trials.patterns
    try:
        with budget.phase("cheap patterns", search.allowance / 10):
            _cheap_phase(shortlist)
        with budget.phase("targeting faults", (end - budget.spent) * 0.6):
            targeting.target_missed(shortlist)
        with budget.phase("real inputs", search.allowance / 10):
            _sweep_data(shortlist)
        if unmerged:
            earlier = shortlist.trials.patterns[shortlist.best]
        with budget.phase("merging patterns", end - budget.spent):
            merging.merge(shortlist)
    except (KeyboardInterrupt, OutOfTimeError):
        shortlist.pick_best()
        yield shortlist.trials.patterns[shortlist.best]
        raise
    kept = _with_spares(shortlist) if unmerged and search.spares else shortlist.best
    yield np.concatenate([shortlist.trials.patterns[kept], earlier])


def _with_spares(shortlist: Shortlist) -> Array:
    """The positions of the best set among the trials, and then of those that add most to it."""
    matrix = DetectionMatrix.from_numpy(shortlist.trials.hits)
    return completed_cover(matrix, shortlist.best, limit=len(shortlist.best) + shortlist.search.spares)


def _cheap_phase(shortlist: Shortlist) -> None:
    """Real inputs and textures, as they are and then moved to ties."""
    search = shortlist.search
    plain = shortlist.try_out(starts.varied(search, shortlist.batch))[: shortlist.width]
    tops = np.where(np.arange(len(plain)) % 2, plain.tops, shortlist.rival_of(search.scores(plain.patterns)))
    if shortlist.tying:
        plan = StepPlan(tops, np.full(len(plain), 0.05), _TIE_STEPS, pull=1.0)
        shortlist.improve(plain.patterns, Goals(np.zeros(0, int), np.zeros(0, int)), plan)
    shortlist.choose()


def _sweep_data(shortlist: Shortlist) -> None:
    """The faults that steering missed are few, so they can be tried on far more of the real inputs."""
    search = shortlist.search
    problem = shortlist.search.problem
    budget = shortlist.search.budget
    if problem.data is None:
        return
    data = problem.data[:_MOST_SWEPT]
    step = min(_SWEPT_AT_ONCE, search.batch)
    for start in range(0, len(data), step):
        left = np.flatnonzero(~shortlist.found)
        cost = budget.simulation_cost(step, len(left))
        if shortlist.satisfied or cost > budget.left:
            return
        budget.spend(cost)
        inputs = problem.deliverable(data[start : start + step])
        matrix = problem.simulator.detect(inputs, problem.faults[left], observe=problem.observe)
        if len(useful := greedy_cover(matrix)):
            shortlist.try_out(inputs[useful].reshape(len(useful), -1).astype(np.float32))
            shortlist.choose()
