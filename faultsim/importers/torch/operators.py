"""torch's operators that compute, and the table of all that are supported."""

from collections.abc import Callable

import numpy as np

from faultsim.base.arrays import Array
from faultsim.graph.builder import require
from faultsim.importers.lowering import activations, arithmetic, indexing, layers, movement, windows
from faultsim.importers.lowering.arithmetic import binary, unary
from faultsim.importers.lowering.values import MixesPatterns, Value
from faultsim.importers.torch.views import JOINS, VIEWS, Call, Operator


def _window(call: Call, kernel: list[int], strides: list[int]) -> windows.Window:
    rank = len(kernel)
    padding = call["padding"]
    pads = [0] * rank if isinstance(padding, str) else call.each("padding", rank, [0])
    window = windows.Window(
        kernel, call.each("stride", rank, strides), call.each("dilation", rank, [1]), pads * 2
    )
    return window.same(call.x.shape[2:]) if padding == "same" else window


def _conv(call: Call) -> Value:
    weight = call["weight"]
    bias = call["bias"]
    groups = call["groups"]
    require(call.x.rank == weight.rank, f"its input {call.x.shape} has no batch axis")
    window = _window(call, list(weight.shape[2:]), [1])
    if call.get("transposed", "output_padding" in call.arguments):
        extra = call.each("output_padding", weight.rank - 2, [0])
        return windows.conv_transpose(call.x, weight, bias, window, groups=groups, extra=extra)
    return windows.conv(call.x, weight, bias, window, groups=groups)


def _pool(fn: str, rank: int) -> Operator:
    def lower(call: Call) -> Value:
        require(call.get("divisor_override") is None, "divisor_override is not supported")
        kernel = call.each("kernel_size", rank)
        x = call.x
        window = _window(call, kernel, kernel)
        if x.rank == rank + 1:  # torch reads this as [C, ...], which is [N, 1, ...] with a batch
            x = movement.unsqueeze(x, [1])
        counted = bool(call.get("count_include_pad"))
        out = windows.pool(x, fn, window, ceil_mode=call["ceil_mode"], count_pads=counted)
        return movement.reshape(out, call.shape)

    return lower


def _adaptive_pool(fn: str, rank: int) -> Operator:
    return lambda call: windows.adaptive_pool(call.x, fn, call.shape[-rank:])


def _upsample(mode: str) -> Operator:
    def lower(call: Call) -> Value:
        x = call.x
        listed = [call.get(name) for name in ("scales", "scales_h", "scales_w") if name in call.arguments]
        factors = call.get("scale_factors") or listed or [None] * (x.rank - 2)
        for axis, factor in enumerate(factors, 2):
            size = x.shape[axis]
            length = call.shape[axis]
            places: Array = np.arange(length, dtype=np.float32)
            step = np.float32(1 / factor if factor else size / length)
            if length == size and mode != "nearest-exact":
                continue
            if mode in ("nearest", "nearest-exact"):
                offset = 0.5 if mode == "nearest-exact" else 0.0
                places = np.floor((places + offset) * step)
            elif call["align_corners"]:
                places = places * (size - 1) / max(length - 1, 1)
            else:
                places = (places + 0.5) * step - 0.5
            cubic = mode == "cubic"
            x = windows.resample_cubic(x, axis, places, -0.75) if cubic else windows.resample(x, axis, places)
        return x

    return lower


def _batch_norm(call: Call) -> Value:
    if call.get("training"):
        raise MixesPatterns("it normalises by the statistics of the batch, so it mixes patterns")
    ones = np.ones(call.x.shape[1], np.float32)
    scale = call.get("weight", call.net.plain(ones))
    bias = call.get("bias", call.net.plain(0 * ones))
    return layers.batch_norm(call.x, scale, bias, call["running_mean"], call["running_var"], eps=call["eps"])


def _instance_norm(call: Call) -> Value:
    if not call["use_input_stats"]:
        return _batch_norm(call)
    return layers.group_norm(call.x, call.x.shape[1], call["weight"], call["bias"], eps=call["eps"])


def _layer_norm(call: Call) -> Value:
    normal = layers.normalize(call.x, -len(call["normalized_shape"]), eps=call["eps"])
    return layers.affine(normal, call["weight"], call["bias"])


def _rms_norm(call: Call) -> Value:
    eps = call.get("eps", float(np.finfo(np.float32).eps))
    return layers.rms_norm(call.x, range(-len(call["normalized_shape"]), 0), call["weight"], eps=eps)


def _attention(call: Call) -> Value:
    require(not call["dropout_p"], "its dropout is random in evaluation too")
    query = call["query"]
    key = call["key"]
    value = call["value"]
    return layers.attention(
        query, key, value, call["attn_mask"], causal=call["is_causal"], scale=call["scale"]
    )


