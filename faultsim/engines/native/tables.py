"""The arrays that convolution and window kernels read."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from faultsim.base.arrays import Array, Shape, offsets
from faultsim.engines import geometry
from faultsim.engines.native.kernels.lanes import VECTOR_BYTES
from faultsim.engines.native.kernels.machine import TILE_CHANNELS
from faultsim.engines.native.program import Step

_BAND_BYTES = 2**18  # of packed input, to stay in the second-level cache beside the output
POINTWISE = {"kernel": (1, 1), "strides": (1, 1), "dilations": (1, 1), "pads": (0, 0, 0, 0), "groups": 1}


def geometry_fields(attrs: Mapping[str, Any]) -> dict[str, int]:
    keys = {"kernel": "kernel", "stride": "strides", "dilation": "dilations", "pad": "pads"}
    return {f"{name}_{axis}": attrs[key][n] for name, key in keys.items() for n, axis in enumerate("yx")}


def convolution_fields(
    source: Step, shape: Shape, weight: Array, bias: Array | None, attrs: Mapping[str, Any]
) -> dict[str, Any]:
    groups, (outputs, inputs) = attrs["groups"], weight.shape[:2]
    outputs //= groups
    block = TILE_CHANNELS if 3 * outputs > TILE_CHANNELS else 1
    padded = np.pad(weight.reshape(groups, outputs, -1), ((0, 0), (0, -outputs % block), (0, 0)))
    packed = padded.reshape(-1, block, padded.shape[2]).transpose(0, 2, 1).ravel()
    fields = {
        "params": np.concatenate([packed, [] if bias is None else bias], dtype=np.float32),
        "bias": 0 if bias is None else packed.size,
        "groups": groups,
        "group_inputs": inputs,
        "group_outputs": outputs,
        "block": block,
        "zero": attrs["input_zero"],
    }
    fields |= geometry_fields(attrs)
    rows, width = geometry.plane(shape) if len(shape) > 1 else (1, 1)
    fields["padded_width"] = (
        (width - 1) * fields["stride_x"] + (fields["kernel_x"] - 1) * fields["dilation_x"] + 1
    )
    row_bytes = inputs * fields["padded_width"] * fields["stride_y"] * VECTOR_BYTES
    dense = source.plane == 1 and all(attrs[key] == value for key, value in POINTWISE.items())
    fields["band"] = 0 if dense else min(rows, max(_BAND_BYTES // row_bytes, 2 * fields["kernel_y"]))
    return fields


def packed_vectors(fields: Mapping[str, Any]) -> int:
    """The scratch space that a convolution packs its input into."""
    rows = (
        (max(fields["band"], 1) - 1) * fields["stride_y"]
        + (fields["kernel_y"] - 1) * fields["dilation_y"]
        + 1
    )
    return int(fields["group_inputs"] * rows * fields["padded_width"])


def packed_positions(fields: Mapping[str, Any], channel: Array, tap: Array) -> Array:
    """Where a convolution's weights lie in its `params`."""
    block, outputs = fields["block"], fields["group_outputs"]
    depth = fields["group_inputs"] * fields["kernel_y"] * fields["kernel_x"]
    padded = channel + channel // outputs * (-outputs % block)
    return (padded // block * depth + tap) * block + padded % block


def window_fields(source: Step, step: Step, sources: Array) -> dict[str, Any]:
    """From int [*step.shape, tap], what `window` needs to follow changes from channels and rows."""
    taps = sources.reshape(step.channels, step.plane // step.width, -1)
    channel, place = np.divmod(taps, source.plane)
    row, used = place // source.width, taps >= 0
    reads = [np.where(used, row, source.plane).min(axis=(0, 2)), np.where(used, row + 1, 0).max(axis=(0, 2))]
    links = (np.arange(step.channels)[:, None, None] * source.channels + channel)[used]
    outputs, inputs = np.divmod(np.unique(links[np.diff(links, prepend=-1) != 0]), source.channels)
    return {
        "taps": sources.shape[-1],
        "sources": np.ascontiguousarray(sources, np.int32),
        "row_sources": np.stack(reads, axis=1).astype(np.int32),
        "feeds": _links(inputs, outputs, source.channels),
        "needs": _links(outputs, inputs, step.channels),
    }


def _links(origins: Array, targets: Array, channels: int) -> Array:
    starts = offsets(np.bincount(origins, minlength=channels)) + channels + 1
    return np.concatenate([starts, targets[np.argsort(origins, kind="stable")]]).astype(np.int32)
