"""Which forms of tile fit a budget, and which of them promises most."""

import math
from dataclasses import replace

import numpy as np

from atpg.compaction.budgets import Room
from atpg.compaction.requirements import Requirements
from atpg.generators import tiles
from atpg.generators.base import starts
from atpg.generators.base.budget import BLOCK, Budget
from atpg.generators.base.problem import Problem
from atpg.generators.base.search import Search
from atpg.patterns.tiling import Tiling
from faultsim.base.arrays import Array

NOISY = BLOCK // 2
"""So many of `samples` are noise, and come first."""

_ZOOMS = (1, 2, 4, 8)
_PROBED_FAULTS = 48


def fitting(problem: Problem, left: Requirements, count: int) -> list[Tiling]:
    """For each zoom, the largest tile of which `count` fit."""
    shape = problem.simulator.model.input_shape
    axes = tiles.long_axes(shape, problem.space)
    forms = []
    if (room(problem, left, None).limit or 0) >= count:
        return [Tiling.whole(shape)]
    elements = min((left.max_bytes or 0) // count, math.prod(shape) // 2)
    while (form := tiles.largest_tiling(shape, axes, elements, 1)) and (
        space := room(problem, left, form)
    ).bytes < count * space.sizes.max():
        spare = max(space.bytes, 0) / count / space.sizes.max()
        elements = min(int(form.size * (1 + spare) / 2), form.size - 1)
    for zoom in _ZOOMS if form else ():
        zoomed = tiles.largest_tiling(shape, axes, elements, zoom)
        if form and zoomed and 2 * zoomed.size > form.size:
            forms.append(zoomed)
    return forms


def effect(problem: Problem, tiling: Tiling) -> float:
    """How strongly some faults show under textures of this form. It stands in for a search in each form."""
    rng = np.random.default_rng(problem.seed)
    simulator = problem.simulator
    inputs = samples(problem, tiling)
    faults = problem.faults[np.sort(rng.permutation(len(problem.faults))[:_PROBED_FAULTS])]
    with np.errstate(invalid="ignore", over="ignore"):
        moved = np.abs(simulator.responses(inputs, faults, scores=True) - simulator.scores(inputs)).max(
            axis=(1, 2)
        )
    return float(
        np.log(np.clip(np.nan_to_num(moved, nan=np.inf) / max(problem.threshold, 1e-7), 0.1, 4)).mean()
    )


def room(problem: Problem, wanted: Requirements, tiling: Tiling | None) -> Room:
    """What the budgets leave for patterns of this form, or for whole ones."""
    return problem.room(wanted, samples(problem, tiling))


def samples(problem: Problem, tiling: Tiling | None) -> Array:
    """Patterns of this form, or whole ones. Half are noise, which is the hardest to store."""
    rng = np.random.default_rng(problem.seed)
    plain = replace(problem, data=None)
    plain = tiles.tiled(plain, tiling, rng) if tiling else plain
    search = Search(plain, Budget(plain.simulator.model), rng)
    inputs = plain.deliverable(np.concatenate([search.noise(NOISY), starts.textures(search, BLOCK - NOISY)]))
    return tiling.expand(inputs) if tiling else inputs
