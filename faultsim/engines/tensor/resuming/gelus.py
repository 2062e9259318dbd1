"""Finds GELUs that an exporter has spelled out, as every ONNX file before opset 20 has them."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from faultsim.engines.tensor.resuming.layers import GELUS
from faultsim.graph import Graph, Node

# These are smooth, so a short formula of them that equals a GELU at many points is that GELU.
_SMOOTH: dict[str, Callable[..., Tensor]] = {
    "add": torch.add,
    "mul": torch.mul,
    "div": torch.div,
    "pow": torch.pow,
    "erf": torch.erf,
    "tanh": torch.tanh,
}
_MOST_NODES = 10
_TOLERANCE = 2e-7  # the file's constants are rounded to float32


class Formula(NamedTuple):
    """A tensor that follows from `source` and single numbers alone, through the nodes at these positions."""

    source: str
    numbers: frozenset[int]
    samples: Tensor


def spelled_gelus(
    graph: Graph, constants: dict[str, Tensor], readers: Counter[str], observed: Collection[str]
) -> list[tuple[list[int], Node]]:
    """The positions of each one's nodes, and a node that stands for them all."""
    points = torch.linspace(-30, 30, 1201, dtype=torch.float64)
    gelus = {fn: functional.gelu(points, approximate=form) for fn, form in GELUS.items()}
    formulas: dict[str, Formula] = {}
    found = []
    for number, node in enumerate(graph.nodes):
        formula = _formula(node, number, formulas, constants, points)
        if formula is None or graph.tensors[node.output].shape != graph.tensors[formula.source].shape:
            continue
        formulas[node.output] = formula
        numbers = sorted(formula.numbers)
        for fn, expected in gelus.items():
            equal = torch.allclose(formula.samples, expected, rtol=_TOLERANCE, atol=_TOLERANCE)
            if equal and _private([graph.nodes[one] for one in numbers], readers, observed):
                attrs = {"fn": fn, "a": 0.0, "b": 0.0}
                found.append((numbers, Node("unary", (formula.source,), node.output, attrs=attrs)))
                del formulas[node.output]
    return found


def _formula(
    node: Node, number: int, known: dict[str, Formula], constants: dict[str, Tensor], points: Tensor
) -> Formula | None:
    if node.op not in ("unary", "binary") or node.attrs["fn"] not in _SMOOTH:
        return None
    if any(name in constants and constants[name].numel() > 1 for name in node.inputs):
        return None
    parts = {
        name: known.get(name, Formula(name, frozenset(), points))
        for name in node.inputs
        if name not in constants
    }
    sources = {part.source for part in parts.values()}
    numbers = frozenset([number]).union(*(part.numbers for part in parts.values()))
    if len(sources) != 1 or len(numbers) > _MOST_NODES:
        return None
    operands = (parts[x].samples if x in parts else constants[x].double().reshape(()) for x in node.inputs)
    return Formula(sources.pop(), numbers, _SMOOTH[node.attrs["fn"]](*operands))


def _private(nodes: list[Node], readers: Counter[str], observed: Collection[str]) -> bool:
    """Whether nothing else reads any but the last, and all are computed whole."""
    own_reads = Counter(name for node in nodes for name in node.inputs)
    unread = all(readers[node.output] == own_reads[node.output] for node in nodes[:-1])
    return unread and not any(node.output in observed for node in nodes)
