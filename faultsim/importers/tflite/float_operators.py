"""Operators whose result is a float."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from faultsim.graph import Param
from faultsim.graph.builder import require
from faultsim.importers.channels_last import Value
from faultsim.importers.tflite import layers
from faultsim.importers.tflite.step import Step


def _activated(step: Step, value: Value) -> Value:
    clip = layers.fused_clip(step)
    return value if clip is None else step.builder.applied(value, "clip", *clip)


def _linear(products: Callable[[Step, Param | None], Value], step: Step) -> Value:
    require(not step.has(2) or not step.input(2).integer, "its bias must be a float")
    return _activated(step, products(step, step.param(2) if step.has(2) else None))


def _unary(fn: str, a: float, b: float, step: Step) -> Value:
    return step.builder.applied(step.x, fn, a, b)


def _binary(fn: str, step: Step) -> Value:
    require(step.input(0).dtype == step.input(1).dtype, "its inputs differ in type")
    out = step.builder.combine(step.x, step.value(1), fn)
    return _activated(step, out) if fn in ("add", "sub", "mul", "div") else out


def _squared_difference(step: Step) -> Value:
    difference = step.builder.combine(step.x, step.value(1), "sub")
    return step.builder.combine(difference, difference, "mul")


def _rsqrt(step: Step) -> Value:
    return step.builder.combine(step.builder.fixed(1), step.builder.applied(step.x, "sqrt"), "div")


def _softmax(step: Step) -> Value:
    builder, x = step.builder, step.x
    if step.options.Beta() != 1:
        x = builder.combine(x, builder.fixed(step.options.Beta()), "mul")
    return Value(builder.softmax(builder.plain(x)))


def _gelu(step: Step) -> Value:
    return step.builder.applied(
        step.x, "gelu_tanh" if step.operator.options and step.options.Approximate() else "gelu"
    )


def _dequantize(step: Step) -> Value:
    source = step.input(0)
    return replace(step.x, tensor=step.builder.dequantize(step.x.tensor, source.scale, source.zero))


_UNARY = {
    "LOGISTIC": "sigmoid",
    "TANH": "tanh",
    "HARD_SWISH": "hard_swish",
    **{fn.upper(): fn for fn in ("abs", "neg", "exp", "log", "sqrt")},
}
_BINARY = {"ADD": "add", "SUB": "sub", "MUL": "mul", "DIV": "div", "MAXIMUM": "max", "MINIMUM": "min"}
_REDUCTIONS = {"MEAN": "mean", "SUM": "sum", "REDUCE_MAX": "max"}

FLOAT_OPERATORS: dict[str, Callable[[Step], Value]] = {
    "CONV_2D": partial(_linear, layers.conv),
    "DEPTHWISE_CONV_2D": partial(_linear, layers.conv),
    "FULLY_CONNECTED": partial(_linear, layers.dense),
    **dict.fromkeys(("MAX_POOL_2D", "AVERAGE_POOL_2D"), lambda step: _activated(step, layers.pool(step))),
    **{kind: partial(layers.reduction, fn=fn) for kind, fn in _REDUCTIONS.items()},
    **{kind: partial(_binary, fn) for kind, fn in _BINARY.items()},
    **{kind: partial(_unary, fn, 0, 0) for kind, fn in _UNARY.items()},
    **{kind: partial(_unary, "clip", *clip) for kind, clip in layers.CLIPS.items()},
    "ELU": partial(_unary, "elu", 1, 1),
    "LEAKY_RELU": lambda step: _unary("leaky_relu", step.options.Alpha(), 0, step),
    "PRELU": lambda step: step.builder.prelu(step.x, step.value(1)),
    "GELU": _gelu,
    "SQUARED_DIFFERENCE": _squared_difference,
    "RSQRT": _rsqrt,
    "SOFTMAX": _softmax,
    "LOG_SOFTMAX": lambda step: Value(step.builder.softmax(step.builder.plain(step.x), log=True)),
    "DEQUANTIZE": _dequantize,
}
