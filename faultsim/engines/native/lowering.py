"""Turns each operator of the graph into steps."""

import math
from typing import Any

import numpy as np

from faultsim.base import dtypes, limits
from faultsim.base.arrays import Array, Shape
from faultsim.engines import fixed_point, geometry
from faultsim.engines.native import tables
from faultsim.engines.native.kernels.records import Binary, Op, Rounding, Softmax, Unary
from faultsim.engines.native.program import ParamUse, Program, Step
from faultsim.engines.native.whole_values import LINEAR, jumps_on, use_values, whole_tensors
from faultsim.graph import Graph, Node


def lower(graph: Graph) -> Program:
    return _Lowering(graph).program


class _Lowering:
    """A method named after an operator takes its node and its inputs' steps, and gives its last step."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.program = Program()
        self._steps = self.program.steps
        places = self.program.places
        self._dtype = graph.tensors[graph.input].dtype
        self._whole = whole_tensors(graph)
        places[graph.input] = self._add(Op.input, (), graph.tensors[graph.input].shape)
        self._steps[0].whole = graph.input in self._whole
        for node in graph.nodes:
            places[node.output] = self._node(node)
        use_values(self._steps)
        self.program.scores = places[graph.scores]
        self.program.output = places[graph.output]

    def _node(self, node: Node) -> int:
        graph = self._graph
        steps = self._steps
        tensor = graph.tensors[node.output]
        first_new = len(steps)
        whole = node.output in self._whole
        inputs = [self.program.places[x] for x in node.inputs]
        if node.op not in ("requantize", "requantize_wide"):
            inputs = [self._floats(x) for x in inputs]
        self._shape = tensor.shape
        self._dtype = tensor.dtype
        if node.op in LINEAR and steps[inputs[0]].whole:
            inputs[0] = self._add(Op.copy, (inputs[0],), steps[inputs[0]].shape)
        place = getattr(self, node.op)(node, *inputs)
        if tensor.site or node.output in (graph.scores, graph.output):
            place = self._floats(place) if place >= first_new else self._add(Op.copy, (place,), tensor.shape)
        if whole and node.op in LINEAR:
            place = first_new = self._add(Op.copy, (place,), tensor.shape)
        for number in range(first_new, len(steps)):
            passes_on = whole or (number != place and bool(jumps_on(node)))
            steps[number].whole = passes_on and not tensor.integer
        return place

    def constant(self, node: Node) -> int:
        with np.errstate(over="ignore"):
            values = self._graph.param(node, "value").astype(np.float32)
        place = self._add(Op.constant, (), self._shape, params=values.ravel())
        self._steps[place].values = values
        return self._uses(node, place, value=0)

    def conv(self, node: Node, x: int) -> int:
        return self._linear(node, x, self._shape, node.attrs)

    def dense(self, node: Node, x: int) -> int:
        attrs = {**tables.POINTWISE, **node.attrs}
        (*rest, outputs) = self._shape
        if not rest:
            return self._linear(node, x, self._shape, attrs)
        x = self._move(x, self._index(x).reshape(math.prod(rest), -1).T)
        y = self._floats(self._linear(node, x, (outputs, math.prod(rest)), attrs))
        return self._move(y, self._index(y).T.reshape(self._shape))

    def batchnorm(self, node: Node, x: int) -> int:
        roles = ("scale", "bias", "mean", "var")
        params = np.concatenate([self._graph.param(node, role) for role in roles], dtype=np.float32)
        place = self._add(Op.batchnorm, (x,), self._shape, params=params, p=node.attrs["eps"])
        return self._uses(node, place, **{role: n * self._shape[0] for n, role in enumerate(roles)})

    def pool(self, node: Node, x: int) -> int:
        reads = math.prod((*self._shape, *node.attrs["kernel"]))
        limits.check(reads, limits.WINDOW_ELEMENTS, f"elements in the windows of {node.output!r}")
        divisors = geometry.divisors(node.attrs, self._steps[x].shape, self._shape).astype(np.float32)
        fields = {**tables.geometry_fields(node.attrs), **self._reduction(node)}
        fields["two_by_two"] = tables.is_two_by_two(fields, self._steps[x].shape, self._shape)
        return self._add(Op.pool, (x,), self._shape, divisors=divisors, **fields)

    def reduce(self, node: Node, x: int) -> int:
        axes = node.attrs["axes"]
        sources = np.moveaxis(self._index(x), axes, range(-len(axes), 0)).reshape(*self._shape, -1)
        fields = self._reduction(node)
        if node.attrs["fn"] == "mean":
            fields["divisors"] = np.full(math.prod(self._shape), sources.shape[-1], np.float32)
        return self._window(fields["fn"], x, sources, **fields)

    def unary(self, node: Node, x: int) -> int:
        fn = node.attrs["fn"]
        op = Op.clip if fn == "clip" else Op.unary
        return self._add(op, (x,), self._shape, fn=Unary[fn], p=node.attrs["a"], q=node.attrs["b"])

    def binary(self, node: Node, x: int, y: int) -> int:
        fn = node.attrs["fn"]
        inputs = self._broadcast(x, y)
        if fn in ("add", "sub"):
            return self._add(Op.add, inputs, self._shape, p=1 if fn == "add" else -1)
        return self._add(Op.binary, inputs, self._shape, fn=Binary[fn])

    def matmul(self, node: Node, x: int, y: int) -> int:
        starts = np.broadcast_arrays(self._index(x)[..., 0], self._index(y)[..., :1, 0])
        sources = np.stack(starts, axis=-1).astype(np.int32).ravel()
        length = self._steps[x].shape[-1]
        return self._add(
            Op.matmul, (x, y), self._shape, sources=sources, length=length, inner=self._shape[-1]
        )

    def softmax(self, node: Node, x: int) -> int:
        length, *inner = self._shape[node.attrs["axis"] :]
        return self._add(
            Op.softmax, (x,), self._shape, fn=node.attrs["log"], length=length, inner=math.prod(inner)
        )

    def normalize(self, node: Node, x: int) -> int:
        length = math.prod(self._shape[node.attrs["axis"] :])
        return self._add(Op.normalize, (x,), self._shape, length=length, p=node.attrs["eps"])

    def reshape(self, node: Node, x: int) -> int:
        source = self._steps[x]
        flat = math.prod(self._shape[1:]) == 1
        if (
            flat
            and source.shape != self._shape
            and source.values is None
            and node.output not in self._whole
            and not source.whole
        ):
            return self._add(Op.flatten, (x,), self._shape)
        return self._move(x, self._index(x).reshape(self._shape))

    def transpose(self, node: Node, x: int) -> int:
        return self._move(x, self._index(x).transpose(node.attrs["axes"]))

    def take(self, node: Node, x: int) -> int:
        return self._take(x, node.attrs["axis"], node.attrs["indices"], node.attrs["fill"])

    def concat(self, node: Node, *parts: int) -> int:
        """As a sum of padded parts: differences skip the padding."""
        axis = node.attrs["axis"]
        start = 0
        total = None
        for part in parts:
            picks = np.arange(self._shape[axis]) - start
            start += (length := self._steps[part].shape[axis])
            padded = self._take(part, axis, np.where((picks >= 0) & (picks < length), picks, -1), 0.0)
            total = padded if total is None else self._add(Op.add, (total, padded), self._shape, p=1)
        return total or 0

    def quantize(self, node: Node, x: int) -> int:
        low, high = dtypes.integer_range(self._dtype)
        fields = {"p": node.attrs["scale"], "zero": node.attrs["zero"], "fn": node.attrs["half_even"]}
        return self._add(Op.quantize, (x,), self._shape, low=low, high=high, **fields)

    def dequantize(self, node: Node, x: int) -> int:
        return self._add(Op.dequantize, (x,), self._shape, p=node.attrs["scale"], zero=node.attrs["zero"])

    def requantize(self, node: Node, *parts: int) -> int:
        attrs = node.attrs
        multiplier = node.attrs["multiplier"]
        axis = attrs["axis"]
        wide = len(parts) > 1
        if not node.params and (multiplier == multiplier[0]).all():  # a move would round large sums
            axis = 0
            multiplier = np.full(self._shape[0], multiplier[0])
        if axis:
            parts = tuple(self._move(self._floats(x), np.moveaxis(self._index(x), axis, 0)) for x in parts)
        constants = np.stack([*fixed_point.split_multiplier(multiplier), multiplier.view(np.int64)], axis=1)
        bias = (self._graph.param(node, "bias") if node.params else 0 * multiplier).astype(np.int64)
        fields = {key: attrs[key] for key in ("zero", "low", "high")}
        fields.update(params=bias.view(np.int32) if wide else bias.astype(np.int32), constants=constants)
        shape = self._steps[parts[0]].shape
        fields["doubt"] = tables.scaling_doubt(fields)
        place = self._add(Op[node.op], parts, shape, fn=Rounding[attrs["rounding"]], **fields)
        self._uses(node, place, bias=0)
        return self._move(place, np.moveaxis(self._index(place), 0, axis))

    requantize_wide = requantize

    def qadd(self, node: Node, x: int, y: int) -> int:
        fields = dict(zip(("p", "q", "zero"), node.attrs["zeros"], strict=True))
        fields.update(low=node.attrs["low"], high=node.attrs["high"])
        constants = fixed_point.add_constants(node.attrs["scales"], self._dtype, node.attrs["rounding"])
        widest = max((self._steps[one].dtype for one in (x, y)), key=dtypes.bit_width)
        fields.update(tables.sum_in_floats(constants, widest))
        return self._add(Op.qadd, self._broadcast(x, y), self._shape, constants=constants, **fields)

    def qmul(self, node: Node, x: int, y: int) -> int:
        p, q = node.attrs["zeros"]
        return self._add(Op.qmul, self._broadcast(x, y), self._shape, raw=True, p=p, q=q)

    def qsoftmax(self, node: Node, x: int) -> int:
        (low, high) = dtypes.integer_range(self._dtype)
        method = node.attrs["method"]
        table = fixed_point.softmax_table(node.attrs["scale"], method, node.attrs["precision"])
        fields = {"constants": table, "inner": len(table) - 1, "length": self._shape[-1], "low": low}
        zero = 0 if method == "table" else low
        return self._add(Op.qsoftmax, (x,), self._shape, fn=Softmax[method], zero=zero, high=high, **fields)

    def lookup(self, node: Node, x: int) -> int:
        table = node.attrs["table"]
        first = node.attrs["first"]
        return self._add(Op.lookup, (x,), self._shape, constants=table, inner=len(table) - 1, p=first)

    def _add(self, op: Op, inputs: tuple[int, ...], shape: Shape, **fields: Any) -> int:
        self._steps.append(Step(op, inputs, shape, fields, self._dtype))
        return len(self._steps) - 1

    def _uses(self, node: Node, place: int, **starts: int) -> int:
        for role, param in node.params.items():
            self.program.uses.setdefault(param.weight, []).append(ParamUse(node, role, place, starts[role]))
        return place

    def _linear(self, node: Node, x: int, shape: Shape, attrs: Any) -> int:
        weight = self._graph.param(node, "weight").astype(np.float32, copy=False)
        bias = self._graph.param(node, "bias") if "bias" in node.params else None
        raw = self._graph.is_integer(node)
        fields = tables.convolution_fields(self._steps[x], weight, bias, attrs, raw=raw)
        if raw:
            fields |= tables.dot_fields(self._steps[x], weight, fields)
        else:
            fields |= tables.winograd_fields(weight, shape, fields)
            # Before a function that jumps, a sum that is exactly 0 in the direct order must stay so.
            fields["values_too"] = not self._whole
        place = self._add(Op.integer_conv if raw else Op.conv, (x,), shape, raw=raw, **fields)
        return self._uses(node, place, weight=0, bias=fields["bias"])

    def _floats(self, x: int) -> int:
        step = self._steps[x]
        return self._add(Op.from_raw, (x,), step.shape) if step.fields.get("raw") else x

    def _index(self, x: int) -> Array:
        return np.arange(self._steps[x].size).reshape(self._steps[x].shape)

    def _broadcast(self, *parts: int) -> tuple[int, ...]:
        return tuple(self._move(part, np.broadcast_to(self._index(part), self._shape)) for part in parts)

    def _take(self, x: int, axis: int, picks: Array, fill: float) -> int:
        index = np.moveaxis(self._index(x), axis, -1)
        return self._move(x, np.moveaxis(np.where(picks < 0, -1, index[..., picks]), -1, axis), fill)

    def _move(self, x: int, index: Array, fill: float = 0.0) -> int:
        """The elements of step x at `index`, with -1 for `fill`."""
        source = self._steps[x]
        if index.shape == source.shape and np.array_equal(index, self._index(x)):
            return x
        place = self._window(Op.window_sum, x, index[..., None], p=fill)
        if source.op == Op.constant and source.values is not None:
            self._steps[place].values = np.append(source.values, fill)[index]
        return place

    def _reduction(self, node: Node) -> dict[str, Any]:
        if node.attrs["fn"] == "mean" and self._graph.is_integer(node):
            return {"fn": Op.window_rounded_mean, "by_values": True}
        return {"fn": Op.window_max if node.attrs["fn"] == "max" else Op.window_sum}

    def _window(self, op: Op, x: int, sources: Array, **fields: Any) -> int:
        place = self._add(op, (x,), sources.shape[:-1], **fields)
        self._steps[place].fields.update(tables.window_fields(self._steps[x], self._steps[place], sources))
        return place
