"""Lowers the operators that the outputs need, and makes each result a site."""

from faultsim.graph import Graph, Port
from faultsim.graph.builder import require
from faultsim.importers.channels_last import ChannelsLastBuilder
from faultsim.importers.malformed import refusing
from faultsim.importers.tflite.flatbuffer import FileOperator, FileTensor, Subgraph
from faultsim.importers.tflite.float_operators import FLOAT_OPERATORS
from faultsim.importers.tflite.integer_operators import INTEGER_OPERATORS
from faultsim.importers.tflite.shape_operators import SHAPE_OPERATORS
from faultsim.importers.tflite.step import Step, unbatched

_TYPES = ("float32", "int8", "uint8")
_ON_FLOATS, _ON_INTEGERS = SHAPE_OPERATORS | FLOAT_OPERATORS, SHAPE_OPERATORS | INTEGER_OPERATORS


def lower(graph: Subgraph, runtime: str) -> tuple[Graph, bool]:
    builder = ChannelsLastBuilder()
    for tensor in graph.inputs:
        _check_type(tensor)
        batched = len(tensor.shape) > 1 and tensor.shape[0] != 1
        require(
            not batched, f"the input {tensor.name!r} is {tensor.shape}: convert it with a batch size of 1"
        )
    ports = [Port(tensor.name, unbatched(tensor.shape), tensor.dtype) for tensor in graph.inputs]
    values = dict(zip(graph.inputs, builder.input_values(ports), strict=True))
    packed: dict[FileTensor, FileTensor] = {}
    needed = _needed(graph)
    unknown = sorted({operator.kind for operator, _ in needed} - {*_ON_FLOATS, *_ON_INTEGERS})
    require(not unknown, f"these TFLite operators are not supported: {', '.join(unknown)}")
    for operator, output in needed:
        step = Step(builder, operator, output, values, packed, runtime)
        with refusing(f"{operator.kind} at {output.name!r}", locate=True):
            if operator.kind == "DEQUANTIZE" and step.input(0).values is not None:
                packed[output] = step.input(0)
                continue
            _check_type(output)
            table = _ON_INTEGERS if output.integer else _ON_FLOATS
            require(operator.kind in table, f"it is not supported with a result in {output.dtype}")
            value = table[operator.kind](step)
            found = builder.file_shape(value), builder.tensors[value.tensor].dtype
            stated = unbatched(output.shape), output.dtype
            require(found == stated, f"its result would be {found}, and the file says {stated}")
            values[output] = builder.site(value, output.name)
    outputs = {tensor.name: builder.plain(values[tensor]) for tensor in graph.outputs if tensor in values}
    require(len(outputs) == len(graph.outputs), "an output of the model is never computed, or is given twice")
    require(len({tensor.dtype for tensor in graph.outputs}) == 1, "the model's outputs must have one type")
    floats = any(not y.integer and op.kind not in (*SHAPE_OPERATORS, "DEQUANTIZE") for op, y in needed)
    return builder.finish(outputs), not floats and runtime != "litert-default"


def _check_type(tensor: FileTensor) -> None:
    require(
        tensor.dtype in _TYPES, f"{tensor.name!r} is {tensor.dtype}: activations may be {', '.join(_TYPES)}"
    )


def _needed(graph: Subgraph) -> list[tuple[FileOperator, FileTensor]]:
    """Each needed tensor with its operator. A reshape's result has a stated shape, so none is worked out."""
    wanted, steps = set(graph.outputs), []
    for operator in reversed(graph.operators):
        for output in reversed(operator.outputs):
            if output in wanted:
                wanted.update(filter(None, operator.inputs[: 1 if operator.kind == "RESHAPE" else None]))
                steps.append((operator, output))
    return steps[::-1]
