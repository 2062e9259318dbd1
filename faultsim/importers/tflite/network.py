"""Goes through the operators that the outputs need, and makes each result in the main subgraph a site."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from faultsim.base import dtypes, limits
from faultsim.base.arrays import Shape
from faultsim.graph import Graph, Port
from faultsim.graph.builder import require
from faultsim.importers.lowering.values import Value, failing_as
from faultsim.importers.tflite import support, weights
from faultsim.importers.tflite.flatbuffer import FileOperator, FileTensor, Subgraph
from faultsim.importers.tflite.float_operators import FLOAT_OPERATORS, on_floats
from faultsim.importers.tflite.folding import FOLDED
from faultsim.importers.tflite.integer_operators import INTEGER_OPERATORS
from faultsim.importers.tflite.recurrent import lstm, svdf
from faultsim.importers.tflite.shape_operators import SHAPE_OPERATORS
from faultsim.importers.tflite.step import Operand, Step, TfliteBuilder, unbatched

_RECURRENT: dict[str, Callable[[Step], str]] = {"UNIDIRECTIONAL_SEQUENCE_LSTM": lstm, "SVDF": svdf}
_ON_FLOATS = dict.fromkeys(FLOAT_OPERATORS, on_floats) | _RECURRENT
_ON_INTEGERS = INTEGER_OPERATORS | _RECURRENT
# On tokens and positions these are plain arithmetic, with no scales.
_COUNTING = ("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "CAST", "SELECT", "SELECT_V2", "SUM")
_CONTROL = ("WHILE", "IF", "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")
OPERATORS = frozenset({*_ON_FLOATS, *_ON_INTEGERS, *SHAPE_OPERATORS, *FOLDED, *_CONTROL, "SHAPE"})
STATEFUL = frozenset({*_RECURRENT, "VAR_HANDLE"})
_AS_FLOATS = ("bool", "complex64")  # not held as they are stored, so they are no sites
_MOST_OPERATORS = 20_000  # with the loops unrolled


def lower(subgraphs: Sequence[Subgraph], runtime: str) -> tuple[Graph, bool]:
    """The graph as the runtime computes it, and whether that is so bit for bit."""
    builder = TfliteBuilder(runtime)
    main = subgraphs[0]
    support.check_operators({operator.kind for operator, _ in _needed(main)}, OPERATORS)
    sequences = {one.inputs[0] for one in main.operators if one.kind in _RECURRENT}
    for tensor in main.inputs:
        _check_type(tensor)
        batched = len(tensor.shape) > 1 and tensor.shape[0] != 1 and tensor not in sequences
        require(
            not batched, f"the input {tensor.name!r} is {tensor.shape}: convert it with a batch size of 1"
        )
    ports = [Port(tensor.name, unbatched(tensor.shape), tensor.dtype) for tensor in main.inputs]
    require(bool(ports), "the model has no input")
    inputs = list(map(Operand, main.inputs, map(builder.count_channels_last, builder.inputs(ports))))
    interpreter = _Interpreter(builder, subgraphs)
    results = interpreter.call(0, inputs, sites=True)
    # A fault in one of these would reach its other readers, but not the weight that is computed from it.
    for name in interpreter.replaced_weights & builder.weights.keys():
        builder.weights[name] = replace(builder.weights[name], site=False)
    outputs = {
        tensor.name: one.activation
        for tensor, one in zip(main.outputs, results, strict=True)
        if one.activation
    }
    require(len(outputs) == len(main.outputs), "an output of the model is never computed, or is given twice")
    require(
        len({tensor.dtype for tensor in main.outputs}) == 1,
        "the model's outputs must have one type: keep one (--output)",
    )
    require(
        main.outputs[0].dtype != "complex64",
        "the model's outputs are complex numbers: keep a tensor before them (--output)",
    )
    return builder.finish(outputs), builder.bit_exact


class _Interpreter:
    """Runs subgraphs on tensors of our graph. Loops are unrolled, so their lengths must be fixed."""

    def __init__(self, builder: TfliteBuilder, subgraphs: Sequence[Subgraph]) -> None:
        self._builder = builder
        self._subgraphs = subgraphs
        self._count = 0
        self.replaced_weights: set[str] = set()
        self._variables: dict[str, Operand] = {}

    def call(self, number: int, inputs: Sequence[Operand], *, sites: bool = False) -> list[Operand]:
        graph = self._subgraphs[number]
        scope = dict(zip(graph.inputs, inputs, strict=True))

        def operand(tensor: FileTensor) -> Operand:
            return scope.get(tensor) or Operand(tensor, weight=tensor)

        self._count += 1
        as_weights = weights.needed_as_weights(graph)
        for operator, outputs in _needed(graph):
            self._count += 1
            limits.check(self._count, _MOST_OPERATORS, "operators, with the loops unrolled")
            operands = tuple(operand(tensor) if tensor else None for tensor in operator.inputs)
            with failing_as(f"{operator.kind} at {outputs[0].name!r}" if outputs else operator.kind):
                support.check_operators([operator.kind], OPERATORS)
                if operator.kind in _CONTROL:
                    found = self._control(operator, [one for one in operands if one])
                    results = [found[operator.outputs.index(output)] for output in outputs]
                elif as_weights.intersection(outputs) and weights.are_constant(operands):
                    results = [self._weight(Step(self._builder, operator, operands, one)) for one in outputs]
                else:
                    results = [self._result(Step(self._builder, operator, operands, one)) for one in outputs]
                for output, result in zip(outputs, results, strict=True):
                    if sites and result.activation and output.dtype not in _AS_FLOATS:
                        result = replace(
                            result, activation=self._builder.name(result.activation, output.name)
                        )
                    scope[output] = result
        return [operand(tensor) for tensor in graph.outputs]

    def _control(self, operator: FileOperator, operands: list[Operand]) -> list[Operand]:
        kind = operator.kind
        options = operator.options
        if kind == "WHILE":
            while _holds(self.call(options.CondSubgraphIndex(), operands)[0]):
                operands = self.call(options.BodySubgraphIndex(), operands)
            return operands
        if kind == "IF":
            return self.call(
                options.ThenSubgraphIndex() if _holds(operands[0]) else options.ElseSubgraphIndex(),
                operands[1:],
            )
        if kind == "CALL_ONCE":
            return self.call(options.InitSubgraphIndex(), [])
        if kind == "VAR_HANDLE":
            return [
                Operand(
                    replace(
                        operator.outputs[0], name=repr((options.Container() or b"", options.SharedName()))
                    )
                )
            ]
        if kind == "ASSIGN_VARIABLE":
            self._variables[operands[0].tensor.name] = operands[1]
            return []
        require(operands[0].tensor.name in self._variables, "its variable has no first value")
        held = self._variables[operands[0].tensor.name]
        stated = operator.outputs[0]
        return [replace(held, tensor=replace(held.tensor, scales=stated.scales, zeros=stated.zeros))]

    def _weight(self, step: Step) -> Operand:
        if step.folds and step.output.scales.size == 0:
            return self._result(step)
        if moved := weights.moved(step):
            return moved
        sources = (one.weight for one in step.operands if one and one.weight)
        self.replaced_weights.update(tensor.name for tensor in sources)
        return weights.computed(step)

    def _result(self, step: Step) -> Operand:
        kind = step.operator.kind
        output = step.output
        if kind == "DEQUANTIZE" and step.input(0).values is not None:
            return Operand(replace(output, shape=step.input(0).shape), weight=step.input(0))
        if step.micro:
            support.check_micro(step)
        result = _computed(step)
        fixed = [axis for axis in range(len(output.shape)) if axis not in output.free]
        fits = len(result.shape) == len(output.shape) and all(
            result.shape[n] == output.shape[n] for n in fixed
        )
        require(fits, f"its result would have the shape {result.shape}, and the file says {output.shape}")
        require(
            not step.micro or result.shape == output.shape,
            f"its result has the shape {result.shape}, and TFLite Micro keeps to the {output.shape} that "
            "the file states for a free size: convert the model with a batch size of 1",
        )
        tensor = replace(output, shape=result.shape, free=())
        if not result.varies:
            return Operand(replace(tensor, values=result.numbers().astype(output.dtype)))
        activation = self._builder.count_channels_last(self._builder.tensor_of(result))
        dtype = self._builder.tensors[activation].dtype
        require(
            dtype == ("float32" if output.dtype in _AS_FLOATS else output.dtype),
            f"its result would be {dtype}, and the file says {output.dtype}",
        )
        return Operand(tensor, activation)


def _computed(step: Step) -> Value:
    builder = step.builder
    kind = step.operator.kind
    output = step.output
    if kind in SHAPE_OPERATORS:
        return SHAPE_OPERATORS[kind](step)
    spectra = any(one.tensor.dtype == "complex64" for one in step.operands if one)
    require(not spectra or kind in ("COMPLEX_ABS", "SHAPE"), "it is not supported on complex numbers")
    if kind == "SHAPE" or (step.folds and kind in FOLDED):
        return builder.net.plain(np.asarray(step.input(0).shape if kind == "SHAPE" else FOLDED[kind](step)))
    if output.dtype != "bool" and kind not in ("ARG_MAX", "ARG_MIN", "RFFT2D"):
        _check_type(output)
    if dtypes.is_wide_integer(output.dtype) and kind in _COUNTING and not output.scales.size:
        result = FLOAT_OPERATORS[kind](step)
        return builder.value_of(builder.tensor_of(result), result.shape)
    table = _ON_INTEGERS if output.integer else _ON_FLOATS
    require(kind in table, f"it is not supported with a result in {output.dtype}")
    step.approximate(not output.integer and kind != "DEQUANTIZE")
    out = table[kind](step)
    return builder.value_of(out, _with_rank(builder.shape(out), len(output.shape)))


def _with_rank(shape: Shape, rank: int) -> Shape:
    """With as many leading ones as it takes."""
    return ((1,) * rank + shape)[len(shape) :]


def _holds(condition: Operand) -> bool:
    require(condition.tensor.values is not None, "a condition that depends on the input is not supported")
    return bool(condition.tensor.values)


def _check_type(tensor: FileTensor) -> None:
    if dtypes.is_wide_integer(tensor.dtype) and not tensor.scales.size:  # tokens, a mask or positions
        return
    types = support.ACTIVATION_TYPES
    require(
        tensor.dtype in types, f"{tensor.name!r} is {tensor.dtype}: activations may be {', '.join(types)}"
    )


def _needed(graph: Subgraph) -> list[tuple[FileOperator, list[FileTensor]]]:
    """The operators that lead to an output or set a variable, each with the results that are used."""
    wanted = set(graph.outputs)
    steps = []
    for operator in reversed(graph.operators):
        outputs = [output for output in operator.outputs if output in wanted]
        if outputs or operator.kind in ("CALL_ONCE", "ASSIGN_VARIABLE"):
            stated = operator.kind == "RESHAPE" and not outputs[0].free
            wanted.update(filter(None, operator.inputs[: 1 if stated else None]))
            steps.append((operator, outputs))
    return steps[::-1]
