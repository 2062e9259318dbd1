"""The searches for texts: one pattern at a time for the faults that are left, or near ties alone."""

from collections.abc import Iterator

import numpy as np

from atpg.generators.base.search import Search
from atpg.generators.search.pool import Pool
from atpg.generators.steering.effects import Aims
from atpg.generators.text.breeding import CHILDREN, PARENTS, Breeder
from atpg.generators.text.closing import Closer
from atpg.generators.text.swaps import Swaps
from atpg.patterns.text_rules import TextRules
from faultsim.base.arrays import Array

_STARTS = 32
_USUAL_ROUNDS = 64
_MOST_STEPS = 8  # of breeding, for one pattern
_STEP_PASSES = 2 * PARENTS * (CHILDREN + 2)
_BREEDING_SHARE = 0.5  # of the allowance
_FIRST_ROUND = 3  # times the steps: later patterns start from its relatives
_LEAST_GAIN = 2e-4  # of the aims: a pattern that adds less is not worth a tester's time
_PATIENCE = 6  # rounds with no such pattern


def patterns_for(search: Search, pool: Pool, rules: TextRules) -> Iterator[Array]:
    """Until a goal is met, or no pattern adds enough."""
    problem = search.problem
    budget = search.budget
    wanted = ~pool.untestable
    allowed_misses = (1 - (search.min_coverage or 1.0)) * wanted.sum()
    rounds = int(_USUAL_ROUNDS * max(budget.effort, 1) * problem.detections)
    most = search.max_patterns or len(pool) + rounds
    if len(pool) >= most or (wanted & pool.lacking).sum() <= allowed_misses:
        return
    budget.step("texts", 0, len(wanted))
    swaps = Swaps(search, rules)
    closer = Closer(search, swaps)
    aims = Aims.of(search)
    least_gain = _LEAST_GAIN * aims.weights.sum() / budget.effort
    breeder = Breeder(search, swaps, aims, _starts(search, swaps, _STARTS))

    def note(patterns: Array) -> None:
        for strengths in breeder.strengths_of(patterns):
            aims.note(strengths, pool.lacking, problem.detections)
            aims.put_off_easy(strengths, min(most - len(pool), _USUAL_ROUNDS))

    aims.put_off_easy(breeder.best_strengths, min(most - len(pool), _USUAL_ROUNDS))
    if len(pool):
        note(pool.inputs.reshape(-1, search.size).astype(np.float32))
    work = budget.allowance(aims.population.size, _BREEDING_SHARE) / min(most - len(pool), rounds)
    steps = round(np.clip(work / budget.pass_cost(_STEP_PASSES), 1, max(_MOST_STEPS * budget.effort, 1)))
    failures = 0
    for done in range(2 * (most - len(pool)) + _PATIENCE):  # some may be fragile
        left = int((wanted & pool.lacking).sum())
        if len(pool) >= most or left <= allowed_misses or failures >= _PATIENCE:
            return
        budget.step("texts", len(wanted) - left, len(wanted))
        for _ in range(steps if done else _FIRST_ROUND * steps):
            breeder.step()
        best = breeder.take_best(closer.reach)
        pattern = best.patterns[0]
        if search.by_label:
            pattern = closer.close(pattern, int(best.labels[0]))
        kept = len(pool)
        counts = np.minimum(pool.counts, problem.detections).sum()
        open_weight = aims.weights[aims.listed < 0].sum()
        yield pattern[None]
        if len(pool) > kept:
            note(pattern[None])
        detects_more = np.minimum(pool.counts, problem.detections).sum() > counts
        promises_more = open_weight - aims.weights[aims.listed < 0].sum() > least_gain
        failures = 0 if detects_more or promises_more else failures + 1


def near_ties(search: Search, rules: TextRules, count: int) -> Iterator[Array]:
    """Real and random texts, each moved to a tie of its two leading classes."""
    swaps = Swaps(search, rules)
    closer = Closer(search, swaps)
    for done, start in enumerate(_starts(search, swaps, count)):
        search.budget.step("near ties", done, count)
        yield closer.close(start, int(search.scores(start[None]).argmax()))[None]


def _starts(search: Search, swaps: Swaps, count: int) -> Array:
    """Random texts, and real ones that are as long. A shorter one has fewer words to steer by."""
    starts = search.noise(count)
    real = search.real(count // 2)
    full = np.array([len(swaps.places(one)) >= len(swaps.places(starts[0])) for one in real], bool)
    starts[: full.sum()] = real[full]
    return swaps.with_fine_words(starts)
