"""The edits that are made to a file before its import."""

from collections.abc import Sequence
from pathlib import Path

import onnx
from onnx import external_data_helper, helper

from faultsim.base import limits
from faultsim.base.arrays import Shape
from faultsim.errors import ModelError
from faultsim.graph.builder import require
from faultsim.importers import examples, outputs
from faultsim.importers.lowering.values import without
from faultsim.importers.malformed import refusing
from faultsim.importers.onnx import labels
from faultsim.importers.onnx.proto import batch_axes, declared_shape, inputs, parse, tensors
from faultsim.io.text import as_text


def prepare(data: bytes, folder: Path, *, example: object, output: str | int | None) -> bytes:
    """The file as one whole: side files inlined, free input sizes fixed and one output picked.

    A file that needs none of that comes back as it is, so that the model's id is the file's hash.
    """
    model = parse(data)
    changed = _inline(model, folder, len(data))
    ports = inputs(model.graph)
    if example is None or len(examples.parts(example)) < len(ports):
        _refuse_free_caches(ports)
    if example is not None:
        shapes = examples.shapes(example, [port.name for port in ports])
        changed |= _fix_shapes(ports, shapes, batch_axes(model.graph))
    for port, batch in zip(ports, batch_axes(model.graph), strict=True):
        if batch and not declared_shape(port)[batch]:  # runtimes are given one pattern at a time
            port.type.tensor_type.shape.dim[batch].dim_value = 1
            changed = True
    if output is not None:
        changed |= _pick_output(model.graph, output)
    changed |= labels.keep_scores(model.graph)
    return model.SerializeToString(deterministic=True) if changed else data


def _refuse_free_caches(ports: Sequence[onnx.ValueInfoProto]) -> None:
    """A language model's first pass has empty ones, and no tensor of ours is empty."""
    for port in ports:
        require(
            not port.name.startswith("past_key_values") or all(declared_shape(port)[1:]),
            f"the input {port.name!r} is a cache of keys and values, and an empty one is not supported: "
            "export the model without its cache, or give each input its own --input-shape",
        )


def _inline(model: onnx.ModelProto, folder: Path, size: int) -> bool:
    external = [tensor for tensor in tensors(model.graph) if external_data_helper.uses_external_data(tensor)]
    if external and as_text(str(folder)) != str(folder):
        raise ModelError(f"onnx reads side files only from a folder whose name is UTF-8: rename {folder}")
    for tensor in external:
        with refusing(f"the side file of the tensor {tensor.name!r}", locate=True):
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


def _fix_shapes(
    ports: Sequence[onnx.ValueInfoProto], shapes: Sequence[Shape], axes: Sequence[int | None]
) -> bool:
    names = [port.name for port in ports]
    way_on = ""
    if len(shapes) == 1 and len(ports) > 1:  # as for tokens and their mask
        shapes = [shapes[0]] * len(ports)
        way_on = f": {examples.how_to_give(names)}"
    examples.require_one_each(shapes, names)
    changed = False
    for port, shape, batch in zip(ports, shapes, axes, strict=True):
        dims = port.type.tensor_type.shape.dim
        if not dims and shape:
            batch = 0
            dims.add(dim_param="batch")
            dims.extend(onnx.TensorShapeProto.Dimension() for _ in shape)
        declared = without(declared_shape(port), batch)
        require(
            len(declared) == len(shape) and all(n in (0, m) for n, m in zip(declared, shape, strict=True)),
            f"the input {port.name!r} has the shape {tuple(n or None for n in declared)}, "
            f"not {shape}{way_on}",
        )
        changed |= declared != shape
        for dim, size in zip([dim for axis, dim in enumerate(dims) if axis != batch], shape, strict=True):
            dim.dim_value = size
    return changed


def _pick_output(graph: onnx.GraphProto, output: str | int) -> bool:
    """Any tensor will do, such as the scores before an ArgMax."""
    names = [one.name for one in graph.output]
    is_inner = output not in names and any(output in node.output for node in graph.node)
    if output == outputs.NEXT_TOKEN and output not in names and not is_inner:
        _add_last_position(graph)
        is_inner = True
    if is_inner:
        picked = onnx.ValueInfoProto(name=str(output))
    else:
        picked = onnx.ValueInfoProto()
        picked.CopyFrom(graph.output[outputs.position(names, output)])
    del graph.output[:]
    graph.output.append(picked)
    return names != [picked.name]


def _add_last_position(graph: onnx.GraphProto) -> None:
    scores = graph.output[0]
    require(
        len(declared_shape(scores)) in (0, 3),
        f"the output {scores.name!r} is not [batch, position, token], so it has no {outputs.NEXT_TOKEN}: "
        "leave out --output",
    )
    last = f"{outputs.NEXT_TOKEN}/position"
    value = helper.make_tensor(last, onnx.TensorProto.INT64, (), [-1])
    graph.node.append(helper.make_node("Constant", [], [last], value=value))
    graph.node.append(helper.make_node("Gather", [scores.name, last], [outputs.NEXT_TOKEN], axis=1))
