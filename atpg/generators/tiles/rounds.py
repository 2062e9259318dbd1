"""Fills a budget with tiles, in rounds. Each aims at the faults that the best set so far misses.

Small tiles take the many easy faults at little cost, and leave the room to larger ones for the rest.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from atpg.compaction.budgets import Room, best_within
from atpg.compaction.covers import completed_cover
from atpg.compaction.requirements import Requirements
from atpg.generators.base.budget import BLOCK, Budget
from atpg.generators.base.problem import Problem
from atpg.generators.generation import generate
from atpg.generators.methods.auto import allowance
from atpg.generators.search.pool import Pool
from atpg.generators.search.sampling import sample_size
from atpg.generators.tiles import forms
from atpg.generators.tiles.tiled_problem import tiled
from atpg.patterns.tiling import Tiling
from faultsim.base.arrays import Array


class Round(NamedTuple):
    """fill: how many of its tiles would fill the room that is left. most: how many it may make."""

    fill: int
    most: int


FIRST_ROUND = Round(16, 5)
_LARGER_ROUNDS = (Round(3, 1), Round(4, 2), Round(2, 1), Round(1, 1))
_SAMPLED_FAULTS = 512
_FIRST_SHARE = 0.6  # of the work for the hard faults. Later rounds aim at them again
_LEAST_FIRST_WORK = 10.0  # for a few rounds of merging, without which the set takes more tiles
_MOST_FOR_EASY = 7  # where few faults are hard. A set that is complete at once saves a second search
_SIZE_COST = 0.3  # against a form's effect. A zoomed tile that covers the whole input leaves room for others
_SPARES = 12
_PROMISING = 0.5  # the share of the missed faults that spares must detect, for their size to be tried again
# A round has paid for its work if it adds either share: of all the faults, or of the missed ones.
_GAIN_OF_ALL = 0.001
_GAIN_OF_MISSED = 0.1


class _Gap(NamedTuple):
    """What the best set so far leaves.

    aimed: the problem of the faults that it misses. needed: how many of those the goal asks for.
    left: the budgets for further patterns.
    """

    aimed: Problem
    needed: float
    left: Requirements


class _Found(NamedTuple):
    """The whole patterns of one search, with how many faults the best detect, and how many the spares add."""

    best: Array
    spares: Array
    by_best: int
    by_spares: int


class TileRounds:
    """pool: the candidates so far, as whole patterns. options: those of `generate`, for every round."""

    def __init__(
        self, problem: Problem, wanted: Requirements, untestable: Collection[int], options: dict[str, Any]
    ) -> None:
        self.pool = Pool(problem, Budget(problem.simulator.model, deadline=problem.deadline), untestable)
        self._problem = problem
        self._wanted = wanted
        self._options = options
        self._effort: float = options.get("effort", 1.0)
        self._rng = np.random.default_rng(problem.seed)
        self._fixed = 0

    def run(self, start: Array | None) -> None:
        """start: patterns to top up."""
        if start is not None:
            self.pool.add(start)
        self._fixed = len(self.pool)
        spares = self._add_small_tiles()
        self._add_larger_tiles()
        if len(spares) and not self._problem.deadline.stopped:
            self.pool.add(spares)

    def _add_small_tiles(self) -> Array:
        """Goes on with one size for as long as, at its pace, the room would do for all the missed faults.

        Returns the tiles that fall behind it. They leave the room to larger ones, and may fill what is left.
        """
        if not (gap := self._gap()) or not (plan := _plan(gap, FIRST_ROUND)):
            return self.pool.inputs[:0]
        tiling, most = plan
        spares = 0 if self._problem.drop else _SPARES  # where faults are dropped, each pattern is costly
        work = _first_work(gap.aimed, tiling)
        if work <= _LEAST_FIRST_WORK and most == FIRST_ROUND.most:
            most = min(_MOST_FOR_EASY, gap.left.max_patterns or _MOST_FOR_EASY)
        found = self._search(gap, tiling, most, spares, self._effort * max(work, _LEAST_FIRST_WORK))
        self._add(found.best)
        while len(found.spares) and (gap := self._gap()):
            fitting = forms.room(gap.aimed, gap.left, tiling).limit or 0
            if fitting < 2 or found.by_spares < _PROMISING * gap.needed:
                break
            earlier = found.spares
            found = self._search(gap, tiling, min(fitting // 2, most), spares)
            if not found.by_best or found.by_best / gap.needed < len(found.best) / fitting:
                return np.concatenate([earlier, found.best, found.spares])
            self._add(found.best)
            found = found._replace(spares=np.concatenate([found.spares, earlier]))
        return found.spares

    def _add_larger_tiles(self) -> None:
        """Once a size has not paid for its work, only larger ones are tried."""
        testable = int((~self.pool.untestable).sum())
        unpaid = 0
        for one in _LARGER_ROUNDS:
            if not (gap := self._gap()):
                return
            if not (plan := _plan(gap, one, larger_than=unpaid)):
                continue
            tiling, most = plan
            found = self._search(gap, tiling, most)
            self._add(found.best)
            if found.by_best * self._effort < min(_GAIN_OF_ALL * testable, _GAIN_OF_MISSED * gap.needed):
                unpaid = tiling.size

    def _add(self, patterns: Array) -> None:
        if len(patterns):
            self.pool.add(patterns)

    def _gap(self) -> _Gap | None:
        """None if the goal is met, the room is full or the time is up."""
        pool = self.pool
        problem = self._problem
        wanted = self._wanted
        if problem.deadline.stopped and len(pool):
            return None
        chosen = np.zeros(0, np.int64)
        counts = np.zeros(len(problem.faults), np.int64)
        if len(pool):
            cover = completed_cover(pool.matrix, np.arange(self._fixed), detections=problem.detections)
            room = problem.room(wanted, pool.inputs)
            chosen = best_within(pool.matrix, room, cover, detections=problem.detections, fixed=self._fixed)
        if len(chosen):
            counts = pool.matrix.select(chosen).counts()
        lacking = np.flatnonzero((counts < problem.detections) & ~pool.untestable)
        needed = len(lacking) - (1 - (wanted.min_coverage or 1.0)) * (~pool.untestable).sum()
        left = wanted.left_by(problem.pattern_set(pool.inputs[chosen]))
        if needed <= 0 or left is None:
            return None
        aimed = replace(problem, faults=problem.faults[lacking], seed=int(self._rng.integers(2**31)))
        return _Gap(aimed, needed, left)

    def _search(
        self, gap: _Gap, tiling: Tiling, most: int, spares: int = 0, work: float = math.inf
    ) -> _Found:
        """For `most` patterns of this form and so many spares, with no more than this work."""
        detections = self._problem.detections
        options: dict[str, Any] = self._options | {"min_coverage": gap.needed / len(gap.aimed.faults)}
        in_tiles = tiled(gap.aimed, tiling, self._rng)
        found = generate(in_tiles, max_patterns=most, spares=spares, most_work=work, **options)
        matrix = found.matrix
        useful = completed_cover(matrix, np.zeros(0, np.int64), detections=detections, limit=BLOCK)
        if not len(useful):
            return _Found(self.pool.inputs[:0], self.pool.inputs[:0], 0, 0)
        best = best_within(matrix, Room(np.ones(len(found.inputs)), most), useful, detections=detections)
        with_spares = completed_cover(matrix, best, detections=detections, limit=len(best) + spares)
        patterns = tiling.expand(found.inputs[with_spares])
        by_best = int(matrix.select(best).detected().sum())
        by_all = int(matrix.select(with_spares).detected().sum())
        return _Found(patterns[: len(best)], patterns[len(best) :], by_best, by_all - by_best)


def _plan(gap: _Gap, planned: Round, *, larger_than: int = 0) -> tuple[Tiling, int] | None:
    """The best form for this round, or for one of fewer tiles if none fits, and how many of it to make."""
    left = gap.left
    fill, most = planned
    if left.max_patterns:  # few patterns may be large ones
        most = min(most, left.max_patterns)
        fill = min(fill, left.max_patterns)
    while not (fitting := forms.fitting(gap.aimed, left, fill)) and fill > 1:
        fill //= 2
    fitting = [form for form in fitting if form.size > larger_than]
    if not fitting:
        return None
    cost = 0.0 if planned == FIRST_ROUND else _SIZE_COST  # the smallest tiles need every element
    tiling = max(fitting, key=lambda form: forms.effect(gap.aimed, form) - cost * math.log(form.size))
    if fill == 1 and tiling == Tiling.whole(tiling.shape):  # one of them would leave the room unused
        most = forms.room(gap.aimed, left, None).limit or most
    return tiling, most


def _first_work(problem: Problem, tiling: Tiling) -> float:
    """What the faults deserve that textures of this form miss. Almost any set detects the others.

    No limit for a long list or a large network, whose searches divide their work in ways of their own.
    """
    faults = problem.faults
    rng = np.random.default_rng(problem.seed)
    in_tiles = tiled(replace(problem, data=None), tiling, rng)
    budget = Budget(in_tiles.simulator.model)
    if budget.large or problem.drop or len(faults) > sample_size(budget):
        return math.inf
    sample = np.sort(rng.permutation(len(faults))[:_SAMPLED_FAULTS])
    textures = forms.samples(problem, tiling)
    easy = problem.simulator.detect(textures, faults[sample], observe=problem.observe, drop=1).detected()
    as_many = faults[: max(round(_FIRST_SHARE * len(faults) * (1 - easy.mean())), 1)]
    return allowance(replace(in_tiles, faults=as_many), 1.0)
