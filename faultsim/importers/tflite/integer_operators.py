"""Operators whose result is an 8-bit integer, with the roundings of LiteRT's reference kernels.

Which steps are float32, and where a product is rounded once or twice, differs from kernel to kernel.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from faultsim.base import dtypes
from faultsim.base.arrays import Array
from faultsim.engines.fixed_point import split_multiplier
from faultsim.graph import Param
from faultsim.graph.builder import require
from faultsim.importers.channels_last import Value
from faultsim.importers.tflite import layers
from faultsim.importers.tflite.flatbuffer import FileTensor
from faultsim.importers.tflite.step import Step

_Clip = tuple[float, float] | None
_F32 = np.float32


def _range(tensor: FileTensor, clip: _Clip) -> tuple[int, int]:
    """The stored values that an activation's range leaves."""
    low, high = dtypes.integer_range(tensor.dtype)
    if clip is None:
        return low, high
    with np.errstate(over="ignore"):
        steps = (np.array(clip, _F32) / _F32(tensor.scale)).astype(np.float64)
    ends = np.clip(np.trunc(steps + np.copysign(0.5, steps)) + tensor.zero, low, high)
    return int(ends[0]), int(ends[1])


def _rescaled(
    step: Step,
    x: Value,
    multiplier: Array | float,
    *,
    bias: Param | None = None,
    clip: _Clip = None,
    rounding: str = "double",
) -> Value:
    """The operator's result, from integers `x` whose step is `multiplier` of the result's."""
    output = step.output
    low, high = _range(output, clip)
    require(bool(np.all(np.asarray(multiplier) < 2**30)), "its scales are too far apart")
    out = step.builder.requantize(
        x.tensor,
        bias,
        np.asarray(multiplier),
        rounding=rounding,
        zero=output.zero,
        low=low,
        high=high,
        dtype=output.dtype,
    )
    if clip:
        step.builder.mark_activation(out, (low, high), x.tensor)
    return replace(x, tensor=out)


def _offset(step: Step, x: Value, amount: int) -> Param:
    """A bias of `amount` on every channel of `x`."""
    tensor = step.builder.tensors[x.tensor]
    return step.builder.param(None, np.full(tensor.shape[tensor.channel_axis], amount, np.int32))


def _steps(step: Step, position: int) -> Value:
    """An input less its zero point, as floats, which hold such numbers and their products exactly."""
    x = step.value(position)
    return replace(x, tensor=step.builder.dequantize(x.tensor, 1, step.input(position).zero))


def _whole(step: Step, x: Value, dtype: str = "int32", zero: int = 0) -> Value:
    return replace(x, tensor=step.builder.quantize(x.tensor, 1, zero, dtype))


def _linear(products: Callable[[Step, Param | None], Value], rounding: str, step: Step) -> Value:
    sums, x, weight = products(step, None), step.input(0), step.input(1)
    require(not step.has(2) or step.input(2).dtype == "int32", "its bias must be int32")
    scales = weight.scales.astype(np.float64) * x.scale
    rounding = {"tflite-micro": "double", "litert-default": "float32"}.get(step.runtime, rounding)
    bias, clip = step.param(2) if step.has(2) else None, layers.fused_clip(step)
    return _rescaled(step, sums, scales / step.output.scale, bias=bias, clip=clip, rounding=rounding)


def _pool(step: Step) -> Value:
    out, clip = layers.pool(step), layers.fused_clip(step)
    return _rescaled(step, out, 1, bias=_offset(step, out, -step.output.zero), clip=clip) if clip else out


def _add(step: Step) -> Value:
    builder, tensors = step.builder, (step.input(0), step.input(1), step.output)
    require(len({tensor.dtype for tensor in tensors}) == 1, "its inputs and its result differ in type")
    y, zeros, clip = step.value(1), [tensor.zero for tensor in tensors], layers.fused_clip(step)
    if step.operator.kind == "SUB":
        # Mirroring the stored values about the middle of their range negates y and keeps it in range.
        zeros[1] = sum(dtypes.integer_range(step.output.dtype)) - zeros[1]
        y = _whole(step, builder.applied(_steps(step, 1), "neg"), step.output.dtype, zeros[1])
    x, y = builder.aligned([step.x, y])
    low, high = _range(step.output, clip)
    scales = [tensor.scale for tensor in tensors]
    require(max(scales[:2]) < 2**19 * scales[2], "its scales are too far apart")
    out = builder.qadd(x.tensor, y.tensor, scales=scales, zeros=zeros, low=low, high=high)
    builder.mark_activation(out, (low, high) if clip else None)
    return replace(x, tensor=out)


def _mul(step: Step) -> Value:
    products = _whole(step, step.builder.combine(_steps(step, 0), _steps(step, 1), "mul"))
    with np.errstate(over="ignore"):
        multiplier = _F32(step.input(0).scale) * _F32(step.input(1).scale) / _F32(step.output.scale)
    return _rescaled(step, products, float(multiplier), clip=layers.fused_clip(step))


