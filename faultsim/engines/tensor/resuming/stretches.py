"""Runs of layers as single functions, for the rest of a pass once a fault has reached whole tensors.

There is nothing left to skip then, so what counts is to make few calls into torch.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from faultsim.engines.tensor.operators import is_range
from faultsim.engines.tensor.resuming.gelus import spelled_gelus
from faultsim.engines.tensor.resuming.layers import GELUS, Layer, Product
from faultsim.graph import Graph

Function = Callable[..., Tensor]

_MAKE_NEW_TENSORS = ("conv", "dense", "batchnorm", "binary")
_OF_TWO: dict[str, Function] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "matmul": torch.matmul,
}


@dataclass
class Stretch:
    """Layers of which each but the first reads only the one before it, which nothing else reads.

    numbers: their positions among the network's layers.
    inputs: the tensors that the first one reads, but for constants, which the functions hold.
    functions: to be called in turn. With none, the stretch is one layer of which only a part is observed.
    spent: those of the inputs that nothing after it reads.
    """

    numbers: list[int]
    inputs: tuple[str, ...]
    output: str
    functions: list[Function]
    spent: tuple[str, ...] = ()

    def run(self, inputs: Sequence[Tensor]) -> Tensor:
        for function in self.functions:
            inputs = (function(*inputs),)
        return inputs[0]


def stretches_of(graph: Graph, layers: Sequence[Layer], observed: Collection[str]) -> list[Stretch]:
    """Of every layer but the constants, in an order in which they can run."""
    constants = {layer.node.output: layer.run([]) for layer in layers if layer.node.op == "constant"}
    readers = Counter([graph.scores, graph.output, *(name for node in graph.nodes for name in node.inputs)])
    found: dict[str, Stretch] = {}  # by their outputs, in the order of their last layers
    replacements = _nan_replacements(graph, constants, readers, observed)
    replaced = {number for stretch in replacements.values() for number in stretch.numbers}
    layers = list(layers)
    joined: dict[int, list[int]] = {}  # a layer that stands for these before it too
    for (*inner, last), gelu in spelled_gelus(graph, constants, readers, observed):
        readers.subtract(name for number in (*inner, last) for name in graph.nodes[number].inputs)
        readers.update(gelu.inputs)
        layers[last] = Layer(graph, gelu, ())
        joined[last] = inner
        replaced.update(inner)
    for number, node in enumerate(layer.node for layer in layers):
        if node.output in replacements:
            found[node.output] = replacements[node.output]
        if node.op == "constant" or number in replaced:
            continue
        inputs = tuple(name for name in node.inputs if name not in constants)
        alone = len(inputs) == 1 and readers[inputs[0]] == 1 and inputs[0] not in replacements
        joins = alone and inputs[0] in found and node.output not in observed and inputs[0] not in observed
        stretch = found.pop(inputs[0]) if joins else Stretch([], inputs, "", [])
        stretch.numbers += [*joined.get(number, ()), number]
        stretch.output = node.output
        found[node.output] = stretch
    read_later = {graph.scores, graph.output}
    for stretch in reversed(found.values()):
        stretch.spent = tuple(name for name in stretch.inputs if name not in read_later)
        read_later.update(stretch.inputs)
        if stretch.output not in observed and stretch.output not in replacements:
            own = [layers[number] for number in stretch.numbers if number not in replaced]
            stretch.functions = _functions(graph, own, constants)
    return list(found.values())


def _nan_replacements(
    graph: Graph, constants: dict[str, Tensor], readers: Counter[str], observed: Collection[str]
) -> dict[str, Stretch]:
    """Exported attention has `where(isnan(x), number, x)` on its largest tensor: eight of our layers."""
    numbers = {node.output: number for number, node in enumerate(graph.nodes)}
    binaries = {node.output: node for node in graph.nodes if node.op == "binary"}

    def formula(name: str, x: str, inner: set[str], depth: int = 6) -> Any:
        """How a tensor follows from x and from single numbers. The tensors on the way go into `inner`."""
        if name in constants and constants[name].numel() == 1:
            return constants[name].item()
        if name == x or name not in binaries or not depth:
            return name
        inner.add(name)
        node = binaries[name]
        return node.attrs["fn"], *(formula(source, x, inner, depth - 1) for source in node.inputs)

    found = {}
    for name, node in binaries.items():
        if name in observed or not all(source in binaries for source in node.inputs):
            continue
        fill, x = (binaries[source].inputs[0] for source in node.inputs)
        inner = set[str]()
        number = formula(fill, x, inner)
        is_nan = ("greater", 0.5, ("max", ("greater", x, -1), ("greater", 1, x)))
        expected = ("add", ("mask", number, is_nan), ("mask", x, ("greater", 0.5, is_nan)))
        if not isinstance(number, float) or x in constants or formula(name, x, inner) != expected:
            continue
        own_reads = Counter(source for one in inner for source in binaries[one].inputs)
        private = all(readers[one] == own_reads[one] for one in inner - {name})
        if private and graph.tensors[x].shape == graph.tensors[name].shape:
            replace = partial(torch.nan_to_num, nan=number, posinf=math.inf, neginf=-math.inf)
            found[name] = Stretch(sorted(numbers[one] for one in inner), (x,), name, [replace])
    return found


def _functions(graph: Graph, layers: list[Layer], constants: dict[str, Tensor]) -> list[Function]:
    """A bias and a GELU join the product before them, and a scale and a bias join the norm before them."""
    pending = layers[:1] + [layer for layer in layers[1:] if not _is_copy(graph, layer)]

    def take_constant(fn: str, shape: tuple[int, ...]) -> Tensor | None:
        """If the next layer applies a constant of this shape in this way, remove it and give that."""
        if not pending or (pending[0].node.op, pending[0].node.attrs.get("fn")) != ("binary", fn):
            return None
        fitting = [constants[x][0] for x in pending[0].node.inputs if x in constants]
        if len(fitting) != 1 or fitting[0].shape != shape:
            return None
        del pending[0]
        return fitting[0]

    # Nothing else holds these, so the next layer may write over them.
    made_here = {layer.node.output for layer in layers if layer.node.op in _MAKE_NEW_TENSORS}
    functions: list[Function] = []
    while pending:
        layer = pending.pop(0)
        node = layer.node
        shape = layer.tensor.shape
        if node.inputs[0] in constants and len(node.inputs) == 1:
            functions.append(_function(graph, layer, constants))
        elif node.op == "reshape" and pending and pending[0].node.op == "reshape":
            continue
        elif isinstance(layer, Product) and node.op == "dense":
            bias = layer.bias if layer.bias is not None else take_constant("add", shape[-1:])
            if pending and pending[0].node.op == "unary" and pending[0].node.attrs["fn"] in GELUS:
                functions.append(partial(layer.with_gelu, bias, pending.pop(0)))
            else:
                functions.append(partial(layer.with_bias, bias))
        elif _is_relu(layer) and node.inputs[0] in made_here:
            functions.append(torch.relu_)
        elif node.op == "normalize":
            over = shape[node.attrs["axis"] :]
            affine: dict[str, Any] = {
                "weight": take_constant("mul", over),
                "bias": take_constant("add", over),
            }
            functions.append(
                partial(functional.layer_norm, normalized_shape=over, eps=node.attrs["eps"], **affine)
            )
        else:
            functions.append(_function(graph, layer, constants))
    return functions


def _is_copy(graph: Graph, layer: Layer) -> bool:
    return layer.node.op == "reshape" and graph.tensors[layer.node.inputs[0]].shape == layer.tensor.shape


def _is_relu(layer: Layer) -> bool:
    attrs = layer.node.attrs
    return layer.node.op == "unary" and (attrs["fn"], attrs["a"], attrs["b"]) == ("clip", 0, math.inf)


def _function(graph: Graph, layer: Layer, constants: dict[str, Tensor]) -> Function:
    """One layer as a function of its inputs that are no constants. The commonest go straight to torch."""
    node = layer.node
    shape = layer.tensor.shape
    held = [constants.get(name) for name in node.inputs]
    if all(one is None for one in held):
        ranks = {len(graph.tensors[name].shape) for name in node.inputs}
        name = node.attrs["fn"] if node.op == "binary" else node.op
        if name in _OF_TWO and ranks == {len(shape)}:
            return _OF_TWO[name]
        if node.op == "reshape":
            return partial(torch.reshape, shape=(1, *shape))
        if node.op == "transpose":
            return partial(torch.permute, dims=(0, *(axis + 1 for axis in node.attrs["axes"])))
        if node.op == "take" and is_range(indices := node.attrs["indices"]):
            return partial(
                torch.narrow, dim=node.attrs["axis"] + 1, start=int(indices[0]), length=len(indices)
            )
        if _is_relu(layer):
            return torch.relu
        return lambda *inputs: layer.run(inputs)
    leads = held[0] is None and len(graph.tensors[node.inputs[0]].shape) == len(shape)
    if node.op == "binary" and node.attrs["fn"] in _OF_TWO and leads:
        return partial(_OF_TWO[node.attrs["fn"]], other=constants[node.inputs[1]][0])

    def run(*inputs: Tensor) -> Tensor:
        given = iter(inputs)
        return layer.run([next(given) if one is None else one for one in held])

    return run
