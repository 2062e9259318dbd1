"""Operators that only move elements, and so serve floats and integers alike."""

from collections.abc import Callable

import numpy as np

from faultsim.base import limits
from faultsim.graph.builder import require
from faultsim.importers.channels_last import Value
from faultsim.importers.tflite.step import Step, unbatched


def _reshape(step: Step) -> Value:
    return _in_stated_shape(step, step.x)


def _in_stated_shape(step: Step, value: Value) -> Value:
    builder, shape = step.builder, unbatched(step.output.shape)
    if builder.file_shape(value) == shape:
        return value
    return builder.file_value(builder.reshape(builder.plain(value), shape))


def _transpose(step: Step) -> Value:
    builder, shape = step.builder, step.input(0).shape
    order = [int(axis) % len(shape) for axis in step.whole_numbers(1)]
    if shape != unbatched(shape):
        order = [axis - 1 for axis in order if axis]
    return _in_stated_shape(step, builder.file_value(builder.transpose(builder.plain(step.x), order)))


def _pad(step: Step) -> Value:
    out = step.x
    for axis, (before, after) in enumerate(step.whole_numbers(1).tolist()):
        if before or after:
            out = step.builder.padded(out, step.axis(axis), before, after, fill=step.output.zero)
    return out


def _cut(step: Step, cuts: dict[int, slice], position: int = 0) -> Value:
    out, shape = step.value(position), step.input(position).shape
    for axis, cut in cuts.items():
        if range(shape[axis])[cut] != range(shape[axis]):
            out = step.builder.picked(out, step.axis(axis, position), np.arange(shape[axis])[cut])
    return _in_stated_shape(step, out)


def _slice(step: Step) -> Value:
    spans = zip(step.whole_numbers(1).tolist(), step.whole_numbers(2).tolist(), strict=True)
    return _cut(step, {axis: slice(at, None if n == -1 else at + n) for axis, (at, n) in enumerate(spans)})


def _strided_slice(step: Step) -> Value:
    options, cuts = step.options, {}
    plain = not (options.EllipsisMask() or options.NewAxisMask() or options.Offset())
    require(plain, "an ellipsis, a new axis or an offset is not supported")
    spans = zip(*(step.whole_numbers(position).tolist() for position in (1, 2, 3)), strict=True)
    for axis, (start, stop, stride) in enumerate(spans):
        start = None if options.BeginMask() >> axis & 1 else start
        stop = None if options.EndMask() >> axis & 1 else stop
        one = options.ShrinkAxisMask() >> axis & 1
        cuts[axis] = slice(start, (start or 0) + 1 or None) if one else slice(start, stop, stride)
    return _cut(step, cuts)


def _split(step: Step) -> Value:
    axis, outputs = step.whole_numbers(0).item(), step.operator.outputs
    width = step.input(1).shape[axis] // len(outputs)
    start = width * outputs.index(step.output)
    return _cut(step, {axis: slice(start, start + width)}, position=1)


def _concatenation(step: Step) -> Value:
    require(not step.options.FusedActivationFunction(), "a fused activation is not supported")
    positions, output = range(len(step.operator.inputs)), step.output
    for part in map(step.input, positions):
        same = part.dtype == output.dtype and not output.integer
        require(same or (part.scale, part.zero) == (output.scale, output.zero), "its inputs differ in scale")
    return step.builder.joined(
        [step.value(position) for position in positions], step.axis(step.options.Axis())
    )


def _resize_nearest(step: Step) -> Value:
    options, out = step.options, step.x
    for axis, size, new in zip((1, 2), step.input(0).shape[1:3], step.whole_numbers(1).tolist(), strict=True):
        limits.check(new, limits.ACTIVATION_ELEMENTS, "elements in one activation")
        corners = int(options.AlignCorners() and new > 1)
        ratio = np.float32(size - corners) / np.float32(max(new - corners, 1))
        places = (np.arange(new, dtype=np.float32) + np.float32(options.HalfPixelCenters() / 2)) * ratio
        picks = np.floor(places.astype(np.float64) + options.AlignCorners() / 2)
        out = step.builder.picked(out, step.axis(axis), np.minimum(picks, size - 1).astype(np.int64))
    return out


SHAPE_OPERATORS: dict[str, Callable[[Step], Value]] = {
    "RESHAPE": _reshape,
    "SQUEEZE": _reshape,
    "EXPAND_DIMS": _reshape,
    "TRANSPOSE": _transpose,
    "PAD": _pad,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "SPLIT": _split,
    "CONCATENATION": _concatenation,
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
}
