"""Stratified samples of fault lists that are too large to enumerate, and the intervals that they give."""

import math
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from faultsim.base import limits
from faultsim.base.arrays import Array, ranges
from faultsim.errors import InputError
from faultsim.faults.csv_file import read_with_table
from faultsim.faults.fault_list import Effect, FaultList
from faultsim.faults.intervals import share
from faultsim.faults.population import Population, choose, place_count, place_offsets
from faultsim.io.files import PathLike
from faultsim.io.spelling import factorize
from faultsim.model import ModelInfo

_COLUMNS = ("stratum", "stratum_size", "weight", "confidence")


class Estimate(NamedTuple):
    """A share of the whole population, its interval, and the counts behind it."""

    value: float
    low: float
    high: float
    sampled: int
    population: int


@dataclass(frozen=True, eq=False)
class Sample:
    """Faults drawn from strata. One stratum is one tensor with one effect on one bit, or one stuck value.

    strata: int [fault]: its stratum's number, counted from 0 without gaps.
    sizes: int [stratum]: how many faults the stratum has in all.
    """

    faults: FaultList
    strata: Array = field(repr=False)
    sizes: Array = field(repr=False)
    confidence: float = 0.95

    @classmethod
    def whole(cls, faults: FaultList) -> "Sample":
        """A list that stands for nothing but itself, so that its intervals have no width."""
        return cls(faults, np.zeros(len(faults), np.int64), np.array([len(faults)]))

    @property
    def complete(self) -> bool:
        """Whether it holds every fault of its population."""
        return len(self.faults) == int(self.sizes.sum())

    @property
    def weights(self) -> Array:
        """float [fault]: how many faults of the population it stands for."""
        return (self.sizes / np.bincount(self.strata))[self.strata]

    def columns(self) -> dict[str, Array]:
        """For `write_faults`, so that `read_sample` finds the sample again."""
        parts = (
            self.strata,
            self.sizes[self.strata],
            self.weights,
            np.full(len(self.strata), self.confidence),
        )
        return dict(zip(_COLUMNS, parts, strict=True))

    def estimate(self, outcomes: Array, where: Array | None = None) -> Estimate:
        """The population's mean of `outcomes` [fault], which lie from 0 to 1. `where` picks whole strata.

        The patterns must not have been chosen for these faults: see `redraw`.
        """
        picks = slice(None) if where is None else where
        weights = self.weights[picks]
        seen = np.asarray(outcomes, np.float64)[picks]
        found = share(seen, np.ones(len(seen), bool), weights, self.confidence)
        return Estimate(found["value"], found["low"], found["high"], len(seen), round(weights.sum()))

    def redraw(self, seed: int) -> "Sample":
        """Fresh faults from the same strata, to grade a set that was made for this sample."""
        rng = np.random.default_rng([seed, 1])
        rows = self.faults.rows.copy()
        order = np.argsort(self.strata, kind="stable")
        groups = np.split(order, np.cumsum(np.bincount(self.strata))[:-1])
        for mine, size in zip(groups, self.sizes, strict=True):
            if len(mine) < size:
                site = self.faults.sites[rows["site"][mine[0]]]
                stars = int(rows["stars"][mine[0]])
                rows["offset"][mine] = place_offsets(site, stars, choose(size, len(mine), rng))
        return replace(self, faults=replace(self.faults, rows=rows))


