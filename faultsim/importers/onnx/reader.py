"""Walks an ONNX graph, and lowers the nodes that its outputs need."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import external_data_helper

from faultsim.errors import ModelError
from faultsim.graph import Graph, Port
from faultsim.graph.builder import require
from faultsim.importers.examples import how_to_give
from faultsim.importers.lowering.values import (
    Lowering,
    Value,
    failing_as,
    lower_at_any,
    refuse_operators,
    without,
)
from faultsim.importers.malformed import refusing
from faultsim.importers.onnx import dynamic, labels, operators, proto, qonnx, respelling, sklearn
from faultsim.importers.onnx.call import Call
from faultsim.importers.onnx.quantized import DEQUANTIZE, QUANTIZE, Quantization
from faultsim.importers.onnx.wiring import Wiring, needed, with_branches

_STANDARD = {**operators.OPERATORS, **dynamic.OPERATORS, **labels.OPERATORS}
OPERATORS = {**_STANDARD, **dynamic.MICROSOFT_OPERATORS, **qonnx.OPERATORS, **sklearn.OPERATORS}
SUPPORTED = {
    **dict.fromkeys(proto.DOMAINS, frozenset({*_STANDARD, QUANTIZE, DEQUANTIZE, "If"})),
    **dict.fromkeys(qonnx.DOMAINS, frozenset(qonnx.OPERATORS)),
    respelling.MICROSOFT: frozenset(dynamic.MICROSOFT_OPERATORS),
    sklearn.DOMAIN: frozenset(sklearn.OPERATORS),
}
"""The operators of each domain, once those with a rule in `respelling` are written out."""
_HINTS = {
    **dict.fromkeys(("MatMulNBits", "QAttention"), ". Quantise in the QDQ format"),
    **dict.fromkeys(("MultiThreshold", "Im2Col"), ". Give the QONNX file, before FINN converts it"),
}


def read(data: bytes) -> Graph:
    """The graph of an ONNX file that holds all its weights."""
    model = proto.parse(data)
    proto.opset(model)  # an old version explains more than the operators that it has
    model = proto.without_functions(model)
    graph = model.graph
    for tensor in proto.tensors(graph):
        if external_data_helper.uses_external_data(tensor):
            proto.to_array(tensor)  # refuses it, used or not
    labels.keep_scores(graph)
    respelling.respell(graph, respelling.RULES)
    nodes = needed(graph)
    unknown = [node for node in with_branches(nodes) if node.op_type not in SUPPORTED.get(node.domain, ())]
    refuse_operators(
        (
            f"{node.op_type}" if node.domain in proto.DOMAINS else f"{node.domain}.{node.op_type}"
            for node in unknown
        ),
        next((_HINTS[node.op_type] for node in unknown if node.op_type in _HINTS), ""),
    )
    axes = proto.batch_axes(graph)
    ports, size = _ports(graph, axes)
    if size == 0 and any(node.op_type in dynamic.QUANTIZERS for node in nodes):
        size = 1  # it takes one scale from the whole batch, and a device has one pattern at a time

    def lower(batch: int) -> Graph:
        net = Lowering(batch, probing=size == 0 and batch > 1)
        walk = _Walk(net, model, nodes)
        values = net.inputs(ports, axes)
        walk.values.update({port.name: value for port, value in zip(ports, values, strict=True)})
        results = walk.run(graph, nodes)
        require(
            all(isinstance(one, Value) for one in results),
            "an output is a sequence, not a tensor: keep another (--output)",
        )
        return net.finish({port.name: value for port, value in zip(graph.output, results, strict=True)})

    # Two patterns show whether a free batch axis is ever mixed. A file that bakes in 1 fails there.
    return lower_at_any([2, 1] if size == 0 else [size], lower)


def _ports(graph: onnx.GraphProto, axes: Sequence[int | None]) -> tuple[list[Port], int]:
    """The inputs, which have their batch on these axes, and its size: 0 if it is free."""
    declared = proto.inputs(graph)
    require(bool(declared), "the model has no input")
    shapes = [proto.declared_shape(one) for one in declared]
    ports = []
    for one, shape, axis in zip(declared, shapes, axes, strict=True):
        with refusing(f"the input {one.name!r}", locate=True):
            dtype = proto.type_name(one.type.tensor_type.elem_type)
        own = without(shape, axis)
        require(
            (bool(shape) or (proto.is_scalar(one) and len(declared) > 1)) and 0 not in own,
            f"the input {one.name!r} has the shape {tuple(n or None for n in shape)}, and only its batch "
            f"axis may be free: {how_to_give([port.name for port in declared])}",
        )
        ports.append(Port.of_input(one.name, own, dtype))
    sizes = {shape[axis] for shape, axis in zip(shapes, axes, strict=True) if axis is not None} - {0}
    if all(axis == 0 for axis in axes) and len(sizes) < 2:
        return ports, max(sizes, default=0)
    require(
        sizes <= {1},
        f"the inputs {shapes} do not all have the batch axis first, so the batch size must be 1 or free: "
        "export the model with a batch size of 1",
    )
    return ports, 1


class _Walk:
    """The values of the file's tensors by name, filled in node by node."""

    def __init__(self, net: Lowering, model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto]) -> None:
        self.values: dict[str, Any] = {}
        self._net = net
        self._opset = proto.opset(model)
        self._from_torch = model.producer_name == "pytorch"
        self._stored: dict[str, onnx.TensorProto] = {}
        self._calls: dict[str, Call] = {}
        self._wiring = Wiring(nodes, [one.name for one in model.graph.output])
        self._quantization = Quantization(self._wiring, self._calls)

    def run(self, graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> list[Any]:
        self._stored.update({tensor.name: tensor for tensor in graph.initializer})
        for node in nodes:
            with failing_as(f"the {node.op_type} node {node.name or node.output[0]!r}"):
                self._lower(node)
        return [self._value(one.name) for one in graph.output]

    def _value(self, name: str) -> Any:
        if name not in self.values:
            if name not in self._stored:
                raise ModelError(f"the tensor {name!r} is read before any supported node puts it out")
            array = proto.to_array(self._stored[name])
            # Infinities are attention masks, not weights.
            if "float" in array.dtype.name and array.size and not np.isinf(array).any():
                self.values[name] = self._net.weight(name, array)
            else:
                self.values[name] = self._net.publish(self._net.plain(array), name)
        return self.values[name]

    def _lower(self, node: onnx.NodeProto) -> None:
        inputs = [self._value(name) if name else None for name in node.input]
        call = Call(self._net, node, self._opset, inputs, self._wiring)
        self._calls[node.output[0]] = call
        for name, result in zip(node.output, self._results(call), strict=False):
            require(name not in self.values and name not in self._stored, f"two tensors are named {name!r}")
            if isinstance(result, list):
                self.values[name] = [self._net.publish(one, None) for one in result]
            elif name:
                # QONNX's quantisers have given their names to their integers already.
                hidden = respelling.MADE_UP in name or node.op_type in qonnx.QUANTIZERS
                hidden = result.varies and (hidden or self._quantization.hides(node, name))
                self.values[name] = self._net.publish(result, None if hidden else name)

    def _results(self, call: Call) -> list[Any]:
        kind = call.node.op_type
        if kind == "If":
            require(not call[0].varies, "a branch that depends on the input is not supported")
            branch = call.get("then_branch" if call[0].numbers().item() else "else_branch")
            return self.run(branch, branch.node)
        if kind == "Identity" and self._from_torch and self._is_copy(call.node):
            name = call.node.output[0]
            x = call[0]
            return [self._net.weight(name, x.array) if x.param and x.array is not None else x]
        special = {QUANTIZE: self._quantization.quantize, DEQUANTIZE: self._quantization.dequantize}
        if kind in ("Clip", "Relu") and "int" in call[0].dtype:
            special[kind] = self._quantization.clip
        result = (special.get(kind) or OPERATORS[kind])(call)
        return result if isinstance(result, list) and kind != "SplitToSequence" else [result]

    def _is_copy(self, node: onnx.NodeProto) -> bool:
        """Whether an Identity is a parameter of its own, which torch stored once as it equals another.

        The names that torch makes up start with "onnx::". Those copies come from one shared parameter.
        """
        source = node.input[0]
        read_directly = any(one.op_type != "Identity" for one in self._wiring.readers(source))
        return source in self._stored and read_directly and "onnx::" not in node.output[0]
