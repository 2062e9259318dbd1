"""What an operator's lowering is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from faultsim.base.arrays import Array, Shape
from faultsim.errors import ModelError
from faultsim.graph import Param, Quant
from faultsim.graph.builder import require
from faultsim.importers.channels_last import ChannelsLastBuilder, Value
from faultsim.importers.tflite.flatbuffer import FileOperator, FileTensor


def unbatched(shape: Shape) -> Shape:
    """Without a leading 1. The converter sometimes folds the batch axis away, and then none is left out."""
    return shape[1:] if shape[:1] == (1,) else shape


@dataclass(frozen=True)
class Step:
    """One output of one operator.

    values: the activations lowered so far.
    packed: for each float tensor that is only a smaller constant unpacked, that constant.
    """

    builder: ChannelsLastBuilder
    operator: FileOperator
    output: FileTensor
    values: Mapping[FileTensor, Value]
    packed: Mapping[FileTensor, FileTensor]
    runtime: str

    @property
    def options(self) -> Any:
        require(self.operator.options is not None, "its options are missing")
        return self.operator.options

    @property
    def x(self) -> Value:
        return self.value(0)

    def has(self, position: int) -> bool:
        return any(self.operator.inputs[position : position + 1])

    def input(self, position: int) -> FileTensor:
        tensor = self.operator.inputs[position] if self.has(position) else None
        if tensor is None:
            raise ModelError(f"its input {position} is missing")
        return tensor

    def value(self, position: int) -> Value:
        """An input that may be an activation or a constant."""
        tensor = self.input(position)
        if tensor in self.values:
            return self.values[tensor]
        param = self.param(position, shape=unbatched(tensor.shape))
        return self.builder.stored(param, dtype=tensor.dtype)

    def param(
        self, position: int, *, axes: Sequence[int] | None = None, shape: Sequence[int] | None = None
    ) -> Param:
        """A constant input as a weight. Its integers stay as they are stored."""
        tensor = self.input(position)
        stored = self.packed.get(tensor, tensor)
        values, quant = self._constant(stored), None
        if stored is not tensor and stored.integer:
            quant = _quant(stored)
        return self.builder.param(stored.name, values, axes=axes, shape=shape, quant=quant)

    def kernel(self, *, axes: Sequence[int] | None = None) -> Param:
        """The second input as the weights of a sum of products, which takes their zero point off."""
        tensor, x = self.input(1), self.input(0)
        require(
            tensor.dtype == x.dtype,
            f"{tensor.dtype} weights on {x.dtype} activations are not supported: "
            "convert the model to float or to full 8-bit integers",
        )
        if not tensor.integer:
            return self.param(1, axes=axes)
        per_channel = tensor.scales.size == 1 or tensor.scaled_axis == (axes or [0])[0]
        require(per_channel, "its weights' scales are not along the output channels")
        require(tensor.dtype == "uint8" or not tensor.zeros.any(), "int8 weights need a zero point of 0")
        return self.builder.param(tensor.name, self._constant(tensor), axes=axes, quant=_quant(tensor))

    def whole_numbers(self, position: int) -> Array:
        """A constant input that holds sizes or positions."""
        tensor = self.input(position)
        require(tensor.integer, f"its input {tensor.name!r} must hold integers")
        return self._constant(tensor).astype(np.int64)

    def axis(self, axis: int, position: int = 0) -> int:
        """An axis of an input, counted from the end so that it holds without the batch axis too."""
        shape = self.input(position).shape
        from_end = axis - len(shape) if axis >= 0 else axis
        require(-len(unbatched(shape)) <= from_end < 0, f"it works on axis {axis}, the batch axis or none")
        return int(from_end)

    def _constant(self, tensor: FileTensor) -> Array:
        if tensor.values is None:
            raise ModelError(f"its input {tensor.name!r} ({tensor.dtype}) must be a constant of a usual type")
        return tensor.values


def _quant(tensor: FileTensor) -> Quant:
    shape = [1] * len(tensor.shape)
    if tensor.scales.size != 1:
        shape[tensor.scaled_axis] = tensor.shape[tensor.scaled_axis]
    return Quant(tensor.scales.astype(np.float64).reshape(shape), tensor.zeros.reshape(shape))
