"""QuantizeLinear and DequantizeLinear, and the integer layers that they stand for.

The file spells an integer layer as dequantise, float operator, quantise. A device runs it on the
stored integers, and so does the graph. The float tensors in that spelling are no fault sites.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from faultsim.base import dtypes
from faultsim.base.arrays import Array
from faultsim.graph import Quant
from faultsim.graph.builder import INF, require
from faultsim.importers.lowering import functions, layers, movement
from faultsim.importers.lowering.values import Curve, Value
from faultsim.importers.onnx import operators, proto
from faultsim.importers.onnx.call import Call

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
_LINEAR = ("Conv", "Gemm", "MatMul")
_CLIPS = ("Relu", "Clip")
# A quantiser drops a ReLU after these, and starts the integer range at zero instead.
_MAY_FOLD_RELU = (*_LINEAR, "Add", "Sub", "Sum", "BatchNormalization", "InstanceNormalization")


class Quantization:
    """Lowers the two operators, looking back at the `calls` that made their inputs."""

    def __init__(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], calls: Mapping[str, Call]
    ) -> None:
        self._calls, self._outputs = calls, set(outputs)
        self._readers: dict[str, list[onnx.NodeProto]] = {}
        for node in nodes:
            for name in node.input:
                self._readers.setdefault(name, []).append(node)
        self._weights: dict[str, Quant] = {}

    def hides(self, node: onnx.NodeProto, name: str) -> bool:
        """Whether this output of the node is a float that a device never holds."""
        return name not in self._outputs and (node.op_type == DEQUANTIZE or self._only_quantized(name))

    def _only_quantized(self, name: str, through: Sequence[Sequence[str]] = (("Add",), _CLIPS)) -> bool:
        readers = self._readers.get(name, [])
        if name in self._outputs or not readers:
            return False
        if all(reader.op_type == QUANTIZE for reader in readers):
            return True
        reader = readers[0]
        for step, kinds in enumerate(through):
            if (
                len(readers) == 1
                and reader.op_type in kinds
                and (kinds is _CLIPS or self._is(name, "MatMul"))
            ):
                return self._only_quantized(reader.output[0], through[step + 1 :])
        return False

    def _is(self, name: str, *kinds: str) -> bool:
        return name in self._calls and self._calls[name].node.op_type in kinds

    def dequantize(self, call: Call) -> Value:
        x, net = call[0], call.net
        require("int" in x.dtype, f"it takes integers, not {x.dtype}")
        if not x.varies:
            return self._weight(call)
        scale, zero = _per_tensor(call)
        out = net.derive(
            [x], x.shape, x.batch, lambda: net.builder.dequantize(x.emit(), scale, zero), dtype=call[1].dtype
        )
        return replace(out, curves=x.curves)

    def _weight(self, call: Call) -> Value:
        x, quant = call[0], _quant(call)
        require(x.dtype in dtypes.STORED, f"weights of the type {x.dtype} are not supported")
        name = x.label or call.node.input[0]
        first = self._weights.setdefault(name, quant)
        same = np.array_equal(first.scale, quant.scale) and np.array_equal(first.zero, quant.zero)
        # An exporter may store equal integers once, though they stand for different numbers.
        name = name if same else call.node.output[0]
        return replace(call.net.weight(name, x.numbers(), quant), dtype=call[1].dtype)

    def quantize(self, call: Call) -> Value:
        x, net, given = call[0], call.net, call.optional(2)
        dtype = given.dtype if given else proto.type_name(call.get("output_dtype") or onnx.TensorProto.UINT8)
        require(dtype in ("int8", "uint8", "int16"), f"quantising to {dtype} is not supported")
        low, high = dtypes.integer_range(dtype)
        if not x.varies:
            quant = _quant(call)
            net.spend(x.shape)
            steps = np.rint(x.numbers().astype(np.float32) / quant.scale.astype(np.float32))
            return net.plain(np.clip(steps + quant.zero, low, high).astype(dtype))
        require(x.floating, f"it takes floats, not {x.dtype}")
        scale, zero = _per_tensor(call)

        def stored(end: float) -> int:
            return int(np.clip(np.rint(np.float32(end) / np.float32(scale)) + zero, low, high))

        source, ends = call.node.input[0], (-INF, INF)
        if self._is(source, *_CLIPS) and self._only_quantized(source):
            clip = self._calls[source]
            ends = (
                (0, INF)
                if clip.node.op_type == "Relu"
                else (clip.number("min", 1, -INF), clip.number("max", 2, INF))
            )
            source = clip.node.input[0]
        fused = self._integer_layer(source) if self._only_quantized(source) and dtype != "int16" else None
        before = net.builder.tensors[x.emit()]
        pre = before.pre_activation or x.emit()
        if fused is None:
            tensor = net.builder.quantize(x.emit(), scale, zero, dtype)
        else:
            sums, bias, unit = fused
            pre = sums.emit()
            tensor = net.builder.requantize(
                pre,
                layers.vector(bias) if bias else None,
                unit / np.float32(scale),
                rounding="float32",
                zero=zero,
                low=stored(ends[0]),
                high=stored(ends[1]),
                dtype=dtype,
            )
        out = net.derive([x], x.shape, x.batch, lambda: tensor, dtype=dtype)

        bounds = before.bounds if self._only_quantized(call.node.input[0]) else None
        if bounds is None and zero == low and self._is(source, *_MAY_FOLD_RELU):
            bounds = (0, INF)
        if bounds is not None and not self._is_final(call.node.output[0]):
            functions.mark(out, (stored(bounds[0]), stored(bounds[1])), pre)
        # So that a sigmoid inside a quantised SiLU stops counting as an activation, too.
        curves = {root: Curve(curve.points, curve.inner | {out.emit()}) for root, curve in x.curves.items()}
        return replace(out, curves=curves)

    def _is_final(self, name: str) -> bool:
        return any(
            one.op_type == DEQUANTIZE and one.output[0] in self._outputs
            for one in self._readers.get(name, [])
        )

    def _integer_layer(self, name: str) -> tuple[Value, Value | None, Array] | None:
        """The sums, the bias and the size of the sums' step, if the tensor is an integer layer's result."""
        call: Any = self._calls.get(name)
        bias = None
        if self._is(name, "Add"):
            side = int(self._is(call.node.input[1], "MatMul"))
            name, bias = call.node.input[side], call[1 - side]
            if not self._is(name, "MatMul") or not self._only_quantized(name):
                return None
            call = self._calls[name]
        if not self._is(name, *_LINEAR) or not self._is(call.node.input[0], DEQUANTIZE):
            return None
        feed, weight, bias = self._calls[call.node.input[0]], call[1], bias or call.optional(2)
        usual = call.get("alpha", 1) == call.get("beta", 1) == 1 and not call.get("transA")
        if not (usual and feed[0].varies and "int8" in feed[0].dtype) or feed.node.output[0] in self._outputs:
            return None
        if call.node.op_type != "Conv":
            if weight.rank != 2:
                return None
            weight = weight if call.get("transB") else movement.swap(weight)
        (scale, zero), scales = _per_tensor(feed), _channel_scales(weight, ("int8", "uint8"))
        if scales is None:
            return None
        unit = np.float32(scale) * scales
        if bias is not None:
            flat = bias.shape[-1:] == (bias.size,) == unit.shape
            steps = _channel_scales(movement.reshape(bias, [-1]), ("int32",)) if flat else None
            if steps is None or not np.allclose(steps, unit, rtol=1e-4, atol=0):
                return None
        if call.node.op_type == "Conv":
            return operators.conv(replace(call, inputs=[feed[0], weight]), input_zero=zero), bias, unit
        return layers.linear(feed[0], weight, input_zero=zero), bias, unit


def _quant(call: Call) -> Quant:
    """The scale and the zero point, shaped to broadcast against the first input."""
    require(not call.get("block_size"), "quantisation in blocks is not supported")
    x, given = call[0], call.optional(2)
    scale = call[1].numbers().astype(np.float64)
    zero = given.numbers().astype(np.int64) if given else np.zeros((), np.int64)
    require(bool(np.all((scale > 0) & (scale < INF))), "its scale must be positive and finite")
    shape = [1] * x.rank
    if scale.size > 1:
        axis = x.axis(call.get("axis", 1))
        shape[axis] = x.shape[axis]
    return Quant(scale.reshape(shape), zero.reshape(shape if zero.size > 1 else ()))


def _per_tensor(call: Call) -> tuple[float, int]:
    quant = _quant(call)
    require(quant.scale.size == 1, "an activation must have one scale, not one for each channel")
    return quant.scale.item(), quant.zero.item()


def _channel_scales(x: Value, types: Sequence[str]) -> Array | None:
    """One scale for each position on the first axis, if `x` is stored in one of `types` with such scales."""
    weight = x.param and x.net.builder.weights[x.param.weight]
    if not x.param or not weight or weight.quant is None or weight.values.dtype.name not in types:
        return None
    scales = x.param.view(np.broadcast_to(weight.quant.scale, weight.values.shape)).reshape(x.shape[0], -1)
    return scales[:, 0].astype(np.float32) if (scales == scales[:, :1]).all() else None
