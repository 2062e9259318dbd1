"""Operators that only move elements: reshapes, transposes, slices, pads, gathers and joins."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from types import EllipsisType

import numpy as np

from faultsim.base import dtypes
from faultsim.base.arrays import Array, Shape
from faultsim.errors import ModelError
from faultsim.graph.builder import require
from faultsim.importers.lowering.values import (
    Batch,
    CountsPatterns,
    Lowering,
    MixesPatterns,
    Value,
    promoted,
    without,
)

MAX_RANK = 16

Entry = int | slice | EllipsisType | None
"""One entry of an index, as in numpy."""


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """`shape` may hold one -1."""
    rest = -math.prod(shape)
    new = tuple(x.size // rest if n == -1 and rest > 0 else int(n) for n in shape)
    require(len(new) <= MAX_RANK, f"a tensor has {len(new)} axes, and the limit is {MAX_RANK}")
    require(
        math.prod(new) == x.size and min(new, default=0) >= 0, f"cannot reshape {x.shape} to {tuple(shape)}"
    )
    if x.tensor is None and x.array is not None:
        return replace(
            x, shape=new, array=x.array.reshape(new), param=x.param and replace(x.param, shape=new)
        )
    return x.net.derive([x], new, _batch_in(x, new), x.emit, lambda array: array)


def _batch_in(x: Value, shape: Shape) -> Batch | None:
    """Where the batch is, once `x` has this shape."""
    if x.batch is None:
        return None
    size = x.net.size
    stride = x.batch.inner * math.prod(x.shape[x.batch.axis + 1 :])
    found = []
    for axis, length in enumerate(shape):
        inner, rest = divmod(stride, math.prod(shape[axis + 1 :]))
        if not rest and length % (inner * size) == 0:
            found.append(Batch(axis, inner))
    batch = min(found, key=lambda one: shape[one.axis] != size, default=None)
    if batch is None and size > 1:
        raise ModelError(f"reshaping {x.shape} to {shape} cuts across the patterns of a batch")
    if batch and x.net.probing and x.batch.axis == 0 and shape[0] == 1 and shape[batch.axis] > size:
        raise ModelError(f"the shape {shape} fixes the batch size at 1")
    return batch


def squeeze(x: Value, axes: Sequence[int] | None = None) -> Value:
    gone = {x.axis(axis) for axis in axes} if axes else {i for i, n in enumerate(x.shape) if n == 1}
    return reshape(x, [n for i, n in enumerate(x.shape) if i not in gone])


def unsqueeze(x: Value, axes: Sequence[int]) -> Value:
    shape = list(x.shape)
    rank = x.rank + len(axes)
    for axis in sorted(axis % rank for axis in axes):
        shape.insert(axis, 1)
    return reshape(x, shape)


def with_rank(x: Value, rank: int) -> Value:
    """Axes of 1 put in front, as broadcasting does."""
    if x.rank == rank:
        return x
    if not x.varies:
        return reshape(x, (1,) * (rank - x.rank) + x.shape)
    shape = (1,) * (rank - x.rank) + x.shape
    moved = replace(x, shape=shape, batch=x.batch and Batch(x.batch.axis + rank - x.rank, x.batch.inner))
    return replace(moved, tensor=x.shaped(moved.own_shape))


def transpose(x: Value, axes: Sequence[int]) -> Value:
    order = [x.axis(axis) for axis in axes]
    require(sorted(order) == list(range(x.rank)), f"cannot transpose {x.shape} by {tuple(axes)}")
    shape = tuple(x.shape[axis] for axis in order)
    if x.tensor is None and x.array is not None:
        if x.param is None:
            return x.net.plain(x.array.transpose(order))
        stored = x.net.builder.weights[x.param.weight].values.shape
        long = [axis for axis in x.param.axes if stored[axis] > 1]
        places = [axis for axis in range(x.rank) if x.shape[axis] > 1]
        if [stored[axis] for axis in long] == [x.shape[axis] for axis in places]:  # still one view
            moved = [long[places.index(axis)] for axis in order if axis in places]
            view = (*moved, *(axis for axis in x.param.axes if axis not in long))
            param = replace(x.param, axes=view, shape=shape)
            return replace(x, shape=shape, array=x.array.transpose(order), param=param)
    own = [x.own(axis) for axis in order if axis != x.dropped]

    def emit() -> str:
        return x.emit() if own == sorted(own) else x.net.builder.transpose(x.emit(), own)

    batch = x.batch and Batch(order.index(x.batch.axis), x.batch.inner)
    return x.net.derive([x], shape, batch, emit, lambda array: array.transpose(order))


def swap(x: Value, first: int = -2, second: int = -1) -> Value:
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return transpose(x, order)


def move_axis(x: Value, source: int, target: int) -> Value:
    order = list(range(x.rank))
    order.insert(x.axis(target), order.pop(source))
    return transpose(x, order)


def counted(net: Lowering, size: int) -> Array:
    """0, 1, 2 ... for a size that a file states, and which may be absurd."""
    net.spend([size])
    return np.arange(size)


def positions(x: Value, axis: int) -> Array:
    """0, 1, 2 ... along an axis."""
    return counted(x.net, x.shape[x.axis(axis)])


def take(x: Value, axis: int, indices: Array, *, fill: float = 0.0) -> Value:
    """Pick positions along an axis, with -1 for `fill`."""
    axis = x.axis(axis)
    indices = indices.copy()  # a reversed view would have a negative stride
    size = x.shape[axis]
    shape = (*x.shape[:axis], len(indices), *x.shape[axis + 1 :])
    require(bool(np.all((indices >= -1) & (indices < size))), f"an index is outside axis {axis} of {x.shape}")
    if len(indices) == size and np.array_equal(indices, np.arange(size)):
        return x
    if 0 in shape:
        x.net.spend(shape)
        return x.net.plain(np.zeros(shape, x.dtype))
    batch = x.batch
    picks = indices
    builder = x.net.builder
    if batch and batch.axis == axis:
        batch, picks = _picks_of_one_pattern(batch, indices, x.net.size)

    def emit() -> str:
        if axis == x.dropped:
            return builder.take(x.shaped(x.local), axis, picks, fill=fill)
        return builder.take(x.emit(), x.own(axis), picks, fill=fill)

    def fold(array: Array) -> Array:
        inside = (indices >= 0).reshape(-1, *(1,) * (x.rank - axis - 1))
        return np.where(inside, array.take(indices, axis), np.asarray(fill).astype(array.dtype))

    return x.net.derive([x], shape, batch, emit, fold)


def _picks_of_one_pattern(batch: Batch, indices: Array, size: int) -> tuple[Batch | None, Array]:
    """Picks along the batch's own axis are sound only if they treat every pattern alike."""
    if size == 1:
        return None, indices
    owner = indices // batch.inner % size
    picks = indices // (batch.inner * size) * batch.inner + indices % batch.inner
    inner = int(np.argmax(owner != 0))
    if not inner or len(indices) % (inner * size) or indices.min() < 0:
        raise MixesPatterns
    owner = owner.reshape(-1, size, inner)
    picks = picks.reshape(-1, size, inner)
    if (owner != np.arange(size)[:, None]).any() or (picks != picks[:, :1]).any():
        raise MixesPatterns
    return Batch(batch.axis, inner), picks[:, 0].ravel()


