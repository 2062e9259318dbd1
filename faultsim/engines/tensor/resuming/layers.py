"""Each node of the graph, ready to run on one pattern. Tensors have a batch axis of 1."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from faultsim.base.arrays import Array, Shape
from faultsim.engines.tensor.operators import OPERATORS, Call, batchnorm_terms, param_tensor, table_rows
from faultsim.engines.tensor.resuming.parts import Part
from faultsim.graph import Graph, Node

ParamEdits = Mapping[str, tuple[Array, Array]]
"""For each role of a parameter that a fault changes, the flat positions and their new values."""

GELUS = {"gelu": "none", "gelu_tanh": "tanh"}
"""Our functions that oneDNN can apply within a product, with its names for their forms."""

_PACKED_ELEMENTS = 2**12  # a smaller weight gains nothing from being laid out for oneDNN
_LARGEST_FLOAT = float(np.finfo(np.float32).max)


class WeightEdit(NamedTuple):
    """One faulty element of a weight. place: its index among those of its output channel."""

    channel: int
    place: tuple[int, ...]
    change: float


class Layer:
    """A node with its parameters."""

    def __init__(self, graph: Graph, node: Node, held: Sequence[str]) -> None:
        """held: the roles of the parameters that are copied into torch."""
        self.node = node
        self.tensor = graph.tensors[node.output]
        self._operator = OPERATORS[node.op]
        self._params = {role: param_tensor(graph, node, role) for role in held}

    def run(self, inputs: Sequence[Tensor], part: Part | None = None) -> Tensor:
        """The output or, from inputs that are cut to match, a part of it."""
        shape = self.tensor.shape
        return self._call(inputs, self._params, part.shape_in(shape) if part else shape)

    def run_edited(self, inputs: Sequence[Tensor], edits: ParamEdits) -> Tensor:
        """The output under faulty parameters."""
        params = dict(self._params)
        for role, (positions, values) in edits.items():
            params[role] = params[role].clone(memory_format=torch.contiguous_format)
            params[role].view(-1)[positions] = torch.tensor(values).to(params[role])
        return self._call(inputs, params, self.tensor.shape)

    def _call(
        self, inputs: Sequence[Tensor], params: Mapping[str, Tensor], shape: Shape, **attrs: Any
    ) -> Tensor:
        settings = {**self.node.attrs, **attrs} if attrs else self.node.attrs
        out = self._operator(Call(inputs, params, settings, shape, self.tensor.dtype, None))
        return out if out.shape == (1, *shape) else out.reshape(1, *shape)


class BatchNorm(Layer):
    """With its factors worked out once."""

    def __init__(self, graph: Graph, node: Node) -> None:
        super().__init__(graph, node, tuple(node.params))
        self._terms = torch.stack(batchnorm_terms(self._params, node.attrs["eps"], len(self.tensor.shape)))
        self._whole = tuple(self._terms)

    def run(self, inputs: Sequence[Tensor], part: Part | None = None) -> Tensor:
        mean, factor, bias = self._terms[:, list(part.positions)] if part and part.axis == 0 else self._whole
        return torch.addcmul(bias, inputs[0] - mean, factor)


class Embedding(Layer):
    """It reads its few rows from the graph's own table."""

    def __init__(self, graph: Graph, node: Node) -> None:
        super().__init__(graph, node, ())
        self._table = graph.float_param(node, "weight")

    def run(self, inputs: Sequence[Tensor], part: Part | None = None) -> Tensor:
        return self.run_edited(inputs, {})

    def run_edited(self, inputs: Sequence[Tensor], edits: ParamEdits) -> Tensor:
        rows, inside = (one.numpy() for one in table_rows(inputs[0], len(self._table)))
        distinct, places = np.unique(rows, return_inverse=True)
        vectors = self._table[distinct]
        if edits:
            _edit_rows(vectors, distinct, *edits["weight"])
        return torch.tensor(np.where(inside[..., None], vectors[places.reshape(rows.shape)], np.nan))


