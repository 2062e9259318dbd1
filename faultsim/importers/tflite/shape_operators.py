"""Operators that only move elements, and so serve floats, integers and sizes alike."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import tflite

from faultsim.graph.builder import require
from faultsim.importers.lowering import arithmetic, indexing, movement, windows
from faultsim.importers.lowering.movement import cut, reshape, transpose
from faultsim.importers.lowering.values import Value
from faultsim.importers.tflite import tables
from faultsim.importers.tflite.step import Step

_MASKS = {
    "begin": "BeginMask",
    "end": "EndMask",
    "ellipsis": "EllipsisMask",
    "new_axis": "NewAxisMask",
    "shrink_axis": "ShrinkAxisMask",
}


def _reshape(step: Step) -> Value:
    if not step.output.free:
        return reshape(step.value(), step.output.shape)
    shape = step.whole_numbers(1) if step.has(1) else step.options.NewShapeAsNumpy()
    return reshape(step.value(), shape.tolist())


def _squeeze(step: Step) -> Value:
    if not step.output.free:
        return reshape(step.value(), step.output.shape)
    listed = step.option("SqueezeDimsLength")
    return movement.squeeze(step.value(), step.options.SqueezeDimsAsNumpy().tolist() if listed else None)


def _padded(x: Value, axis: int, pads: list[int], fill: float) -> Value:
    require(min(pads) >= 0, f"the padding {pads} is negative")
    return movement.pad(x, axis, *pads, fill=fill)


def _pad(step: Step) -> Value:
    out = step.value()
    fill = step.numbers(2).item() if step.has(2) else step.output.zero
    for axis, pads in enumerate(step.whole_numbers(1).tolist()):
        out = _padded(out, axis, pads, fill)
    return out


def _mirror_pad(step: Step) -> Value:
    out = step.value()
    edge = int(step.option("Mode") == tflite.MirrorPadMode.SYMMETRIC)
    for axis, pads in enumerate(step.whole_numbers(1).tolist()):
        require(min(pads) >= 0 and max(pads) < out.shape[axis] + edge, f"the padding {pads} does not fit")
        out = movement.pad(out, axis, *pads, mode="symmetric" if edge else "reflect")
    return out


def _slice(step: Step) -> Value:
    out = step.value()
    spans = zip(step.whole_numbers(1).tolist(), step.whole_numbers(2).tolist(), strict=True)
    for axis, (start, size) in enumerate(spans):
        out = cut(out, axis, slice(start, None if size == -1 else start + size))
    return out


def _strided_slice(step: Step) -> Value:
    """Each mask has one bit for each entry of the index."""
    key: list[movement.Entry] = []
    spans = zip(*(step.whole_numbers(position).tolist() for position in (1, 2, 3)), strict=True)
    for bit, (start, stop, stride) in enumerate(spans):
        marked = {name for name, option in _MASKS.items() if step.option(option) >> bit & 1}
        key.append(movement.masked_entry(marked, start, stop + start * step.option("Offset"), stride))
    return movement.sliced(step.value(), key)


def _split(step: Step) -> Value:
    even = step.operator.kind == "SPLIT"
    count = len(step.operator.outputs)
    x = step.value(int(even))
    axis = step.whole_numbers(0 if even else 2).item()
    sizes = np.full(count, x.shape[axis] // count) if even else step.whole_numbers(1)
    sizes = np.where(sizes < 0, x.shape[axis] - sizes.sum() - 1, sizes)
    number = step.operator.outputs.index(step.output)
    return cut(x, axis, slice(sizes[:number].sum(), sizes[: number + 1].sum()))


def _gather(step: Step) -> Value:
    if step.operand(0).activation and step.operand(1).activation:
        return _gather_activation(step)
    require(not step.option("BatchDims"), "batch dimensions are not supported")
    if step.operand(1).activation:
        require(step.option("Axis") == 0, "positions that depend on the input must pick along the first axis")
        return _embedding(step, table=0, indices=1)
    require(step.whole_numbers(1).min() >= 0, "a position is negative")
    return movement.gather(step.value(), step.option("Axis"), step.whole_numbers(1))


def _gather_activation(step: Step) -> Value:
    """Such as the last token of a text. Integers stay as they are stored."""
    x = step.value()
    shared = step.option("BatchDims")
    require(math.prod(x.shape[:shared]) == 1, "batch dimensions other than the batch are not supported")
    indices = step.value(1)
    step.approximate(x.floating)
    found = indexing.pick(
        arithmetic.cast(x, "float32"), step.option("Axis"), reshape(indices, indices.shape[shared:])
    )
    return found if x.floating else arithmetic.stored(found, x.dtype)


def _embedding(step: Step, *, table: int, indices: int) -> Value:
    """The rows of a stored table. Integers stay as they are stored, or are scaled for a float result."""
    builder = step.builder
    stored = step.input(table)
    require(
        not step.operand(table).activation,
        "a table that depends on the input is not supported",
    )
    rows = (stored.shape[0], math.prod(stored.shape[1:]))
    scaled = stored.integer and not step.output.integer
    param = replace(step.kernel(table), shape=rows) if scaled else step.param(table, shape=rows)
    step.approximate(not step.output.integer)
    found = builder.embed(step.tensor(indices), param)
    if step.output.integer:
        found = builder.quantize(found, 1.0, 0, stored.dtype)
    return builder.value_of(found, (*step.input(indices).shape, *stored.shape[1:]))


def _gather_nd(step: Step) -> Value:
    x = step.value()
    places = np.moveaxis(step.whole_numbers(1), -1, 0)
    picks = np.asarray(np.ravel_multi_index(tuple(places), x.shape[: len(places)]))
    return movement.gather(reshape(x, (-1, *x.shape[len(places) :])), 0, picks)


def _unpack(step: Step) -> Value:
    number = step.operator.outputs.index(step.output)
    return movement.gather(step.value(), step.option("Axis"), np.array(number))


def _parts(step: Step) -> list[Value]:
    """All the inputs, in the result's steps. Only the uint8 kernel rescales them."""
    output = step.output
    rescaled = {}
    for position in range(len(step.operands)):
        part = step.input(position)
        require(part.dtype == output.dtype, "its inputs differ in type")
        if output.scales.size and (part.scale, part.zero) != (output.scale, output.zero):
            require(output.dtype == "uint8", "its inputs differ in scale")
            rescaled[position] = tables.tabulated(
                step, tables.joined(part, output), "rescale", position=position
            )
    return [step.with_tensors(rescaled).value(position) for position in range(len(step.operands))]


