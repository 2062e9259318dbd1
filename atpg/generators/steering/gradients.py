"""Steer patterns towards many faults each: excite them, carry their effects out, and hold the ties."""

from dataclasses import dataclass, field

import numpy as np

from atpg.generators.base.numerics import Adam
from atpg.generators.base.search import Linear, Search
from atpg.generators.steering import ties
from atpg.generators.steering.aiming import SAFETY, Aiming, Goals
from atpg.generators.steering.excitation import Excitation
from faultsim.base.arrays import Array

_AIM_EVERY = 15  # steps
_LAST_RATE = 0.004
# The most for a tile with detections to keep: its few elements each move much of the input.
_TILE_RATE = 0.075
_STIFFNESS = (0.15, 3.0)  # of the ties, for each score deviation, at the first step and the last
_SETTLED = 0.6  # the share of the steps after which the label is kept
_FALLBACK_LEAK = 0.3  # the leak where there would be no gradient without one
_CLOSING_STEPS = 5
_MEMORY = 0.1  # how fast a lasting shortfall, or a lasting gap, builds up a force of its own
_MOST_LOG_FORCE = 1.5  # the most that a shortfall, or its lasting, adds to the logarithm of a force
_MOST_TIE_FORCE = 3.0  # beside all the goals of a pattern
_STEEPEST = 1e12  # a flipped exponent gives slopes whose squares would overflow


@dataclass(frozen=True, eq=False)
class StepPlan:
    """How to steer. Arrays have one entry for each pattern.

    tops: the label to end with. rate: the first step, as a share of the range.
    leak: the share of the gradient that passes a clipped activation at first, to draw it back in.
    free: whether another label may be taken, if the goals are stronger under it.
    pull: how hard to tie the classes that no goal asks for.
    background: faults of single neurons to excite besides the goals.
    background_force: how hard, where all the goals of a pattern pull with 1.
    """

    tops: Array
    rate: Array
    steps: int
    leak: float = 0.0
    free: Array | bool = True
    pull: Array | float = 0.0
    background: Array = field(default_factory=lambda: np.zeros(0, int))
    background_force: Array | float = 0.0