def _scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else binary(x, factor, "mul")


def _add_product(call: Call) -> Value:
    addend, left, right = list(call.arguments.values())[:3]
    product = _scaled(layers.matmul(left, right), call["alpha"])
    return binary(product, _scaled(addend, call["beta"]), "add") if call["beta"] else product


def _sum(fn: str, *, reverse: bool = False) -> Operator:
    def lower(call: Call) -> Value:
        left, right = (call.value("other"), call.x) if reverse else (call.x, call.value("other"))
        return binary(_real(call, left), _scaled(_real(call, right), call["alpha"]), fn)

    return lower


def _real(call: Call, x: Value) -> Value:
    """An operand, cast as torch does when it meets a float."""
    return x if x.floating else arithmetic.cast(x, call.outputs[0].dtype)


def _combination(fn: str) -> Operator:
    def lower(call: Call) -> Value:
        require(call.get("rounding_mode") is None, "division with rounding is not supported")
        left, right = (_real(call, call.value(name)) for name in list(call.arguments)[:2])
        return binary(left, right, fn)

    return lower


def _axes(call: Call) -> list[int]:
    return [int(axis) for axis in np.ravel(call.get("dim", []))]


def _reduction(fn: str) -> Callable[[Call], Value]:
    def lower(call: Call) -> Value:
        if "other" in call.arguments:
            return binary(call.x, call["other"], fn)
        return arithmetic.reduce(_real(call, call.x), fn, _axes(call), keepdims=call.get("keepdim", False))

    return lower


def _extreme_place(call: Call, *, least: bool) -> Value:
    x = unary(arithmetic.cast(call.x, "float32"), "neg") if least else call.x
    axis = call.get("dim")
    if axis is None:
        x = movement.reshape(x, [-1])
    return movement.reshape(indexing.largest_place(x, axis or 0, keepdims=False), call.shape)


