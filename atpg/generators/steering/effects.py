"""The effect of every stuck neuron and head on a pattern, estimated to first order from one backward pass.

Simulating them would take a pass for each. The estimates guide the search, and are no verdicts.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from atpg.generators.base.search import Linear, Search
from faultsim.base.arrays import Array, offsets
from faultsim.faults.fault_list import Effect, FaultList
from faultsim.faults.population import Block, Population, channel_stars, place_offsets
from faultsim.faults.represented import kinds_of
from faultsim.presets import neuron_sites

_DOUBT = 0.05  # the chance of a miss that is left where an estimate is sure of a detection
_UNSURE = (0.9, 1.15)  # the strengths between which a detection goes from unlikely to likely
_NEGLIGIBLE = 0.04  # of all priorities
_BY_THE_WAY = 0.15  # of a new chance that a further pattern is: it has one sign, and is much like the others
_LEAST_KEPT = 0.5  # of its weight, by a listed fault that a pattern was expected to detect and did not
_MOST_AIMS = 2**23  # each stuck value of a list brings all the places of its tensor
_HUGE = 1e30  # a stuck value that any pattern shows, and whose estimates would overflow
_PROBES = 4  # random sums that stand for many outputs
_PEAK = 4.0  # the largest change among many outputs, over their root mean square


@dataclass(eq=False)
class Aims:
    """The faults that the search estimates, with how much each is still wanted.

    They are the list's single stuck activations or, if it is a sample, all that those stand for. For a list
    with none, every neuron stuck at 0 stands in: a pattern that shows those shows other faults too.

    weights: float [aim]. listed: int [aim], its position in the problem's list, or -1.
    urgencies: [aim], from 0 to 1. See `put_off_easy`.
    """

    population: Population
    weights: Array
    listed: Array
    urgencies: Array | float = 1.0

    @classmethod
    def of(cls, search: Search) -> "Aims":
        faults = search.problem.faults
        singles = np.flatnonzero(np.diff(faults.starts) == 1)
        rows = faults.rows[faults.starts[singles]]
        kinds, which = kinds_of(rows)
        blocks = []
        listed = []
        room = _MOST_AIMS
        for number, (position, stars, effect, value) in enumerate(kinds):
            site = faults.sites[position]
            stuck = effect == Effect.stuck and abs(value) < _HUGE
            block = Block(site, stars, (((Effect.stuck, value),),))
            if stuck and site.kind == "activation" and site.role != "input" and block.places <= room:
                room -= block.places
                places = place_offsets(site, stars, np.arange(block.places))
                own = np.full(block.places, -1)
                own[np.searchsorted(places, rows["offset"][which == number])] = singles[which == number]
                blocks.append(block)
                listed.append(own)
        if not blocks:
            at_zero = (((Effect.stuck, 0.0),),)
            stand_ins = (Block(site, channel_stars(site), at_zero) for site in neuron_sites(search.model))
            population = Population(search.model, tuple(stand_ins))
            return cls(population, np.ones(population.size), np.full(population.size, -1))
        positions = np.concatenate(listed)
        weights = np.ones(len(positions)) if faults.sample_of else (positions >= 0).astype(np.float64)
        return cls(Population(search.model, tuple(blocks)), weights, positions)

    @property
    def priorities(self) -> Array:
        return np.asarray(self.weights * self.urgencies, np.float32)

    def put_off_easy(self, strengths: Array, patterns_to_come: int) -> None:
        """So many more patterns will detect by the way what a typical one [aim] comes near in a layer.

        Steering them at the layers that are hard makes use of them all.
        """
        starts = self.population.starts()
        near = np.add.reduceat(self.weights * _credit(np.abs(strengths)), starts[:-1])
        ease = near / np.maximum(np.add.reduceat(self.weights, starts[:-1]), 1e-30)
        self.urgencies = np.repeat(np.exp(-_BY_THE_WAY * patterns_to_come * ease), np.diff(starts))

    def tensors(self, *, worth_it: bool = False) -> list[str]:
        """worth_it: without the first layers, once little is left in them. That shortens a backward pass."""
        left = np.add.reduceat(self.priorities, self.population.starts()[:-1]).cumsum()
        first = int(np.searchsorted(left, _NEGLIGIBLE * left[-1])) if worth_it else 0
        return list(dict.fromkeys(block.site.name for block in self.population.blocks[first:]))

    def effects(self, values: Mapping[str, Array], slopes: Mapping[str, Array]) -> Array:
        """[pattern, aim]: the change of a score, from the tensors and that score's gradient by them.

        It is 0 for the aims in other tensors.
        """
        count = len(next(iter(slopes.values())))
        sums = {}
        parts = []
        for block in self.population.blocks:
            name = block.site.name
            if name not in slopes:
                parts.append(np.zeros((count, block.places), np.float32))
                continue
            if (name, block.stars) not in sums:
                axes = tuple(1 + axis for axis in range(len(block.site.shape)) if block.stars >> axis & 1)
                sums[name, block.stars] = (slopes[name].sum(axes), (slopes[name] * values[name]).sum(axes))
            slope, good = sums[name, block.stars]
            parts.append((block.ways[0][0][1] * slope - good).reshape(len(good), -1))
        return np.nan_to_num(np.concatenate(parts, axis=1))

    def levels(self, values: Mapping[str, Array]) -> Array:
        """[pattern, aim]: how far the elements are from the stuck value, in sum."""
        return np.abs(self.effects(values, {name: np.ones_like(values[name]) for name in self.tensors()}))

    def effects_on(self, linear: Linear, score_weights: Array, tensors: list[str]) -> Array:
        """`effects` on a weighted sum of the scores, of a network that is linearised by these tensors."""
        slopes = split_gradient(linear.gradient(score_weights), linear.tensors, tensors)
        return self.effects(linear.tensors, slopes)

    def effects_on_outputs(
        self, linear: Linear, tensors: list[str], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """[pattern, aim]: about the largest change of any output. And [pattern, score]: one of the sums."""
        count, outputs = linear.scores.shape
        if outputs <= _PROBES:
            probes = np.repeat(np.eye(outputs)[:, None], count, axis=1)
            scale = 1.0
        else:
            probes = np.repeat(rng.choice([-1.0, 1.0], (_PROBES, 1, outputs)), count, axis=1)
            scale = min(_PEAK / math.sqrt(outputs), 1.0) / math.sqrt(_PROBES)
        squares = np.square([self.effects_on(linear, probe, tensors) for probe in probes])
        return scale * np.sqrt(squares.sum(axis=0)), probes[0]

    def merits(self, strengths: Array) -> Array:
        """[pattern]: about how much weight it would detect, with some credit for faults that come near."""
        return np.asarray(_credit(strengths) @ self.priorities)

    def joint_faults(self, strengths: Array, size: int, rng: np.random.Generator) -> FaultList:
        """For each pattern, one multiple fault of those aims whose growth would add most to its merit."""
        growth = self.priorities * (_credit(strengths + 0.1) - _credit(strengths)) + 1e-30
        keys = rng.exponential(size=growth.shape) / growth
        picks = np.sort(np.argsort(keys, axis=1)[:, :size], axis=1)
        sizes = np.full(len(picks), picks.shape[1])
        return FaultList.from_rows(self.population.model, self.population.rows(picks.ravel()), sizes)

    def note(self, strengths: Array, lacking: Array, detections: int) -> None:
        """After a pattern with these strengths [aim] was kept. lacking: the simulator's word on the list."""
        missed = 1 - np.interp(strengths, _UNSURE, (0, 1 - _DOUBT))
        known = self.listed >= 0
        missed[known] = np.maximum(missed[known], _LEAST_KEPT)
        self.weights *= missed ** (1 / detections)
        self.weights[known] *= lacking[self.listed[known]]


def split_gradient(gradient: Array, values: Mapping[str, Array], names: list[str]) -> dict[str, Array]:
    """A gradient by several tensors, as one array in the shape of each."""
    ends = offsets(np.array([math.prod(values[name].shape[1:]) for name in names]))
    parts = np.split(gradient, ends[1:-1], axis=1)
    return {name: part.reshape(values[name].shape) for name, part in zip(names, parts, strict=True)}


def _credit(strengths: Array) -> Array:
    squares = np.square(np.clip(strengths, 0, 100))
    return np.asarray(squares / (1 + squares))