def cut(x: Value, axis: int, part: slice) -> Value:
    return take(x, axis, positions(x, axis)[part])


def sliced(x: Value, key: Sequence[Entry]) -> Value:
    """numpy's `x[key]`."""
    shape = np.broadcast_to(False, x.shape)[tuple(key)].shape
    for axis, entry in enumerate(one for one in spelled_out(key, x.rank) if one is not None):
        x = take(x, axis, np.atleast_1d(positions(x, axis)[entry]))
    return reshape(x, shape)


def spelled_out(key: Sequence[Entry], rank: int) -> list[Entry]:
    """The index with a whole slice for each axis that it leaves out."""
    free = rank - sum(entry is not None and entry is not ... for entry in key)
    at = key.index(...) if ... in key else len(key)
    return [*key[:at], *[slice(None)] * free, *key[at + 1 :]]


def masked_entry(masks: Collection[str], start: int, stop: int, step: int) -> Entry:
    """One entry of TensorFlow's strided slice. `masks` names those that have the entry's bit set."""
    if "ellipsis" in masks:
        return ...
    if "new_axis" in masks:
        return None
    if "shrink_axis" in masks:
        return 0 if "begin" in masks else start
    return slice(None if "begin" in masks else start, None if "end" in masks else stop, step)


def mirror(x: Value, axis: int) -> Value:
    return cut(x, axis, slice(None, None, -1))


