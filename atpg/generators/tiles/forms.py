"""Which forms of tile fit a budget, and which of them promises most."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from atpg.compaction.budgets import Room
from atpg.compaction.requirements import Requirements
from atpg.generators.base import starts
from atpg.generators.base.budget import BLOCK, Budget
from atpg.generators.base.problem import Problem
from atpg.generators.base.search import Search
from atpg.generators.tiles.tiled_problem import tiled
from atpg.patterns.input_space import InputSpace
from atpg.patterns.tiling import Tiling
from faultsim.base.arrays import Array, Shape

NOISY = BLOCK // 2
"""So many of `samples` are noise, and come first."""

_MOST_COLOURS = 4
_ZOOMS = (1, 2, 4, 8)
_PROBED_FAULTS = 48


def long_axes(shape: Shape, space: InputSpace) -> list[int]:
    """The axes that a tile may cut short: not the colours, nor one whose positions have their own grids."""
    own = [
        axis
        for axis in range(len(shape))
        if (shape[axis], math.prod(shape[axis + 1 :])) == (len(space.channels), space.stride)
    ]
    if space.channels and not own:
        return []
    return [axis for axis, size in enumerate(shape) if size > _MOST_COLOURS and axis not in own]


def largest_tiling(shape: Shape, axes: Sequence[int], elements: int, zoom: int) -> Tiling | None:
    """The tile of up to so many elements that is nearest to a square, if there is one."""
    periods = [1 if axis in axes else size for axis, size in enumerate(shape)]
    if math.prod(periods) > elements:
        return None
    while growing := [
        axis
        for axis in axes
        if periods[axis] * zoom < shape[axis]
        and math.prod(periods) // periods[axis] * (periods[axis] + 1) <= elements
    ]:
        periods[min(growing, key=periods.__getitem__)] += 1
    return Tiling(shape, tuple(periods), tuple(zoom if axis in axes else 1 for axis in range(len(shape))))


def fitting(problem: Problem, left: Requirements, count: int) -> list[Tiling]:
    """For each zoom, the largest tile of which `count` fit."""
    shape = problem.simulator.model.input_shape
    axes = long_axes(shape, problem.space)
    forms = []
    if (room(problem, left, None).limit or 0) >= count:
        return [Tiling.whole(shape)]
    elements = min((left.max_bytes or 0) // count, math.prod(shape) // 2)
    while (form := largest_tiling(shape, axes, elements, 1)) and (
        space := room(problem, left, form)
    ).bytes < count * space.sizes.max():
        spare = max(space.bytes, 0) / count / space.sizes.max()
        elements = min(int(form.size * (1 + spare) / 2), form.size - 1)
    for zoom in _ZOOMS if form else ():
        zoomed = largest_tiling(shape, axes, elements, zoom)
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
    plain = tiled(plain, tiling, rng) if tiling else plain
    search = Search(plain, Budget(plain.simulator.model), rng)
    inputs = plain.deliverable(np.concatenate([search.noise(NOISY), starts.textures(search, BLOCK - NOISY)]))
    return tiling.expand(inputs) if tiling else inputs
