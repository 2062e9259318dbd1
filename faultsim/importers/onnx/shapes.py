"""ONNX's operators that make constants, do shape arithmetic or move elements."""

import math
from collections.abc import Callable

import numpy as np

from faultsim.base.arrays import Array
from faultsim.errors import ModelError
from faultsim.graph import Quant
from faultsim.graph.builder import require
from faultsim.importers.lowering import arithmetic, indexing, movement, windows
from faultsim.importers.lowering.values import Value
from faultsim.importers.onnx import proto, steps
from faultsim.importers.onnx.call import Call, Operator


def _constant(call: Call) -> Value:
    """Some exporters keep weights in Constant nodes. A single number there is only a setting."""
    (attribute,) = call.node.attribute
    name = attribute.name
    types = {"value": None, "value_float": np.float32, "value_int": np.int64}
    require(name.removesuffix("s") in types, f"its attribute {name} is not supported")
    array = np.asarray(call.get(name), types[name.removesuffix("s")])
    if "float" in array.dtype.name and array.size > 1 and np.isfinite(array).all():
        return call.net.weight(call.node.output[0], array)
    return call.net.plain(array)


def _constant_of_shape(call: Call) -> Value:
    shape = call[0].integers()
    value = call.get("value", np.zeros(1, np.float32))
    call.net.spend(shape)
    return call.net.plain(np.full(shape, value.reshape(())))


def _range(call: Call) -> Value:
    start, stop, step = (call[n].numbers().item() for n in range(3))
    call.net.spend([math.ceil((stop - start) / step)])
    return call.net.plain(np.arange(start, stop, step, dtype=call[0].dtype))


def _folded(function: Callable[..., Array]) -> Operator:
    """An elementwise operator that the graph lacks, and so is supported on constants alone."""

    def fold(call: Call) -> Value:
        require(not any(one.varies for one in call.inputs), "it is supported on constants only")
        call.net.spend(movement.broadcast_shape(*(one.shape for one in call.inputs)))
        return call.net.plain(function(*(one.numbers() for one in call.inputs)))

    return fold


def _triangle(call: Call) -> Value:
    call.net.spend(call[0].shape)
    keep = np.ones(call[0].shape[-2:], bool)
    diagonal = int(call.number("k", 1, 0))
    keep = np.triu(keep, diagonal) if call.get("upper", 1) else np.tril(keep, diagonal)
    return arithmetic.binary(call[0], call.net.plain(keep), "mask")


def _reshape(call: Call) -> Value:
    x = call[0]
    copies = not call.get("allowzero", 0)
    return movement.reshape(
        x, [x.shape[i] if n == 0 and copies else n for i, n in enumerate(call[1].integers())]
    )


def flatten(x: Value, axis: int) -> Value:
    """A matrix, whose rows are counted by the axes before `axis`."""
    return movement.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _slice(call: Call) -> Value:
    x = call[0]
    starts = call.integers("starts", 1)
    ends = call.integers("ends", 2)
    axes = call.integers("axes", 3) or range(len(starts))
    strides = call.integers("steps", 4) or [1] * len(starts)
    for start, end, axis, step in zip(starts, ends, axes, strides, strict=True):
        # Going backwards from before the first element, Python takes nothing and ONNX takes that element.
        x = movement.cut(x, axis, slice(max(start, -x.shape[axis]), end, step))
    return x


