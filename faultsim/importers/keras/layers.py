"""One function for each kind of Keras layer, from a call to its output."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from faultsim.base import limits
from faultsim.base.arrays import Array, Shape
from faultsim.graph import Param
from faultsim.graph.builder import require
from faultsim.importers.channels_last import Value, same_pads
from faultsim.importers.keras import activations
from faultsim.importers.keras.activations import activate
from faultsim.importers.keras.call import Call
from faultsim.importers.keras.container import Config

_Stored = tuple[str, Array]


def _dense(call: Call) -> Value:
    builder = call.builder
    (kernel,), bias = _kernels(call, "kernel")
    return activate(call, Value(builder.dense(builder.plain(call.x), _filters(call, kernel), bias)))


def _conv(call: Call) -> Value:
    (kernel,), bias = _kernels(call, "kernel")
    out = _convolve(call, call.image(), _filters(call, kernel), bias, int(call.config.get("groups", 1)))
    return activate(call, Value(out, call.channels_last))


def _depthwise(call: Call) -> Value:
    (kernel,), bias = _kernels(call, "kernel")
    return activate(call, Value(_convolve_channels(call, kernel, bias), call.channels_last))


def _separable(call: Call) -> Value:
    (depthwise, pointwise), bias = _kernels(call, "depthwise_kernel", "pointwise_kernel")
    out = call.builder.conv(_convolve_channels(call, depthwise, None), _filters(call, pointwise), bias)
    return activate(call, Value(out, call.channels_last))


def _kernels(call: Call, *roles: str) -> tuple[list[_Stored], Param | None]:
    weights = call.weights({**dict.fromkeys(roles, True), "bias": call.config.get("use_bias", True)})
    bias = call.builder.param(*weights["bias"]) if "bias" in weights else None
    return [weights[role] for role in roles], bias


def _filters(call: Call, kernel: _Stored) -> Param:
    """[..., in, out] as [out, in, ...]."""
    rank = kernel[1].ndim
    return call.builder.param(*kernel, axes=(rank - 1, rank - 2, *range(rank - 2)))


def _convolve_channels(call: Call, kernel: _Stored, bias: Param | None) -> str:
    *window, channels, multiplier = kernel[1].shape
    axes = (len(window), len(window) + 1, *range(len(window)))
    weight = call.builder.param(*kernel, axes=axes, shape=(channels * multiplier, 1, *window))
    return _convolve(call, call.image(), weight, bias, channels)


def _convolve(call: Call, x: str, weight: Param, bias: Param | None, groups: int) -> str:
    strides, dilations = call.sizes("strides"), call.sizes("dilation_rate")
    pads = _pads(call, x, list(weight.shape[2:]), strides, dilations)
    return call.builder.conv(x, weight, bias, strides=strides, pads=pads, dilations=dilations, groups=groups)


def _pads(call: Call, x: str, kernel: list[int], strides: list[int], dilations: list[int]) -> Shape | None:
    padding = call.config.get("padding", "valid")
    require(padding in ("valid", "same", "causal"), f"unknown padding {padding!r}")
    if padding == "causal":
        return sum(same_pads(call.builder.shape(x), kernel, [1], dilations)), 0
    return same_pads(call.builder.shape(x), kernel, strides, dilations) if padding == "same" else None


def _pool(fn: str, call: Call) -> Value:
    x, kernel = call.image(), call.sizes("pool_size", 2)
    strides = call.sizes("strides") if call.config.get("strides") else kernel
    pads = _pads(call, x, kernel, strides, [1] * len(kernel))
    return Value(call.builder.pool(x, fn, kernel, strides=strides, pads=pads), call.channels_last)


def _global_pool(fn: str, call: Call) -> Value:
    return call.builder.reduced(call.x, fn, call.spatial_axes, keepdims=call.config.get("keepdims", False))


def _batch_norm(call: Call) -> Value:
    builder, config, axes = call.builder, call.config, call.axes()
    last = axes == [len(call.shape) - 1]
    require(last or axes == [0], "only the first or the last axis can be normalised")
    roles = {"gamma": config.get("scale", True), "beta": config.get("center", True)}
    weights = call.weights({**roles, "moving_mean": True, "moving_variance": True})
    ones = np.ones(call.shape[axes[0]], np.float32)
    absent = {"gamma": (None, ones), "beta": (None, 0 * ones)}
    params = [builder.param(*stored) for stored in {**absent, **weights}.values()]
    x = builder.image(call.x) if last else builder.plain(call.x)
    return Value(builder.batchnorm(x, *params, eps=config.get("epsilon", 1e-3)), last and len(call.shape) > 1)


def _layer_norm(call: Call) -> Value:
    builder, config, axes = call.builder, call.config, call.axes()
    require(axes == list(range(axes[0], len(call.shape))), "only the last axes can be normalised")
    require(not config.get("rms_scaling"), "rms_scaling is not supported")
    out = Value(builder.normalize(builder.plain(call.x), axes[0], eps=config.get("epsilon", 1e-3)))
    weights = call.weights({"gamma": config.get("scale", True), "beta": config.get("center", True)})
    for role, stored in weights.items():
        operand = builder.stored(builder.param(*stored, shape=call.shape[axes[0] :]))
        out = builder.combine(out, operand, "mul" if role == "gamma" else "add")
    return out


def _normalization(call: Call) -> Value:
    builder, axes = call.builder, call.axes()
    shape = [size if axis in axes else 1 for axis, size in enumerate(call.shape)]
    if call.config.get("mean") is None:
        weights = call.weights(dict.fromkeys(("mean", "variance", "count"), True))
        mean, variance = (
            builder.stored(builder.param(*weights[r], shape=shape)) for r in ("mean", "variance")
        )
    else:
        given = (_array(call.config[role]) for role in ("mean", "variance"))
        mean, variance = (builder.fixed(one.reshape(shape if one.size > 1 else ())) for one in given)
    deviation = builder.combine(builder.applied(variance, "sqrt"), builder.fixed(1e-7), "max")
    if call.config.get("invert"):
        return builder.combine(builder.combine(call.x, deviation, "mul"), mean, "add")
    return builder.combine(builder.combine(call.x, mean, "sub"), deviation, "div")


def _rescaling(call: Call) -> Value:
    builder = call.builder
    scale, offset = _array(call.config["scale"]), _array(call.config.get("offset", 0))
    require(builder.channels_last or scale.size * offset.size == 1, "per-channel values need channels last")
    out = builder.combine(call.x, builder.fixed(scale), "mul")
    return builder.combine(out, builder.fixed(offset), "add") if offset.any() else out


def _array(value: Any) -> Array:
    return np.asarray(value.get("config", value)["value"] if isinstance(value, dict) else value, np.float32)


def _merge(fn: str, call: Call) -> Value:
    require(len(call.inputs) > 1, "it needs two or more inputs")
    return reduce(lambda x, y: call.builder.combine(x, y, fn), call.inputs)


def _average(call: Call) -> Value:
    return call.builder.combine(_merge("add", call), call.builder.fixed(len(call.inputs)), "div")


def _concatenate(call: Call) -> Value:
    (axis,) = call.axes()
    return call.builder.joined(call.inputs, axis)


def _flatten(call: Call) -> Value:
    # Keras puts the channels last before it flattens.
    x = call.builder.plain(call.x if call.channels_last else Value(call.image(), len(call.shape) > 1))
    return Value(call.builder.reshape(x, (math.prod(call.shape),)))


def _reshape(call: Call) -> Value:
    shape = np.broadcast_to(False, call.shape).reshape(call.config["target_shape"]).shape
    return call.builder.file_value(call.builder.reshape(call.builder.plain(call.x), shape))


def _permute(call: Call) -> Value:
    order = [axis - 1 for axis in call.config["dims"]]
    return call.builder.file_value(call.builder.transpose(call.builder.plain(call.x), order))


def _margins(call: Call, key: str) -> list[tuple[int, int, int]]:
    """For each spatial axis, its position and the option's amounts before and after it."""
    amounts = np.asarray(call.config[key], np.int64).reshape(len(call.spatial_axes), 2)
    require(amounts.min() >= 0, f"the {key} is negative")
    return [(axis, int(pair[0]), int(pair[1])) for axis, pair in zip(call.spatial_axes, amounts, strict=True)]


