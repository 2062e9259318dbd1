"""The single faults that a campaign has drawn, and what they say of each layer and bit."""

import math
from dataclasses import dataclass, field

import numpy as np

from faultsim.base.arrays import Array
from faultsim.faults.describe import SEVERAL, fault_table
from faultsim.faults.fault_list import ENDLESS, Effect, FaultList
from faultsim.faults.intervals import Share, uneven_share
from faultsim.faults.population import place_count
from faultsim.faults.sampling import Sample, Strata
from faultsim.model import ModelInfo
from faultsim.presets import neuron_sites

_NONE = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Saving:
    """What was given up to keep to the allowed work.

    thinned: there are fewer draws than usual.
    effort_for_all: if faults meet one input each only to save work, the effort at which they meet all.
    """

    thinned: bool = False
    effort_for_all: int | None = None


@dataclass(frozen=True, eq=False)
class Group:
    """All the faults, or those of one layer or bit.

    where: the positions of its draws. weights: how many each stands for.
    size: how many there were to draw from, if that is known.
    unseen: the share of those that no draw stands for.
    """

    by: str
    name: str
    where: Array
    weights: Array
    size: float | None
    unseen: float = 0.0

    def share(self, hits: Array, confidence: float) -> Share:
        """The mean of `hits` [fault]. If a part is unseen, that may be anything, so there is no value."""
        if not len(self.where):
            return {"value": math.nan, "low": 0.0, "high": 1.0}
        found = uneven_share(hits[self.where], self.weights, confidence)
        if not self.unseen:
            return found
        seen = 1 - self.unseen
        return {"value": math.nan, "low": seen * found["low"], "high": seen * found["high"] + self.unseen}


@dataclass(frozen=True, eq=False)
class Pools:
    """Strata that were drawn from as one. So the draws that fell in a part of a pool are a sample of that.

    pool_of: int [stratum]. stratum_of: int [fault].
    """

    strata: Strata
    pool_of: Array
    stratum_of: Array

    def weights(self) -> Array:
        return self.group("all", "all", np.ones(len(self.pool_of), bool)).weights

    def group(self, by: str, name: str, chosen: Array) -> Group:
        """chosen: bool [stratum]."""
        where = np.flatnonzero(chosen[self.stratum_of])
        pools = self.pool_of[self.stratum_of[where]]
        sizes = np.bincount(self.pool_of, self.strata.sizes * chosen)
        draws = np.bincount(pools, minlength=len(sizes))
        unseen = sizes[draws == 0].sum() / sizes.sum()
        return Group(by, name, where, sizes[pools] / draws[pools], sizes.sum(), unseen)


@dataclass(frozen=True, eq=False)
class Draws:
    """weights: float [fault], how many it stands for: faults or, if they are paired, fault-input pairs.

    paired_with: int [fault], the one input that it meets. With None, each meets them all.
    unstratified: whether they are a listed simple random sample, which may have missed a layer.
    """

    faults: FaultList
    weights: Array = field(repr=False)
    confidence: float
    paired_with: Array | None = field(default=None, repr=False)
    transient: bool = False
    sample: Sample | None = field(default=None, repr=False)
    pools: Pools | None = field(default=None, repr=False)
    unstratified: bool = False
    saving: Saving | None = None

    @classmethod
    def permanent(cls, sample: Sample) -> "Draws":
        return cls(sample.faults, sample.weights, sample.confidence, sample=sample)

    @property
    def paired(self) -> bool:
        return self.paired_with is not None

    @property
    def complete(self) -> bool:
        return bool(self.weights.max() <= 1)

    @property
    def endless(self) -> bool:
        """Whether they were drawn from too many to count, as multiple faults are."""
        return self.faults.sample_of == ENDLESS

    def columns(self) -> dict[str, Array]:
        """For the fault list's file."""
        if self.paired_with is not None:
            return {"input": self.paired_with, "weight": self.weights}
        return self.sample.columns() if self.sample and not self.complete else {}

    def groups(self, model: ModelInfo) -> list[Group]:
        """The whole, each layer in the network's order, and each bit. Some may have no draw."""
        if pools := self.pools:
            strata = pools.strata
            whole = pools.group("all", "all", np.ones(len(strata.sizes), bool))
            layers = [pools.group("layer", one, strata.layers == one) for one in sorted(set(strata.layers))]
            bits = [pools.group("bit", str(bit), strata.bits == bit) for bit in np.unique(strata.bits)]
        else:
            table = fault_table(self.faults)
            whole = self._group("all", "all", np.arange(len(table)))
            layers = [self._group("layer", *item) for item in table.groupby("layer").indices.items()]
            bits = [self._group("bit", *item) for item in sorted(table.groupby("bit").indices.items())]
            drawn = set(table["layer"])
            if self.unstratified and SEVERAL not in drawn:
                missed = sorted(_layers_drawn_from(self.faults, model) - drawn)
                layers += [Group("layer", name, _NONE, _NONE, None, 1.0) for name in missed]
        order = {name: number for number, name in enumerate(model.sites)}
        layers.sort(key=lambda group: order.get(group.name, len(order)))
        return [whole, *layers, *(group for group in bits if int(group.name) >= 0)]

    def _group(self, by: str, name: object, where: Array) -> Group:
        weights = self.weights[where]
        return Group(by, str(name), where, weights, None if self.endless else weights.sum())


def _layers_drawn_from(sample: FaultList, model: ModelInfo) -> set[str]:
    """A list gives only the size of its population. If its tensors do not make that up, their like may."""
    rows = sample.rows
    blocks = np.unique(rows[["site", "stars"]]).tolist()
    sites = [sample.sites[number] for number, _ in blocks]
    places = sum(place_count(site, stars) for site, (_, stars) in zip(sites, blocks, strict=True))
    on_bits = rows[~np.isin(rows["effect"], (Effect.stuck, Effect.slow))]
    ways = len(np.unique(on_bits[["effect", "value"]])) or 2  # a neuron or a pin sticks low or high
    if places * ways == sample.sample_of:
        return {site.layer for site in sites}
    kinds = {(site.kind, site.role) for site in sites if site.kind != "activation"}
    alike = [site for site in model.sites.values() if (site.kind, site.role) in kinds]
    if any(site.kind == "activation" for site in sites):
        alike += neuron_sites(model)
    return {site.layer for site in alike}
