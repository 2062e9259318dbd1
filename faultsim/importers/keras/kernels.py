"""The layers that have a kernel, and the pools."""

from functools import partial

from faultsim.base.arrays import Shape
from faultsim.graph.builder import require
from faultsim.importers.keras.activations import activate
from faultsim.importers.keras.call import Call, LayerLowering
from faultsim.importers.keras.config import policy_of
from faultsim.importers.lowering import indexing, layers, movement, windows
from faultsim.importers.lowering.arithmetic import binary, cast, reduce, unary
from faultsim.importers.lowering.values import Value

# A .keras archive has these already added to the kernel.
_LORA = ("lora_kernel_a", "lora_kernel_b")


def _dense(call: Call) -> Value:
    int8 = policy_of(call.config).quantised == "int8"
    weights = _weights(call, "kernel", scaled=int8)
    kernel = _filters(weights["kernel"])
    bias = weights.get("bias")
    _check_fit(call, kernel.shape[0])
    require(
        kernel.rank == 2 and (bias is None or bias.shape == kernel.shape[:1]),
        f"the weights {kernel.shape} and their bias are not those of a dense layer",
    )
    if int8:
        out = layers.affine(_int8_product(call, kernel, weights["kernel_scale"]), None, bias)
    else:
        out = layers.linear(call.x, kernel, bias)
    if _LORA[0] in weights:
        first, second = (_filters(weights[role]) for role in _LORA)
        out = _adapted(call, out, layers.linear(layers.linear(call.x, first), second))
    return activate(call, out)


def _embedding(call: Call) -> Value:
    require(not call.config.get("lora_rank"), "its LoRA weights are not supported: merge them into the table")
    table = call.weights({"embeddings": True})["embeddings"]
    require(table.rank == 2, f"the weights {table.shape} are not those of an embedding")
    return indexing.pick(table, 0, call.x)


def _int8_product(call: Call, kernel: Value, divisor: Value) -> Value:
    """Each input row is rounded to steps of its own largest value. The order of steps is Keras's."""
    x = call.x
    stated = (call.config.get("quantization_config") or {}).get("config", {})
    if rounder := stated.get("activation_quantizer", {"class_name": "AbsMaxQuantizer", "config": {}}):
        require(rounder["class_name"] == "AbsMaxQuantizer", "its input has a custom quantiser")
        ends = rounder["config"].get("value_range", [-127, 127])
        low, high = ends["config"]["value"] if isinstance(ends, dict) else ends
        largest = reduce(unary(x, "abs"), "max", [-1], keepdims=True)
        steps = binary(high, binary(largest, rounder["config"].get("epsilon", 1e-7), "add"), "div")
        x = unary(binary(x, steps, "mul"), "round")
        x = binary(binary(x, low, "max"), high, "min")
        divisor = binary(steps, divisor, "mul")
    return binary(layers.linear(x, kernel), divisor, "div")


