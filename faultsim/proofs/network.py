"""A graph's operators in float64, one node at a time, with what the proofs need to know of each."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from faultsim.engines.tensor.backward import pulled_back
from faultsim.engines.tensor.operators import OPERATORS, Call
from faultsim.graph import Graph, Node
from faultsim.graph.functions import facts_of

MOVES = ("reshape", "transpose", "take", "concat")


class Box(NamedTuple):
    """Bounds [1, *shape] on a tensor as float32 arithmetic computes it, summing in any order.

    slack: how far rounding can take the result from the unrounded one, for the same operands.
    """

    low: Tensor
    high: Tensor
    slack: Tensor

    @property
    def magnitude(self) -> Tensor:
        return torch.maximum(self.low.abs(), self.high.abs())

    @property
    def is_point(self) -> bool:
        return torch.equal(self.low, self.high)


Boxes = Mapping[str, Box]
"""By tensor. A tensor that might overflow or be NaN is left out, and so is all that follows from it."""


class Network:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes = {node.output: node for node in graph.nodes}
        self.params: dict[str, Mapping[str, Tensor]] = {}
        for node in graph.nodes:
            stored = torch.float64 if graph.is_integer(node) else torch.float32
            self.params[node.output] = {
                role: torch.tensor(graph.param(node, role)).to(stored).double() for role in node.params
            }

    def run(
        self,
        node: Node,
        inputs: Sequence[Tensor],
        params: Mapping[str, Tensor] | None = None,
        *,
        real: bool = False,
    ) -> Tensor:
        """A node's result. With `real`, an integer node neither rounds nor takes off its zero point."""
        tensor = self.graph.tensors[node.output]
        params = self.params[node.output] if params is None else params
        call = Call(inputs, params, node.attrs, tensor.shape, "float32" if real else tensor.dtype, None)
        out = OPERATORS[node.op](call)
        return out.reshape(len(out), *tensor.shape).double()

    def pull(
        self,
        node: Node,
        weights: Tensor,
        *,
        params: Mapping[str, Tensor] | None = None,
        fixed: Mapping[int, Tensor] | None = None,
    ) -> tuple[Tensor, dict[int, Tensor]]:
        """For an affine node: its result at zero, and `weights` [row, *shape] times its matrix, by input.

        The inputs at the positions in `fixed` are held at those values.
        """
        inputs = {
            position: weights.new_zeros(len(weights), *self.graph.tensors[name].shape, requires_grad=True)
            for position, name in enumerate(node.inputs)
            if position not in (fixed or {})
        }
        with torch.enable_grad():
            operands = {**inputs, **(fixed or {})}
            out = self.run(node, [operands[position] for position in sorted(operands)], params, real=True)
            pulled = pulled_back([out], [weights], list(inputs.values()))
        return out.detach()[:1], dict(zip(inputs, pulled, strict=True))

    def affine(self, node: Node, boxes: Boxes) -> dict[int, Tensor] | None:
        """The operands to hold `fixed` for this node to be affine in the others, or None if it cannot be."""
        fn = node.attrs.get("fn")
        if self.graph.is_integer(node):
            return None
        if node.op in (*MOVES, "conv", "dense", "batchnorm") or fn in ("mean", "sum", "add", "sub", "neg"):
            return {}
        for position in {"mul": (1, 0), "div": (1,)}.get(str(fn), ()):
            if (box := boxes[node.inputs[position]]).is_point:
                return {position: box.low}
        return None

    def corners(self, node: Node, box: Box) -> tuple[Tensor, Tensor] | None:
        """For a piecewise-linear function: x and y [corner, *shape], across the box from low to high."""
        if (bends := facts_of(node).bends) is None or self.graph.is_integer(node):
            return None
        inner = [torch.full_like(box.low, bend).clamp(box.low, box.high) for bend in sorted(bends)]
        x = torch.cat([box.low, *inner, box.high])
        return x, self.run(node, [x])

    def work(self, node: Node) -> int:
        """About how many multiplications a node takes for one input."""
        weight = self.params[node.output].get("weight")
        return self.graph.tensors[node.output].size * (8 if weight is None else 8 + weight[0].numel())


def with_fn(node: Node, fn: str) -> Node:
    return replace(node, attrs={**node.attrs, "fn": fn})