def _mean(step: Step) -> Value:
    """The kernel divides its multiplier by the count, and does not normalise what is left of it."""
    x, sums = step.input(0), layers.reduction(step, "sum")
    count = math.prod(x.shape) // step.builder.tensors[sums.tensor].size
    mantissa, shift = map(int, split_multiplier(np.array(x.scale / step.output.scale)))
    places = min(count.bit_length() - 1, 31 + shift)
    mantissa, shift = (mantissa << places) // count, shift - places
    low, high = dtypes.integer_range("int32")
    bias, multiplier = _offset(step, sums, -x.zero * count), np.array(mantissa * 2.0 ** (max(shift, 0) - 31))
    scaled = step.builder.requantize(
        sums.tensor, bias, multiplier, rounding="single", zero=0, low=low, high=high, dtype="int32"
    )
    return _rescaled(step, replace(sums, tensor=scaled), 2.0 ** min(shift, 0), rounding="float64")


def _clip(clip: _Clip, step: Step) -> Value:
    x = step.input(0)
    with np.errstate(over="ignore"):
        multiplier = float(_F32(x.scale) / _F32(step.output.scale))
    return _rescaled(step, step.x, multiplier, bias=_offset(step, step.x, -x.zero), clip=clip)


def _leaky_relu(step: Step) -> Value:
    builder, output, alpha = step.builder, step.output, step.options.Alpha()
    require(alpha >= 0, "a negative slope is not supported")
    halves = []
    for slope, side in ((1, (0, math.inf)), (alpha, (-math.inf, 0))):
        with np.errstate(over="ignore"):
            multiplier = float(_F32(step.input(0).scale) * _F32(slope) / _F32(output.scale))
        half = _rescaled(step, _whole(step, builder.applied(_steps(step, 0), "clip", *side)), multiplier)
        halves.append(replace(half, tensor=builder.dequantize(half.tensor, 1, output.zero)))
    out = _whole(step, builder.combine(halves[0], halves[1], "add"), output.dtype, output.zero)
    builder.mark_activation(out.tensor, dtypes.integer_range(output.dtype), step.x.tensor)
    return out


def _tabulated(fn: str, bounds: _Clip, step: Step) -> Value:
    """The kernel looks these up in a table that it fills in float32, as here."""
    builder, x, output = step.builder, step.input(0), step.output
    real = builder.unary(builder.dequantize(step.x.tensor, x.scale, x.zero), fn)
    out = builder.quantize(real, output.scale, output.zero, output.dtype, half_even=False)
    builder.mark_activation(out, _range(output, bounds), step.x.tensor)
    return replace(step.x, tensor=out)


def _softmax(step: Step) -> Value:
    output, scale = step.output, step.input(0).scale * step.options.Beta()
    standard = math.isclose(output.scale, 1 / 256, rel_tol=1e-3) and output.zero == _range(output, None)[0]
    require(standard, "its result must run from 0 to 1 in steps of 1/256")
    require(2**-26 < scale < math.inf, f"its scale times beta, {scale:g}, is out of range")
    return Value(step.builder.qsoftmax(step.builder.plain(step.x), scale))


def _quantize(step: Step) -> Value:
    x, output = step.input(0), step.output
    if x.integer and x.scale == output.scale:
        # Spelled as a change of type, a softmax before it is still seen to be the final one.
        return _whole(step, _steps(step, 0), output.dtype, output.zero)
    if x.integer:
        return _rescaled(step, step.x, x.scale / output.scale, bias=_offset(step, step.x, -x.zero))
    out = step.builder.quantize(step.x.tensor, output.scale, output.zero, output.dtype, half_even=False)
    return replace(step.x, tensor=out)


INTEGER_OPERATORS: dict[str, Callable[[Step], Value]] = {
    "CONV_2D": partial(_linear, layers.conv, "double"),
    "DEPTHWISE_CONV_2D": partial(_linear, layers.conv, "double"),
    "FULLY_CONNECTED": partial(_linear, layers.dense, "float64"),
    "MAX_POOL_2D": _pool,
    "AVERAGE_POOL_2D": _pool,
    "ADD": _add,
    "SUB": _add,
    "MUL": _mul,
    "MEAN": _mean,
    "REDUCE_MAX": partial(layers.reduction, fn="max"),
    **{kind: partial(_clip, clip) for kind, clip in layers.CLIPS.items()},
    "LEAKY_RELU": _leaky_relu,
    "LOGISTIC": partial(_tabulated, "sigmoid", (0, 1)),
    "TANH": partial(_tabulated, "tanh", (-1, 1)),
    "SOFTMAX": _softmax,
    "QUANTIZE": _quantize,
}
