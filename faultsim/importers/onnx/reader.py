"""Walks an ONNX graph, and lowers the nodes that its outputs need."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import external_data_helper

from faultsim.errors import ModelError
from faultsim.graph import Graph, Port
from faultsim.graph.builder import require
from faultsim.importers.lowering.values import Lowering, Value, blaming, lower_at_any, refuse_operators
from faultsim.importers.onnx import proto
from faultsim.importers.onnx.call import Call
from faultsim.importers.onnx.operators import OPERATORS
from faultsim.importers.onnx.quantized import DEQUANTIZE, QUANTIZE, Quantization

SUPPORTED = frozenset({*OPERATORS, QUANTIZE, DEQUANTIZE, "If"})
_HINTS = {
    "ArgMax": ". Pick the tensor before the ArgMax as the output",
    "ZipMap": ". Pick the tensor before the ZipMap as the output",
    **dict.fromkeys(
        ("QLinearConv", "QLinearMatMul", "QGemm", "DynamicQuantizeLinear"),
        ". Quantise statically, in the QDQ format",
    ),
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
    nodes = _needed(graph)
    unknown = [
        node
        for node in _with_branches(nodes)
        if node.domain not in proto.DOMAINS or node.op_type not in SUPPORTED
    ]
    refuse_operators(
        (
            f"{node.op_type}" if node.domain in proto.DOMAINS else f"{node.domain}.{node.op_type}"
            for node in unknown
        ),
        next((_HINTS[node.op_type] for node in unknown if node.op_type in _HINTS), ""),
    )
    ports, size = _ports(graph)

    def lower(batch: int) -> Graph:
        net = Lowering(batch, probing=size == 0 and batch > 1)
        walk = _Walk(net, model, nodes)
        values = net.inputs(ports, batched=size is not None)
        walk.values.update({port.name: value for port, value in zip(ports, values, strict=True)})
        results = walk.run(graph, nodes)
        require(all(isinstance(one, Value) for one in results), "an output is a sequence, not a tensor")
        return net.finish({port.name: value for port, value in zip(graph.output, results, strict=True)})

    # Two patterns show whether a free batch axis is ever mixed. A file that bakes in 1 fails there.
    return lower_at_any([2, 1] if size == 0 else [size or 1], lower)


def _ports(graph: onnx.GraphProto) -> tuple[list[Port], int | None]:
    """The inputs, and the batch size: 0 if it is free, and None if the inputs have no batch axis."""
    declared = proto.inputs(graph)
    require(bool(declared), "the model has no input")
    shapes = [proto.declared_shape(one) for one in declared]
    batched = any(len(shape) > 1 or shape == (0,) for shape in shapes)
    ports = []
    for one, shape in zip(declared, shapes, strict=True):
        with blaming(f"the input {one.name!r}"):
            dtype = proto.type_name(one.type.tensor_type.elem_type)
        require(
            bool(shape) and 0 not in shape[batched:],
            f"the input {one.name!r} has the shape {tuple(n or None for n in shape)}, and only its first "
            "axis, the batch, may be free: give example_input (--input-shape)",
        )
        ports.append(Port(one.name, shape[batched:], dtype))
    sizes = {shape[0] for shape in shapes} - {0}
    require(len(sizes) < 2 or not batched, f"the inputs {shapes} do not all have the batch axis first")
    return ports, max(sizes, default=0) if batched else None


def _with_branches(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for inner in proto.subgraphs(node):
            yield from _with_branches(inner.node)


def _needed(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    wanted, nodes = {one.name for one in graph.output}, []
    for node in reversed(graph.node):
        if any(name and name in wanted for name in node.output):
            wanted.update(name for one in _with_branches([node]) for name in one.input)
            nodes.append(node)
    return nodes[::-1]


class _Walk:
    """The values of the file's tensors by name, filled in node by node."""

    def __init__(self, net: Lowering, model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto]) -> None:
        self.values: dict[str, Any] = {}
        self._net, self._opset, self._from_torch = net, proto.opset(model), model.producer_name == "pytorch"
        self._stored: dict[str, onnx.TensorProto] = {}
        self._calls: dict[str, Call] = {}
        every = list(_with_branches(nodes))
        self._quantization = Quantization(every, [one.name for one in model.graph.output], self._calls)
        self._read_directly = {name for node in every if node.op_type != "Identity" for name in node.input}

    def run(self, graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> list[Any]:
        self._stored.update({tensor.name: tensor for tensor in graph.initializer})
        for node in nodes:
            with blaming(f"the {node.op_type} node {node.name or node.output[0]!r}"):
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
        call = Call(
            self._net, node, self._opset, [self._value(name) if name else None for name in node.input]
        )
        self._calls[node.output[0]] = call
        for name, result in zip(node.output, self._results(call), strict=False):
            require(name not in self.values and name not in self._stored, f"two tensors are named {name!r}")
            if isinstance(result, list):
                self.values[name] = [self._net.publish(one, None) for one in result]
            elif name:
                hidden = result.varies and self._quantization.hides(node, name)
                self.values[name] = self._net.publish(result, None if hidden else name)

    def _results(self, call: Call) -> list[Any]:
        kind = call.node.op_type
        if kind == "If":
            require(not call[0].varies, "a branch that depends on the input is not supported")
            branch = call.get("then_branch" if call[0].numbers().item() else "else_branch")
            return self.run(branch, branch.node)
        if kind == "Identity" and self._from_torch and self._is_copy(call.node):
            name, x = call.node.output[0], call[0]
            return [self._net.weight(name, x.array) if x.param and x.array is not None else x]
        special = {QUANTIZE: self._quantization.quantize, DEQUANTIZE: self._quantization.dequantize}
        result = (special.get(kind) or OPERATORS[kind])(call)
        return result if isinstance(result, list) and kind != "SplitToSequence" else [result]

    def _is_copy(self, node: onnx.NodeProto) -> bool:
        """Whether an Identity is a parameter of its own, which torch stored once as it equals another.

        The names that torch makes up start with "onnx::". Those copies come from one shared parameter.
        """
        source = node.input[0]
        return source in self._stored and source in self._read_directly and "onnx::" not in node.output[0]