class GoalForces:
    """How hard each goal pulls: by its shortfall now, and by how long it has fallen short.

    held: bool [goal], those that are not given up.
    """

    def __init__(self, goals: Goals, patterns: int) -> None:
        self._goals = goals
        self._patterns = patterns
        self.held = np.ones(len(goals.fault), bool)
        self._history = np.zeros(len(goals.fault))
        self._short = np.zeros(len(goals.fault))

    def forces(self, shortfalls: Array) -> Array:
        """[goal]. Those of one pattern come to 1 at most. A shortfall of 1 is a goal with no effect yet."""
        goals = self._goals
        self._short = 2 * shortfalls
        self._history = np.clip(self._history + _MEMORY * np.clip(self._short, -1, 1), -1, _MOST_LOG_FORCE)
        forces = self.held * np.exp(np.clip(self._short, -30, _MOST_LOG_FORCE) + self._history)
        forces /= np.maximum(self.joint(forces), 0.3)[goals.pattern]
        return np.asarray(forces * (forces > 0.02))

    def joint(self, forces: Array) -> Array:
        """[pattern]: the size of its goals' forces together, were they at right angles."""
        return np.sqrt(np.bincount(self._goals.pattern, forces**2, self._patterns))

    def give_up(self) -> None:
        """Goals that cannot all be met hold each other back, so half of them make way for the others."""
        goals = self._goals
        failing = self.held & (self._history >= _MOST_LOG_FORCE) & (self._short > 1)
        for pattern in np.unique(goals.pattern[failing]):
            mine = np.flatnonzero(failing & (goals.pattern == pattern))
            self.held[mine[np.argsort(-self._short[mine], kind="stable")[: len(mine) // 2]]] = False


class TieForces:
    """Forces on the scores that keep the top class's leads between the least and their ceilings.

    Each is a weak penalty, and a memory of how hard it had to pull: an augmented Lagrangian. A strong penalty
    alone would overshoot at every step and outweigh the goals' gradients. A weak one alone loses the tie, and
    with it the hardest faults.

    pull: [pattern], how hard to tie the nearest classes whatever their ceilings.
    """

    def __init__(self, search: Search, pull: Array) -> None:
        self._least = ties.least_lead(search)
        self._pull = pull[:, None]
        self._held = np.zeros((len(pull), 1))
        self._tops = np.full(len(pull), -1)

    def forces(self, scores: Array, tops: Array, ceilings: Array, stiffness: Array) -> Array:
        """[pattern, class]."""
        rows = np.arange(len(scores))
        leads = scores[rows, tops, None] - scores
        held = self._held * (tops == self._tops)[:, None]
        offset_leads = leads + held / stiffness
        forces = stiffness * (offset_leads - np.clip(offset_leads, self._least, ceilings))
        forces = np.clip(forces, -_MOST_TIE_FORCE, _MOST_TIE_FORCE)
        forces[rows, tops] = 0
        self._held = held + _MEMORY * (forces - held)
        self._tops = tops
        if self._pull.any():
            nearest = rows[:, None], ties.nearest(scores, tops)
            forces[nearest] += self._pull * np.tanh(3 * stiffness * leads[nearest])
        forces[rows, tops] = -forces.sum(axis=1)
        return np.asarray(forces)


class Steering:
    """Gradient ascent on all the goals of each pattern. The goals that fall shortest pull hardest.

    has_gradient: whether the network has a gradient to follow.
    """

    def __init__(self, search: Search, excitation: Excitation, sample: Array) -> None:
        self._search = search
        self._excitation = excitation
        self._aiming = Aiming(search, excitation, sample)
        # Under this, crossing the whole input range would move the scores by no share of their spread.
        least = 1e-3 / (np.mean(search.span) * np.sqrt(search.size))
        for leak in (0.0, _FALLBACK_LEAK):  # the sample may switch a whole layer off
            good = search.linearize(sample, leak=leak)
            probe = search.rng.standard_normal(good.scores.shape) / np.sqrt(good.scores.shape[1])
            slopes = np.linalg.norm(good.gradient(probe), axis=1) / self._aiming.deviation
            self.has_gradient = bool((slopes > least).any())
            if self.has_gradient:
                self._force = float(np.median(slopes[slopes > least]))
                self._leak = leak
                break

    def steer(self, patterns: Array, goals: Goals, plan: StepPlan) -> Array:
        """Patterns on the input grid. Under label observation their ties are closed."""
        search = self._search
        excitation = self._excitation
        aiming = self._aiming
        first_rate = plan.rate
        if search.problem.of_tiles and len(goals.fault) > len(patterns):
            first_rate = first_rate * min(_TILE_RATE / first_rate.max(), 1.0)
        adam = Adam(0.8, 0.95)
        tensors = excitation.tensors(np.concatenate([goals.fault, plan.background]))
        tops = plan.tops
        next_turn = 0
        switched_off = False
        pull = np.broadcast_to(plan.pull, len(patterns))
        background = np.broadcast_to(plan.background_force, len(patterns))
        goal_forces = GoalForces(goals, len(patterns))
        tie_forces = TieForces(search, pull)
        for step, done in enumerate(np.linspace(0, 1, plan.steps)):
            leak = max(max(plan.leak, self._leak) * (1 - done / _SETTLED), _FALLBACK_LEAK * switched_off)
            good = search.linearize(patterns, tensors, leak=leak)
            if step % _AIM_EVERY == 0:
                aims = aiming.aim(patterns, good, goals, tops, free=plan.free if done < _SETTLED else False)
                tops = aims.tops
                strength = aims.strength.copy()
                if done >= _SETTLED:
                    goal_forces.give_up()
                ceilings = aiming.ceilings(good.scores, goals[goal_forces.held], aims[goal_forces.held])
            short = excitation.shortfall(good.tensors, goals.pattern, goals.fault, aims.need)
            switched_off = bool((excitation.fused[goals.fault] & goal_forces.held & (short >= 1)).any())
            forces = goal_forces.forces(
                np.where(aims.stuck, np.log(SAFETY / np.maximum(strength, 1e-9)), short)
            )
            stiffness = _between(_STIFFNESS, done) / aiming.deviation
            pulls = (
                aiming.tying * tie_forces.forces(good.scores, tops, ceilings, stiffness) / aiming.deviation
            )
            pushes = excitation.push(good.tensors, (goals.pattern, goals.fault), forces * (aims.need > 0))
            for name, push in excitation.push_into_range(good.tensors, plan.background, background).items():
                pushes[name] = push + pushes.get(name, 0)
            gradient = good.gradient(pulls, pushes)
            # Following a goal costs three more passes. So a pattern's goals take turns, and a turn lasts.
            if step >= next_turn:
                priority = forces / search.rng.exponential(size=len(forces))
                turn = _first_of_each(goals, aims.stuck & (forces > 0), priority)
                next_turn = step + (2 if 2 * len(turn) > len(patterns) else 4)
                ways = np.zeros_like(patterns)
                if len(turn):
                    ways[goals.pattern[turn]], strength[turn] = self._follow(
                        patterns, good, goals[turn], aims.way[turn], leak
                    )
            gradient += (self._force * goal_forces.joint(forces * aims.stuck))[:, None] * ways
            rate = _between((first_rate, np.minimum(first_rate / 4, _LAST_RATE)), done**3)
            patterns = search.clip(patterns + search.span * rate[:, None] * adam.direction(gradient))
        if not search.by_label:
            return search.space.snap(patterns)
        return self._closed(patterns, goals, tops, pull > 0)

    def _closed(self, patterns: Array, goals: Goals, tops: Array, all_near: Array) -> Array:
        """With the ties that the goals need and, where `all_near`, every other that is nearly closed."""
        good = self._search.linearize(patterns, self._excitation.tensors(goals.fault))
        near = good.scores.max(axis=1, keepdims=True) - good.scores < self._aiming.zone
        tops = np.where(near[np.arange(len(near)), tops], tops, good.scores.argmax(axis=1))
        aims = self._aiming.aim(patterns, good, goals, tops, free=False)
        within_reach = aims.strength > 0.5
        ceilings = self._aiming.ceilings(good.scores, goals[within_reach], aims[within_reach])
        rivals = all_near * np.maximum(near.sum(axis=1) - 1, 1)
        return ties.close(self._search, patterns, tops, rivals, steps=_CLOSING_STEPS, ceilings=ceilings)

    def _follow(
        self, patterns: Array, good: Linear, goals: Goals, ways: Array, leak: float
    ) -> tuple[Array, Array]:
        """For goals of different patterns: the unit gradients of their effects, and their strengths now."""
        search = self._search
        owners = goals.pattern
        weights = np.zeros_like(good.scores)
        faulty = search.linearize(patterns[owners], faults=search.problem.faults[goals.fault], leak=leak)
        weights[owners] = ways
        shared = good.gradient(weights)[owners]
        slopes = np.nan_to_num(faulty.gradient(ways) - shared)
        slopes /= np.maximum(np.abs(slopes).max(axis=1, keepdims=True) / _STEEPEST, 1)
        sizes = np.linalg.norm(slopes, axis=1) + 1e-5 * np.linalg.norm(shared, axis=1) + 1e-30
        return slopes / sizes[:, None], self._aiming.strength(faulty.scores - good.scores[owners], ways)


def _first_of_each(goals: Goals, among: Array, rank: Array) -> Array:
    """For each pattern, the position of its goal of the highest rank, of those that the mask leaves."""
    order = np.flatnonzero(among)[np.argsort(-rank[among], kind="stable")]
    return np.asarray(order[np.unique(goals.pattern[order], return_index=True)[1]])


def _between(ends: tuple[Array | float, Array | float], share: float) -> Array:
    """Geometrically, from the first end to the second."""
    return np.asarray(ends[0] ** (1 - share) * ends[1] ** share)