def _conv(call: Call) -> Value:
    groups = int(call.config.get("groups", 1))
    weights = _weights(call, "kernel")
    x = call.image()
    kernel = _filters(weights["kernel"])
    if call.writer.major == 1 and x.rank == 3 and kernel.shape[3:] == (1,):  # 1-D, stored as 2-D
        kernel = movement.reshape(kernel, kernel.shape[:3])
    _check_fit(call, kernel.shape[0], kernel.shape[2:])
    out = _convolve(call, x, kernel, weights.get("bias"), groups)
    if _LORA[0] in weights:
        first, second = (_filters(weights[role]) for role in _LORA)
        shares = movement.chunks(x, 1, x.shape[1] // groups)
        narrow = movement.concat([_convolve(call, share, first, None, 1) for share in shares], 1)
        second = movement.unsqueeze(second, range(2, x.rank))
        out = _adapted(call, out, _pointwise(narrow, second, None, groups))
    return activate(call, call.from_image(out))


def _adapted(call: Call, out: Value, change: Value) -> Value:
    rank = call.config["lora_rank"]
    gain = (call.config.get("lora_alpha") or rank) / rank
    return binary(out, binary(change, gain, "mul"), "add")


def _conv_transpose(call: Call) -> Value:
    rank = len(call.spatial_axes)
    weights = _weights(call, "kernel")
    kernel = _filters(weights["kernel"])  # [in, out, ...], as it is stored the other way round
    _check_fit(call, kernel.shape[1], kernel.shape[2:])
    window = windows.Window(kernel.shape[2:], call.sizes("strides"), call.sizes("dilation_rate"), ())
    extra = call.config.get("output_padding")
    extras = extra if isinstance(extra, list) else [extra] * rank
    crops = [_transposed_crops(call, *one) for one in zip(window.reach, window.strides, extras, strict=True)]
    starts, ends = zip(*crops, strict=True)
    window = window._replace(pads=starts + ends)
    out = windows.conv_transpose(
        call.image(), kernel, weights.get("bias"), window, groups=1, extra=[0] * rank
    )
    return activate(call, call.from_image(out))


def _transposed_crops(call: Call, reach: int, stride: int, extra: int | None) -> tuple[int, int]:
    """How much Keras leaves out at each end of the whole result."""
    padding = call.config.get("padding", "valid")
    require(padding in ("valid", "same"), f"unknown padding {padding!r}")
    if padding == "valid":
        return 0, -(max(stride - reach, 0) if extra is None else extra)
    total = reach - (stride if extra is None else reach % 2 + extra)
    start = max(total // 2, 0)
    return start, total - start


def _depthwise(call: Call) -> Value:
    weights = _weights(call, "kernel")
    return activate(call, call.from_image(_convolve_channels(call, weights["kernel"], weights.get("bias"))))


def _separable(call: Call) -> Value:
    weights = _weights(call, "depthwise_kernel", "pointwise_kernel")
    kernel = _filters(weights["pointwise_kernel"])
    _check_fit(call, kernel.shape[0])
    out = _pointwise(
        _convolve_channels(call, weights["depthwise_kernel"], None), kernel, weights.get("bias"), 1
    )
    return activate(call, call.from_image(out))


def _weights(call: Call, *kernels: str, scaled: bool = False) -> dict[str, Value]:
    config = call.config
    roles = {**dict.fromkeys(kernels, True), "bias": config.get("use_bias", True), "kernel_scale": scaled}
    optional = ["alpha"] if isinstance(config.get("activation"), dict) else []
    if config.get("lora_rank"):
        optional += _LORA
    weights = call.weights(roles, optional)
    require(
        call.writer.backend != "theano" or weights[kernels[0]].rank == 2,
        "Theano mirrors its kernels: load the weights with TensorFlow as the backend, and save them again",
    )
    return weights


def _check_fit(call: Call, outputs: int | None, window: Shape | None = None) -> None:
    """Weights from a file of their own may be another model's."""
    stated = call.config.get("units") or call.config.get("filters")
    require(
        None in (stated, outputs) or stated == outputs, f"it has {stated} outputs, and weights for {outputs}"
    )
    if window and "kernel_size" in call.config:
        size = tuple(call.sizes("kernel_size"))
        require(size == window, f"its kernel has the size {size}, and its weights {window}")


def _filters(kernel: Value) -> Value:
    """[..., in, out] as [out, in, ...]."""
    return movement.transpose(kernel, (-1, -2, *range(kernel.rank - 2)))


def _convolve_channels(call: Call, kernel: Value, bias: Value | None) -> Value:
    *window, channels, multiplier = kernel.shape
    _check_fit(call, None, tuple(window))
    by_channel = movement.transpose(kernel, (-2, -1, *range(len(window))))
    weight = movement.reshape(by_channel, (channels * multiplier, 1, *window))
    return _convolve(call, call.image(), weight, bias, channels)


def _convolve(call: Call, x: Value, weight: Value, bias: Value | None, groups: int) -> Value:
    window = windows.Window.of(weight.shape[2:], call.sizes("strides"), call.sizes("dilation_rate"))
    return windows.conv(x, weight, bias, _padded(call, window, x), groups=groups)


def _pointwise(x: Value, weight: Value, bias: Value | None, groups: int) -> Value:
    return windows.conv(x, weight, bias, windows.Window.of(weight.shape[2:]), groups=groups)


def _padded(call: Call, window: windows.Window, x: Value) -> windows.Window:
    padding = call.config.get("padding", "valid")
    require(padding in ("valid", "same", "causal"), f"unknown padding {padding!r}")
    if padding == "causal":
        return window._replace(pads=[window.reach[0] - 1, 0])
    return window.same(x.shape[2:]) if padding == "same" else window


def _pool(fn: str, call: Call) -> Value:
    x = call.image()
    kernel = call.sizes("pool_size", 2)
    strides = call.sizes("strides") if call.config.get("strides") else kernel
    return call.from_image(windows.pool(x, fn, _padded(call, windows.Window.of(kernel, strides), x)))


def _global_pool(fn: str, call: Call) -> Value:
    require(call.x.rank > 2, f"the shape {call.shape[1:]} has no axis to pool")
    keep = call.config.get("keepdims", False)
    if call.masks[0] is None:
        return reduce(call.x, fn, call.spatial_axes, keepdims=keep)
    present = cast(movement.unsqueeze(call.masks[0], [call.channel_axis]), "float32")
    total = reduce(binary(call.x, present, "mask"), "sum", call.spatial_axes, keepdims=keep)
    return binary(total, reduce(present, "sum", call.spatial_axes, keepdims=keep), "div")


_WINDOWED: dict[str, LayerLowering] = {
    "Conv{}D": _conv,
    "Conv{}DTranspose": _conv_transpose,
    "DepthwiseConv{}D": _depthwise,
    "SeparableConv{}D": _separable,
    "MaxPooling{}D": partial(_pool, "max"),
    "AveragePooling{}D": partial(_pool, "mean"),
    "GlobalMaxPooling{}D": partial(_global_pool, "max"),
    "GlobalAveragePooling{}D": partial(_global_pool, "mean"),
}
LAYERS: dict[str, LayerLowering] = {
    "Dense": _dense,
    "Embedding": _embedding,
    **{kind.format(rank): lower for kind, lower in _WINDOWED.items() for rank in (1, 2)},
}
