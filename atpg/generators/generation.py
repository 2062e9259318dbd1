"""The shared caller of all methods: it snaps what they propose, and has the simulator judge it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from atpg.compaction.covers import greedy_cover
from atpg.flow.proving import prove_among
from atpg.generators import auto, fgsm, near_tie, noise, paper, selection, starts, targeting
from atpg.generators.bench import Bench
from atpg.generators.budget import BLOCK, Budget, OutOfTimeError, Report
from atpg.generators.pool import Pool
from atpg.generators.problem import Generated, Problem
from atpg.generators.trials import strengths
from faultsim.base.arrays import Array
from faultsim.errors import InputError

Method = Callable[[Bench], Iterator[Array]]
"""Proposes patterns in batches. They need not lie in the input space."""

METHODS: dict[str, Method] = {
    "auto": auto.propose,
    "near-tie": near_tie.propose,
    "paper": paper.propose,
    "evolution": partial(auto.propose, gradients=False),
    "data": selection.propose,
    "fgsm": fgsm.propose,
    "random": noise.propose,
}

_FLOWS = ("auto", "evolution")
_SAMPLE_SIZES = (512, 8192)
_SAMPLE_WORK = 6.0  # the most that simulating one block of patterns on a sample should take
_SAMPLED_PASSES = 4
_RANKED_SAMPLES = 8
_LEAST_PROOF_SECONDS = 3.0


def generate(
    problem: Problem,
    *,
    method: str = "auto",
    seed: int = 0,
    effort: float = 1.0,
    count: int | None = None,
    max_patterns: int | None = None,
    min_coverage: float | None = None,
    time_limit: float | None = None,
    start: Array | None = None,
    report: Report | None = None,
) -> Generated:
    """Make candidates for compaction. Ctrl-C and the time limit return the best so far.

    effort: scales the work, which is counted and not timed, so that a seed reproduces a run.
    count: how many candidates a method other than "auto" and "evolution" makes, if it can.
    max_patterns: the size of the set that those two make the most of, `start` included.
    min_coverage: the test coverage, as a fraction, past which they hunt no more faults.
    time_limit: seconds of search. Simulating what has been found by then comes on top.
    start: patterns to top up. They are taken as they are, and only the faults they miss are aimed at.
    """
    _check(method, seed, effort, count, max_patterns, min_coverage, time_limit)
    model = problem.simulator.model
    budget = Budget(model, effort=effort, time_limit=time_limit, report=report)
    bench = Bench(problem, budget, np.random.default_rng(seed), math.inf, count, max_patterns, min_coverage)
    pool = Pool(problem, budget)
    untestable: dict[int, str] = {}
    stopped = None
    try:
        # The matrices here are small, and idle BLAS threads spin on the cores that the simulator needs.
        with threadpool_limits(1, user_api="blas"):
            if start is not None:
                pool.add(model.check_patterns(start))
            if method in _FLOWS:
                _run_in_passes(bench, pool, gradients=method == "auto")
                untestable = _prove(bench, pool)
            else:
                _run_once(METHODS[method], bench, pool)
    except KeyboardInterrupt:
        stopped = "interrupted"
    except OutOfTimeError:
        stopped = "time limit"
        if method in _FLOWS and not len(pool):  # a first start, which compiles kernels, can take all the time
            pool.add(problem.deliverable(starts.varied(bench, BLOCK)))
    return Generated(pool.inputs, pool.matrix, untestable, stopped)


def _run_in_passes(bench: Bench, pool: Pool, *, gradients: bool) -> None:
    """Each pass aims, from new starts, at one more detection of the faults that lack some.

    So N detections come from N unrelated patterns, and a long list is worked through in samples.
    """
    problem, budget = bench.problem, bench.budget
    total, size = len(problem.faults), _sample_size(budget)
    passes = problem.detections + (_SAMPLED_PASSES - 1 if total > size else 0)
    nearest: Array | None = None
    spare = int(total > size and bench.max_patterns is not None)  # a pass for the room that the others leave
    for done in range(passes + spare):
        lacking = np.flatnonzero(pool.counts < problem.detections)
        room = None if bench.max_patterns is None else bench.max_patterns - len(pool)
        wanted = len(lacking) - (1 - (bench.min_coverage or 1.0)) * total
        if wanted <= 0 or (room is not None and room <= 0):
            return
        if done and len(lacking) > size and len(pool):
            if nearest is None:
                nearest = _nearest_first(bench, pool, _sample(bench, lacking, _RANKED_SAMPLES * size))
            near = nearest[pool.counts[nearest] < problem.detections][: size // 3]
            targets = np.sort(near) if len(near) else _sample(bench, lacking, size)
        else:
            targets = _sample(bench, lacking, size)
        part = replace(
            bench,
            problem=replace(problem, faults=problem.faults[targets], detections=1),
            allowance=budget.allowance(len(targets)) * math.sqrt(problem.detections) / passes,
            max_patterns=room and -(-room // max(passes - done, 1)),
            min_coverage=wanted / len(lacking),
        )
        _collect(auto.propose(part, gradients=gradients, unmerged=passes == 1), pool)


def _nearest_first(bench: Bench, pool: Pool, missed: Array) -> Array:
    """Most of what a long list has left is out of reach, such as low bits: a random sample would be too."""
    budget, patterns = bench.budget, pool.inputs[:BLOCK].reshape(-1, bench.size)
    with budget.phase("ranking the missed faults", budget.simulation_cost(len(patterns), len(missed))):
        strength = strengths(bench, patterns, bench.problem.faults[missed]).max(axis=0)
    return missed[np.argsort(targeting.distance(strength), kind="stable")]


def _run_once(method: Method, bench: Bench, pool: Pool) -> None:
    problem, budget = bench.problem, bench.budget
    lacking = np.flatnonzero(pool.counts < problem.detections)
    if not len(lacking):
        return
    targets = _sample(bench, lacking, _sample_size(budget))
    aimed = replace(problem, faults=problem.faults[targets])
    proposals = method(replace(bench, problem=aimed, allowance=budget.allowance(len(targets))))
    if bench.count or len(targets) == len(lacking):
        _collect(proposals, pool, bench.count)
        return
    # The matrix of every candidate on a long list may not fit in memory: choose among them on the sample.
    trial = Pool(aimed, budget)
    try:
        _collect(proposals, trial)
    finally:
        pool.add(trial.inputs[greedy_cover(trial.matrix, detections=problem.detections + 2)])


def _collect(proposals: Iterator[Array], pool: Pool, count: int | None = None) -> None:
    end = None if count is None else len(pool) + count
    for values in proposals:
        pool.add(pool.problem.deliverable(values), limit=None if end is None else end - len(pool))
        if len(pool) == end:
            return


def _prove(bench: Bench, pool: Pool) -> dict[int, str]:
    """Proofs come last because a solver looks at the clock: they must not steer the search."""
    problem, budget = bench.problem, bench.budget
    missed = np.flatnonzero(pool.counts == 0)
    if not len(missed):
        return {}
    work = budget.allowance(min(len(problem.faults), _sample_size(budget))) / 5
    with budget.phase("proving", work):
        seconds = min(max(work, _LEAST_PROOF_SECONDS * budget.effort), budget.seconds_left)
        return prove_among(problem.simulator, problem.faults, missed, bench.space, problem.observe, seconds)


def _sample_size(budget: Budget) -> int:
    return int(np.clip(_SAMPLE_WORK / budget.fault_cost(1), *_SAMPLE_SIZES))


def _sample(bench: Bench, positions: Array, size: int) -> Array:
    return positions if len(positions) <= size else np.sort(bench.rng.choice(positions, size, replace=False))


def _check(
    method: str,
    seed: int,
    effort: float,
    count: int | None,
    max_patterns: int | None,
    min_coverage: float | None,
    time_limit: float | None,
) -> None:
    if method not in METHODS:
        raise InputError(f"there is no method {method!r}: use one of {', '.join(METHODS)}")
    if seed < 0:
        raise InputError(f"the seed must be 0 or more, not {seed}")
    if not 0 < effort < math.inf:
        raise InputError(f"the effort must be a finite number above 0, not {effort}")
    for name, amount in (("count", count), ("most patterns", max_patterns), ("time limit", time_limit)):
        if amount is not None and not amount > 0:
            raise InputError(f"the {name} must be above 0, not {amount}")
    if min_coverage is not None and not 0 <= min_coverage <= 1:
        raise InputError(f"the coverage to reach is a fraction from 0 to 1, not {min_coverage}")
