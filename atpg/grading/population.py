"""Coverage of a population of faults, estimated from a sample of it.

A set that was made for a sample flatters itself on that sample, so the estimate comes from fresh faults.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from atpg.generators.base.budget import Budget
from atpg.grading.fresh import Fresh, draw, standing_for_all
from atpg.grading.summary import Estimate, Interval
from atpg.patterns.tokenizing import text_port
from faultsim.base import limits
from faultsim.base.arrays import Array
from faultsim.detection.proofs import DETECTED, STATUSES, UNTESTABLE, UNUSED
from faultsim.errors import FaultError, InputError
from faultsim.faults.describe import fault_table
from faultsim.faults.fault_list import ENDLESS, FaultList
from faultsim.faults.intervals import Share, share
from faultsim.faults.population import Population, choose
from faultsim.faults.sampling import Sample, sample_of_about
from faultsim.interface import BaseSimulator
from faultsim.model import ModelInfo
from faultsim.presets import Scope, default_preset, make_faults, populations, union, whole_of

MULTIPLE_TARGETS = 300
MULTIPLE_FRESH = 1000
CONFIDENCE = 0.95
SAMPLE_SIZE = 2**16
"""Of a long list. Its intervals reach 0.4 points to either side at most."""
TEXT_SAMPLE_SIZE = 3000
"""For a large text model. Its intervals reach about 1 point to either side of 90%."""
_MOST_TEXT_WORK = 30.0  # of one pattern on a whole list, in the generators' units
_MOST_LARGE_WORK = 400.0  # the same for any other large network
_LARGE_SAMPLE_WORK = 100.0  # of one pattern on its sample
_LARGE_SAMPLE_SIZES = (400, 3000)


@dataclass(frozen=True, eq=False)
class Targets:
    """The faults to work on, and where they come from.

    sample: the stratified sample that they are, if they are one.
    fresh: other faults from the same population, if they stand for one.
    whole: the list to grade and to report, where `faults` are only the sample of it that is searched on.
    estimated: the fresh faults stand for more than that list, so their figures lead even once it is graded.
    population: that of the presets which they come from, unless the user has brought faults.
    """

    faults: FaultList
    origin: str
    sample: Sample | None = None
    fresh: Fresh | None = None
    whole: FaultList | None = None
    estimated: bool = False
    population: Population | None = None

    def __post_init__(self) -> None:
        if not len(self.faults):
            raise FaultError("the fault list is empty")

    @classmethod
    def of(
        cls,
        simulator: BaseSimulator,
        faults: FaultList | Sample | None,
        data: Array | None,
        seed: int,
        *,
        multiple: float | None = None,
        holdout: FaultList | None = None,
        preset: str | Sequence[str] | None = None,
        whole_list: bool = False,
    ) -> "Targets":
        if multiple is not None:
            both = make_faults(
                simulator, data=data, multiple=multiple, sample=MULTIPLE_TARGETS + MULTIPLE_FRESH, seed=seed
            )
            size = f"{100 * multiple:g}% of the" if multiple < 1 else f"{multiple:g}"
            origin = f"random multiple faults, each with {size} neurons or channels stuck"
            fresh_faults = standing_for_all(both[MULTIPLE_TARGETS:], MULTIPLE_TARGETS)
            return cls(both[:MULTIPLE_TARGETS], origin, fresh=fresh_faults, estimated=True)
        if faults is None:
            targets = cls._of_presets(simulator, preset or default_preset(simulator), data, seed, whole_list)
        else:
            targets = cls._of_list(simulator.model, faults, seed, whole_list)
        if len(targets.faults) > limits.LONG_LIST and targets.faults.in_hardware().any():
            targets = targets.searching_on(SAMPLE_SIZE, seed)
        if holdout is None:
            return targets
        holdout.check_model(simulator.model)
        if not len(holdout):
            raise InputError("the list of fresh faults is empty")
        fresh = standing_for_all(holdout, len(targets.faults))
        return replace(targets, fresh=fresh, estimated=True, population=None)

    @classmethod
    def _of_presets(
        cls, simulator: BaseSimulator, preset: str | Sequence[str], data: Array | None, seed: int, whole: bool
    ) -> "Targets":
        names = [preset] if isinstance(preset, str) else list(dict.fromkeys(preset))
        population = union(populations(simulator, names, Scope(data=data)))
        noun = "lists" if len(names) > 1 else "list"
        origin = f"the complete {' and '.join(names)} {noun}"
        if not whole and (size := _sample_if_slow(population)):
            return cls._drawn(population, origin, size, seed)
        if whole or population.size <= limits.LONG_LIST:
            return cls(population.faults(), origin, population=population)
        return cls._drawn(population, origin, SAMPLE_SIZE, seed)

    @classmethod
    def _of_list(cls, model: ModelInfo, faults: FaultList | Sample, seed: int, whole: bool) -> "Targets":
        sample = faults if isinstance(faults, Sample) else None
        listed = faults.faults if isinstance(faults, Sample) else faults
        listed.check_model(model)
        if not (sample or listed.sample_of):
            return cls(listed, "what scan left" if listed.scan else "the given list")
        if whole and listed.sample_of:
            if (population := whole_of(listed, model)) is None:
                raise InputError(
                    "the list is a sample, but not of an accelerator's whole presets: for --whole-list, "
                    "name the faults with --preset"
                )
            return cls(population.faults(), "the complete list", population=population)
        fresh = draw(faults, model, np.zeros(len(listed), np.int64), None, seed)
        return cls(listed, "a stratified sample" if sample else "a random sample", sample, fresh, None, True)

    @classmethod
    def _drawn(cls, population: Population, origin: str, size: int, seed: int) -> "Targets":
        drawn = sample_of_about(population, size, seed)
        if isinstance(drawn, Sample):
            targets = cls._of_list(population.model, drawn, seed, whole=False)
        else:
            others = population.faults(size, int(np.random.default_rng([seed, 2]).integers(2**63)))
            fresh = _evenly(others, population.size, len(drawn))
            targets = cls(drawn, "a random sample", fresh=fresh, estimated=True)
        return replace(targets, origin=f"{targets.origin} of {origin}", population=population)

    @property
    def listed(self) -> FaultList:
        """The faults that the result has."""
        return self.faults if self.whole is None else self.whole

    def redrawn(self, size: int, seed: int) -> "Targets":
        """A sample of the presets, of about this size."""
        assert self.population is not None
        if size >= self.population.size:
            return self
        return self._drawn(self.population, self.origin.split(" sample of ")[-1], size, seed)

    def searching_on(self, size: int, seed: int) -> "Targets":
        """With no more than so many faults to search on, and as many fresh ones."""
        listed = self.listed
        rng = np.random.default_rng([seed, 6])
        searched = replace(listed[choose(len(listed), size, rng)], sample_of=len(listed))
        if self.fresh is None:
            fresh = _evenly(listed[choose(len(listed), size, rng)], len(listed), len(searched))
        else:
            kept = self.faults[~self.fresh.replaced]
            weights = np.concatenate([np.ones(len(kept)), self.fresh.weights])
            fresh = Fresh(FaultList.join([kept, self.fresh.faults]), weights, np.ones(len(searched), bool))
        targets = replace(self, faults=searched, whole=listed, fresh=fresh)
        return targets.with_fresh(choose(len(fresh.faults), size, rng))

    def with_fresh(self, picks: Array) -> "Targets":
        """With only these of the fresh faults, picked at random. They stand for as many as all did."""
        fresh = self.fresh
        assert fresh is not None
        weights = fresh.weights[picks] * (fresh.weights.sum() / fresh.weights[picks].sum())
        return replace(self, fresh=Fresh(fresh.faults[picks], weights, fresh.replaced, thinned=True))

    def estimate(self, own: Array, of_fresh: Array) -> Estimate:
        """The entry in summary.json, from the statuses of the list and of the fresh faults.

        Both are positions in `STATUSES`. A kind of fault that the list has whole counts as it is.
        """
        fresh = self.fresh
        assert fresh is not None
        kept = ~fresh.replaced
        statuses = np.concatenate([own[kept], of_fresh])
        weights = np.concatenate([np.ones(int(kept.sum())), fresh.weights])
        detected, untestable, unused = (
            statuses == STATUSES.index(name) for name in (DETECTED, UNTESTABLE, UNUSED)
        )
        confidence = self.sample.confidence if self.sample else CONFIDENCE
        # A thin sample can skip a small tensor, and so then do the fresh faults: it may be detected or not.
        skipped = max((self.listed.sample_of or 0) - round(weights.sum()), 0)

        def coverage(among: Array) -> Share:
            if not among.any():
                return {"value": 0.0, "low": 0.0, "high": 1.0}
            found = share(detected, among, weights, confidence)
            reached = 1 / (1 + skipped / float(weights[among].sum()))
            return {**found, "low": found["low"] * reached, "high": 1 - (1 - found["high"]) * reached}

        def entry(where: Array, found: Share, more: int = 0) -> Interval:
            size = round(weights[where].sum()) + more
            return Interval(
                faults=len(where),
                detected=int(detected[where].sum()),
                population=size if size < ENDLESS else None,
                fault_coverage=found["value"],
                low=found["low"],
                high=found["high"],
            )

        def coverages(among: Array) -> dict[str, Share]:
            return {
                "fault_coverage": coverage(among),
                "test_coverage": coverage(among & ~untestable),
                "network_coverage": coverage(among & ~untestable & ~unused),
            }

        by_layer = {}
        by_kind = {}
        if weights.max() < ENDLESS:
            table = fault_table(FaultList.join([self.faults[kept], fresh.faults]))
            for name, where in table.groupby("layer", sort=False).indices.items():
                found = share(detected[where], np.ones(len(where), bool), weights[where], confidence)
                by_layer[str(name)] = entry(np.asarray(where), found)
                if fresh.thinned or not self.sample:  # a plain sample only estimates the size of a layer
                    by_layer[str(name)]["population"] = None
            by_kind = {kind: coverages((table["kind"] == kind).to_numpy()) for kind in table["kind"].unique()}
        return {
            **entry(np.arange(len(statuses)), coverage(np.ones(len(statuses), bool)), skipped),
            "test_coverage": coverage(~untestable),
            "network_coverage": coverage(~untestable & ~unused),
            "confidence": confidence,
            "by_layer": by_layer,
            "by_kind": by_kind,
        }


def _sample_if_slow(population: Population) -> int | None:
    """The size of the sample, for a text model or a large network whose whole list would take too long."""
    model = population.model
    if model.hardware:
        return None
    budget = Budget(model)
    each = budget.fault_cost(1)
    work = population.size * each
    if text_port(model) and population.size > 2 * TEXT_SAMPLE_SIZE and work > _MOST_TEXT_WORK:
        return TEXT_SAMPLE_SIZE
    if budget.large and work > _MOST_LARGE_WORK:
        size = int(np.clip(_LARGE_SAMPLE_WORK / each, *_LARGE_SAMPLE_SIZES))
        return size if population.size > 2 * size else None
    return None


def _evenly(faults: FaultList, population: int, searched: int) -> Fresh:
    """A simple random sample of so many faults, in place of all the searched ones."""
    return Fresh(faults, np.full(len(faults), population / len(faults)), np.ones(searched, bool))
