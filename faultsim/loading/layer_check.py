"""Compares a quantised model with its runtime one layer at a time, each on the runtime's own inputs.

Two right implementations may round a value to neighbouring steps. A deep network can magnify that until its
outputs say nothing of whether the file was read rightly, and a single layer cannot. It can also shrink
the effect of a misread layer until that looks like rounding.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from faultsim.base import dtypes
from faultsim.base.arrays import Array
from faultsim.engines.choice import cpu_engine
from faultsim.graph import Graph, Tensor
from faultsim.graph.cutting import part_of
from faultsim.model import Model
from faultsim.runtimes import Runtime

_STEPS = 2
_MEAN_STEPS = 0.75  # rounding down, where the other rounds to the nearest, gives 0.5
_NARROW_MEAN_STEPS = 0.3
_GROSS_SHARE = 0.25
_SHARE = 2e-2  # of the largest value: for floats, which may follow a rounding, and for wide integers


class Difference(NamedTuple):
    tensor: str
    error: float
    allowed: float


def largest_error(found: Array, expected: Array) -> float:
    """Of arrays [pattern, element], where `expected` is finite, and without the worst pattern.

    That one may fall on the edge of a step function, such as a sign or a rounding.
    """
    with np.errstate(invalid="ignore"):
        errors = np.where(np.isfinite(expected), abs(found - expected), 0)
    return float(np.sort(np.nan_to_num(errors, nan=np.inf).max(axis=1))[-2])


def largest_value(values: Array) -> float:
    return float(abs(values[np.isfinite(values)]).max(initial=0))


def first_difference(
    model: Model,
    patterns: Array,
    outputs: Array,
    open_file: Callable[[bytes], Runtime],
    *,
    gross: bool = False,
) -> Difference | None:
    """The first tensor that rounding does not explain. outputs: the runtime's, as [pattern, element].

    gross: the outputs agree well enough, so only an inner tensor that is plainly another one counts.
    """
    graph = model.graph
    known = {graph.input: patterns.reshape(len(patterns), -1)}
    known |= _inner_tensors(model, patterns, open_file)
    if gross:
        known.pop(graph.output, None)
    else:
        known[graph.output] = outputs
    errors = _gross_errors if gross else _errors
    for name in (node.output for node in graph.nodes if node.output in known):
        layer, sources = _layer(graph, name, known)
        inputs = np.concatenate([known[source].astype(np.float32) for source in sources], axis=1)
        (found,) = cpu_engine(layer, 1).activations(inputs, [name])
        for error, allowed in errors(graph.tensors[name], found, known[name].astype(np.float64)):
            if error > allowed:
                return Difference(name if graph.tensors[name].site else model.outputs[0].name, error, allowed)
    return None


def _errors(tensor: Tensor, found: Array, expected: Array) -> Iterator[tuple[float, float]]:
    """Measures of the difference, each with the most that rounding explains."""
    largest = largest_error(found, expected)
    share = _SHARE * largest_value(expected)
    if not tensor.integer:
        yield largest, share
    elif dtypes.bit_width(tensor.dtype) > 8:
        yield largest, max(share, _STEPS)
    else:
        yield largest, _STEPS
        # Two steps are most of a narrow type, and would also hide a zero point that is off by one.
        mean = float(abs(found.reshape(expected.shape) - expected).mean())
        yield mean, _NARROW_MEAN_STEPS if dtypes.is_narrow(tensor.dtype) else _MEAN_STEPS


def _gross_errors(tensor: Tensor, found: Array, expected: Array) -> Iterator[tuple[float, float]]:
    """The mean difference, beside a share of how far the values lie from their own mean."""
    finite = np.isfinite(expected)
    values = expected[finite]
    if values.size:
        spread = _GROSS_SHARE * float(abs(values - values.mean()).mean())
        least = _SHARE * largest_value(values)
        if tensor.integer:
            least = _NARROW_MEAN_STEPS if dtypes.is_narrow(tensor.dtype) else _STEPS
        yield float(abs(found.reshape(expected.shape)[finite] - values).mean()), max(spread, least)


def _inner_tensors(model: Model, patterns: Array, open_file: Callable[[bytes], Runtime]) -> dict[str, Array]:
    """The runtime's values of the sites, as [pattern, element] in our layout and in their own types."""
    inputs = list(model.split_inputs(patterns).values())
    found = {}
    for source in _tapped_files(model):
        for name, values in open_file(source).run(inputs).items():
            tensor = model.graph.tensors.get(name)
            # QONNX gives floats for what we hold as integers.
            if tensor and tensor.integer == (values.dtype.kind in "iu") and values[0].size == tensor.size:
                order = [0, *(np.argsort(tensor.axes) + 1)]
                ours = values.reshape(len(values), *tensor.file_shape).transpose(order)
                found[name] = ours.reshape(len(values), -1)
    return found


def _tapped_files(model: Model) -> Iterator[bytes]:
    """The model's file, in as many copies as it takes to put out all its sites."""
    sites = {name for name, tensor in model.graph.tensors.items() if tensor.site}
    if model.format == "onnx":
        from faultsim.importers.onnx import proto

        file = proto.parse(model.source)
        sites -= {output.name for output in file.graph.output}
        for name in (name for node in file.graph.node for name in node.output if name in sites):
            file.graph.output.add(name=name)
        yield file.SerializeToString()
        return
    from faultsim.importers.tflite import editing

    by_type: dict[str, list[str]] = {}
    for name, tensor in editing.computed_tensors(model.source).items():
        if name in sites:
            by_type.setdefault(tensor.dtype, []).append(name)
    for names in by_type.values():
        yield editing.with_outputs(model.source, names)


def _layer(graph: Graph, output: str, known: Mapping[str, Array]) -> tuple[Graph, list[str]]:
    """The nodes from known tensors to `output`, and those tensors."""
    others = tuple(node for node in graph.nodes if node.output == output or node.output not in known)
    nodes = replace(graph, nodes=others).needed(output)
    sources = list(dict.fromkeys(name for node in nodes for name in node.inputs if name in known))
    sources = sources or [graph.input]
    return part_of(graph, nodes, sources), sources
