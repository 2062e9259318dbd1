"""Traces a module, and lowers the steps that its outputs need."""

import gc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import _pytree as pytree

from faultsim.base import limits
from faultsim.base.arrays import Array
from faultsim.errors import ModelError
from faultsim.graph import Graph, archive
from faultsim.graph.builder import require
from faultsim.importers import outputs
from faultsim.importers.examples import how_to_give
from faultsim.importers.lowering.arithmetic import cast
from faultsim.importers.lowering.values import Lowering, Value, failing_as, lower_at_any, refuse_operators
from faultsim.importers.torch.operators import OPERATORS
from faultsim.importers.torch.quantised import naming_the_export
from faultsim.importers.torch.running import Caller, evaluating, flatten, required_inputs, to_numpy
from faultsim.importers.torch.slots import Slot, Step
from faultsim.importers.torch.tracing import Tracer
from faultsim.importers.torch.views import VIEWS, Call
from faultsim.model import Model

_LARGE_BYTES = 2**24
_GPU_TOLERANCE = 2e-2  # torch's convolutions use TF32 there


class ReadModule(NamedTuple):
    """A model, and what checks it: the module's own outputs for some inputs, and how far they may differ."""

    model: Model
    reference: Callable[[list[Array]], list[Array]]
    tolerance: float


def read_module(module: Any, example: Any, *, output: str | int | None = None) -> ReadModule:
    """The model of a module in evaluation mode."""
    require(
        isinstance(module, torch.nn.Module),
        f"a model is a path, a torch module or 'package.module:factory', not a {type(module).__name__}",
    )
    if example is None:
        way_on = how_to_give(required_inputs(_unwrapped(module)))
        raise ModelError(f"a torch module needs the shapes of its inputs: {way_on}")
    with naming_the_export(module):
        return _traced(_unwrapped(module), example, output)


def _traced(module: torch.nn.Module, example: Any, output: str | int | None) -> ReadModule:
    caller = Caller(module, example)
    used = []

    def lower(size: int) -> Graph:
        used.append(size)
        return _read(caller, size, output)

    def reference(inputs: list[Array]) -> list[Array]:
        rows = []
        for pattern in zip(*inputs, strict=True):
            with evaluating(module):
                tensors = flatten(caller(caller.batch_of(pattern, used[-1])))
                rows.append(
                    [to_numpy(tensors[port.name]).reshape(-1, port.size)[0] for port in graph.output_ports]
                )
        return [np.array(column) for column in zip(*rows, strict=True)]

    # Two patterns show whether the batch is ever mixed. A module that bakes in another size fails there.
    sizes = [2, *{caller.example_size} - {2}]
    graph, source = archive.packed(lower_at_any(sizes if set(caller.batch_axes) == {0} else [1], lower))
    if len(source) > _LARGE_BYTES:
        gc.collect()  # the trace refers to itself, and holds a copy of every weight
    limits.check(len(source), limits.MODEL_BYTES, "bytes in the model")
    model = Model.from_graph(graph, source=source, format="graph", name=type(module).__name__)
    tolerance = 0.0 if caller.device.type == "cpu" else _GPU_TOLERANCE
    return ReadModule(replace(model, aliases=_aliases(module, model)), reference, tolerance)


def _aliases(module: torch.nn.Module, model: Model) -> dict[str, str]:
    """A state dict has a shared weight under each of its names, and the site has one of them."""
    state = module.state_dict(keep_vars=True)
    sites = {id(tensor): name for name, tensor in state.items() if name in model.sites}
    return {
        name: sites[id(one)] for name, one in state.items() if id(one) in sites and name not in model.sites
    }


def _unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """The module inside the wrappers that only change how it is run."""
    while True:
        if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
            module = module.module
        elif isinstance(inner := getattr(module, "_orig_mod", None), torch.nn.Module):
            module = inner
        elif any(isinstance(one, torch.jit.ScriptModule) for one in module.modules()):
            raise ModelError("TorchScript hides a module's layers: give the Python module, or an ONNX export")
        else:
            return module