class Product(Layer):
    """A dense layer or a convolution of floats. Its one copy of the weight is laid out for the library.

    input_axis, output_axis: those that count the channels.
    """

    def __init__(self, graph: Graph, node: Node) -> None:
        super().__init__(graph, node, tuple(node.params))
        self._graph = graph
        self._groups = node.attrs.get("groups", 1)
        self.input_axis = self.output_axis = 0 if node.op == "conv" else len(self.tensor.shape) - 1
        self.bias = self._params.get("bias")
        self._weight_shape = tuple(self._params["weight"].shape)
        self._packed = self._pack(self._params["weight"])
        if self._packed is not None:
            del self._params["weight"]

    @property
    def ungrouped(self) -> bool:
        return bool(self._groups == 1)

    def run(self, inputs: Sequence[Tensor], part: Part | None = None) -> Tensor:
        if self._packed is None:
            return super().run(inputs, part)
        if self.node.op == "dense":
            return self.with_bias(self.bias, inputs[0])
        x = inputs[0].contiguous(memory_format=torch.channels_last)
        return torch.ops.mkldnn._convolution_pointwise.default(
            x, self._packed, self.bias, *self._window(), "none", [], ""
        )

    def with_bias(self, bias: Tensor | None, x: Tensor) -> Tensor:
        """The output of a dense layer, with this bias for its own."""
        if self._packed is None:
            return functional.linear(x, self._params["weight"], bias)
        return torch.ops.mkldnn._linear_pointwise.default(x, self._packed, bias, "none", [], "")

    def with_gelu(self, bias: Tensor | None, gelu: Layer, x: Tensor) -> Tensor:
        """`with_bias`, and then that layer. oneDNN's turns infinity into NaN, so such a case runs again."""
        if self._packed is not None:
            form = GELUS[gelu.node.attrs["fn"]]
            fused = torch.ops.mkldnn._linear_pointwise.default(x, self._packed, bias, "gelu", [], form)
            if math.isfinite(fused.sum()):
                return fused
        return gelu.run([self.with_bias(bias, x)])

    def run_edited(self, inputs: Sequence[Tensor], edits: ParamEdits) -> Tensor:
        part, faulty, _ = self.edited_channels(inputs[0], edits)
        return self.run(inputs).index_copy_(part.axis + 1, torch.tensor(part.positions), faulty)

    def edited_channels(self, x: Tensor, edits: ParamEdits) -> tuple[Part, Tensor, Tensor]:
        """The output channels that have a faulty parameter, and their values with and without the fault.

        Both come from calls of one shape, so they differ only where the fault makes them.
        """
        outputs = self.tensor.shape[self.output_axis]
        stored = {role: self._stored(role) for role in self.node.params}
        touched = [positions // (stored[role].size // outputs) for role, (positions, _) in edits.items()]
        channels = np.unique(np.concatenate(touched))
        good = {role: self._decoded(role, channels) for role in stored}
        faulty = {role: values.copy() for role, values in good.items()}
        for role, (positions, values) in edits.items():
            _edit_rows(faulty[role], channels, positions, values)
        groups = 1
        if not self.ungrouped:  # each channel becomes a group of its own
            width = stored["weight"].shape[1]
            first = channels // (outputs // self._groups) * width
            x = x[:, (first[:, None] + np.arange(width)).ravel()]
            groups = len(channels)
        part = Part(self.output_axis, tuple(channels.tolist()))

        def run(params: Mapping[str, Array]) -> Tensor:
            tensors = {role: torch.tensor(values) for role, values in params.items()}
            return self._call([x], tensors, part.shape_in(self.tensor.shape), groups=groups)

        return part, run(faulty), run(good)

    def one_weight(self, edits: ParamEdits) -> WeightEdit | None:
        """The edits, if they change one element of the weight by a finite amount."""
        if edits.keys() != {"weight"} or len(edits["weight"][0]) > 1:
            return None
        (position,), (value,) = edits["weight"]
        channel, *index = map(int, np.unravel_index(position, self._weight_shape))
        change = float(value) - self._decoded("weight", (channel, *index)).item()
        return WeightEdit(channel, tuple(index), change) if abs(change) <= _LARGEST_FLOAT else None

    def with_weight(self, x: Tensor, good: Tensor, edit: WeightEdit) -> Tensor:
        """The faulty values of the edit's output channel, from its good ones."""
        outputs, width, *kernel = self._weight_shape
        first = edit.channel // (outputs // self._groups) * width
        source = x.narrow(self.input_axis + 1, first + edit.place[0], 1)
        if self.node.op == "dense":
            return good + edit.change * source
        weight = np.zeros((1, 1, *kernel), np.float32)
        weight[0, 0][edit.place[1:]] = edit.change
        return good + self._call([source], {"weight": torch.from_numpy(weight)}, good.shape[1:], groups=1)

    def updated(self, good: Tensor, channels: Sequence[int], change: Tensor) -> Tensor:
        """The output after a change in some input channels. The layer must be `ungrouped`."""
        weight = torch.tensor(self._decoded("weight", (slice(None), list(channels))))
        attrs = self.node.attrs
        if self.node.op == "dense":
            rows = good.reshape(-1, len(weight))
            return torch.addmm(rows, change.reshape(len(rows), -1), weight.T).view(good.shape)
        if change.ndim != 4 or attrs["pads"][:2] != attrs["pads"][2:]:
            return good + self._call([change], {"weight": weight}, self.tensor.shape)
        # As a product of matrices, the result has its channels last, as the next convolution wants them.
        windows = functional.unfold(
            change, attrs["kernel"], attrs["dilations"], attrs["pads"][:2], attrs["strides"]
        )
        last = good.permute(0, 2, 3, 1)
        sums = torch.addmm(last.reshape(-1, len(weight)), windows[0].T, weight.flatten(1).T)
        return sums.view(last.shape).permute(0, 3, 1, 2)

    def _stored(self, role: str) -> Array:
        param = self.node.params[role]
        return param.view(self._graph.weights[param.weight].values)

    def _decoded(self, role: str, index: Any) -> Array:
        """Some elements of a parameter, as a new array of float32."""
        quantised = self._graph.weights[self.node.params[role].weight].quant
        values = self._graph.float_param(self.node, role) if quantised else self._stored(role)
        return np.ascontiguousarray(values[index], np.float32)

    def _window(self) -> tuple[Any, ...]:
        attrs = self.node.attrs
        return attrs["pads"][:2], attrs["strides"], attrs["dilations"], self._groups

    def _pack(self, weight: Tensor) -> Tensor | None:
        """Without this, each call would lay the weight out anew, which can take as long as the product."""
        shape = self._graph.tensors[self.node.inputs[0]].shape
        if weight.numel() < _PACKED_ELEMENTS or not torch.backends.mkldnn.is_available():
            return None
        if self.node.op == "dense":
            rows = self.tensor.size // self.tensor.shape[-1]
            return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), rows)
        pads = self.node.attrs["pads"]
        if len(shape) != 3 or pads[:2] != pads[2:]:
            return None
        return torch.ops.mkldnn._reorder_convolution_weight(weight.contiguous(), *self._window(), (1, *shape))


def layer_of(graph: Graph, node: Node) -> Layer:
    if node.op == "embed":
        return Embedding(graph, node)
    if node.op == "batchnorm":
        return BatchNorm(graph, node)
    if node.op in ("conv", "dense") and not graph.is_integer(node):
        return Product(graph, node)
    return Layer(graph, node, tuple(node.params))


def _edit_rows(copied: Array, rows: Array, positions: Array, values: Array) -> None:
    """Put values, by their flat positions in a parameter, into a copy of some of its rows, which ascend."""
    row, column = np.divmod(positions, copied[0].size)
    present = np.isin(row, rows)
    place = np.searchsorted(rows, row[present])
    with np.errstate(over="ignore", invalid="ignore"):
        copied.flat[place * copied[0].size + column[present]] = values[present]
