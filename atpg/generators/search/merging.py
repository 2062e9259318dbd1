"""Dynamic compaction: take patterns out of the best set, and steer the others to take over their faults.

It is a weighted local search for a set cover, whose moves make new patterns. A fault that stays uncovered
gains weight, until some pattern gives up an easier one for it. With equal weights the same hard faults are
left over in every round, and the set stays much larger.
"""

import numpy as np

from atpg.generators.search import broadening
from atpg.generators.search.shortlist import Shortlist, Trials
from atpg.generators.steering.aiming import Goals
from atpg.generators.steering.gradients import StepPlan
from faultsim.base.arrays import Array

_STEPS = 45
_LONGEST = 2.0  # times that, after rounds that bring nothing: the last merges need a slow descent
_RATE = 0.3  # the largest first step, as a share of the range
_PATIENCE = 14  # rounds that bring nothing
_RESTART = 4  # after so many of those, the working set is the best set again
_PATTERNS_PER_FAULT = 5  # of the working set, for each fault that it has to take over in one round
_GROWTH = 0.4  # of a weight, for each pattern that was steered to the fault in vain
_SPARE = 0.1  # what a second detection is worth: it frees the first pattern for other faults
_LEAST_HEADROOM = 0.07
_HEADROOM_POWER = 1.3
_LOAD_AVERSION = 1.5  # how much the weight that a pattern must keep counts against giving it more


def merge(shortlist: Shortlist) -> None:
    search = shortlist.search
    background = broadening.broaden(shortlist)
    # A neuron that barely fires at best leaves its pattern no freedom, and another pattern seldom takes it
    # over. So its pattern should stay, and the others should be the ones to merge.
    weights = np.clip(shortlist.headroom(), _LEAST_HEADROOM, 1.0) ** -_HEADROOM_POWER
    working = shortlist.trials[shortlist.best]
    best_standing = (len(shortlist.best), 0)
    stale = 0
    wasted = 0.0
    while search.budget.left > 0 and wasted < _PATIENCE * search.budget.effort:
        # A working set far smaller than the best set merges much at once, but it may be too small to succeed.
        if (len(working) >= len(shortlist.best) or (stale + 1) % _RESTART == 0) and shortlist.complete:
            working = shortlist.trials[shortlist.best]
        working = _thinned(shortlist, working, weights, max(len(working) // _PATTERNS_PER_FAULT, 1))
        if not len(working):
            return
        _round(shortlist, working, weights, int(_STEPS * min(1 + stale / 2, _LONGEST)), background)
        working = _swapped(working, shortlist.trials, weights)
        shortlist.choose(working)
        lacking = shortlist.found & ~working.hits.any(axis=0)
        weights[lacking] += _GROWTH * shortlist.width / max(lacking.sum(), 1)
        standing = len(shortlist.best), len(working) + int(lacking.sum())
        if standing < best_standing or not best_standing[1]:
            best_standing = standing
            stale = 0
        else:
            stale += 1
        # Where each pattern would have to take over many faults, more rounds seldom help.
        load = max(lacking.sum() / len(working), 1) if shortlist.complete else 1
        wasted = wasted + load if stale or load > 1 else 0.0


def _thinned(shortlist: Shortlist, working: Trials, weights: Array, wanted: int) -> Trials:
    """Without the patterns that are missed least: enough to leave the others `wanted` faults to take over."""
    while len(working) and (shortlist.found & ~working.hits.any(axis=0)).sum() < wanted:
        alone = working.hits & (working.hits.sum(axis=0) == 1)
        working = working[np.arange(len(working)) != (alone @ weights).argmin()]
    return working


def _round(shortlist: Shortlist, working: Trials, weights: Array, steps: int, background: Array) -> None:
    """Steer copies of the working patterns, each to keep the faults that only it detects and to add some."""
    rng = shortlist.search.rng
    counts = working.hits.sum(axis=0)
    width = shortlist.width
    lacking = np.flatnonzero(shortlist.found & (counts == 0))
    alone = working.hits & (counts == 1)
    own = np.resize(lacking[np.argsort(-np.log(weights[lacking]) - rng.gumbel(size=len(lacking)))], width)
    fit = working.closeness()[:, own] - _LOAD_AVERSION * np.log1p(alone @ weights)[:, None]
    parents = working[(fit + 0.6 * rng.gumbel(size=fit.shape)).argmax(axis=0)]

    kept = parents.hits & (counts == 1)
    # Each takes on several faults at once. One at a time, it would seldom free a whole pattern.
    added = np.zeros_like(kept)
    added[:, lacking] = parents.strength[:, lacking] > rng.uniform(0, 0.5, (width, 1))
    added[np.arange(width), own] = True
    pattern, fault = np.nonzero(kept | added)
    priority = np.where(
        fault == own[pattern], np.inf, weights[fault] / (0.5 + parents.strength[pattern, fault])
    )
    goals = Goals(pattern, fault)[np.argsort(-priority, kind="stable")]
    plan = StepPlan(parents.tops, _RATE * 8.0 ** -rng.random(width), steps)
    if len(background):
        plan = broadening.mixed_plan(plan, background, rng)
    shortlist.improve(parents.patterns, goals, plan)


def _swapped(working: Trials, trials: Trials, weights: Array) -> Trials:
    """Replace one pattern at a time by a trial, for as long as the weight that is covered grows."""
    candidates = working + trials[np.arange(len(trials))[::-1]]
    hits = candidates.hits.astype(np.float32)
    members = np.arange(len(working))
    for _ in range(2 * len(working)):
        others = hits[members].sum(axis=0) - hits[members]
        value = (weights * np.select([others == 0, others == 1], [1.0, _SPARE])).astype(np.float32) @ hits.T
        gain = value - value[np.arange(len(members)), members, None]
        gain[:, members] = 0
        place, best = np.unravel_index(gain.argmax(), gain.shape)
        if gain[place, best] < 1e-2:
            break
        members[place] = best
    return candidates[members]
