"""Keras's activation functions, fused into a layer or as layers of their own."""

import math
from typing import Any

from faultsim.graph.builder import require
from faultsim.importers.channels_last import ChannelsLastBuilder, Value
from faultsim.importers.keras.call import Call

INF = math.inf

_UNARY = {
    "relu": ("clip", 0.0, INF),
    "relu6": ("clip", 0.0, 6.0),
    "hard_tanh": ("clip", -1.0, 1.0),
    "leaky_relu": ("leaky_relu", 0.2, 0.0),
    "elu": ("elu", 1.0, 1.0),
    "selu": ("elu", 1.6732632423543772, 1.0507009873554805),
    "sigmoid": ("sigmoid", 0.0, 0.0),
    "tanh": ("tanh", 0.0, 0.0),
    "softplus": ("softplus", 0.0, 0.0),
    "gelu": ("gelu", 0.0, 0.0),
    "silu": ("silu", 0.0, 0.0),
    "swish": ("silu", 0.0, 0.0),
    "hard_silu": ("hard_swish", 0.0, 0.0),
    "hard_swish": ("hard_swish", 0.0, 0.0),
    "exponential": ("exp", 0.0, 0.0),
}


def activate(call: Call, x: Value) -> Value:
    """Apply the layer's `activation` option."""
    builder, name = call.builder, call.config.get("activation") or "linear"
    if isinstance(name, dict):
        name = f"{name.get('class_name')} {name.get('config')}"
    if name == "linear":
        return x
    if name in ("softmax", "log_softmax"):
        return Value(builder.softmax(builder.plain(x), log=name == "log_softmax"))
    if name == "hard_sigmoid":
        return builder.applied(x, name, 1 / 6 if call.version >= 3 else 0.2, 0.5)
    if name == "softsign":
        divisor = builder.combine(builder.applied(x, "abs"), builder.fixed(1), "add")
        return _marked(builder, builder.combine(x, divisor, "div"), (-1, 1), x)
    if name == "mish":
        gate = builder.applied(builder.applied(x, "softplus"), "tanh")
        return _marked(builder, builder.combine(x, gate, "mul"), (-0.309, INF), x)
    require(name in _UNARY, f"the activation {name[:80]!r} is not supported")
    return builder.applied(x, *_UNARY[name])


def relu(call: Call) -> Value:
    builder, config = call.builder, call.config
    top = INF if config.get("max_value") is None else _number(config["max_value"])
    slope = _number(config.get("negative_slope", 0))
    require(not _number(config.get("threshold", 0)), "a threshold is not supported")
    if not slope:
        return builder.applied(call.x, "clip", 0, top)
    out = builder.applied(call.x, "leaky_relu", slope)
    return (
        out if top == INF else _marked(builder, builder.applied(out, "clip", -INF, top), (-INF, top), call.x)
    )


def leaky_relu(call: Call) -> Value:
    slope = call.config.get("negative_slope", call.config.get("alpha", 0.3))
    return call.builder.applied(call.x, "leaky_relu", _number(slope))


def elu(call: Call) -> Value:
    return call.builder.applied(call.x, "elu", _number(call.config.get("alpha", 1)), 1)


def prelu(call: Call) -> Value:
    builder = call.builder
    slopes = builder.stored(builder.param(*call.weights({"alpha": True})["alpha"]))
    return builder.prelu(call.x, slopes)


def softmax(call: Call) -> Value:
    axes = call.axes()
    require(len(axes) == 1, "a softmax over several axes is not supported")
    return Value(call.builder.softmax(call.builder.plain(call.x), axes[0]))


def _marked(builder: ChannelsLastBuilder, out: Value, bounds: tuple[float, float], x: Value) -> Value:
    builder.mark_activation(out.tensor, bounds, x.tensor)
    return out


def _number(value: Any) -> float:
    """Keras writes some numbers as wrapped numpy scalars."""
    if isinstance(value, dict):
        value = value.get("config", value)["value"]
    return float(value)
