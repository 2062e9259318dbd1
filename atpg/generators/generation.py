"""The shared caller of all methods: it snaps what they propose, and has the simulator judge it."""

import math
from collections.abc import Collection

import numpy as np
from threadpoolctl import threadpool_limits

from atpg.deadline import INTERRUPTED, TIME_LIMIT, OutOfTimeError
from atpg.generators.base.budget import Budget
from atpg.generators.base.problem import Candidates, Problem
from atpg.generators.base.search import Search
from atpg.generators.methods import GOAL_DIRECTED, METHODS
from atpg.generators.search.pool import Pool
from faultsim.base.arrays import Array

_SEARCH_SHARE = 0.8  # of the time that is left. The rest is for proofs, compaction and grading.


def generate(
    problem: Problem,
    *,
    method: str = "auto",
    effort: float = 1.0,
    most_work: float = math.inf,
    count: int | None = None,
    max_patterns: int | None = None,
    min_coverage: float | None = None,
    spares: int = 0,
    start: Array | None = None,
    untestable: Collection[int] = (),
) -> Candidates:
    """Candidates, all different. Ctrl-C and the time limit return the best so far.

    effort: scales the work, which is counted and not timed, so that a seed reproduces a run.
    most_work: a limit on that work for "auto" and "evolution", where it is less than the faults deserve.
    count: how many candidates a method other than "auto" and "evolution" makes, if it can.
    max_patterns: the size of the set that those two make the most of, `start` included.
    min_coverage: the test coverage, as a fraction, past which they aim at no more faults.
    spares: how many more patterns they may add, for faults that they have found and that set leaves out.
    start: patterns to top up. They come first, as they are, and only the faults they miss are aimed at.
    untestable: the positions of faults that are proved to be so already.
    """
    model = problem.simulator.model
    deadline = problem.deadline
    budget = Budget(model, effort=effort, deadline=deadline, share=_SEARCH_SHARE)
    rng = np.random.default_rng(problem.seed)
    search = Search(
        problem,
        budget,
        rng,
        allowance=most_work,
        count=None if method in GOAL_DIRECTED else count,
        max_patterns=max_patterns,
        min_coverage=min_coverage,
        spares=spares,
    )
    pool = Pool(problem, budget, untestable)
    try:
        # The matrices here are small, and idle BLAS threads spin on the cores that the simulator needs.
        with threadpool_limits(1, user_api="blas"):
            if start is not None:
                pool.add(model.check_patterns(start))
            pool.collect(METHODS[method](search, pool), search.count)
    except KeyboardInterrupt:
        deadline.stopped = INTERRUPTED
    except OutOfTimeError:
        deadline.stopped = deadline.stopped or TIME_LIMIT
    return Candidates(pool.inputs, pool.matrix, problem.drop)
