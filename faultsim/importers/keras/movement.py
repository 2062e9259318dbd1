"""The layers that move values and compute nothing."""

import math

import numpy as np

from faultsim.base import limits
from faultsim.graph.builder import require
from faultsim.importers.channels_last import Value
from faultsim.importers.keras.call import Call, Lowering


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
    amounts = np.asarray(call.config[key], np.int64)
    if amounts.size <= len(call.spatial_axes):  # Keras 1 has one amount for both ends
        amounts = np.broadcast_to(amounts.reshape(-1, 1), (len(call.spatial_axes), 2))
    amounts = amounts.reshape(len(call.spatial_axes), 2)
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


def _repeat_vector(call: Call) -> Value:
    builder = call.builder
    row = builder.file_value(builder.reshape(builder.plain(call.x), (1, *call.shape)))
    limits.check(call.config["n"], limits.ACTIVATION_ELEMENTS, "elements in one activation")
    return builder.picked(row, 0, np.zeros(call.config["n"], np.int64))


LAYERS: dict[str, Lowering] = {
    **{f"ZeroPadding{rank}D": _zero_padding for rank in (1, 2)},
    **{f"Cropping{rank}D": _cropping for rank in (1, 2)},
    "Concatenate": _concatenate,
    "Flatten": _flatten,
    "Permute": _permute,
    "RepeatVector": _repeat_vector,
    "Reshape": _reshape,
}
