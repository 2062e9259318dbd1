"""Other people's runtimes, as independent checks: ONNX Runtime and LiteRT. Both are optional installs."""

import importlib
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from faultsim.base.arrays import Array, Shape
from faultsim.errors import InputError
from faultsim.io.files import PathLike

_ONNX_TYPES = {"float": "float32", "double": "float64"}


class RuntimeUnavailable(InputError):
    """The runtime is not installed, or cannot load or run the model."""


@dataclass(frozen=True)
class Slot:
    """An input or an output, as a runtime sees it.

    shape: with the batch axis, and 0 where a size is free.
    scale, zero: real = (stored - zero) * scale. The scale is 0 where the file states none.
    """

    name: str
    shape: Shape
    dtype: str
    scale: float = 0.0
    zero: int = 0


class Runtime(ABC):
    """A loaded model file. It runs one pattern at a time, as a device does, so any fixed batch size works."""

    name: str
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]

    def run(self, inputs: Sequence[Array]) -> dict[str, Array]:
        """Every output as [pattern, flattened], by name, for one array [pattern, ...] per input, in order."""
        if len(inputs) != len(self.inputs):
            raise RuntimeUnavailable(f"the model takes {len(self.inputs)} input(s), not {len(inputs)}")
        rows = []
        for pattern in zip(*inputs, strict=True):
            try:
                feeds = [batch_of(one, slot) for one, slot in zip(pattern, self.inputs, strict=True)]
                copies = feeds[0].size // pattern[0].size
                rows.append([np.array(output).reshape(copies, -1)[0] for output in self._invoke(feeds)])
            except Exception as error:  # neither runtime has a base class for its errors
                raise RuntimeUnavailable(f"{self.name} cannot run the model: {_one_line(error)}") from None
        return {slot.name: np.array([row[n] for row in rows]) for n, slot in enumerate(self.outputs)}

    @abstractmethod
    def _invoke(self, feeds: list[Array]) -> Sequence[Array]: ...


class OnnxRuntime(Runtime):
    """ONNX Runtime on the CPU. Without `optimize` it runs each node as the file states it."""

    name = "ONNX Runtime"

    def __init__(self, source: bytes | PathLike, *, optimize: bool = True) -> None:
        onnxruntime = _require("onnxruntime", self.name)
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        # Its int8 kernels otherwise saturate on x86 processors that lack VNNI.
        options.add_session_config_entry("session.x64quantprecision", "1")
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        model = source if isinstance(source, bytes) else os.fspath(source)
        try:
            self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise RuntimeUnavailable(f"{self.name} cannot load the model: {_one_line(error)}") from None
        self.inputs = tuple(map(_onnx_slot, self._session.get_inputs()))
        self.outputs = tuple(map(_onnx_slot, self._session.get_outputs()))

    def _invoke(self, feeds: list[Array]) -> Sequence[Array]:
        return self._session.run(None, {slot.name: x for slot, x in zip(self.inputs, feeds, strict=True)})


class LiteRT(Runtime):
    """LiteRT with its reference kernels or, without `reference`, the optimised ones that it defaults to."""

    def __init__(self, source: bytes, *, reference: bool = True) -> None:
        self.name = f"LiteRT ({'reference' if reference else 'default'} kernels)"
        litert = _require("ai_edge_litert.interpreter", "LiteRT")
        kernels = litert.OpResolverType.BUILTIN_REF if reference else litert.OpResolverType.AUTO
        try:
            self._interpreter = litert.Interpreter(
                model_content=source, experimental_op_resolver_type=kernels, num_threads=1
            )
            self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise RuntimeUnavailable(f"LiteRT cannot load the model: {_one_line(error)}") from None
        self._ports = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        self.inputs, self.outputs = (tuple(map(_litert_slot, ports)) for ports in self._ports)

    def _invoke(self, feeds: list[Array]) -> Sequence[Array]:
        for port, feed in zip(self._ports[0], feeds, strict=True):
            self._interpreter.set_tensor(port["index"], feed)
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(port["index"]) for port in self._ports[1]]


def _require(module: str, name: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise RuntimeUnavailable(f"{name} is not installed: pip install 'dnn-atpg[verify]'") from None


def _onnx_slot(port: Any) -> Slot:
    kind = port.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(size if isinstance(size, int) and size > 0 else 0 for size in port.shape)
    return Slot(port.name, shape, _ONNX_TYPES.get(kind, kind))


def _litert_slot(port: Any) -> Slot:
    scale, zero = port["quantization"]
    return Slot(port["name"], tuple(map(int, port["shape"])), np.dtype(port["dtype"]).name, scale, zero)


def batch_of(pattern: Array, slot: Slot) -> Array:
    """One pattern in the slot's shape and type, repeated where the file fixes a larger batch."""
    shape = (slot.shape[0] or 1, *slot.shape[1:]) if slot.shape else (0,)
    if 0 in shape:
        return np.ascontiguousarray(pattern[None], slot.dtype)
    copies = shape[0] if math.prod(shape[1:]) == pattern.size else 1
    return np.tile(pattern.ravel(), copies).reshape(shape).astype(slot.dtype)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
