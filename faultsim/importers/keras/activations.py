"""Keras's activation functions, fused into a layer or as layers of their own."""

from collections.abc import Callable
from dataclasses import replace

from faultsim.graph.builder import INF, require
from faultsim.importers.keras.call import Call
from faultsim.importers.keras.toolkits import is_builtin
from faultsim.importers.lowering import activations, movement
from faultsim.importers.lowering.activations import marked
from faultsim.importers.lowering.arithmetic import binary, invert, reduce, softmax, unary
from faultsim.importers.lowering.values import Value

_UNARY = {
    "relu": ("clip", 0.0, INF),
    "relu6": ("clip", 0.0, 6.0),
    "hard_tanh": ("clip", -1.0, 1.0),
    "leaky_relu": ("leaky_relu", 0.2, 0.0),
    "elu": ("elu", 1.0, 1.0),
    "celu": ("elu", 1.0, 1.0),
    "selu": ("elu", *activations.SELU),
    "sigmoid": ("sigmoid", 0.0, 0.0),
    "sparse_sigmoid": ("hard_sigmoid", 0.5, 0.5),
    "tanh": ("tanh", 0.0, 0.0),
    "softplus": ("softplus", 0.0, 0.0),
    "gelu": ("gelu", 0.0, 0.0),
    "silu": ("silu", 0.0, 0.0),
    "swish": ("silu", 0.0, 0.0),
    "hard_silu": ("hard_swish", 0.0, 0.0),
    "hard_swish": ("hard_swish", 0.0, 0.0),
    "exponential": ("exp", 0.0, 0.0),
}


def activate(call: Call, x: Value, option: str = "activation") -> Value:
    """Apply an option of the layer's that is the name of a function, a function, or a layer."""
    stated = call.config.get(option) or "linear"
    if isinstance(stated, dict):
        kind = stated["class_name"]
        config = stated["config"]
        known = is_builtin(stated) and (kind == "function" or kind in LAYERS)
        require(
            known, f"the activation {str(config if kind == 'function' else kind)[:80]!r} is not supported"
        )
        if kind != "function":
            return LAYERS[kind](replace(call, config=config, inputs=[x], masks=[None]))
        # Here the function of keras.ops differs from that of keras.activations.
        if config == "gelu" and "ops" in stated.get("module", "") and call.writer.major >= 3:
            return unary(x, "gelu_tanh")
        stated = config
    if stated == "hard_sigmoid":
        return unary(x, "hard_sigmoid", 1 / 6 if call.writer.major >= 3 else 0.2, 0.5)
    if stated in _UNARY:
        return unary(x, *_UNARY[stated])
    require(stated in _FUNCTIONS, f"the activation {stated[:80]!r} is not supported")
    return _FUNCTIONS[stated](x)


def _squareplus(x: Value) -> Value:
    root = unary(binary(binary(x, x, "mul"), 4, "add"), "sqrt")
    return marked(binary(binary(x, root, "add"), 0.5, "mul"), x, 0)


def _sparse_plus(x: Value) -> Value:
    """0 up to -1, then a parabola, and x from 1 on."""
    ramp = unary(x, "hard_sigmoid", 0.5, 0.5)
    beyond = binary(binary(x, 1, "sub"), 0, "max")
    return marked(binary(binary(ramp, ramp, "mul"), beyond, "add"), x, 0)


def _sparsemax(x: Value) -> Value:
    """The threshold is the largest of (sum - 1) / count over the k highest scores, for any k."""
    row = movement.unsqueeze(x, [-2])
    among = invert(binary(movement.unsqueeze(x, [-1]), row, "greater"))
    total = reduce(binary(row, among, "mask"), "sum", [-1], keepdims=False)
    count = reduce(among, "sum", [-1], keepdims=False)
    edge = reduce(binary(binary(total, 1, "sub"), count, "div"), "max", [-1], keepdims=True)
    return binary(binary(x, edge, "sub"), 0, "max")


def _relu(call: Call) -> Value:
    x = call.x
    top = INF if call.config.get("max_value") is None else call.number("max_value")
    slope = call.number("negative_slope")
    edge = call.number("threshold")
    if edge:
        out = binary(x, binary(x, edge, "greater"), "mask")
        out = out if top == INF else unary(out, "clip", 0, top)
        if slope:
            below = binary(binary(x, edge, "sub"), 0, "min")
            out = binary(out, binary(below, slope, "mul"), "add")
        return marked(out, x, -INF if slope else min(edge, 0), top)
    if not slope:
        return unary(x, "clip", 0, top)
    out = unary(x, "leaky_relu", slope)
    return out if top == INF else marked(unary(out, "clip", -INF, top), x, high=top)


def _leaky_relu(call: Call) -> Value:
    return unary(call.x, "leaky_relu", call.number("negative_slope", call.number("alpha", 0.3)))


def _prelu(call: Call) -> Value:
    found = call.load([], ["alpha"], [""])
    if "alpha" in found:
        return activations.prelu(call.x, found["alpha"])
    # As another layer's activation it has no weights until the model first runs, and then starts at 0.
    require(
        call.config["alpha_initializer"]["class_name"] == "Zeros", "the file lacks the slopes of its PReLU"
    )
    return unary(call.x, "clip", 0, INF)


def _softmax(call: Call) -> Value:
    axes = call.axes()
    require(bool(axes), "it has no axis")
    require(not any(call.masks), "a mask on its input is not supported: use Activation('softmax')")
    if len(axes) == 1:
        return softmax(call.x, axes[0])
    powers = unary(binary(call.x, reduce(call.x, "max", axes, keepdims=True), "sub"), "exp")
    return binary(powers, reduce(powers, "sum", axes, keepdims=True), "div")


_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "glu": activations.glu,
    "hard_shrink": lambda x: activations.shrink(x, 0.5, 0),
    "linear": lambda x: x,
    "log_sigmoid": activations.log_sigmoid,
    "log_softmax": lambda x: softmax(x, -1, log=True),
    "mish": activations.mish,
    "soft_shrink": lambda x: marked(binary(x, unary(x, "clip", -0.5, 0.5), "sub"), x),
    "softmax": lambda x: softmax(x, -1),
    "softsign": activations.softsign,
    "sparse_plus": _sparse_plus,
    "sparsemax": _sparsemax,
    "squareplus": _squareplus,
    "tanh_shrink": lambda x: marked(binary(x, unary(x, "tanh"), "sub"), x),
}
LAYERS: dict[str, Callable[[Call], Value]] = {
    "Activation": lambda call: activate(call, call.x),
    "ELU": lambda call: unary(call.x, "elu", call.number("alpha", 1), 1),
    "LeakyReLU": _leaky_relu,
    "PReLU": _prelu,
    "ReLU": _relu,
    "Softmax": _softmax,
    "ThresholdedReLU": lambda call: _relu(replace(call, config={"threshold": call.number("theta", 1)})),
}