def _split(call: Call) -> list[Value]:
    x = call[0]
    axis = call.get("axis", 0)
    sizes = call.integers("split", 1)
    if sizes:
        return movement.split(x, axis, sizes)
    return movement.chunks(x, axis, -(-x.shape[axis] // len(call.node.output)))


def _split_to_sequence(call: Call) -> list[Value]:
    x = call[0]
    axis = call.get("axis", 0)
    sizes = call.optional(1)
    if sizes is not None and sizes.rank:
        return movement.split(x, axis, sizes.integers())
    parts = movement.chunks(x, axis, sizes.integers()[0] if sizes else 1)
    return parts if sizes or call.get("keepdims", 1) else [movement.squeeze(part, [axis]) for part in parts]


def _pad(call: Call) -> Value:
    x = call[0]
    pads = call.integers("pads", 1)
    axes = call.integers("axes", 3) or range(x.rank)
    fill = call.number("value", 2, 0.0)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        x = movement.pad(x, axis, before, after, mode=call.get("mode", "constant"), fill=fill)
    return x


def _resize(call: Call) -> Value:
    """Resize, and Upsample, which came before it."""
    x = call[0]
    old = call.opset < 11
    mode = call.get("mode", "nearest")
    require(mode in ("nearest", "linear", "cubic"), f"unknown mode {mode!r}")
    require(not call.get("antialias"), "antialiasing is not supported: export the model without it")
    require(call.get("keep_aspect_ratio_policy", "stretch") == "stretch", "it must stretch to its sizes")
    given = call.optional(1 if old else 2)
    sizes = call.integers("sizes", 3)
    scales = call.get("scales") if given is None else given.numbers()
    for n, axis in enumerate(map(x.axis, call.get("axes", range(x.rank)))):
        size = x.shape[axis]
        scale = np.float32(sizes[n] / size if sizes else scales[n])
        length = sizes[n] if sizes else int(size * scale)
        if length == size and scale == 1:
            continue
        call.net.spend([length])
        way = "asymmetric" if old else call.get("coordinate_transformation_mode", "half_pixel")
        places = _source_places(way, size, length, scale)
        if mode == "cubic":
            slope = call.get("cubic_coeff_a", -0.75)
            x = windows.resample_cubic(
                x, axis, places, slope, exclude_outside=bool(call.get("exclude_outside"))
            )
            continue
        if mode == "nearest":
            places = _ROUNDINGS["floor" if old else call.get("nearest_mode", "round_prefer_floor")](places)
        x = windows.resample(x, axis, places)
    return x


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}


def _source_places(way: str, size: int, length: int, scale: np.float32) -> Array:
    places = np.arange(length, dtype=np.float32)
    if way == "asymmetric":
        return places / scale
    if way == "align_corners" or (way == "pytorch_half_pixel" and length == 1):
        return places * (size - 1) / max(length - 1, 1)
    if way in ("half_pixel", "pytorch_half_pixel"):
        return (places + 0.5) / scale - 0.5
    raise ModelError(f"the coordinate mode {way!r} is not supported")


def _coordinates(indices: Value) -> list[Array]:
    """One array per axis, from indices whose last axis runs over the axes."""
    return list(np.moveaxis(indices.numbers(), -1, 0))


def _gather_nd(call: Call) -> Value:
    indices = call[1]
    shared = call.get("batch_dims", 0)
    if not indices.varies and not shared:
        return indexing.index(call[0], _coordinates(indices))
    grid = np.indices(indices.shape[:-1], sparse=True)[:shared]
    columns = [movement.squeeze(one, [-1]) for one in movement.chunks(indices, -1, 1)]
    return indexing.at(call[0], [*map(call.net.plain, grid), *columns])


def _scatter_nd(call: Call) -> Value:
    """How an assignment to a slice is exported."""
    require(call.get("reduction", "none") == "none", "it must replace elements, not combine them")
    old = call[0]
    new = call[2]
    where = tuple(_coordinates(call[1]))
    require(new.shape == where[0].shape + old.shape[len(where) :], f"its updates {new.shape} do not fit")
    sources = np.full_like(indexing.places(old), -1)
    sources[where] = indexing.places(new)
    return indexing.overwrite(old, new, sources)


def _product(call: Call) -> Value:
    axes = tuple(call.integers("axes", 1)) or None
    return call.net.plain(call[0].numbers().prod(axes, keepdims=bool(call.get("keepdims", 1))))


def _gather(call: Call) -> Value:
    table = call[0]
    axis = call.get("axis", 0)
    if not (call[1].varies and table.plain and "int8" in table.dtype):
        return indexing.pick(table, axis, call[1])
    # A quantised embedding, whose rows are dequantised once they are picked.
    as_stored = Quant(np.ones(()), np.zeros((), np.int64))
    weight = steps.weight(
        call.net, table.label or call.node.input[0], table.numbers(), as_stored, table.dtype
    )
    return steps.store(indexing.pick(weight, axis, call[1]), steps.Span.whole(table.dtype))


def _cumulative_sum(call: Call) -> Value:
    (axis,) = call[1].integers()
    exclusive = bool(call.get("exclusive"))
    return arithmetic.cumulative_sum(call[0], axis, exclusive=exclusive, reverse=bool(call.get("reverse")))


def _dropout(call: Call) -> Value:
    require(not call.number("training_mode", 2, 0), "it is in training mode: export the model after eval()")
    return call[0]


OPERATORS: dict[str, Operator] = {
    "Cast": lambda c: arithmetic.cast(c[0], proto.type_name(c.get("to"))),
    "CastLike": lambda c: arithmetic.cast(c[0], c[1].dtype),
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "CumSum": _cumulative_sum,
    "DepthToSpace": lambda c: windows.depth_to_space(
        c[0], c.get("blocksize"), channels_first=c.get("mode") == "CRD"
    ),
    "Dropout": _dropout,
    "Expand": lambda c: movement.expand(c[0], c[1].integers()),
    "Flatten": lambda c: flatten(c[0], c.get("axis", 1)),
    "Gather": _gather,
    "GatherElements": lambda c: indexing.along(c[0], c.get("axis", 0), c[1]),
    "GatherND": _gather_nd,
    "Identity": lambda c: c[0],
    "Mod": lambda c: _folded(np.fmod if c.get("fmod") else np.mod)(c),
    "Pad": _pad,
    "Range": _range,
    "ReduceProd": _product,
    "Reshape": _reshape,
    "Resize": _resize,
    "ScatterND": _scatter_nd,
    "SequenceAt": lambda c: c.inputs[0][c[1].integers()[0]],
    "Shape": lambda c: c.net.plain(np.array(c[0].shape[c.get("start") : c.get("end")], np.int64)),
    "Size": lambda c: c.net.plain(np.array(c[0].size, np.int64)),
    "Slice": _slice,
    "SpaceToDepth": lambda c: windows.space_to_depth(
        c[0], c.get("blocksize"), channels_first=c.get("mode") == "CRD"
    ),
    "Split": _split,
    "SplitToSequence": _split_to_sequence,
    "Squeeze": lambda c: movement.squeeze(c[0], c.integers("axes", 1)),
    "Tile": lambda c: movement.tile(c[0], c[1].integers()),
    "Transpose": lambda c: movement.transpose(c[0], c.get("perm", range(c[0].rank)[::-1])),
    "Trilu": _triangle,
    "Unsqueeze": lambda c: movement.unsqueeze(c[0], c.integers("axes", 1)),
    "Upsample": _resize,
}
