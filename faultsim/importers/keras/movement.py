"""The layers that move values and compute nothing, and slices as each version of Keras saves them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from faultsim.graph.builder import require
from faultsim.importers.keras.call import Call, LayerLowering
from faultsim.importers.lowering import movement
from faultsim.importers.lowering.values import Value


def _concatenate(call: Call) -> Value:
    (axis,) = call.axes()
    return movement.concat(call.inputs, axis)


def _flatten(call: Call) -> Value:
    # Keras puts the channels last before it flattens.
    x = movement.move_axis(call.x, call.channel_axis, -1)
    return movement.reshape(x, (x.shape[0], -1))


def _reshape(call: Call) -> Value:
    return movement.reshape(call.in_own_layout(), (call.shape[0], *call.config["target_shape"]))


def _permute(call: Call) -> Value:
    out = movement.transpose(call.in_own_layout(), [0, *call.config["dims"]])
    if call.channels_first:
        call.net.set_channel_axis(out.emit(), 0)
    return out


def _pad(key: str, sign: int, call: Call) -> Value:
    """Pads, or with a `sign` of -1 crops, by the amounts of an option."""
    axes = call.spatial_axes
    amounts = np.asarray(call.config[key], np.int64)
    if amounts.size <= len(axes):  # Keras 1 has one amount for both ends
        amounts = np.broadcast_to(amounts.reshape(-1, 1), (len(axes), 2))
    require(amounts.min() >= 0, f"the {key} is negative")
    out = call.x
    for axis, (before, after) in zip(axes, amounts.reshape(len(axes), 2).tolist(), strict=True):
        out = movement.pad(out, axis, sign * before, sign * after)
    return out


def get_item(call: Call) -> Value:
    """`x[...]`, in Keras 3 and from TensorFlow 2.4 on."""
    key = decoded(call.options.get("key", call.options.get("slice_spec")))
    return _indexed(call, key if isinstance(key, list) else [key])


def strided_slice(call: Call) -> Value:
    """`x[...]` up to TensorFlow 2.3. Each mask has one bit for each entry of the index."""
    masks = call.config["node_def"]["attr"]
    constants = call.config["constants"]
    key: list[Any] = []
    for bit, (start, stop, step) in enumerate(zip(*(constants[n] for n in "123"), strict=True)):
        marked = {
            name.removesuffix("_mask") for name, mask in masks.items() if int(mask.get("i", 0)) >> bit & 1
        }
        key.append(movement.masked_entry(marked, start, stop, step))
    return _indexed(call, key)


def box(call: Call) -> Value:
    """keras.ops.slice and tf.slice, in which a size of -1 reaches to the end."""
    given = {**call.config, **call.options}
    starts, sizes = (
        decoded(given.get(new, given.get(old))) for new, old in [("key", "begin"), ("shape", "size")]
    )
    spans = zip(starts, sizes, strict=True)
    return _indexed(
        call, [slice(start, None if size in (-1, None) else start + size) for start, size in spans]
    )


def split(call: Call) -> list[Value]:
    """keras.ops.split takes the places to cut at, and tf.split the sizes of the parts."""
    given = {"axis": 0, **call.config, **call.options}
    (axis,) = replace(call, config=given).axes()
    size = call.shape[axis]
    cuts = decoded(given.get("indices_or_sections", given.get("num_or_size_splits")))
    if isinstance(cuts, list) and "num_or_size_splits" in given:
        cuts = np.cumsum([size - sum(cuts) - 1 if part == -1 else part for part in cuts])[:-1]
    return [movement.take(call.x, axis, part) for part in np.split(np.arange(size), cuts)]


def decoded(entry: Any) -> Any:
    if isinstance(entry, list):
        return [decoded(one) for one in entry]
    if not isinstance(entry, dict):
        return entry
    kind = entry.get("class_name", "__slice__")
    config = entry.get("config", entry)
    if kind == "__slice__":
        return slice(config["start"], config["stop"], config["step"])
    if kind == "__tuple__":
        return decoded(config.get("value", config.get("items")))
    require(kind == "__ellipsis__", "an index that is a tensor is not supported")
    return ...


def _indexed(call: Call, key: list[Any]) -> Value:
    """`key` is as in numpy, and starts with the batch axis."""
    plain = all(entry is None or entry is ... or type(entry) in (int, slice) for entry in key)
    require(plain, "an index that is a list or a tensor is not supported")
    batch = movement.spelled_out(key, call.x.rank)[0]
    whole = isinstance(batch, slice) and not batch.start and batch.stop is None and batch.step in (None, 1)
    require(whole, "it indexes the batch axis, so it mixes patterns")
    return movement.sliced(call.x, key)


LAYERS: dict[str, LayerLowering] = {
    **{f"ZeroPadding{rank}D": partial(_pad, "padding", 1) for rank in (1, 2)},
    **{f"Cropping{rank}D": partial(_pad, "cropping", -1) for rank in (1, 2)},
    "Concatenate": _concatenate,
    "Flatten": _flatten,
    "Permute": _permute,
    "RepeatVector": lambda call: movement.tile(movement.unsqueeze(call.x, [1]), [1, call.config["n"], 1]),
    "Reshape": _reshape,
}
