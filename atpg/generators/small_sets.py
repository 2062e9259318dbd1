"""Generation within a budget. Where whole patterns are too large for it, patterns are made as tiles."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from atpg.compaction.requirements import Requirements
from atpg.deadline import INTERRUPTED
from atpg.generators.base.problem import Candidates, Problem
from atpg.generators.generation import generate
from atpg.generators.tiles import forms
from atpg.generators.tiles.rounds import FIRST_ROUND, TileRounds
from atpg.patterns.conditions import Conditions
from atpg.patterns.firmware import STORED_WHOLE
from atpg.patterns.input_space import InputSpace
from faultsim.base.arrays import Array
from faultsim.detection.observation import Exact
from faultsim.detection.signature import output_dtype
from faultsim.interface import BaseSimulator

_ENOUGH_WHOLE = FIRST_ROUND.fill
_LONG_RESPONSE = 16  # bytes
_OF_THE_USERS_DATA = ("data", "fgsm")  # methods whose patterns a tile cannot stand for


def generate_within(
    problem: Problem,
    wanted: Requirements,
    *,
    method: str = "auto",
    start: Array | None = None,
    untestable: Collection[int] = (),
    **options: Any,
) -> Candidates:
    """`generate`, for a set that must meet these requirements."""
    options |= {"method": method, "min_coverage": wanted.min_coverage}
    if not _needs_tiles(problem, wanted, method):
        limit = wanted.max_patterns if wanted.max_bytes is None else forms.room(problem, wanted, None).limit
        return generate(problem, max_patterns=limit, start=start, untestable=untestable, **options)
    rounds = TileRounds(problem, wanted, untestable, options)
    try:
        rounds.run(start)
    except KeyboardInterrupt:
        problem.deadline.stopped = INTERRUPTED
    return Candidates(rounds.pool.inputs, rounds.pool.matrix, problem.drop)


def conditions_for_budget(
    simulator: BaseSimulator, conditions: Conditions, wanted: Requirements, *, own_grid: bool
) -> Conditions:
    """Under a tight budget in bytes, long exact responses get a signature, and float inputs an 8-bit grid.

    own_grid: whether we may choose one. Every input on it lies in the stated space.
    """
    model = simulator.model
    space = conditions.space
    if wanted.max_bytes is None:
        return conditions
    response = sum(port.size for port in model.outputs) * np.dtype(output_dtype(model)).itemsize
    if conditions.observe == Exact() and response > _LONG_RESPONSE:
        conditions = replace(conditions, observe=Exact(signature=32))
    elements = math.prod(model.input_shape)
    tight = elements > STORED_WHOLE and wanted.max_bytes < _ENOUGH_WHOLE * 4 * elements
    if own_grid and tight and space and not space.levels:
        channels = [replace(one, levels=256) for one in space.channels or [space]]
        conditions = replace(conditions, space=InputSpace.of_channels(channels, space.stride))
    return conditions


def smallest_patterns(problem: Problem, wanted: Requirements, method: str) -> Array:
    """Some like the smallest that `generate_within` can make: enough to need every table that a set does."""
    shape = problem.simulator.model.input_shape
    if not _needs_tiles(problem, wanted, method):
        return forms.samples(problem, None)[: forms.NOISY]
    axes = forms.long_axes(shape, problem.space)
    least = math.prod(2 if axis in axes else size for axis, size in enumerate(shape))
    return forms.samples(problem, forms.largest_tiling(shape, axes, least, 1))[: forms.NOISY]


def _needs_tiles(problem: Problem, wanted: Requirements, method: str) -> bool:
    """Whether the budget holds too few whole patterns, and the input can be made of tiles."""
    shape = problem.simulator.model.input_shape
    if wanted.max_bytes is None or method in _OF_THE_USERS_DATA or math.prod(shape) <= STORED_WHOLE:
        return False
    if problem.space.text:  # tokens cannot be repeated as a tile is
        return False
    enough = min(_ENOUGH_WHOLE, wanted.max_patterns or _ENOUGH_WHOLE)
    return (
        bool(forms.long_axes(shape, problem.space))
        and (forms.room(problem, wanted, None).limit or 0) < enough
    )