def split(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    require(sum(sizes) == x.shape[x.axis(axis)] and min(sizes) >= 0, f"cannot split {x.shape} into {sizes}")
    ends = np.cumsum(sizes)
    return [cut(x, axis, slice(end - size, end)) for size, end in zip(sizes, ends, strict=True)]


def chunks(x: Value, axis: int, length: int) -> list[Value]:
    """Parts of one length, but for the last."""
    size = x.shape[x.axis(axis)]
    require(length > 0 and size <= 4096 * length, f"cannot split {x.shape} into parts of {length}")
    return split(x, axis, [min(length, size - start) for start in range(0, size, length)])


def gather(x: Value, axis: int, indices: Array) -> Value:
    """Replace an axis with the axes of `indices`, which count from the end where they are negative."""
    axis = x.axis(axis)
    size = x.shape[axis]
    require(
        bool(np.all((-size <= indices) & (indices < size))), f"an index is outside axis {axis} of {x.shape}"
    )
    taken = take(x, axis, indices.astype(np.int64).ravel() % size)
    return reshape(taken, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def pad(x: Value, axis: int, before: int, after: int, *, mode: str = "constant", fill: float = 0.0) -> Value:
    """The mode is "constant", "reflect", "symmetric", "edge" or "wrap". A negative amount crops."""
    require(
        mode in ("constant", "reflect", "symmetric", "edge", "wrap"),
        f"the padding mode {mode!r} is not supported",
    )
    size = x.shape[x.axis(axis)]
    x.net.spend([size + abs(before) + abs(after)])
    require(size + before + after >= 0, f"the pads {before} and {after} crop more than the length {size}")
    if mode == "constant":  # a crop that passes the axis's end goes on into the other end's padding
        places = np.arange(-before, size + after)
        return take(x, axis, np.where((places >= 0) & (places < size), places, -1), fill=fill)
    kept = np.arange(max(-before, 0), size + min(after, 0))
    widths = (max(before, 0), max(after, 0))
    require(len(kept) > 0, f"the pads {before} and {after} leave nothing of the length {size} to repeat")
    return take(x, axis, np.pad(kept, widths, mode))  # type: ignore[call-overload]


def tile(x: Value, repeats: Sequence[int]) -> Value:
    x = with_rank(x, len(repeats))
    for axis, times in enumerate(repeats):
        if times != 1:
            x.net.spend([times, x.shape[axis]])
            x = take(x, axis, np.tile(positions(x, axis), times))
    return x


def broadcast_shape(*shapes: Sequence[int]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ModelError(f"the shapes {' and '.join(map(str, shapes))} do not broadcast") from None


def expand(x: Value, shape: Sequence[int]) -> Value:
    target = broadcast_shape(x.shape, tuple(shape))
    x = with_rank(x, len(target))
    return tile(x, [new if old == 1 else 1 for old, new in zip(x.shape, target, strict=True)])


def common_batch(parts: Sequence[Value], shape: Shape) -> Batch | None:
    """Where the batch is in a result of this shape, whose operands are aligned at their last axes."""
    found = []
    for part in parts:
        if part.batch:
            axis = part.batch.axis + len(shape) - part.rank
            found.append(
                Batch(axis, part.batch.inner) if shape[axis] == part.shape[part.batch.axis] else None
            )
    if parts[0].net.size > 1 and (len(set(found)) > 1 or None in found):
        raise MixesPatterns
    return next((batch for batch in found if batch), None)


def one_share(x: Value, rank: int, batch: Batch | None) -> Value:
    """An operand of a result of this rank, as one pattern sees it: a constant repeats for each pattern."""
    axis = batch.axis + x.rank - rank if batch else -1
    size = x.net.size
    if batch is None or x.varies or size == 1 or axis < 0 or x.shape[axis] == 1:
        return x
    if x.array is None:
        raise ModelError("cannot tell whether a computed constant is the same for every pattern")
    first = positions(x, axis).reshape(-1, size, batch.inner)
    copies = x.array.take(first, axis).astype(np.float64)
    if not np.allclose(copies, copies.take([0], axis + 1), rtol=1e-5, atol=1e-7, equal_nan=True):
        kind = MixesPatterns if x.floating else CountsPatterns
        raise kind("it gives each place in the batch a different constant")
    return take(x, axis, first[:, 0].ravel())


def concat(parts: Sequence[Value], axis: int) -> Value:
    parts = [part for part in parts if part.size] or parts[:1]
    first = parts[0]
    net = parts[0].net
    axis = first.axis(axis)
    require(
        len({(part.rank, without(part.shape, axis)) for part in parts}) == 1,
        f"cannot join the shapes {[part.shape for part in parts]} along axis {axis}",
    )
    if len(parts) == 1:
        return first
    shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
    batches = [part.batch for part in parts if part.batch]
    batch = batches[0] if batches else None
    along = batch is not None and batch.axis == axis
    if net.size > 1 and (len(set(batches)) > 1 or (along and len(batches) < len(parts))):
        raise MixesPatterns
    dropped = batch.axis if batch and shape[batch.axis] == net.size else None

    def emit() -> str:
        shares = [one_share(part, first.rank, batch) for part in parts]
        tensors = [part.shaped(without(part.local, dropped)) for part in shares]
        if dtypes.is_wide_integer(dtype := promoted(parts)):  # a constant is made of floats
            tensors = [
                x if net.builder.tensors[x].integer else net.builder.quantize(x, 1.0, 0, dtype)
                for x in tensors
            ]
        require(
            len({net.builder.tensors[x].integer for x in tensors}) == 1, "cannot join integers and floats"
        )
        return net.builder.concat(tensors, axis - (dropped is not None and axis > dropped))

    return net.derive(parts, shape, batch, emit, lambda *arrays: np.concatenate(arrays, axis))
