"""The faults that a sample or a selection stands for: the same faults at the other places."""

from collections import defaultdict

import numpy as np

from faultsim.base.arrays import Array, distinct
from faultsim.faults.fault_list import Effect, FaultList
from faultsim.faults.population import Block, Population, choose, place_count
from faultsim.model import ModelInfo

Kind = tuple[int, int, int, float]
"""A row without its place: the site's number, the stars, the effect and the value."""


def kinds_of(rows: Array) -> tuple[list[Kind], Array]:
    """The distinct kinds of these rows, and int [row]: the position of each row's kind."""
    values, codes = np.unique(rows["value"], return_inverse=True)
    places = rows["site"].astype(np.int64) << 16 | rows["stars"]
    keys = (places * len(Effect) + rows["effect"]) * len(values) + codes
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    return rows[firsts][["site", "stars", "effect", "value"]].tolist(), which


def represented(faults: FaultList, model: ModelInfo, *, drawn: bool = False) -> tuple[Array, Population]:
    """bool [fault]: it stands for others. And the population that those faults stand for together.

    A single fault stands for others if the list lacks it at some place of its tensor. A thin sample skips
    some pairs of a tensor and a bit by chance, so every such tensor is taken with every such bit, and a
    gate's pin with all the pins of its type of cell. Multiple faults stand for themselves.

    drawn: they are a simple random sample. Each single fault then stands for others, even where chance gave
        it every place of its tensor, as it always does in an array of one PE.
    """
    single = np.flatnonzero(np.diff(faults.starts) == 1)
    rows = faults.rows[faults.starts[single]]
    kinds, which = kinds_of(rows)
    span = int(rows["offset"].max(initial=0)) + 1
    held = np.bincount(distinct(which * span + rows["offset"]) // span, minlength=len(kinds))
    lacking = held < [place_count(faults.sites[site], stars) for site, stars, _, _ in kinds]
    lacking |= drawn
    stands = np.zeros(len(faults), bool)
    stands[single] = lacking[which]
    whole = {kind for kind, lacks in zip(kinds, lacking, strict=True) if not lacks}
    wanted = _widened([kind for kind in kinds if kind not in whole], faults) - whole
    blocks = (
        Block(faults.sites[site], stars, (((Effect(effect), value),),))
        for site, stars, effect, value in sorted(wanted)
    )
    return stands, Population(model, tuple(blocks))


def others_like(faults: FaultList, model: ModelInfo, count: int, rng: np.random.Generator) -> FaultList:
    """Up to `count` random faults of those that the list stands for. A complete list has none."""
    population = represented(faults, model)[1]
    if not population.size or not count:
        return faults[:0]
    return FaultList.from_rows(model, population.rows(choose(population.size, count, rng)))


def _widened(kinds: list[Kind], faults: FaultList) -> set[Kind]:
    places: defaultdict[object, set[tuple[int, int]]] = defaultdict(set)
    ways: defaultdict[object, set[tuple[int, float]]] = defaultdict(set)
    for number, stars, effect, value in kinds:
        site = faults.sites[number]
        family: object
        if site.kind == "gate":
            family = (site.layer, stars)
            if family not in places:
                pins = (
                    n for n, pin in enumerate(faults.sites) if (pin.kind, pin.layer) == ("gate", site.layer)
                )
                places[family] = {(pin, stars) for pin in pins}
        else:  # a stuck value belongs to its tensor's own range
            family = (number, stars) if effect == Effect.stuck else (site.kind, site.dtype, bool(stars))
        places[family].add((number, stars))
        ways[family].add((effect, value))
    return {
        (number, stars, effect, value)
        for family in places
        for number, stars in places[family]
        for effect, value in ways[family]
        if effect != Effect.slow or faults.sites[number].can_be_slow
    }