def _variance(call: Call) -> Value:
    x = call.x
    axes = _axes(call)
    centred = binary(x, arithmetic.reduce(x, "mean", axes, keepdims=True), "sub")
    total = arithmetic.reduce(
        binary(centred, centred, "mul"), "sum", axes, keepdims=call.get("keepdim", False)
    )
    return binary(total, x.size // total.size - call.get("correction", call.get("unbiased", 1)), "div")


def _clamp(call: Call) -> Value:
    x = call.x
    low = call.get("min")
    high = call.get("max")
    if not isinstance(low, Value) and not isinstance(high, Value):
        return arithmetic.clip(x, low, high)
    x = x if low is None else binary(x, low, "max")
    return x if high is None else binary(x, high, "min")


def _softplus(call: Call) -> Value:
    require(call["threshold"] >= 15, "a softplus that turns linear before 15 is not supported")
    return _scaled(unary(_scaled(call.x, call["beta"]), "softplus"), 1 / call["beta"])


def _elu(call: Call) -> Value:
    require(call["input_scale"] == 1, "an input scale is not supported")
    return unary(call.x, "elu", call["alpha"], call["scale"])


def _rrelu(call: Call) -> Value:
    require(not call["training"], "it is random in evaluation too: pass training=self.training")
    return unary(call.x, "leaky_relu", (call["lower"] + call["upper"]) / 2)


def _round(call: Call) -> Value:
    factor = 10.0 ** call.get("decimals", 0)
    return _scaled(unary(_scaled(call.x, factor), "round"), 1 / factor)


def _function(fn: str) -> Operator:
    return lambda call: unary(_real(call, call.x), fn)


def _comparison(relation: str) -> Operator:
    return lambda call: arithmetic.compare(call.x, call["other"], relation)


_FUNCTIONS = (
    "abs",
    "cos",
    "erf",
    "exp",
    "floor",
    "log",
    "neg",
    "sigmoid",
    "sign",
    "silu",
    "sin",
    "sqrt",
    "tanh",
)
_CONVOLUTIONS = ("conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d", "convolution")
_POOLS = [(kind, fn, rank) for kind, fn in (("max", "max"), ("avg", "mean")) for rank in (1, 2, 3)]

OPERATORS: dict[str, Operator] = {
    **VIEWS,
    **JOINS,
    **{name: _function(name) for name in _FUNCTIONS},
    **{name: _comparison(name) for name in ("eq", "ge", "gt", "le", "lt", "ne")},
    **{name: _combination(name) for name in ("div", "mul", "pow")},
    **{name: _reduction(name.removeprefix("a")) for name in ("amax", "amin", "max", "mean", "min", "sum")},
    **{f"{kind}_pool{rank}d": _pool(fn, rank) for kind, fn, rank in _POOLS},
    **{f"adaptive_{kind}_pool{rank}d": _adaptive_pool(fn, rank) for kind, fn, rank in _POOLS},
    **{f"max_pool{rank}d_with_indices": _pool("max", rank) for rank in (1, 2)},
    **{f"upsample_nearest{rank}d": _upsample("nearest") for rank in (1, 2)},
    **{f"upsample_nearest_exact{rank}d": _upsample("nearest-exact") for rank in (1, 2)},
    **dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d"), _upsample("linear")),
    **dict.fromkeys(_CONVOLUTIONS, _conv),
    **dict.fromkeys(("addmm", "baddbmm"), _add_product),
    **dict.fromkeys(("bmm", "matmul", "mm", "mv"), lambda c: layers.matmul(*list(c.arguments.values())[:2])),
    **dict.fromkeys(("clamp", "clamp_max", "clamp_min"), _clamp),
    **dict.fromkeys(("bitwise_not", "logical_not"), lambda c: arithmetic.invert(c.x)),
    **dict.fromkeys(("bitwise_and", "logical_and", "minimum"), _combination("min")),
    **dict.fromkeys(("bitwise_or", "logical_or", "maximum"), _combination("max")),
    "add": _sum("add"),
    "all": _reduction("min"),
    "any": _reduction("max"),
    "argmax": lambda c: _extreme_place(c, least=False),
    "argmin": lambda c: _extreme_place(c, least=True),
    "batch_norm": _batch_norm,
    "ceil": lambda c: arithmetic.ceil(c.x),
    "celu": lambda c: activations.celu(c.x, c["alpha"]),
    "cumsum": lambda c: arithmetic.cumulative_sum(_real(c, c.x), c["dim"]),
    "elu": _elu,
    "expm1": lambda c: binary(unary(c.x, "exp"), 1.0, "sub"),
    "gelu": lambda c: unary(c.x, "gelu_tanh" if c["approximate"] == "tanh" else "gelu"),
    "glu": lambda call: activations.glu(call.x, call["dim"]),
    "group_norm": lambda c: layers.group_norm(c.x, c["num_groups"], c["weight"], c["bias"], eps=c["eps"]),
    "hardshrink": lambda c: activations.shrink(c.x, c["lambd"], 0.0),
    "hardsigmoid": lambda c: unary(c.x, "hard_sigmoid", 1 / 6, 0.5),
    "hardswish": _function("hard_swish"),
    "hardtanh": lambda c: arithmetic.clip(c.x, c["min_val"], c["max_val"]),
    "instance_norm": _instance_norm,
    "isnan": lambda c: arithmetic.is_nan(c.x),
    "layer_norm": _layer_norm,
    "leaky_relu": lambda c: unary(c.x, "leaky_relu", c["negative_slope"]),
    "linalg_vector_norm": lambda c: arithmetic.norm(c.x, c["ord"], _axes(c), keepdims=c["keepdim"]),
    "linear": lambda c: layers.linear(c.x, c["weight"], c["bias"]),
    "log1p": lambda c: unary(binary(c.x, 1.0, "add"), "log"),
    "log_sigmoid": lambda c: activations.log_sigmoid(c.x),
    "log_softmax": lambda c: arithmetic.softmax(c.x, c["dim"], log=True),
    "logsumexp": lambda c: arithmetic.log_sum_exp(c.x, _axes(c), keepdims=c["keepdim"]),
    "masked_fill": lambda c: arithmetic.where(c["mask"], c.value("value"), c.x),
    "mish": lambda c: activations.mish(c.x),
    "prelu": lambda c: activations.prelu(c.x, layers.per_channel(c["weight"], c.x)),
    "reciprocal": lambda c: binary(1.0, c.x, "div"),
    "relu": lambda c: arithmetic.clip(c.x, 0.0, None),
    "rms_norm": _rms_norm,
    "round": _round,
    "rrelu": _rrelu,
    "rsqrt": lambda c: binary(1.0, unary(c.x, "sqrt"), "div"),
    "rsub": _sum("sub", reverse=True),
    "scaled_dot_product_attention": _attention,
    "softmax": lambda c: arithmetic.softmax(c.x, c["dim"]),
    "softplus": _softplus,
    "softshrink": lambda c: activations.shrink(c.x, c["lambd"], c["lambd"]),
    "std": lambda c: unary(_variance(c), "sqrt"),
    "sub": _sum("sub"),
    "threshold": lambda c: activations.threshold(c.x, c["threshold"], c["value"]),
    "upsample_bicubic2d": _upsample("cubic"),
    "var": _variance,
    "var_mean": lambda c: [_variance(c), _reduction("mean")(c)],
    "where": lambda c: arithmetic.where(c["condition"], c.value("self"), c.value("other")),
}
