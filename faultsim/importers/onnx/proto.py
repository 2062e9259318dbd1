"""The file itself: parsing, versions, tensors and declared inputs, and the edits made before an import."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, numpy_helper

from faultsim.base import limits
from faultsim.base.arrays import Array, Shape
from faultsim.errors import ModelError
from faultsim.graph.builder import require
from faultsim.importers import examples, outputs
from faultsim.importers.lowering.values import blaming

OPSETS = range(7, 30)
DOMAINS = ("", "ai.onnx")
_TYPES = {"float16", "bfloat16", "float32", "float64", "bool"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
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
    with blaming(f"the tensor {tensor.name!r}"):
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


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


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
    pending, count = list(model.graph.node), 0
    while pending:  # a function that calls itself ends at the limit, too
        node, count = pending.pop(), count + 1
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


def prepare(data: bytes, folder: Path, *, example: object, output: str | int | None) -> bytes:
    """The file as one whole: side files inlined, free input sizes fixed and one output picked.

    A file that needs none of that comes back as it is, so that the model's id is the file's hash.
    """
    model = parse(data)
    changed = _inline(model, folder, len(data))
    if example is not None:
        ports = inputs(model.graph)
        changed |= _fix_shapes(ports, examples.shapes(example, [port.name for port in ports]))
    if output is not None:
        changed |= _pick_output(model.graph, output)
    return model.SerializeToString(deterministic=True) if changed else data


def _inline(model: onnx.ModelProto, folder: Path, size: int) -> bool:
    external = [tensor for tensor in tensors(model.graph) if external_data_helper.uses_external_data(tensor)]
    for tensor in external:
        with blaming(f"the side file of the tensor {tensor.name!r}"):
            where = external_data_helper.ExternalDataInfo(tensor)
            path = folder / where.location
            try:
                size += where.length or path.stat().st_size
                limits.check(size, limits.MODEL_BYTES, "bytes in the model")
                # This refuses links, and paths that leave the folder.
                external_data_helper.load_external_data_for_tensor(tensor, str(folder))
            except (OSError, RuntimeError, onnx.checker.ValidationError) as error:
                raise ModelError(f"cannot read {path}, which must lie beside the model: {error}") from None
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    return bool(external)


def _fix_shapes(ports: Sequence[onnx.ValueInfoProto], shapes: Sequence[Shape]) -> bool:
    require(len(shapes) == len(ports), f"the model has {len(ports)} input(s), not {len(shapes)}")
    changed = False
    for port, shape in zip(ports, shapes, strict=True):
        dims = port.type.tensor_type.shape.dim
        if not dims:
            dims.add(dim_param="batch")
            dims.extend(onnx.TensorShapeProto.Dimension() for _ in shape)
        declared = declared_shape(port)[1:]
        require(
            len(declared) == len(shape) and all(n in (0, m) for n, m in zip(declared, shape, strict=True)),
            f"the input {port.name!r} has the shape {tuple(n or None for n in declared)}, not {shape}",
        )
        changed |= declared != shape
        for dim, size in zip(dims[1:], shape, strict=True):
            dim.dim_value = size
    return changed


def _pick_output(graph: onnx.GraphProto, output: str | int) -> bool:
    """Any tensor will do, such as the scores before an ArgMax."""
    names = [one.name for one in graph.output]
    if output not in names and any(output in node.output for node in graph.node):
        picked = onnx.ValueInfoProto(name=str(output))
    else:
        picked = onnx.ValueInfoProto()
        picked.CopyFrom(graph.output[outputs.position(names, output)])
    del graph.output[:]
    graph.output.append(picked)
    return names != [picked.name]
