"""Steer patterns towards many faults each: excite them, carry their effects out, and hold the ties."""

from dataclasses import dataclass, replace

import numpy as np

from atpg.generators import ties
from atpg.generators.aiming import SAFETY, Aiming, Aims, Goals
from atpg.generators.excitation import Excitation
from atpg.generators.numerics import Adam, softmax
from atpg.generators.search import Linear, Search
from faultsim.base.arrays import Array

_AIM_EVERY = 12  # steps
_LAST_RATE = 0.003
_WARMTH = (0.6, 0.06)  # how loosely ties are held, at the first step and the last, in score deviations
_FOCUS = (0.5, 0.05)
_URGING = 2.3  # a goal's weight grows by this at each aim that finds it unmet
_FLIPS = 6  # goals of one pattern that the last, exact steps attend to
_SPARING = 0.5  # the share of the patterns in which those steps tie only what the goals need
_CLOSING_STEPS = 8


@dataclass(frozen=True, eq=False)
class StepPlan:
    """How to steer. Arrays have one entry for each pattern.

    tops: the label to end with. free: whether another label may be taken, if it suits the goals better.
    pull: how hard to tie the classes that no goal asks for. rate: the first step, as a share of the range.
    leak: the share of the gradient that passes a clipped activation at first, to draw it back in.
    """

    tops: Array
    free: Array
    pull: Array
    rate: Array
    steps: int
    leak: float = 0.0


class Steering:
    """Gradient ascent on all the goals of each pattern. A goal stops pulling once it is met with room.

    has_gradient: whether the network has a gradient to follow.
    """

    def __init__(self, search: Search, excitation: Excitation, sample: Array) -> None:
        self._search, self._excitation = search, excitation
        self._aiming = Aiming(search, excitation, sample)
        # Under this, crossing the whole input range would move the scores by no share of their spread.
        least = 1e-3 / (np.mean(search.span) * np.sqrt(search.size))
        for leak in (0.0, 0.3):  # the sample may switch a whole layer off
            good = search.linearize(sample, leak=leak)
            probe = search.rng.standard_normal(good.scores.shape) / np.sqrt(good.scores.shape[1])
            slopes = np.linalg.norm(good.gradient(probe), axis=1) / self._aiming.deviation
            self.has_gradient = bool((slopes > least).any())
            if self.has_gradient:
                self._force = float(np.median(slopes[slopes > least]))
                break

    def steer(self, patterns: Array, goals: Goals, plan: StepPlan) -> Array:
        """Patterns on the input grid. Under label observation their ties are closed."""
        search, excitation, adam = self._search, self._excitation, Adam(0.8, 0.95)
        tensors, tops = excitation.tensors(goals.fault), plan.tops
        budget = search.budget
        affordable = int(np.clip(budget.pass_cost(len(patterns)) / budget.pattern_cost, 8, search.batch))
        for step, done in enumerate(np.linspace(0, 1, plan.steps)):
            leak = plan.leak * max(1 - 1.4 * done, 0.0)
            good = search.linearize(patterns, tensors, leak=leak)
            if step % _AIM_EVERY == 0:
                aims = self._aiming.aim(patterns, good, goals, tops, plan.free & (done < 0.6))
                if step:
                    lags = self._aiming.reached(good.scores, goals, aims) < 1
                    goals = replace(goals, weight=goals.weight * np.where(lags, _URGING, 1))
                tops, followed = aims.tops, np.flatnonzero(aims.stuck)[:affordable]
            level = excitation.measure(good.tensors, goals.pattern, goals.fault)[0]
            forces = goals.weight * _lack(level / np.maximum(aims.need, 1e-30)) * (aims.need > 0)
            forces[followed] *= np.where(level[followed] > 0, 0.3, 1)
            pushes = excitation.push(
                good.tensors, (goals.pattern, goals.fault), forces, _between(_FOCUS, done)
            )
            pulls = self._hold_ties(good.scores, goals, aims, plan.pull, _between(_WARMTH, done))
            gradient = good.gradient(pulls, pushes)
            if len(followed):
                gradient += self._follow(patterns, good, goals[followed], aims.way[followed])
            rate = _between((plan.rate, np.minimum(plan.rate / 4, _LAST_RATE)), done**2)
            patterns = search.clip(patterns + search.span * rate[:, None] * adam.direction(gradient))
        if not search.by_label:
            return search.space.snap(patterns)
        scores = search.linearize(patterns).scores
        near = scores.max(axis=1, keepdims=True) - scores < self._aiming.zone
        tops = np.where(near[np.arange(len(near)), tops], tops, scores.argmax(axis=1))
        flips = self._aiming.label_flips(patterns, scores, goals, tops, _FLIPS)
        # Ties that no goal needs detect other faults by chance, but in a narrow network they cost the goals.
        sparing = (flips.faults >= 0).any(axis=1) & (search.rng.random(len(tops)) < _SPARING)
        rivals = np.where(sparing, 0, np.maximum(near.sum(axis=1) - 1, 1))
        return ties.close(search, patterns, tops, rivals, steps=_CLOSING_STEPS, flips=flips)

    def _hold_ties(self, scores: Array, goals: Goals, aims: Aims, pull: Array, warmth: Array) -> Array:
        """Weights on the scores: the cross-entropy's, with a target that shares the lead among the rivals."""
        target, deviation = np.zeros_like(scores), self._aiming.deviation
        if not self._aiming.tying:
            return target
        rows = np.arange(len(scores))
        wish = np.maximum(_lack(self._aiming.reached(scores, goals, aims) / (2 * SAFETY)), 0.1)
        np.maximum.at(target, goals.pattern, aims.way * (goals.weight * wish)[:, None])
        target[rows[:, None], ties.nearest(scores, aims.tops)] += pull[:, None]
        target[rows, aims.tops] = 1.5 * target.max(axis=1)
        shares = softmax(scores / (warmth * deviation))
        return np.asarray((target - shares * target.sum(axis=1, keepdims=True)) / deviation)

    def _follow(self, patterns: Array, good: Linear, goals: Goals, ways: Array) -> Array:
        """The gradient of the faults' own effects. It costs a pass of the faulty network for each goal."""
        search, owners = self._search, goals.pattern
        faulty = search.linearize(patterns[owners], faults=search.problem.faults[goals.fault])
        forces = goals.weight * _lack(
            self._aiming.strength(faulty.scores - good.scores[owners], ways) / SAFETY
        )
        if not (weak := forces > 0).any():
            return np.zeros_like(patterns)
        # Goals of one pattern that take the same way share the good network's gradient.
        cases, case = np.unique(np.column_stack([owners, ways])[weak], axis=0, return_inverse=True)
        shared = search.linearize(patterns[cases[:, 0].astype(int)]).gradient(cases[:, 1:])[case]
        slopes = faulty.gradient(ways)[weak] - shared
        sizes = np.linalg.norm(slopes, axis=1) + 1e-5 * np.linalg.norm(shared, axis=1) + 1e-30
        mixing = (np.arange(len(patterns))[:, None] == owners[weak]) * (self._force * forces[weak] / sizes)
        return np.asarray(mixing.astype(np.float32) @ slopes)


def _lack(reached: Array) -> Array:
    """1 up to half of what is aimed at, and 0 from all of it."""
    return np.clip(2 - 2 * reached, 0, 1)


def _between(ends: tuple[Array | float, Array | float], share: float) -> Array:
    """Geometrically, from the first end to the second."""
    return np.asarray(ends[0] ** (1 - share) * ends[1] ** share)
