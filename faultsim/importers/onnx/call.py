"""One node of the file, as an operator's lowering sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from faultsim.errors import ModelError
from faultsim.importers.lowering.values import Lowering, Value
from faultsim.importers.onnx import proto
from faultsim.importers.onnx.wiring import Wiring


@dataclass(frozen=True)
class Call:
    """inputs: a value or a list of values for each input, and None for one that is left out."""

    net: Lowering
    node: onnx.NodeProto
    opset: int
    inputs: Sequence[Any]
    wiring: Wiring

    def __getitem__(self, position: int) -> Value:
        value = self.optional(position)
        if value is None:
            raise ModelError(f"its input {position} is missing")
        return value

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, with text as a string and a tensor as an array."""
        for attribute in self.node.attribute:
            if attribute.name == name:
                value = onnx.helper.get_attribute_value(attribute)
                if isinstance(value, onnx.TensorProto):
                    return proto.to_array(value)
                return value.decode() if isinstance(value, bytes) else value
        return default

    def integers(self, name: str, position: int) -> list[int]:
        """A list that is an attribute in older opsets and an input in newer ones. Empty if it is absent."""
        value = self.optional(position)
        return [int(n) for n in self.get(name, ())] if value is None else value.integers()

    def number(self, name: str, position: int, default: float) -> float:
        """Likewise, for one number."""
        value = self.optional(position)
        return float(self.get(name, default) if value is None else value.numbers().item())


Operator = Callable[[Call], Value | list[Value]]
"""A list is one value for each output, unless the operator puts out a sequence."""
