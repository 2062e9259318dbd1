"""A problem whose inputs are tiles. The generators see a network with a small input, and work as ever."""

import math
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from atpg.generators.base.problem import Problem
from atpg.patterns.tiling import Tiling
from faultsim.base.arrays import Array
from faultsim.detection.matrix import DetectionMatrix
from faultsim.detection.proofs import Proofs
from faultsim.faults.fault_list import FaultList
from faultsim.graph import Port
from faultsim.interface import BaseSimulator, Pullback
from faultsim.model import ModelInfo, Patterns


def tiled(problem: Problem, tiling: Tiling, rng: np.random.Generator) -> Problem:
    """The same problem in tiles. Its real inputs are cut from random places of the data."""
    space = problem.space
    data = problem.data
    admit = problem.admit
    relabel = problem.relabel
    if space.channels:
        axis = next(n for n in range(len(tiling.shape)) if math.prod(tiling.shape[n + 1 :]) == space.stride)
        space = replace(space, stride=math.prod(tiling.periods[axis + 1 :]))
    if data is not None:
        spare = [
            max(size - n * zoom, 0)
            for size, n, zoom in zip(tiling.shape, tiling.periods, tiling.zooms, strict=True)
        ]
        corners = ([slice(rng.integers(most + 1), None) for most in spare] for _ in data)
        data = np.concatenate(
            [tiling.crop(one[None, *corner]) for one, corner in zip(data, corners, strict=True)]
        )
    return replace(
        problem,
        simulator=_TiledSimulator(problem.simulator, tiling),
        conditions=replace(problem.conditions, space=space),
        data=data,
        of_tiles=tiling != Tiling.whole(tiling.shape),
        admit=admit and (lambda tiles: admit(tiling.expand(tiles))),
        relabel=relabel and (lambda tiles: relabel(tiling.expand(tiles))),
    )


class _TiledSimulator(BaseSimulator):
    def __init__(self, whole: BaseSimulator, tiling: Tiling) -> None:
        self._whole = whole
        self._tiling = tiling
        first = whole.model.inputs[0]
        known = {field.name: getattr(whole.model, field.name) for field in fields(ModelInfo)}
        self.model = replace(ModelInfo(**known), inputs=(Port(first.name, tiling.periods, first.dtype),))

    def detect(self, patterns: Patterns, faults: FaultList, **options: Any) -> DetectionMatrix:
        return self._whole.detect(self._expanded(patterns), faults, **options)

    def responses(self, patterns: Patterns, faults: FaultList, **options: Any) -> Array:
        return self._whole.responses(self._expanded(patterns), faults, **options)

    def activations(self, patterns: Patterns, tensors: Sequence[str]) -> dict[str, Array]:
        return self._whole.activations(self._expanded(patterns), tensors)

    def linearize(
        self, patterns: Array, tensors: Sequence[str], **options: Any
    ) -> tuple[dict[str, Array], Pullback]:
        values, pullback = self._whole.linearize(self._tiling.expand(patterns), tensors, **options)
        if options.get("by"):  # the gradients are by other tensors than the tiles
            return values, pullback
        return values, lambda weights: self._tiling.fold(pullback(weights))

    def prove(self, faults: FaultList, low: Array, high: Array, **options: Any) -> Proofs:
        """About all the inputs between the expanded ends, and so about the tiled ones too."""
        return self._whole.prove(faults, *self._tiling.expand(np.stack([low, high])), **options)

    def rounded_responses(self, patterns: Patterns, arithmetic: str, *, scores: bool = False) -> Array:
        return self._whole.rounded_responses(self._expanded(patterns), arithmetic, scores=scores)

    def good_responses(self, patterns: Patterns) -> Array:
        return self._whole.good_responses(self._expanded(patterns))

    def _expanded(self, tiles: Patterns) -> Array:
        return self._tiling.expand(self.model.check_patterns(tiles))
