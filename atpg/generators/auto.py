"""The default flow, as at gate level: a cheap phase, targeted generation, then dynamic compaction."""

from collections.abc import Iterator

import numpy as np

from atpg.compaction.covers import greedy_cover
from atpg.generators import merging, starts, targeting
from atpg.generators.aiming import Goals
from atpg.generators.bench import Bench
from atpg.generators.budget import BLOCK, OutOfTimeError
from atpg.generators.search import Search
from atpg.generators.steering import Course
from faultsim.base.arrays import Array

_TIE_STEPS = 30
_SWEPT_AT_ONCE = 8 * BLOCK
_MOST_SWEPT = 10_000


def propose(bench: Bench, *, gradients: bool = True, unmerged: bool = True) -> Iterator[Array]:
    """The best set that is found. If the work is cut short, that set still comes before the exception.

    gradients: whether to use them, where the network has any. An evolution strategy takes their place.
    unmerged: whether the set from before dynamic compaction follows, for a report to compare with.
    """
    search, budget = Search(bench, gradients=gradients), bench.budget
    end, earlier = budget.spent + bench.allowance, search.trials.patterns
    try:
        with budget.phase("cheap patterns", bench.allowance / 10):
            _cheap_phase(search)
        with budget.phase("targeting faults", (end - budget.spent) * 0.6):
            targeting.hunt(search)
        with budget.phase("real inputs", bench.allowance / 10):
            _sweep_data(search)
        if unmerged:
            earlier = search.trials.patterns[search.best]
        with budget.phase("merging patterns", end - budget.spent):
            merging.merge(search)
    except (KeyboardInterrupt, OutOfTimeError):
        search.choose()
        yield search.trials.patterns[search.best]
        raise
    yield np.concatenate([search.trials.patterns[search.best], earlier])


def _cheap_phase(search: Search) -> None:
    """Real inputs and textures, as they are and then moved to ties."""
    bench = search.bench
    plain = search.try_out(starts.varied(bench, search.batch))[: search.width]
    none, ones = np.zeros(0, int), np.ones(len(plain))
    tops = np.where(np.arange(len(plain)) % 2, plain.tops, search.rival_of(bench.scores(plain.patterns)))
    if search.tying:
        course = Course(tops, ones == 0, ones, 0.05 * ones, _TIE_STEPS)
        search.improve(plain.patterns, Goals(none, none, none), course)
    search.choose()


def _sweep_data(search: Search) -> None:
    """The faults that steering missed are few, so they can be tried on far more of the real inputs."""
    bench, problem, budget = search.bench, search.bench.problem, search.bench.budget
    if problem.data is None:
        return
    data, step = problem.data[:_MOST_SWEPT], min(_SWEPT_AT_ONCE, bench.batch)
    for start in range(0, len(data), step):
        left = np.flatnonzero(~search.found)
        cost = budget.simulation_cost(step, len(left))
        if search.satisfied or cost > budget.left:
            return
        budget.spend(cost)
        inputs = problem.deliverable(data[start : start + step])
        matrix = problem.simulator.detect(inputs, problem.faults[left], observe=problem.observe)
        if len(useful := greedy_cover(matrix)):
            search.try_out(inputs[useful].reshape(len(useful), -1).astype(np.float32))
            search.choose()
