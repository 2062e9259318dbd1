"""The default method: patterns for the faults in an accelerator, and then searches for the others."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from atpg.deadline import OutOfTimeError
from atpg.generators.base import starts
from atpg.generators.base.budget import BLOCK, Budget
from atpg.generators.base.problem import Problem
from atpg.generators.base.search import Search
from atpg.generators.search import hardware, phases
from atpg.generators.search.pool import Pool
from atpg.generators.search.rounds import one_by_one
from atpg.generators.search.sampling import nearest_first, sample_of, sample_size
from atpg.generators.steering.many_faults import Exciter
from atpg.generators.text.rounds import TextMaker
from faultsim.base.arrays import Array

_SHARE = 0.42  # of the allowance, which is set for the simpler methods
_SAMPLED_PASSES = 4
_RANKED_SAMPLES = 8
# After its first pattern, a large network gets the most of: this work, these passes, and these simulations
# of the whole list.
_LARGE_WORK = 200.0
_LARGE_PASSES = 1000
_LARGE_SWEEPS = 1.5


def propose(search: Search, pool: Pool, *, gradients: bool = True) -> Iterator[Array]:
    """gradients: whether to use them, where the network has any. An evolution strategy takes their place."""
    in_hardware = search.problem.faults.in_hardware()
    try:
        if rules := search.problem.text:
            yield from one_by_one(search, pool, ~pool.untestable, partial(TextMaker, rules=rules), "texts")
            return
        yield from hardware.patterns_for(search, pool, in_hardware & ~pool.untestable)
        aimed = ~in_hardware & ~pool.untestable
        if search.budget.large and gradients:
            yield from _for_a_large_network(search, pool, aimed)
        else:
            yield from _passes(search, pool, aimed, gradients=gradients)
    except OutOfTimeError:
        if not len(pool):  # a first start, which compiles kernels, can take all the time
            yield _unsteered(search)
        raise


def allowance(problem: Problem, effort: float) -> float:
    """The work that this method gets for the problem, in units of about a second."""
    budget = Budget(problem.simulator.model, effort=effort)
    return budget.allowance(min(len(problem.faults), sample_size(budget)), _SHARE)


def _for_a_large_network(search: Search, pool: Pool, aimed: Array) -> Iterator[Array]:
    """Each pattern is simulated once, on the faults that are left. Estimates do all the guiding."""
    budget = search.budget
    sweep = budget.simulation_cost(1, int(aimed.sum()))
    more = budget.effort * max(_LARGE_WORK, _LARGE_PASSES * budget.pass_cost(1), _LARGE_SWEEPS * sweep)
    allowed = replace(search, allowance=search.problem.detections * (sweep + min(more, search.allowance)))
    return one_by_one(allowed, pool, aimed, Exciter, "steering patterns")


def _passes(search: Search, pool: Pool, aimed: Array, *, gradients: bool) -> Iterator[Array]:
    """Each pass aims, from new starts, at one more detection of the `aimed` faults that lack some.

    So N detections come from N unrelated patterns, and a long list is worked through in samples.
    """
    problem = search.problem
    budget = search.budget
    total = int(aimed.sum())
    size = sample_size(budget)
    passes = problem.detections + (_SAMPLED_PASSES - 1 if total > size else 0)
    share = 1.0 if total > size else _SHARE  # the passes over a long list divide the work already
    nearest: Array | None = None
    spare = int(total > size and search.max_patterns is not None)  # a pass for the room that the others leave
    for done in range(passes + spare):
        lacking = np.flatnonzero(aimed & pool.lacking)
        room = None if search.max_patterns is None else search.max_patterns - len(pool)
        wanted = len(lacking) - (1 - (search.min_coverage or 1.0)) * total
        if wanted <= 0 or (room is not None and room <= 0):
            return
        if done and len(lacking) > size and len(pool):
            if nearest is None:
                nearest = nearest_first(search, pool, sample_of(search, lacking, _RANKED_SAMPLES * size))
            near = nearest[pool.lacking[nearest]][: size // 3]
            targets = np.sort(near) if len(near) else sample_of(search, lacking, size)
        else:
            targets = sample_of(search, lacking, size)
        work = min(budget.allowance(len(targets), share), search.allowance)
        part = replace(
            search,
            problem=replace(problem, faults=problem.faults[targets], detections=1),
            allowance=work * math.sqrt(problem.detections) / passes,
            max_patterns=room and math.ceil(room / max(passes - done, 1)),
            min_coverage=wanted / len(lacking),
        )
        yield from phases.best_set(part, gradients=gradients, unmerged=passes == 1)


def _unsteered(search: Search) -> Array:
    """Varied starts as they are. Few for an accelerator or a large network, whose faults are slow."""
    problem = search.problem
    patterns = search.real(BLOCK) if problem.text else starts.varied(search, BLOCK)
    most = problem.detections if problem.faults.in_hardware().any() or search.budget.large else None
    return patterns[problem.usable(problem.deliverable(patterns))][:most]
