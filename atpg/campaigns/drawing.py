"""Which single faults a campaign simulates, and on which inputs.

In proportion to their sizes, a small layer would get a handful of draws, and perhaps none on the one bit that
does the harm. So every layer and bit gets a least number, and the bits that a pilot finds harmful get more.
Where that is more work than is allowed, the sample gives way in three steps:

1. Each fault meets one input, and not all. The shares of inferences that such pairs estimate are the same.
2. The margins widen, but for one that the user has stated.
3. The layers are pooled, as there are too few draws for each bit of each.
"""

from dataclasses import dataclass, replace

import numpy as np

from atpg.campaigns.draws import Draws, Pools, Saving
from atpg.campaigns.outcomes import CHANGED_OUTPUT, Network
from atpg.campaigns.subject import Subject
from atpg.campaigns.work import Work, effort_for
from faultsim.base import dtypes
from faultsim.base.arrays import Array, Progress
from faultsim.faults.fault_list import FaultList
from faultsim.faults.population import Population
from faultsim.faults.sampling import Sample, Strata, draws_for

_MARGIN = 0.01
_MARGIN_OF_PAIRS = 0.005  # a draw is then one inference, and not one for each input
_WIDER = 4  # the margin of each layer and bit, in margins of the whole
_WIDEST = 0.5
_WIDENING = 1.05
_GROWTH = 1.5  # of a sample, by the draws on harmful bits
_LEAST_IN_STRATUM = 4  # on average. With fewer, one draw in each would leave too few for the large ones
_LEAST_PAIRS = 32
_PILOT_INPUTS = 32
_PILOT_DRAWS = (8, 600)  # for each bit
_PILOT_SHARE = 0.1  # of the work, at most
_HARMFUL = 2  # a bit is, if it does this many times the mean harm


@dataclass(frozen=True)
class Precision:
    """margin: of the overall shares, or None for the default. each: it holds in every layer and bit too."""

    margin: float | None
    confidence: float
    each: bool


@dataclass(frozen=True, eq=False)
class _Plan:
    """counts: [stratum], before the harmful bits get more. In a pooled plan they are means, and not whole.

    wider: the margin of each layer and bit. saving: what was given up to keep to the allowed work.
    """

    strata: Strata
    counts: Array
    wider: float
    saving: Saving | None = None
    pooled: bool = False

    @property
    def size(self) -> float:
        """About how many draws it ends with."""
        return float(min(_GROWTH * self.counts.sum(), self.strata.sizes.sum()))


def from_list(
    given: FaultList | Sample, inputs: int, *, confidence: float | None, transient: bool, seed: int
) -> Draws:
    """The user's own faults. Transient ones are dealt to the inputs evenly, at random."""
    if isinstance(given, Sample):
        draws = Draws.permanent(replace(given, confidence=confidence or given.confidence))
    else:
        stands_for = (given.sample_of or len(given)) / len(given)  # it may be a simple random sample
        draws = Draws(given, np.full(len(given), stands_for), confidence or 0.95)
        draws = replace(draws, unstratified=stands_for > 1)
    if not transient:
        return draws
    rng = np.random.default_rng(seed)
    paired_with = rng.permutation(np.resize(rng.permutation(inputs), len(draws.faults)))
    return replace(draws, weights=draws.weights * inputs, paired_with=paired_with, transient=True)


def from_population(
    population: Population,
    subject: Subject,
    precision: Precision,
    *,
    transient: bool,
    effort: float,
    seed: int,
    progress: Progress,
) -> Draws:
    """progress: that of the pilot."""
    work = Work(subject, effort)
    plan = _pairs_within(work, Strata(population, repeats=subject.input_count), precision)
    paired = True
    if not transient:
        full = _plan(Strata(population), precision.margin or _MARGIN, precision)
        needed = work.on_every_input(full.size)
        if needed <= max(work.allowed, work.in_pairs(plan.size)):
            plan = full
            paired = False
        else:
            plan = replace(plan, saving=replace(plan.saving or Saving(), effort_for_all=effort_for(needed)))
    strata = plan.strata
    harmful = np.zeros(len(strata.sizes), bool)
    if (plan.counts < strata.sizes).any():
        # The pilot's faults are not used again, so that choosing by them biases nothing.
        pilot_rng = np.random.default_rng([seed, 1])
        most = min(
            _PILOT_SHARE * work.most_pairs, _PILOT_INPUTS * draws_for(plan.wider, precision.confidence)
        )
        harmful = _of_harmful_bits(population, subject.plain, most, pilot_rng, progress)
    rng = np.random.default_rng(seed)
    if plan.pooled:
        counts = _pooled_counts(plan, harmful, rng)
    else:
        counts = _stratified_counts(plan, harmful, precision.confidence)
    faults, paired_with = strata.draw(counts, rng)
    stratum_of = np.repeat(np.arange(len(counts)), counts)
    if not paired:
        return Draws.permanent(Sample(faults, stratum_of, strata.sizes, precision.confidence))
    pools = Pools(strata, harmful.astype(int) if plan.pooled else np.arange(len(counts)), stratum_of)
    return Draws(
        replace(faults, sample_of=None),
        pools.weights(),
        precision.confidence,
        paired_with=paired_with,
        transient=transient,
        pools=pools,
        saving=plan.saving,
    )


