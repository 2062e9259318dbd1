"""The interactive drawing of a network, as a section of a report. templates/network.js draws the data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from atpg.report.page import Section, render
from atpg.structural.coverage import Coverage, Part
from atpg.structural.criteria import TITLES, Criterion
from atpg.structural.fault_places import place_faults
from atpg.structural.network import NeuronLayer
from atpg.structural.topology import Topology
from faultsim.base.arrays import Array, offsets
from faultsim.errors import InputError
from faultsim.faults.describe import describe
from faultsim.faults.fault_list import FaultList
from faultsim.model import ModelInfo

# What the page holds at most, which keeps it to a few megabytes.
_LINKS_PER_CRITERION = 60_000
_BARS, _BARS_PER_CRITERION = 22, 100_000
_NAMED_FAULTS, _NAMED_PER_NEURON = 3000, 4


def network_section(
    model: ModelInfo, result: Coverage, *, faults: FaultList | None = None, undetected: Array | None = None
) -> Section:
    """The drawing. With `faults` and the mask of those `undetected`, it can shade by faults too."""
    if (faults is None) != (undetected is None):
        raise InputError("the drawing needs both the faults and the mask of those undetected, or neither")
    network = result.network
    layers = network.layers if any(one.pairwise for one in result.parts) else network.counted
    numbers = {layer.tensor: n for n, layer in enumerate(layers)}
    before = Topology(model).nearest_before(numbers)
    data = {
        "inputs": result.inputs,
        "layers": [
            {**_layer(layer, result), "sources": [numbers[name] for name in before[layer.tensor]]}
            for layer in layers
        ],
        "criteria": [_criterion(one, result, layers) for one in result.parts if one.kind != "tknp"],
        "faults": None if faults is None else _faults(model, layers, faults, np.asarray(undetected, bool)),
    }
    return Section("The network", render("structural/templates/network.html", {"data": data}))


def _layer(layer: NeuronLayer, result: Coverage) -> dict[str, Any]:
    limits = result.profile.limits.get(layer.tensor) if result.profile else None
    return {
        "name": layer.name,
        "kind": layer.kind,
        "width": layer.width,
        "elements": layer.shape[0] * layer.shape[2],
        "range": limits and [[float(f"{value:.4g}") for value in end] for end in (limits.low, limits.high)],
    }


def _criterion(criterion: Criterion, result: Coverage, layers: Sequence[NeuronLayer]) -> dict[str, Any]:
    """`neurons` has the columns of `Coverage.by_neuron` for each layer, or None for one left out."""
    parts, tables = result.parts[criterion], result.by_neuron(criterion.name)
    share = _LINKS_PER_CRITERION // max(len(parts), 1)
    bars = {}
    if criterion.slots > 1 and result.network.neurons * min(criterion.slots, _BARS) <= _BARS_PER_CRITERION:
        edges = np.unique(np.arange(_BARS) * criterion.slots // _BARS)
        bars = {part.layers[0]: np.add.reduceat(part.counts, edges, axis=1).tolist() for part in parts}
    return {
        "name": criterion.name,
        "title": TITLES[criterion.kind],
        "pairwise": criterion.pairwise,
        "neurons": [tables[layer.name].T.tolist() if layer.name in tables else None for layer in layers],
        "bars": [bars.get(layer) for layer in layers],
        "links": [_links(part, layers, share) for part in parts if criterion.pairwise],
    }


def _links(part: Part, layers: Sequence[NeuronLayer], most: int) -> dict[str, Any]:
    """The covered pairs, the most often covered first, as flat positions in [condition, decision]."""
    counts = part.counts.ravel()
    covered = np.flatnonzero(counts)
    cells = covered[np.argsort(-counts[covered], kind="stable")[:most]]
    ends = [layers.index(layer) for layer in part.layers]
    return {"ends": ends, "covered": len(covered), "cells": cells.tolist(), "counts": counts[cells].tolist()}


def _faults(
    model: ModelInfo, layers: Sequence[NeuronLayer], faults: FaultList, undetected: Array
) -> dict[str, Any]:
    if undetected.shape != (len(faults),):
        raise InputError(f"the mask has the shape {undetected.shape}, and there are {len(faults):,} faults")
    places, starts = place_faults(model, layers, faults), offsets(np.array([layer.width for layer in layers]))
    missed = undetected[places.faults]

    def by_layer(neurons: Array) -> list[list[int]]:
        return [part.tolist() for part in np.split(np.bincount(neurons, minlength=starts[-1]), starts[1:-1])]

    order = np.argsort(places.neurons[missed], kind="stable")
    neurons, positions = places.neurons[missed][order], places.faults[missed][order]
    rank = np.arange(len(neurons)) - np.searchsorted(neurons, neurons)
    few = np.flatnonzero(rank < _NAMED_PER_NEURON)
    named: dict[str, list[str]] = {}
    for at in few[np.argsort(rank[few], kind="stable")[:_NAMED_FAULTS]]:
        named.setdefault(str(neurons[at]), []).append(describe(faults, int(positions[at])))
    elsewhere = np.ones(len(faults), bool)
    elsewhere[places.faults] = False
    return {
        "total": by_layer(places.neurons),
        "undetected": by_layer(neurons),
        "named": named,
        "overall": [int(undetected.sum()), len(faults)],
        "elsewhere": [int((undetected & elsewhere).sum()), int(elsewhere.sum())],
    }
