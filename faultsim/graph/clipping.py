"""A network whose activations are held to ranges, which is the usual mitigation of faults.

A fault acts before the clip, which is a step of its own that no fault strikes. Infinity is clipped, and NaN
passes, as it does through `torch.clamp`.
"""

from collections.abc import Mapping
from dataclasses import replace

from faultsim.base import dtypes
from faultsim.errors import InputError
from faultsim.graph.parts import Graph, Node

Ranges = Mapping[str, tuple[float, float]]
"""The least and the largest value of each clipped activation. An integer tensor's are stored values."""


def with_clips(graph: Graph, ranges: Ranges) -> Graph:
    """Every reader of a clipped tensor reads its clip. That is no site, so the faults stay the same."""
    tensors = dict(graph.tensors)
    clips = {}
    for name, (low, high) in ranges.items():
        _check(graph, name, low, high)
        clipped = f"{name}.clipped"
        while clipped in tensors or clipped in graph.weights:
            clipped += "'"
        tensors[clipped] = replace(tensors[name], site=False, bounds=None, pre_activation=None)
        clips[name] = Node("unary", (name,), clipped, attrs={"fn": "clip", "a": low, "b": high})
    nodes = [clips[graph.input]] if graph.input in clips else []
    for node in graph.nodes:
        nodes.append(replace(node, inputs=tuple(clips[x].output if x in clips else x for x in node.inputs)))
        if node.output in clips:
            nodes.append(clips[node.output])
    return replace(graph, tensors=tensors, nodes=tuple(nodes))


def _check(graph: Graph, name: str, low: float, high: float) -> None:
    tensor = graph.tensors.get(name)
    if tensor is None or not tensor.site:
        raise InputError(f"the model has no activation {name[:200]!r} to clip")
    if name == graph.output:
        raise InputError(f"{name!r} is the model's output, which cannot be clipped: clip a tensor before it")
    if not low <= high:
        raise InputError(f"the clip of {name!r} needs its low end first, not {low:g} to {high:g}")
    if "int" in tensor.dtype:
        least, most = dtypes.integer_range(tensor.dtype)
        if low < least or high > most or low % 1 or high % 1:
            raise InputError(
                f"{name!r} holds whole numbers from {least} to {most}, so it cannot be clipped to "
                f"{low:g} to {high:g}"
            )
