"""Integer layers for gradients. Without its rounding, such a layer is a float one and a clip."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from faultsim.base.arrays import Shape
from faultsim.engines.tensor.operators import OPERATORS, Call, padded, with_shape
from faultsim.graph import Graph, Node


@dataclass(frozen=True, eq=False)
class FoldedLayer:
    """A convolution or a dense layer, with the scales and offsets of its requantisation in its parameters.

    shift: what is left to take off the input. It is its zero point where torch does the padding, with zeros.
    """

    product: Node
    scaling: Node
    params: Mapping[str, Tensor]
    shift: int

    @classmethod
    def of(cls, product: Node, scaling: Node, weight: Tensor, bias: Tensor | None) -> "FoldedLayer":
        multiplier = torch.tensor(scaling.attrs["multiplier"], device=weight.device)
        pads = product.attrs.get("pads", (0, 0, 0, 0))
        zero = product.attrs["input_zero"]
        shift = zero if any(pads) and pads[:2] == pads[2:] else 0
        offset = (shift - zero) * weight.flatten(1).sum(dim=1)
        if bias is not None:
            offset = offset + bias
        params = {
            "weight": (weight * multiplier.reshape(-1, *(1,) * (weight.ndim - 1))).float(),
            "bias": (offset * multiplier + scaling.attrs["zero"]).float(),
        }
        return cls(product, scaling, params, shift)

    def run(self, x: Tensor, shape: Shape, leak: float) -> Tensor:
        """From the layer's input to its output of this shape, both in stored integers."""
        attrs = self.product.attrs
        call = Call([x - self.shift if self.shift else x], self.params, attrs, shape, "float32", leak)
        if any(attrs.get("pads", ())) and not self.shift and attrs["input_zero"]:
            with_border = padded(call, attrs["input_zero"])
            call = call._replace(inputs=[with_border], attrs={**attrs, "pads": (0, 0, 0, 0)})
        sums = with_shape(OPERATORS[self.product.op](call), shape)
        return call._replace(attrs=self.scaling.attrs).saturate(sums)


def folded_layers(graph: Graph, params: Mapping[str, Mapping[str, Tensor]]) -> dict[str, FoldedLayer]:
    """By the name of their output: the layers whose sums go nowhere but to their requantisation."""
    producers = {node.output: node for node in graph.nodes}
    uses = Counter(name for node in graph.nodes for name in node.inputs)
    layers = {}
    for node in graph.nodes:
        product = producers.get(node.inputs[0]) if node.op == "requantize" else None
        if product and product.op in ("conv", "dense") and uses[product.output] == 1:
            weight = params[product.output]["weight"]
            layers[node.output] = FoldedLayer.of(product, node, weight, params[node.output].get("bias"))
    return layers
