"""Reads and writes of single elements. A read may be at places that depend on the input.

Such a read of a stored table is an embedding. Of an activation, it is a sum in which all other places are
masked. A place outside the axis, which stops a runtime, gives NaN in both.
"""

import math
from collections.abc import Sequence

import numpy as np

from faultsim.base import dtypes, limits
from faultsim.base.arrays import Array
from faultsim.importers.lowering import arithmetic, movement
from faultsim.importers.lowering.arithmetic import binary
from faultsim.importers.lowering.values import MixesPatterns, Value


def places(x: Value) -> Array:
    """The flat position of each element."""
    x.net.spend(x.shape)
    return np.arange(x.size).reshape(x.shape)


def pick(x: Value, axis: int, indices: Value) -> Value:
    """Replace an axis with the axes of `indices`. Where those depend on the input, it is an embedding."""
    if not indices.varies:
        return movement.gather(x, axis, indices.numbers())
    axis = x.axis(axis)
    if x.varies:
        in_a_row = movement.reshape(indices, (*(1,) * axis, -1, *(1,) * (x.rank - axis - 1)))
        found = _chosen(x, axis, checked(in_a_row, x.shape[axis]))
        return movement.reshape(found, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    rows_first = movement.move_axis(x, axis, 0)
    table = movement.reshape(rows_first, (x.shape[axis], -1))
    vectors = x.net.derive(
        [indices],
        (*indices.shape, table.shape[1]),
        indices.batch,
        lambda: x.net.builder.embed(indices.emit(), table.as_param()),
        dtype=x.dtype if x.floating else "float32",
    )
    found = movement.reshape(vectors, (*indices.shape, *rows_first.shape[1:]))
    for before in range(axis):
        found = movement.move_axis(found, indices.rank + before, before)
    return arithmetic.cast(found, x.dtype)


def checked(indices: Value, size: int) -> Value:
    """Places on an axis of this size, as floats that count from its start."""
    return pick(indices.net.plain(movement.counted(indices.net, size).astype(np.float32)), 0, indices)


def _chosen(x: Value, axis: int, wanted: Value) -> Value:
    """Along `axis`, the elements at the `checked` places. On the other axes those broadcast against `x`."""
    values = arithmetic.cast(x.apart([axis]), x.dtype if x.floating else "float32")
    choices = movement.unsqueeze(movement.move_axis(values, axis, -1), [axis])
    every = x.net.plain(movement.positions(x, axis).astype(np.float32))
    is_wanted = arithmetic.compare(movement.unsqueeze(wanted, [-1]), every, "eq")
    found = arithmetic.reduce(binary(choices, is_wanted, "mask"), "sum", [-1], keepdims=False)
    nan_if_outside = arithmetic.cast(binary(wanted, 0.0, "mul"), values.dtype)
    return arithmetic.cast(binary(found, nan_if_outside, "add"), x.dtype)


def at(x: Value, coordinates: Sequence[Value]) -> Value:
    """numpy's `x[*coordinates]`, with one array for each of the leading axes."""
    if not any(one.varies for one in coordinates):
        return index(x, [one.numbers() for one in coordinates])
    shape = movement.broadcast_shape(*(one.shape for one in coordinates))
    # A first coordinate of 0, 1, 2 ... takes each pattern in turn, so the batch stays as it is.
    first = movement.with_rank(coordinates[0], len(shape))
    in_turn = not first.varies and shape[:1] == first.shape[:1] == x.shape[:1] == (first.size,)
    kept = int(in_turn and np.array_equal(first.numbers().ravel(), np.arange(first.size)))
    sizes = x.shape[kept : len(coordinates)]
    rest = x.shape[len(coordinates) :]
    terms = [
        binary(checked(one, size), math.prod(sizes[n + 1 :]), "mul")
        for n, (one, size) in enumerate(zip(coordinates[kept:], sizes, strict=True))
    ]
    limits.check(math.prod(sizes), dtypes.LARGEST_EXACT, "places that an input may choose from")
    flat = movement.expand(arithmetic.combine(terms, "add"), shape)
    wanted = movement.reshape(flat, (*shape[:kept], -1, *(1,) * len(rest)))
    found = _chosen(movement.reshape(x, (*x.shape[:kept], -1, *rest)), kept, wanted)
    return movement.reshape(found, (*shape, *rest))


def largest_place(x: Value, axis: int, *, keepdims: bool, last: bool = False) -> Value:
    """ArgMax, as int64. Of equal values the first wins, or the `last`."""
    axis = x.axis(axis)
    count = x.shape[axis]
    scores = arithmetic.cast(x, "float32")
    top = arithmetic.reduce(scores, "max", [axis], keepdims=True)
    on_top = arithmetic.invert(binary(top, scores, "greater"))
    # The place that wins a tie has the largest key.
    order = movement.positions(x, axis).astype(np.float32)
    keys = x.net.plain((order if last else order[::-1]).reshape(-1, *(1,) * (x.rank - axis - 1)))
    key = arithmetic.reduce(binary(keys, on_top, "mask"), "max", [axis], keepdims=keepdims)
    place = arithmetic.stored(
        key if last else binary(arithmetic.unary(key, "neg"), count - 1, "add"), "int64"
    )
    if x.varies and math.prod(x.local) == count:  # should it be the output, it is the label of these scores
        x.net.builder.mark_label(place.emit(), x.emit())
    return place


def index(x: Value, indices: Sequence[Array | None]) -> Value:
    """numpy's `x[indices]`, with None for a whole axis."""
    given = [one.shape for one in indices if one is not None]
    whole = [size for axis, size in enumerate(x.shape) if axis >= len(indices) or indices[axis] is None]
    x.net.spend([*movement.broadcast_shape(*given), *whole])
    picks = places(x)[tuple(slice(None) if one is None else one for one in indices)]
    return movement.gather(movement.reshape(x, [-1]), 0, picks)


def along(x: Value, axis: int, places: Value) -> Value:
    """Each element of `places` picks along `axis`, from its own place on the other axes."""
    if places.varies and x.plain:
        rows = np.moveaxis(x.numbers(), axis, -1).reshape(-1, x.shape[axis])
        if (rows == rows[0]).all():  # one table, repeated for the batch
            return pick(x.net.plain(rows[0]), 0, places)
    if places.varies:
        axis = x.axis(axis)
        for other in (other for other in range(x.rank) if other != axis):
            x = movement.cut(x, other, slice(places.shape[other]))
        return _chosen(x, axis, checked(places, x.shape[axis]))
    indices = places.numbers()
    grid: list[Array] = list(np.indices(indices.shape, sparse=True))
    grid[x.axis(axis)] = indices
    return index(x, grid)


def overwrite(old: Value, new: Value, sources: Array) -> Value:
    """`old`, but where `sources`, of the same shape, holds a flat position in `new` and not -1."""
    rows = old.net.size if old.varies or new.varies else 1
    if not new.varies:  # laid out as `old` is, so that each pattern has its own share
        new = movement.gather(movement.reshape(new, [-1]), 0, np.maximum(sources, 0))
        sources = np.where(sources < 0, -1, places(old))
    # Each pattern becomes one row of both tensors, and must pick from its own rows alone.
    for turns in _turns(old, rows):
        new_turns = _turns(new, rows)[0] if new.varies else turns
        wanted = _by_pattern(sources, turns, rows)
        position = np.argsort(_by_pattern(places(new), new_turns, rows), axis=None)
        own = position[wanted] - np.arange(rows)[:, None] * (new.size // rows)
        picks = np.where(wanted < 0, np.arange(wanted.shape[1]), wanted.shape[1] + own)
        if (picks == picks[0]).all():
            parts = [_swapped(x, count, rows, (rows, -1)) for x, count in ((old, turns), (new, new_turns))]
            return _swapped(movement.take(movement.concat(parts, 1), 1, picks[0]), rows, turns, old.shape)
    raise MixesPatterns


def _turns(x: Value, rows: int) -> list[int]:
    """How often each of `rows` patterns has its turn in the flattened `x`. A constant has several answers."""
    if rows == 1:
        return [1]
    if x.batch:
        return [math.prod(x.local[: x.batch.axis + 1]) // x.batch.inner]
    return [math.prod(x.shape[:axis]) for axis, size in enumerate(x.shape) if size % rows == 0]


def _by_pattern(array: Array, turns: int, rows: int) -> Array:
    return array.reshape(turns, rows, -1).swapaxes(0, 1).reshape(rows, -1)


def _swapped(x: Value, first: int, second: int, shape: Sequence[int]) -> Value:
    return movement.reshape(movement.swap(movement.reshape(x, (first, second, -1)), 0, 1), shape)
