"""Lowering for formats whose images have their channels last, while ours have them first."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from faultsim.base import limits
from faultsim.base.arrays import Array, Shape
from faultsim.graph import GraphBuilder, Param, Port
from faultsim.graph.builder import require


@dataclass(frozen=True)
class Value:
    """A tensor of the file. If `moved`, ours has the file's last axis first."""

    tensor: str
    moved: bool = False


class ChannelsLastBuilder(GraphBuilder):
    """Moves the channels only where an operator needs it, so a run of image operators has no transpose.

    Axes and shapes that go with a `Value` are the file's, without the batch axis.
    """

    def __init__(self, *, channels_last: bool = True) -> None:
        """`channels_last` is false for the odd file that has its channels first, as Keras allows."""
        super().__init__()
        self.channels_last = channels_last

    def input_values(self, ports: Sequence[Port]) -> list[Value]:
        require(bool(ports), "the model has no input")
        return [self.file_value(x) for x in self.inputs(ports)]

    def file_value(self, x: str) -> Value:
        """A new tensor in the file's layout, with its channels at the end where the file has them."""
        axis = max(len(self.shape(x)) - 1, 0) if self.channels_last else 0
        self.tensors[x] = replace(self.tensors[x], channel_axis=axis)
        return Value(x)

    def file_shape(self, value: Value) -> Shape:
        shape = self.shape(value.tensor)
        return (*shape[1:], shape[0]) if value.moved else shape

    def our_axis(self, value: Value, axis: int) -> int:
        axis = self._axis(value.tensor, axis)
        return (axis + 1) % len(self.shape(value.tensor)) if value.moved else axis

    def image(self, value: Value) -> str:
        """The tensor with the file's last axis first."""
        rank = len(self.shape(value.tensor))
        if value.moved or rank < 2:
            return value.tensor
        return self.transpose(value.tensor, (rank - 1, *range(rank - 1)))

    def plain(self, value: Value) -> str:
        """The tensor in the file's layout."""
        return self.transpose(value.tensor, self._file_axes(value)) if value.moved else value.tensor

    def site(self, value: Value, name: str) -> Value:
        axes = self._file_axes(value) if value.moved else None
        return replace(value, tensor=self.name(value.tensor, name, file_axes=axes))

    def aligned(self, values: Sequence[Value]) -> list[Value]:
        """The values in one layout, in which they broadcast as they do in the file."""
        rank = max(len(self.shape(value.tensor)) for value in values)
        if not any(value.moved and len(self.shape(value.tensor)) == rank for value in values):
            return [Value(self.plain(value)) for value in values]
        moved = []
        for value in values:
            if missing := rank - len(shape := self.file_shape(value)):
                value = self.file_value(self.reshape(self.plain(value), (1,) * missing + shape))
            moved.append(Value(self.image(value), moved=True))
        return moved

    def applied(self, x: Value, fn: str, a: float = 0.0, b: float = 0.0) -> Value:
        return replace(x, tensor=self.unary(x.tensor, fn, a, b))

    def combine(self, x: Value, y: Value, fn: str) -> Value:
        x, y = self.aligned([x, y])
        return replace(x, tensor=self.binary(x.tensor, y.tensor, fn))

    def prelu(self, x: Value, slopes: Value) -> Value:
        x, slopes = self.aligned([x, slopes])
        below = self.binary(self.unary(x.tensor, "clip", -math.inf, 0), slopes.tensor, "mul")
        out = self.binary(self.relu(x.tensor), below, "add")
        self.mark_activation(out, (-math.inf, math.inf), x.tensor)
        return replace(x, tensor=out)

    def joined(self, values: Sequence[Value], axis: int) -> Value:
        parts = self.aligned(values)
        out = self.concat([part.tensor for part in parts], self.our_axis(parts[0], axis))
        return replace(parts[0], tensor=out)

    def reduced(self, value: Value, fn: str, axes: Sequence[int], *, keepdims: bool) -> Value:
        ours = {self.our_axis(value, axis) for axis in axes}
        out = self.reduce(value.tensor, fn, sorted(ours), keepdims=keepdims)
        if value.moved and (keepdims or (0 not in ours and len(self.shape(out)) > 1)):
            return Value(out, moved=True)
        return self.file_value(out)

    def picked(self, value: Value, axis: int, indices: Sequence[int] | Array, *, fill: float = 0.0) -> Value:
        """`take` along an axis of the file's."""
        if np.array_equal(indices, np.arange(self.file_shape(value)[axis])):
            return value
        return replace(
            value, tensor=self.take(value.tensor, self.our_axis(value, axis), np.array(indices), fill=fill)
        )

    def padded(self, value: Value, axis: int, before: int, after: int, *, fill: float = 0.0) -> Value:
        size = self.file_shape(value)[axis]
        require(min(before, after) >= 0, f"the padding {before}, {after} is negative")
        limits.check(before + size + after, limits.ACTIVATION_ELEMENTS, "elements in one activation")
        return self.picked(
            value, axis, np.pad(np.arange(size), (before, after), constant_values=-1), fill=fill
        )

    def fixed(self, values: Array | float) -> Value:
        """A float constant that is no fault site."""
        return self.stored(self.param(None, np.asarray(values, np.float32)))

    def stored(self, param: Param, *, dtype: str = "float32") -> Value:
        return self.file_value(self.constant(param, dtype=dtype))

    def _file_axes(self, value: Value) -> Shape:
        return (*range(1, len(self.shape(value.tensor))), 0)


def same_pads(shape: Shape, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Shape:
    """TensorFlow's SAME padding of an image [C, ...]: the starts, then the ends, which take an odd one."""
    totals = [
        max((size - 1) // stride * stride + (width - 1) * dilation + 1 - size, 0)
        for size, width, stride, dilation in zip(shape[1:], kernel, strides, dilations, strict=True)
    ]
    padded = shape[0] * math.prod(size + total for size, total in zip(shape[1:], totals, strict=True))
    limits.check(padded, limits.ACTIVATION_ELEMENTS, "elements in one padded activation")
    return (*(total // 2 for total in totals), *(total - total // 2 for total in totals))
