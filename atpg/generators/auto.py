"""The default flow, as at gate level: a cheap phase, targeted generation, then dynamic compaction."""

from collections.abc import Iterator

import numpy as np

from atpg.generators import merging, starts, targeting
from atpg.generators.aiming import Goals
from atpg.generators.bench import Bench
from atpg.generators.budget import OutOfTimeError
from atpg.generators.search import LOG, Search
from atpg.generators.steering import Course
from faultsim.arrays import Array


def propose(bench: Bench) -> Iterator[Array]:
    """The best set that is found. If the work is cut short, that set still comes before the exception."""
    search = Search(bench)
    try:
        _run(search)
    except (KeyboardInterrupt, OutOfTimeError):
        search.choose()
        yield search.trials.patterns[search.best]
        raise
    yield search.trials.patterns[search.best]


def _run(search: Search) -> None:
    bench, budget = search.bench, search.bench.budget
    end = budget.spent + bench.allowance
    budget.begin("cheap patterns", bench.allowance / 10)
    _cheap_phase(search)
    budget.begin("targeting faults", (end - budget.spent) * 0.5)
    targeting.hunt(search)
    budget.begin("merging patterns", end - budget.spent)
    merging.merge(search)


def _cheap_phase(search: Search) -> None:
    """Real inputs and textures, as they are and then moved to ties."""
    bench = search.bench
    plain = search.try_out(starts.varied(bench, search.width))
    none, ones = np.zeros(0, int), np.ones(len(plain))
    tops = np.where(np.arange(len(plain)) % 2, plain.tops, search.rival_of(bench.scores(plain.patterns)))
    search.improve(plain.patterns, Goals(none, none, none), Course(tops, ones == 0, ones, 0.05 * ones, 30))
    search.choose()
    LOG(search, "cheap")
