"""The file itself: parsing, versions, tensors and declared inputs."""

import math
from collections.abc import Iterator

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, numpy_helper

from faultsim.base import limits
from faultsim.base.arrays import Array, Shape
from faultsim.errors import ModelError
from faultsim.graph.builder import require
from faultsim.importers import examples
from faultsim.importers.malformed import refusing
from faultsim.importers.onnx.wiring import subgraphs

OPSETS = range(7, 30)
DOMAINS = ("", "ai.onnx")
_TYPES = {"float16", "bfloat16", "float32", "float64", "bool"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4, 8, 16, 32, 64)
}


def parse(data: bytes) -> onnx.ModelProto:
    require(len(data) > 0, "the model file is empty")
    try:
        model = onnx.ModelProto.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise ModelError("not an ONNX file, or a truncated or damaged one") from None
    require(
        len(model.graph.output) > 0, "not an ONNX file, or a truncated one: it has no graph with an output"
    )
    return model


def opset(model: onnx.ModelProto) -> int:
    versions = [entry.version for entry in model.opset_import if entry.domain in DOMAINS]
    require(bool(versions), "the file states no ONNX opset version: it may be truncated")
    require(
        versions[0] in OPSETS,
        f"ONNX opset {versions[0]} is not supported: export with an opset from {OPSETS[0]} to {OPSETS[-1]}",
    )
    return versions[0]


def type_name(code: int) -> str:
    """numpy's name for one of ONNX's element types."""
    require(code != 0 and code in onnx.TensorProto.DataType.values(), f"unknown element type {code}")
    name = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code)).name
    require(name in _TYPES, f"the type {onnx.TensorProto.DataType.Name(code)} is not supported")
    return name


def to_array(tensor: onnx.TensorProto) -> Array:
    with refusing(f"the tensor {tensor.name!r}", locate=True):
        require(
            not external_data_helper.uses_external_data(tensor),
            "its data is in a side file, which only load_model reads: send the model that it returns",
        )
        type_name(tensor.data_type)
        require(min(tensor.dims, default=0) >= 0, f"it has the shape {tuple(tensor.dims)}")
        limits.check(math.prod(tensor.dims), limits.TENSOR_ELEMENTS, "elements")
        return numpy_helper.to_array(tensor)


def inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old files list their weights among the inputs too."""
    stored = {tensor.name for tensor in graph.initializer}
    return [one for one in graph.input if one.name not in stored]


def declared_shape(port: onnx.ValueInfoProto) -> Shape:
    """With 0 where a size is free."""
    return tuple(max(dim.dim_value, 0) for dim in port.type.tensor_type.shape.dim)


def is_sequence_first(graph: onnx.GraphProto) -> bool:
    """Whether the inputs are [step, batch, feature], as a recurrent layer takes them by default."""
    names = {port.name for port in inputs(graph)}
    return all(len(declared_shape(port)) == 3 for port in inputs(graph)) and any(
        node.op_type in ("RNN", "GRU", "LSTM", "DynamicQuantizeLSTM")
        and names.intersection(node.input[:1])
        and not any(one.name == "layout" and one.i for one in node.attribute)
        for node in graph.node
    )


def batch_axes(graph: onnx.GraphProto) -> list[int | None]:
    """Where each input has its batch. With None it has none, and the file takes one pattern at a time."""
    shapes = [declared_shape(port) for port in inputs(graph)]
    if is_sequence_first(graph):
        return [1] * len(shapes)
    if not any(len(shape) > 1 or shape == (0,) for shape in shapes):
        return [None] * len(shapes)
    return examples.batch_axes(shapes)


def is_scalar(port: onnx.ValueInfoProto) -> bool:
    """An input whose shape is not stated has no sizes either."""
    return port.type.tensor_type.HasField("shape") and not declared_shape(port)


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and all those inside its nodes."""
    yield graph
    for inner in (inner for node in graph.node for inner in subgraphs(node)):
        yield from graphs(inner)


def tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for inner in subgraphs(node):
            yield from tensors(inner)


def without_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with its own functions written out, if that stays within the limit on nodes."""
    bodies = {(function.domain, function.name): function.node for function in model.functions}
    require(len(bodies) == len(model.functions), "two of the file's functions have one name")
    pending = list(model.graph.node)
    count = 0
    while pending:  # a function that calls itself ends at the limit, too
        node = pending.pop()
        count = count + 1
        pending += bodies.get((node.domain, node.op_type), ())
        pending += [one for inner in subgraphs(node) for one in inner.node]
        limits.check(count + len(pending), limits.MODEL_NODES, "nodes in the model")
    if not bodies:
        return model
    from onnx import inliner

    try:
        return inliner.inline_local_functions(model)
    except Exception as error:  # its errors have no base class
        raise ModelError(f"the file's functions cannot be written out: {error}") from None
