"""The part of convolutions, dense layers, pools and reductions that floats and integers share."""

import math
from collections.abc import Sequence

import tflite

from faultsim.base.arrays import Shape
from faultsim.graph import Param
from faultsim.graph.builder import require
from faultsim.importers.channels_last import Value, same_pads
from faultsim.importers.tflite.flatbuffer import enum_names
from faultsim.importers.tflite.step import Step, unbatched

CLIPS = {"RELU": (0.0, math.inf), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}
_FUSED = enum_names(tflite.ActivationFunctionType)


def fused_clip(step: Step) -> tuple[float, float] | None:
    """The range of the operator's fused activation, in real numbers."""
    name = _FUSED.get(step.options.FusedActivationFunction()) if step.operator.options else "NONE"
    require(name == "NONE" or name in CLIPS, f"the fused activation {name} is not supported")
    return CLIPS.get(name or "")


def conv(step: Step, bias: Param | None) -> Value:
    builder, options = step.builder, step.options
    weight = step.kernel(axes=(3, 0, 1, 2) if step.operator.kind == "DEPTHWISE_CONV_2D" else (0, 3, 1, 2))
    x = builder.image(step.x)
    strides = options.StrideH(), options.StrideW()
    dilations = options.DilationHFactor(), options.DilationWFactor()
    out = builder.conv(
        x,
        weight,
        bias,
        strides=strides,
        pads=_pads(step, x, weight.shape[2:], strides, dilations),
        dilations=dilations,
        groups=builder.shape(x)[0] // weight.shape[1],
        input_zero=step.input(0).zero,
    )
    return Value(out, moved=True)


def dense(step: Step, bias: Param | None) -> Value:
    builder, weight = step.builder, step.kernel()
    require(
        not (step.operator.options and step.options.WeightsFormat()), "shuffled weights are not supported"
    )
    x, rows = builder.plain(step.x), (*unbatched(step.output.shape)[:-1], weight.shape[-1])
    x = x if builder.shape(x) == rows else builder.file_value(builder.reshape(x, rows)).tensor
    return Value(builder.dense(x, weight, bias, input_zero=step.input(0).zero))


def pool(step: Step) -> Value:
    options, x = step.options, step.builder.image(step.x)
    kernel, strides = (options.FilterHeight(), options.FilterWidth()), (options.StrideH(), options.StrideW())
    fn = "max" if step.operator.kind == "MAX_POOL_2D" else "mean"
    pads = _pads(step, x, kernel, strides, (1, 1))
    return Value(step.builder.pool(x, fn, kernel, strides=strides, pads=pads), moved=True)


def reduction(step: Step, fn: str) -> Value:
    axes = [step.axis(axis) for axis in step.whole_numbers(1).ravel()]
    return step.builder.reduced(step.x, fn, axes, keepdims=step.options.KeepDims())


def _pads(
    step: Step, x: str, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Shape | None:
    same = step.options.Padding() == tflite.Padding.SAME
    return same_pads(step.builder.shape(x), kernel, strides, dilations) if same else None