def _zero_padding(call: Call) -> Value:
    out = call.x
    for axis, before, after in _margins(call, "padding"):
        out = call.builder.padded(out, axis, before, after)
    return out


def _cropping(call: Call) -> Value:
    out = call.x
    for axis, before, after in _margins(call, "cropping"):
        out = call.builder.picked(out, axis, np.arange(before, call.shape[axis] - after))
    return out


def _up_sampling(call: Call) -> Value:
    require(
        call.config.get("interpolation", "nearest") == "nearest", "only nearest interpolation is supported"
    )
    out = call.x
    for axis, times in zip(call.spatial_axes, call.sizes("size", 2), strict=True):
        limits.check(call.shape[axis] * times, limits.ACTIVATION_ELEMENTS, "elements in one activation")
        out = call.builder.picked(out, axis, np.arange(call.shape[axis]).repeat(times))
    return out


def _identity(call: Call) -> Value:
    return call.x


_WINDOWED: dict[str, Callable[[Call], Value]] = {
    "Conv": _conv,
    "DepthwiseConv": _depthwise,
    "SeparableConv": _separable,
    "MaxPooling": partial(_pool, "max"),
    "AveragePooling": partial(_pool, "mean"),
    "GlobalMaxPooling": partial(_global_pool, "max"),
    "GlobalAveragePooling": partial(_global_pool, "mean"),
    "ZeroPadding": _zero_padding,
    "Cropping": _cropping,
    "UpSampling": _up_sampling,
    "SpatialDropout": _identity,
}
_TRAINING_ONLY = (
    *("Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise", "ActivityRegularization", "Identity"),
    *(f"Random{kind}" for kind in ("Flip", "Rotation", "Zoom", "Translation", "Contrast", "Brightness")),
)
_LAYERS: dict[str, Callable[[Call], Value]] = {
    **{f"{kind}{rank}D": lower for kind, lower in _WINDOWED.items() for rank in (1, 2)},
    **dict.fromkeys(_TRAINING_ONLY, _identity),
    "Dense": _dense,
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "Normalization": _normalization,
    "Rescaling": _rescaling,
    "Activation": lambda call: activate(call, call.x),
    "ReLU": activations.relu,
    "LeakyReLU": activations.leaky_relu,
    "PReLU": activations.prelu,
    "ELU": activations.elu,
    "Softmax": activations.softmax,
    "Add": partial(_merge, "add"),
    "Subtract": partial(_merge, "sub"),
    "Multiply": partial(_merge, "mul"),
    "Maximum": partial(_merge, "max"),
    "Minimum": partial(_merge, "min"),
    "Average": _average,
    "Concatenate": _concatenate,
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Permute": _permute,
}
# What Python's operators on tensors are saved as, by Keras 3 and by Keras 2.
_ARITHMETIC = {
    **dict.fromkeys(("Add", "__operators__.add", "math.add"), "add"),
    **dict.fromkeys(("Subtract", "math.subtract"), "sub"),
    **dict.fromkeys(("Multiply", "math.multiply"), "mul"),
    **dict.fromkeys(("Divide", "TrueDivide", "math.divide", "math.truediv"), "div"),
}


def find_lowering(layer: Config, version: int) -> Callable[[Call], Value]:
    kind, config = layer["class_name"], layer["config"]
    # A user's class, or one of Keras 3's operations, may have the name of a layer and do something else.
    own = str(layer.get("module") or "keras").partition(".")[0] in ("keras", "tf_keras", "tensorflow")
    require(own, "it is custom code, which is not in the file")
    if kind == "TFOpLambda" or (version >= 3 and "trainable" not in config):
        function = config.get("function", kind)
        require(function in _ARITHMETIC, f"the operation {function!r} is not supported")
        return partial(_merge, _ARITHMETIC[function])
    require(kind in _LAYERS, "this kind of layer is not supported")
    return _LAYERS[kind]