def _plan(strata: Strata, margin: float, precision: Precision, widening: float = 1) -> _Plan:
    """widening: of all the margins that the user has not stated."""
    overall = margin if precision.margin else min(margin * widening, _WIDEST)
    wider = min(_WIDER * margin * widening, _WIDEST)
    counts = strata.counts(overall, precision.confidence, each=precision.each)
    return _Plan(strata, np.maximum(counts, strata.counts(wider, precision.confidence, each=True)), wider)


def _pairs_within(work: Work, strata: Strata, precision: Precision) -> _Plan:
    """The best plan that the work allows, or the least that keeps the user's margin."""
    margin = precision.margin or _MARGIN_OF_PAIRS
    plan = _plan(strata, margin, precision)
    most = work.most_pairs
    if plan.size <= most or (precision.each and precision.margin):
        return plan
    stated = draws_for(precision.margin, precision.confidence) if precision.margin else 0.0
    total = float(strata.sizes.sum())
    if max(stated, most / _GROWTH) < _LEAST_IN_STRATUM * len(strata.sizes):
        draws = min(stated or max(most, _LEAST_PAIRS) / _GROWTH, total)
        return _Plan(strata, draws * strata.sizes / total, _WIDEST, Saving(thinned=True), pooled=True)
    wanted = plan.size
    widening = 1.0
    while plan.size > most and plan.wider < _WIDEST:
        widening *= _WIDENING
        plan = _plan(strata, margin, precision, widening)
    return replace(plan, saving=Saving(thinned=True) if plan.size < wanted else None)


def _stratified_counts(plan: _Plan, harmful: Array, confidence: float) -> Array:
    spare = plan.counts.sum() * (_GROWTH - 1 if plan.saving else 1)
    wanted = min(draws_for(plan.wider, confidence), spare / max(harmful.sum(), 1))
    return np.asarray(np.minimum(np.maximum(plan.counts, harmful * int(wanted)), plan.strata.sizes))


def _pooled_counts(plan: _Plan, harmful: Array, rng: np.random.Generator) -> Array:
    """The harmful bits are one pool, and the others a second."""
    counts = np.zeros(len(harmful), np.int64)
    for pool, extra in ((~harmful, 0), (harmful, (_GROWTH - 1) * plan.counts.sum())):
        if pool.any():
            counts += _spread(plan.strata, pool, plan.counts[pool].sum() + extra, rng)
    return counts


def _spread(strata: Strata, pool: Array, draws: float, rng: np.random.Generator) -> Array:
    """int [stratum]: so many draws, with the same chance for every fault of the pool, and even over the bits.

    The strata lie end to end, bit by bit, and the draws fall at equal steps from a random start.
    """
    order = np.lexsort((rng.random(len(pool)), strata.bits))
    ends = np.cumsum((strata.sizes * pool)[order])
    total = int(ends[-1])
    count = min(int(np.ceil(draws)), total)
    places = np.minimum((np.arange(count) + rng.random()) * (total / count), total - 1).astype(np.int64)
    return np.bincount(order[np.searchsorted(ends, places, side="right")], minlength=len(pool))


def _of_harmful_bits(
    population: Population, network: Network, most: float, rng: np.random.Generator, progress: Progress
) -> Array:
    """bool [stratum], from at most so many pairs. Layers are pooled, as the same bits do the harm in all."""
    few = network.inputs[rng.permutation(len(network.inputs))[:_PILOT_INPUTS]]
    strata = Strata(population, repeats=len(few))
    bits, bit_of = np.unique(strata.bits, return_inverse=True)
    if len(bits) < 2:
        return np.zeros(len(bit_of), bool)
    if most < _PILOT_DRAWS[0] * len(bits):
        return _of_top_exponents(population, strata) & (network.gravest != CHANGED_OUTPUT)
    counts = _spread(strata, np.ones(len(bit_of), bool), min(most, _PILOT_DRAWS[1] * len(bits)), rng)
    pilot = replace(network, inputs=few, labels=None, answers=None)
    harm = pilot.count(*strata.draw(counts, rng), progress)[network.gravest].to_numpy()
    drawn = np.repeat(bit_of, counts)
    by_bit = np.bincount(drawn, harm, len(bits)) / np.maximum(np.bincount(drawn, minlength=len(bits)), 1)
    return np.asarray(by_bit > _HARMFUL * harm.mean())[bit_of]


def _of_top_exponents(population: Population, strata: Strata) -> Array:
    """bool [stratum]: what a pilot would find in floats. That bit lies just below the sign."""
    types = [block.site.dtype for block in population.blocks]
    tops = [dtypes.bit_width(dtype) - 2 if "float" in dtype else np.nan for dtype in types]
    return np.asarray(strata.bits == np.repeat(tops, population.widths))