class Strata:
    """Those of a population, in its order.

    sizes: int [stratum]: its faults, times `repeats`. bits: int [stratum], or -1 where it has none.
    layers: str [stratum].
    repeats: how often each fault is there to be drawn. A transient one is, once for each input.
    """

    def __init__(self, population: Population, repeats: int = 1) -> None:
        self._population = population
        self._repeats = repeats
        blocks = population.blocks
        self._widths = np.repeat(population.widths, population.widths)
        self._firsts = ranges(population.starts()[:-1], population.widths)
        self.sizes = np.repeat([block.places * repeats for block in blocks], population.widths)
        names, layers = np.unique(
            np.array([block.site.layer for block in blocks], object), return_inverse=True
        )
        self._layers = np.repeat(layers, population.widths)
        self.layers = names[self._layers]
        rows = population.rows(self._firsts)
        self.bits = np.where(np.isin(rows["effect"], (Effect.stuck, Effect.slow)), -1, rows["value"]).astype(
            int
        )

    def counts(self, margin: float, confidence: float, *, each: bool = False) -> Array:
        """int [stratum]: its draws, for this margin over all or, with `each`, in every layer and bit too."""
        sizes = self.sizes
        smallest = np.full(len(sizes), float(sizes.sum()))
        for groups in (self._layers, self.bits + 1) if each else ():
            smallest = np.minimum(smallest, np.bincount(groups, sizes)[groups])
        needed = draws_for(margin, confidence) * (sizes / smallest)
        # Less what drawing without replacement saves.
        return np.asarray(np.clip(np.ceil(needed * sizes / (sizes - 1 + needed)), 1, sizes), np.int64)

    def draw(self, counts: Array, rng: np.random.Generator) -> tuple[FaultList, Array]:
        """The faults, stratum by stratum, and int [fault]: which of its repeats each is."""
        limits.check(int(counts.sum()), limits.FAULT_ROWS, "faults in the sample (widen the margin)")
        drawn = [
            choose(size, count, rng) for size, count in zip(self.sizes.tolist(), counts.tolist(), strict=True)
        ]
        places, repeats = np.divmod(np.concatenate(drawn), self._repeats)
        numbers = np.repeat(self._firsts, counts) + places * np.repeat(self._widths, counts)
        faults = FaultList.from_rows(self._population.model, self._population.rows(numbers))
        total = int(self.sizes.sum())
        return replace(faults, sample_of=total) if len(faults) < total else faults, repeats


def draws_for(margin: float, confidence: float) -> float:
    """How many estimate a share of an endless population to within the margin."""
    if not 0 < margin < 1 or not 0 < confidence < 1:
        raise InputError(
            f"the margin and the confidence are fractions between 0 and 1, not {margin:g} and {confidence:g}"
        )
    margin = max(margin, 1e-12)
    # For a share of one half, the worst case. An exact interval needs the last term too.
    return max(_z(confidence) / 2 / margin, 1) ** 2 + 1 / margin


def stratified(
    population: Population, *, margin: float, confidence: float = 0.95, each: bool = False, seed: int = 0
) -> Sample:
    """A sample that estimates any share of the population to within `margin`, at this confidence.

    With `each`, the margin also holds within every layer and for every bit.
    """
    strata = Strata(population)
    counts = strata.counts(margin, confidence, each=each)
    faults = strata.draw(counts, np.random.default_rng(seed))[0]
    return Sample(faults, np.repeat(np.arange(len(counts)), counts), strata.sizes, confidence)


def sample_of_about(population: Population, size: int, seed: int) -> Sample | FaultList:
    """Stratified where every stratum can have a few of so many faults, and else a simple random sample."""
    if 2 * population.widths.sum() > size:
        return population.faults(size, seed)
    return stratified(population, margin=_z(0.95) / 2 / math.sqrt(size), seed=seed)


def read_sample(
    path: PathLike | bytes, model: ModelInfo, *, for_shares: bool = False
) -> tuple[FaultList, Sample | None]:
    """A fault list, and the sample that it is, if it is one.

    Removing rows from a stratum, or changing them, leaves a plain list: what is left is no longer random.
    for_shares: refuse a campaign's pairs that were drawn unevenly, as their plain mean is far too high.
    """
    faults, table, firsts = read_with_table(path, model)
    if for_shares and {"input", "weight"} <= set(table.header) and len(set(table.text("weight"))) > 1:
        raise InputError(
            "the fault list holds a campaign's pairs of a fault and an input, with far more than their share "
            "of the harmful bits. To repeat that campaign, give its options and --seed. For faults to use "
            "again, draw them with `atpg faults --margin`. To count this list as it is, remove its column "
            "'weight'"
        )
    if not set(_COLUMNS) <= set(table.header) or len(faults.rows) != len(faults):
        return faults, None
    try:
        sizes, weights, confidence = table.numbers(_COLUMNS[1:])[firsts].T
        strata = factorize(table.text("stratum")[firsts])[0]
    except InputError:
        return faults, None
    leaders = faults.rows[np.unique(strata, return_index=True)[1]]
    places = np.array([place_count(faults.sites[row["site"]], int(row["stars"])) for row in leaders])
    sample = Sample(faults, strata, places, float(confidence[0]))
    intact = (
        all(
            np.array_equal(faults.rows[key], leaders[key][strata])
            for key in ("site", "stars", "effect", "value")
        )
        and np.array_equal(sizes, places[strata])
        and np.allclose(weights, sample.weights, rtol=1e-4, atol=0.005)
        and sample.weights.min() >= 1
        and 0 < sample.confidence < 1
    )
    return faults, sample if intact else None


def _z(confidence: float) -> float:
    return -NormalDist().inv_cdf((1 - confidence) / 2)
