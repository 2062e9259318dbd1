"""Closing ties: move a pattern until its rival classes trail the top one by just over the guard.

A detection is a set of inequalities: the top class leads every rival in the good network, and trails one in
the faulty one. Gradient ascent comes near them, and Gauss-Newton steps meet them to a fraction of the guard.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from atpg.generators import moves
from atpg.generators.search import Linear, Search
from faultsim.base.arrays import Array

MOST_RIVALS = 9
_FAULTY_LEAD = 2.0  # to aim at, as a multiple of the least: rounding to the grid takes some away
_TIGHT = 1.2  # a lead of this multiple of the least is not worth shortening


@dataclass(frozen=True, eq=False)
class LabelFlips:
    """[pattern, slot]: under each of `faults`, that one of `classes` should take the lead. -1 is no fault."""

    faults: Array
    classes: Array


def least_lead(search: Search) -> float:
    """The lead to aim at: the guard, with room for another float32 runtime to agree that it is kept."""
    guard, step = search.problem.threshold if search.by_label else 0.0, search.model.score_step
    return guard + max(guard / 100, 5e-5) if step is None else max(guard, step / 2) + step / 2


def nearest(scores: Array, tops: Array) -> Array:
    """int [pattern, rival]: the other classes, best first, as many as may be tied."""
    others = np.where(np.arange(scores.shape[1]) == tops[:, None], np.inf, -scores)
    return np.argsort(others, axis=1, kind="stable")[:, : min(MOST_RIVALS, scores.shape[1] - 1)]


def leads_and_slopes(linear: Linear, tops: Array, rivals: Array) -> tuple[Array, Array]:
    """[pattern, rival]: how far class `tops` leads each. And [pattern, rival, element]: their gradients."""
    slopes = np.stack([_slope(linear, tops, rival) for rival in rivals.T], axis=1)
    return _leads(linear.scores, tops, rivals), slopes


def close(
    search: Search,
    patterns: Array,
    tops: Array,
    rivals: Array,
    *,
    steps: int,
    flips: LabelFlips | None = None,
) -> Array:
    """Patterns on the input grid, at which class `tops` barely leads its nearest `rivals` classes.

    Where so many cannot be tied, fewer are, and a flip that cannot be brought about is given up.
    """
    none = np.zeros((len(patterns), 0), int)
    closing = _Closing(search, patterns, tops, rivals, flips or LabelFlips(none, none))
    moving = np.arange(len(patterns))
    for step in range(steps):
        if len(moving):
            moving = closing.step(moving, first=not step)
    return closing.settled()


class _Closing:
    """A pattern's conditions are the good leads over its nearest classes, and then its flips' leads."""

    def __init__(
        self, search: Search, patterns: Array, tops: Array, rivals: Array, flips: LabelFlips
    ) -> None:
        self._search, self._patterns, self._tops = search, patterns.copy(), tops
        self._faults, self._winners = flips.faults.copy(), flips.classes
        self._rivals, self._least = np.minimum(rivals, MOST_RIVALS), least_lead(search)

    def step(self, which: Array, *, first: bool) -> Array:
        """Move these patterns once, and return those that should move again."""
        search = self._search
        values, classes, slopes_of = self._read(self._patterns[which], which)
        slopes, good = slopes_of(), classes.shape[1]
        if first:
            self._slopes, self._classes = slopes[:, :good].copy(), classes.copy()
        self._slopes[which], self._classes[which] = slopes[:, :good], classes
        low, high = self._bounds(which, good)
        errors = np.clip(values, low, high) - values
        before = np.linalg.norm(errors, axis=1)
        move = moves.shortest(search.space, self._patterns[which], slopes, low - values, high - values)
        trying = np.flatnonzero(before > 0)
        for share in (1.0, 0.4, 0.1):
            if not len(trying):
                break
            trial = search.clip(self._patterns[which[trying]] + share * move[trying])
            values = self._read(trial, which[trying])[0]
            left = np.clip(values, low[trying], high[trying]) - values
            better = np.linalg.norm(left, axis=1) < before[trying]
            self._patterns[which[trying[better]]], errors[trying[better]] = trial[better], left[better]
            trying = trying[~better]
        after = np.linalg.norm(errors, axis=1)
        unfinished = after > max(self._least / 2, 2 * (search.model.score_step or 0.0))
        stalled = unfinished & (after > 0.8 * before)
        self._ask_less(which[stalled], errors[stalled], good)
        return which[unfinished]

    def _ask_less(self, which: Array, errors: Array, good: int) -> None:
        """Ties that no fault asks for go first, and then the flip that is furthest off."""
        tied = self._rivals[which] > self._fewest(which)
        self._rivals[which] = np.maximum(np.minimum(self._rivals[which], good) // 2, self._fewest(which))
        if self._faults.shape[1]:
            self._faults[which[~tied], errors[~tied, good:].argmax(axis=1)] = -1

    def _fewest(self, which: Array) -> Array:
        return (self._faults[which] < 0).all(axis=1).astype(int)

    def _bounds(self, which: Array, good: int) -> tuple[Array, Array]:
        wanted = np.where(self._faults[which] >= 0, _FAULTY_LEAD * self._least, -np.inf)
        low = np.column_stack([np.full((len(which), good), self._least), wanted])
        return low, np.where(
            np.arange(low.shape[1]) < np.minimum(self._rivals[which, None], good), low, np.inf
        )

    def _read(self, patterns: Array, which: Array) -> tuple[Array, Array, Callable[[], Array]]:
        """The conditions' values [pattern, condition], the nearest classes, and what gives the slopes."""
        search, tops, faults = self._search, self._tops[which], self._faults[which]
        good = search.linearize(patterns)
        classes, (owner, slot) = nearest(good.scores, tops), np.nonzero(faults >= 0)
        values = np.column_stack([_leads(good.scores, tops, classes), np.zeros(faults.shape)])
        flip, winners = (owner, classes.shape[1] + slot), self._winners[which[owner], slot]
        if len(owner):
            faulty = search.linearize(patterns[owner], faults=search.problem.faults[faults[owner, slot]])
            values[flip] = _leads(faulty.scores, winners, tops[owner, None])[:, 0]

        def slopes() -> Array:
            rows = np.zeros((*values.shape, search.size), np.float32)
            for place, rival in enumerate(classes.T):
                rows[:, place] = _slope(good, tops, rival)
            if len(owner):
                rows[flip] = _slope(faulty, winners, tops[owner])
            return rows

        return values, classes, slopes

    def settled(self) -> Array:
        """Choose the rounding, by the simulator's own scores: the tightest ties in which the guard holds."""
        search, least, step = self._search, self._least, self._search.model.score_step
        patterns, ceilings = search.space.snap(self._patterns), self._ceilings()
        best, best_slack = patterns.copy(), np.full(len(patterns), np.inf)
        which: Array = np.arange(len(patterns))
        room: Array = np.zeros(len(patterns))
        # An integer network's scores jump at random under small moves, so there it takes more draws.
        for _ in range(8 if step is None else 32):
            scores, tops = search.scores(patterns), self._tops[which]
            lead = _leads(scores, tops, nearest(scores, tops))[:, 0]
            leads = _leads(scores, tops, self._classes[which])
            holds = lead >= least - (step or 0.0) / 4
            excess = np.maximum(leads - np.maximum(ceilings[which], _TIGHT * least), 0)
            slack = np.where(holds, np.sqrt(excess).sum(axis=1), np.inf)
            better = (slack < best_slack[which]) | np.isinf(best_slack[which])
            best[which[better]], best_slack[which[better]] = patterns[better], slack[better]
            short = np.minimum(least - lead, step or 4 * least + 2 * room)
            room = np.where(holds, room * 0.6, room + (0.5 if step else 1.0) * short + 0.02 * least)
            patterns, which, room, leads = (part[slack > 0] for part in (patterns, which, room, leads))
            if not len(which):
                break
            inset = np.minimum((ceilings[which] - least) / 2, least)
            low = least + np.maximum(room[:, None], inset)
            high = np.maximum(ceilings[which] - inset, low)
            move = moves.by_levels if search.space.levels else moves.shortest
            patterns = search.space.snap(
                patterns + move(search.space, patterns, self._slopes[which], low - leads, high - leads)
            )
        return best

    def _ceilings(self) -> Array:
        """[pattern, rival]: the longest good leads that keep the ties, and that the faults still overturn."""
        every, good = np.arange(len(self._patterns)), self._classes.shape[1]
        values, classes, _ = self._read(self._patterns, every)
        limits = np.full((len(every), max(self._search.model.score_count, 2)), np.inf)
        limits[every[:, None], classes] = self._bounds(every, good)[1][:, :good]
        for slot, winner in enumerate(self._winners.T):
            lead = np.where(classes == winner[:, None], values[:, :good], np.inf).min(axis=1)
            limit = lead + values[:, good + slot] - self._least
            counts = (self._faults[:, slot] >= 0) & (limit > self._least / 2)
            np.minimum.at(limits, (every[counts], winner[counts]), np.maximum(limit[counts], self._least))
        return np.take_along_axis(limits, self._classes, 1)


def _leads(scores: Array, tops: Array, classes: Array) -> Array:
    return np.take_along_axis(scores, tops[:, None], 1) - np.take_along_axis(scores, classes, 1)


def _slope(linear: Linear, ahead: Array, behind: Array) -> Array:
    columns = np.arange(linear.scores.shape[1])
    return linear.gradient((columns == ahead[:, None]).astype(np.float32) - (columns == behind[:, None]))
