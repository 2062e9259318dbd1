"""Dynamic compaction: take patterns out of the best set, and steer the others to take over their faults.

It is a weighted local search for a set cover, whose moves make new patterns. A fault that stays uncovered
gains weight, until some pattern gives up an easier one for it. With equal weights the same hard faults are
left over in every round, and the set stays much larger.
"""

from dataclasses import dataclass

import numpy as np

from atpg.generators.search import broadening
from atpg.generators.search.shortlist import Shortlist, Trials
from atpg.generators.steering.aiming import Goals
from atpg.generators.steering.gradients import StepPlan
from faultsim.base.arrays import Array

_RATE = 0.3  # the largest first step, as a share of the range
_SPARE = 0.1  # what a second detection is worth: it frees the first pattern for other faults
_LEAST_HEADROOM = 0.07
_HEADROOM_POWER = 1.3
_WORTH_OF_A_PATTERN = 0.45  # the share of the allowance that is spent on trying for one fewer
_SINGLE_PATTERN_WASTE = 4  # rounds that one counts as: a single label seldom shows every fault


@dataclass(frozen=True)
class _Schedule:
    """A round is stale if it brings nothing.

    steps, most_steps: of a round, at first and after stale ones. The last merges need a slow descent.
    patience: the stale rounds after which merging ends. restart: after which it goes back to the best set.
    patterns_per_fault: the working set gets a fault to take over for so many of its patterns.
    eager: it does after a stale round too, and not just one fault.
    growth: of a fault's weight, for each pattern that was steered to it in vain.
    aversion: how much the weight that a pattern must keep counts against giving it more.
    overtime: the share of the search's allowance that merging may add, while the set keeps shrinking.
    """

    steps: int
    most_steps: int
    patience: int
    restart: int
    patterns_per_fault: int
    eager: bool
    growth: float
    aversion: float
    overtime: float


_USUAL = _Schedule(
    steps=60,
    most_steps=150,
    patience=8,
    restart=3,
    patterns_per_fault=4,
    eager=False,
    growth=0.12,
    aversion=1,
    overtime=0,
)
# Whether two neurons can fire together shows early in a descent, so it pays to try more pairings.
_FOR_NEURONS = _Schedule(
    steps=45,
    most_steps=90,
    patience=12,
    restart=4,
    patterns_per_fault=5,
    eager=True,
    growth=0.4,
    aversion=1.5,
    overtime=0.7,
)


def merge(shortlist: Shortlist) -> None:
    search = shortlist.search
    budget = search.budget
    background = broadening.broaden(shortlist)
    schedule = _USUAL
    weights = np.ones(len(shortlist.found))
    if len(shortlist.neuron_faults()) and shortlist.complete:
        schedule = _FOR_NEURONS
        # A neuron that barely fires at best leaves its pattern no freedom, and no other pattern takes it
        # over. So its pattern should stay, and the others should be the ones to merge.
        weights = np.clip(shortlist.headroom(), _LEAST_HEADROOM, 1.0) ** -_HEADROOM_POWER
    working = shortlist.trials[shortlist.best]
    best_standing = (len(shortlist.best), 0)
    stale = 0
    wasted = 0.0
    latest_end = budget.spent + budget.left + schedule.overtime * search.allowance
    while budget.left > 0 and wasted < schedule.patience * budget.effort:
        # A working set far smaller than the best set merges much at once, but it may be too small to succeed.
        restart = (stale + 1) % schedule.restart == 0
        if (len(working) >= len(shortlist.best) or restart) and shortlist.complete:
            working = shortlist.trials[shortlist.best]
        wanted = len(working) // schedule.patterns_per_fault if schedule.eager or not stale else 1
        working = _thinned(shortlist, working, weights, max(wanted, 1))
        if not len(working):
            return
        steps = min(int(schedule.steps * (1 + stale / 2)), schedule.most_steps)
        parents, goals = _assigned(shortlist, working, weights, schedule.aversion)
        plan = StepPlan(parents.tops, _RATE * 8.0 ** -search.rng.random(len(parents)), steps)
        if len(background):
            plan = broadening.mixed_plan(plan, background, search.rng)
        shortlist.improve(parents.patterns, goals, plan)
        working = _swapped(working, shortlist.trials, weights)
        size = len(shortlist.best)
        shortlist.choose(working)
        if len(shortlist.best) < size:
            budget.allow_until(min(budget.spent + _WORTH_OF_A_PATTERN * search.allowance, latest_end))
        lacking = shortlist.found & ~working.hits.any(axis=0)
        weights[lacking] += schedule.growth * shortlist.width / max(lacking.sum(), 1)
        standing = len(shortlist.best), len(working) + int(lacking.sum())
        if standing < best_standing or not best_standing[1]:
            best_standing = standing
            stale = 0
        else:
            stale += 1
        # Where each pattern would have to take over many faults, more rounds seldom help.
        load = max(lacking.sum() / len(working), 1) if shortlist.complete else 1
        if schedule is _FOR_NEURONS and search.by_label and len(shortlist.best) == 2 and shortlist.complete:
            load *= _SINGLE_PATTERN_WASTE
        wasted = wasted + load if stale or load > 1 else 0.0


def _thinned(shortlist: Shortlist, working: Trials, weights: Array, wanted: int) -> Trials:
    """Without the patterns that are missed least: enough to leave the others `wanted` faults to take over."""
    while len(working) and (shortlist.found & ~working.hits.any(axis=0)).sum() < wanted:
        alone = working.hits & (working.hits.sum(axis=0) == 1)
        working = working[np.arange(len(working)) != (alone @ weights).argmin()]
    return working


def _assigned(shortlist: Shortlist, working: Trials, weights: Array, aversion: float) -> tuple[Trials, Goals]:
    """Copies of the working patterns, each to keep the faults that only it detects and to add some."""
    rng = shortlist.search.rng
    counts = working.hits.sum(axis=0)
    width = shortlist.width
    lacking = np.flatnonzero(shortlist.found & (counts == 0))
    alone = working.hits & (counts == 1)
    own = np.resize(lacking[np.argsort(-np.log(weights[lacking]) - rng.gumbel(size=len(lacking)))], width)
    fit = working.closeness()[:, own] - aversion * np.log1p(alone @ weights)[:, None]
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
    return parents, Goals(pattern, fault)[np.argsort(-priority, kind="stable")]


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