def _concatenation(step: Step) -> Value:
    require(not step.option("FusedActivationFunction"), "a fused activation is not supported")
    return movement.concat(_parts(step), step.option("Axis"))


def _pack(step: Step) -> Value:
    axis = step.option("Axis")
    return movement.concat([movement.unsqueeze(part, [axis]) for part in _parts(step)], axis)


def _reverse(step: Step) -> Value:
    out = step.value()
    for axis in step.whole_numbers(1).ravel().tolist():
        out = movement.mirror(out, axis)
    return out


def _update_slice(step: Step) -> Value:
    x = step.value()
    patch = step.value(1)
    starts = np.clip(step.whole_numbers(2), 0, np.subtract(x.shape, patch.shape))
    picks = indexing.places(x)
    picks[tuple(map(slice, starts, starts + patch.shape))] = x.size + indexing.places(patch)
    return movement.gather(movement.concat([reshape(x, [-1]), reshape(patch, [-1])], 0), 0, picks)


def _space_to_batch(step: Step) -> Value:
    x = step.value()
    blocks = step.whole_numbers(1).tolist()
    # TFLite Micro never sets its filler, which is then the 0 that the arena starts with.
    for axis, pads in enumerate(step.whole_numbers(2).tolist(), 1):
        x = _padded(x, axis, pads, 0 if step.micro else step.output.zero)
    count = len(blocks)
    channels = x.shape[-1]
    sizes = [size // block for size, block in zip(x.shape[1:-1], blocks, strict=True)]
    x = reshape(x, (x.shape[0], *np.stack([sizes, blocks], 1).ravel(), channels))
    x = transpose(x, (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), -1))
    return reshape(x, (-1, *sizes, channels))


def _batch_to_space(step: Step) -> Value:
    x = step.value()
    blocks = step.whole_numbers(1).tolist()
    count = len(blocks)
    sizes = x.shape[1:-1]
    channels = x.shape[-1]
    order = (count, *(axis for n in range(count) for axis in (count + 1 + n, n)), -1)
    x = transpose(reshape(x, (*blocks, -1, *sizes, channels)), order)
    x = reshape(x, (-1, *np.multiply(sizes, blocks), channels))
    for axis, (before, after) in enumerate(step.whole_numbers(2).tolist(), 1):
        x = cut(x, axis, slice(before, x.shape[axis] - after))
    return x


def _blocks(rearrange: Callable[..., Value], step: Step) -> Value:
    image = movement.move_axis(step.value(), -1, 1)
    return movement.move_axis(rearrange(image, step.options.BlockSize(), channels_first=False), 1, -1)


def _resize_nearest(step: Step) -> Value:
    out = step.value()
    centres = step.option("HalfPixelCenters")
    rounds = step.option("AlignCorners")
    for axis, new in zip((1, 2), step.whole_numbers(1).tolist(), strict=True):
        size = out.shape[axis]
        corners = int(rounds and new > 1)
        ratio = np.float32(size - corners) / np.float32(max(new - corners, 1))
        places = (movement.counted(out.net, new).astype(np.float32) + np.float32(centres / 2)) * ratio
        picks = np.floor(places.astype(np.float64) + rounds / 2).astype(np.int64)
        out = movement.take(out, axis, np.minimum(picks, size - 1))
    return out


def _zeros_like(step: Step) -> Value:
    x = reshape(step.value(), [-1])
    return reshape(movement.take(x, 0, np.full(x.size, -1)), step.input(0).shape)


SHAPE_OPERATORS: dict[str, Callable[[Step], Value]] = {
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": lambda step: movement.unsqueeze(step.value(), [step.whole_numbers(1).item()]),
    "TRANSPOSE": lambda step: transpose(step.value(), step.whole_numbers(1).tolist()),
    "PAD": _pad,
    "PADV2": _pad,
    "MIRROR_PAD": _mirror_pad,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "SPLIT": _split,
    "SPLIT_V": _split,
    "EMBEDDING_LOOKUP": partial(_embedding, table=1, indices=0),
    "GATHER": _gather,
    "GATHER_ND": _gather_nd,
    "UNPACK": _unpack,
    "PACK": _pack,
    "CONCATENATION": _concatenation,
    "TILE": lambda step: movement.tile(step.value(), step.whole_numbers(1).tolist()),
    "BROADCAST_TO": lambda step: movement.expand(step.value(), step.whole_numbers(1).tolist()),
    "FILL": lambda step: movement.expand(step.value(1), step.whole_numbers(0).tolist()),
    "ZEROS_LIKE": _zeros_like,
    "REVERSE_V2": _reverse,
    "DYNAMIC_UPDATE_SLICE": _update_slice,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "SPACE_TO_DEPTH": partial(_blocks, windows.space_to_depth),
    "DEPTH_TO_SPACE": partial(_blocks, windows.depth_to_space),
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
}