def _read(caller: Caller, size: int, output: str | int | None) -> Graph:
    with evaluating(caller.module):
        tracer = Tracer(caller.module, OPERATORS, VIEWS)
        tensors = caller.example(size)
        inputs = [
            tracer.declare(tensor, port.name) for tensor, port in zip(tensors, caller.ports, strict=True)
        ]
        with tracer.watching():
            result = caller(tensors)
        results = {name: tracer.memory.slot(tensor) for name, tensor in flatten(result).items()}
    require(bool(results), f"the module returns no tensor, but a {type(result).__name__}")
    if output is not None:
        name = list(results)[outputs.position(list(results), output)]
        results = {name: results[name]}
    steps = _needed(tracer.memory.steps, list(results.values()))
    refuse_operators(
        (step.source for step in steps if step.op not in OPERATORS and step.outputs[0].varies),
        f". If only some of {list(results)} need it, keep another (--output)" if len(results) > 1 else "",
    )

    net = Lowering(size, probing=size > 1 and size != caller.example_size)
    ports = [
        replace(port, name=slot.name or port.name) for port, slot in zip(caller.ports, inputs, strict=True)
    ]
    walk = _Walk(net, dict(zip(inputs, net.inputs(ports, caller.batch_axes), strict=True)))
    for step in steps:
        with failing_as(f"{step.source or 'a write in place'} in {step.scope or 'forward'}"):
            walk.lower(step)
    values = {name: walk.value(slot) for name, slot in results.items()}
    net.withdrawn |= tracer.escaped
    return net.finish(values, keyed=isinstance(result, Mapping) and output is None)


def _needed(steps: Sequence[Step], results: Sequence[Slot]) -> list[Step]:
    wanted = set(results)
    needed = []
    for step in reversed(steps):
        if not wanted.isdisjoint(step.outputs):
            wanted.update(slot for slot in step.reads if slot.step >= 0)
            needed.append(step)
    return needed[::-1]


class _Walk:
    """The value of each slot, filled in step by step."""

    def __init__(self, net: Lowering, values: dict[Slot, Value]) -> None:
        self._net = net
        self._values = values

    def value(self, slot: Slot) -> Value:
        if slot not in self._values:
            if slot.array is None:
                raise ModelError(
                    "the positions that this step found a maximum at are not supported: use argmax"
                )
            stored = slot.weights and slot.name
            self._values[slot] = (
                self._net.weight(stored, slot.array) if stored else self._net.plain(slot.array)
            )
        return self._values[slot]

    def lower(self, step: Step) -> None:
        results = self._results(step) if step.outputs[0].varies else self._constants(step)
        for slot, value in zip(step.outputs, results, strict=False):
            require(value.shape == slot.shape, f"its result was read as {value.shape}, not {slot.shape}")
            if not slot.varies:
                value = replace(value, array=slot.array)
            self._values[slot] = self._net.publish(self._typed(value, slot), slot.name)

    def _typed(self, value: Value, slot: Slot) -> Value:
        """A float result in the type that torch gave it, whatever its lowering passed through."""
        if not (value.varies and value.tensor and "float" in slot.dtype and value.floating):
            return value
        stored = self._net.builder.tensors[value.tensor].dtype
        return (
            value if stored == value.dtype == slot.dtype else cast(replace(value, dtype="float"), slot.dtype)
        )

    def _results(self, step: Step) -> Sequence[Value]:
        arguments = pytree.tree_map_only(Slot, self.value, step.arguments)
        result = OPERATORS[step.op](Call(self._net, arguments, step.outputs))
        return [result] if isinstance(result, Value) else result

    def _constants(self, step: Step) -> Sequence[Value]:
        """What a step makes of weights. If it cannot be lowered, its results replace them as sites."""
        try:
            with failing_as(step.op):
                results = self._results(step) if step.op in OPERATORS else []
        except ModelError:
            results = []
        if len(results) == len(step.outputs):
            return results
        self._net.withdrawn |= step.outputs[0].weights
        return [
            self._net.weight(slot.name, array)
            if slot.name and "float" in slot.dtype
            else self._net.plain(array)
            for slot in step.outputs
            if (array := slot.array) is not None
        ]
