"""Broad patterns: those that keep nearly every neuron in its working range at once.

Steering for a few faults leaves most other neurons of a narrow network saturated or switched off. They
hide the faults before them, and the few that still respond cannot tie more than two or three classes. With
all of them in range, many ties close, and one pattern detects most of the list.
"""

from dataclasses import replace

import numpy as np

from atpg.generators.base import starts
from atpg.generators.search.shortlist import Shortlist, Trials
from atpg.generators.steering.aiming import Goals
from atpg.generators.steering.gradients import StepPlan
from faultsim.base.arrays import Array

_STEPS = 40
_RATE = 0.05
_FORCE = 0.5
_PULL = 0.08
_FEWEST = 2  # patterns that are worth trying for: one seldom detects a neuron's faults in both directions
_FEWER_MISSES = 0.75  # the share of the best set's misses for each pattern, under which broad ones pay
_HOST_STEPS = 60
_HOST_LEAK = 0.1
_MIXED_RATE = 0.3  # of the plan's own: a long step saturates the neurons again
_MIXED_PULL = 0.03
_MIXED_LEAK = 0.4


def broaden(shortlist: Shortlist) -> Array:
    """Add broad patterns to the trials, and give the positions of the faults to keep excited from now on.

    There are none unless broad patterns detect far more than those of the best set. Where many neurons
    hardly ever fire, exciting them all only takes force from a pattern's goals.
    """
    neurons = shortlist.neuron_faults()
    none = neurons[:0]
    if not len(neurons) or len(shortlist.best) <= _FEWEST or shortlist.search.budget.left <= 0:
        return none
    narrow = shortlist.trials[shortlist.best]
    broad = _from_new_starts(shortlist, neurons)
    pays = _misses(shortlist, broad) < _FEWER_MISSES * _misses(shortlist, narrow)
    shortlist.choose()
    if not pays:
        return none
    rare = shortlist.found & ~broad.hits.any(axis=0)
    if len(shortlist.best) > _FEWEST and shortlist.search.budget.left > 0:
        _from_best_set(shortlist, neurons, rare)
        shortlist.choose()
    return neurons


def mixed_plan(plan: StepPlan, neurons: Array, rng: np.random.Generator) -> StepPlan:
    """About half of the patterns stay broad. The others are free for faults that need most neurons off."""
    broad, tied = rng.random((2, len(plan.tops))) < 0.5
    return replace(
        plan,
        rate=np.where(broad, _MIXED_RATE * plan.rate, plan.rate),
        leak=_MIXED_LEAK * rng.integers(2),
        pull=np.where(tied, _MIXED_PULL, 0.0),
        background=neurons,
        background_force=np.where(broad, _FORCE, 0.0),
    )


def _from_new_starts(shortlist: Shortlist, neurons: Array) -> Trials:
    search = shortlist.search
    patterns = starts.varied(search, shortlist.width)
    scores = search.scores(patterns)
    tops = np.where(np.arange(len(patterns)) % 2, scores.argmax(axis=1), shortlist.rival_of(scores))
    rate = np.full(len(patterns), _RATE)
    plan = StepPlan(tops, rate, _STEPS, pull=_PULL, background=neurons, background_force=_FORCE)
    return shortlist.improve(patterns, Goals(neurons[:0], neurons[:0]), plan)


def _from_best_set(shortlist: Shortlist, neurons: Array, rare: Array) -> None:
    """Broaden copies of the patterns that detect the `rare` faults, bool [fault], and keep those detected."""
    best = shortlist.trials[shortlist.best]
    hosts = np.flatnonzero(best.hits[:, rare].any(axis=1))
    if not len(hosts):
        return
    parents = best[np.resize(hosts, shortlist.width)]
    # No one balance of the two pulls suits every fault, so the copies try half to twice the usual.
    rate, force = 2.0 ** shortlist.search.rng.uniform(-1, 1, (2, len(parents)))
    plan = StepPlan(
        parents.tops,
        _RATE * rate,
        _HOST_STEPS,
        _HOST_LEAK,
        pull=_MIXED_PULL,
        background=neurons,
        background_force=_FORCE * force,
    )
    shortlist.improve(parents.patterns, Goals(*np.nonzero(parents.hits & rare)), plan)


def _misses(shortlist: Shortlist, trials: Trials) -> float:
    """How many of the found faults one of these patterns misses, on average."""
    return float((shortlist.found & ~trials.hits).sum(axis=1).mean())
