"""The arrays and constants that kernels read."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from faultsim.base import dtypes
from faultsim.base.arrays import Array, Shape, offsets
from faultsim.engines.native.kernels.changes import LARGEST_SAFE
from faultsim.engines.native.kernels.tiles import DENSE_CHANNELS, DOT_TERMS, TILE_CHANNELS
from faultsim.engines.native.program import Step

_MOST_COPIED = 2**19  # weights. So few are copied sooner than their faulty blocks are run a second time
_FLOAT_ERROR = 2.0**-21  # eight times what one float32 operation can lose
_WINOGRAD = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2
POINTWISE = {"kernel": (1, 1), "strides": (1, 1), "dilations": (1, 1), "pads": (0, 0, 0, 0), "groups": 1}


def geometry_fields(attrs: Mapping[str, Any]) -> dict[str, int]:
    keys = {"kernel": "kernel", "stride": "strides", "dilation": "dilations", "pad": "pads"}
    return {f"{name}_{axis}": attrs[key][n] for name, key in keys.items() for n, axis in enumerate("yx")}


def is_two_by_two(fields: Mapping[str, Any], source: Shape, shape: Shape) -> bool:
    """Whether a pool is the usual one, which has a loop of its own."""
    return all(
        (fields[f"kernel_{axis}"], fields[f"dilation_{axis}"], fields[f"pad_{axis}"]) == (2, 1, 0)
        and (shape[n] - 1) * fields[f"stride_{axis}"] + 2 <= source[n]
        for n, axis in enumerate("yx", 1)
    )


def convolution_fields(
    source: Step, weight: Array, bias: Array | None, attrs: Mapping[str, Any], *, raw: bool
) -> dict[str, Any]:
    groups = attrs["groups"]
    (outputs, inputs) = weight.shape[:2]
    outputs //= groups
    dense = source.plane == 1 and all(attrs[key] == value for key, value in POINTWISE.items())
    block = DENSE_CHANNELS if dense and not raw else TILE_CHANNELS
    if 3 * outputs <= TILE_CHANNELS:
        block = 1
    packed = _in_blocks(weight.reshape(groups, outputs, -1), block)
    fields = {
        "params": np.concatenate([packed, [] if bias is None else bias], dtype=np.float32),
        "bias": 0 if bias is None else packed.size,
        "groups": groups,
        "group_inputs": inputs,
        "group_outputs": outputs,
        "block": block,
        "zero": attrs["input_zero"],
        "dense": dense,
        "patched_by_blocks": dense and not raw and block > 1 and weight.size > _MOST_COPIED,
        "fn": not np.isfinite(weight).all(),
    }
    return fields | geometry_fields(attrs)


def _in_blocks(weight: Array, block: int) -> Array:
    """From [group, output, term], the order in which tiles read."""
    groups, outputs, terms = weight.shape
    padded = np.zeros((groups, outputs + -outputs % block, terms), weight.dtype)
    padded[:, :outputs] = weight
    return padded.reshape(-1, block, terms).transpose(0, 2, 1).ravel()


def unpacked(fields: Mapping[str, Any]) -> Array:
    """A convolution's weights as [group, output, input, row, column]."""
    kernel = fields["group_inputs"], fields["kernel_y"], fields["kernel_x"]
    blocks = fields["params"][: fields["bias"] or None].reshape(-1, math.prod(kernel), fields["block"])
    return np.asarray(
        blocks.transpose(0, 2, 1).reshape(fields["groups"], -1, *kernel)[:, : fields["group_outputs"]]
    )


def dot_fields(source: Step, weight: Array, fields: Mapping[str, Any]) -> dict[str, Any]:
    """What an integer layer needs for the processor's dot products, or nothing if its numbers do not fit."""
    if not DOT_TERMS or fields["groups"] > 1 or fields["block"] == 1 or dtypes.bit_width(source.dtype) > 8:
        return {}
    whole = weight.reshape(*weight.shape[:2], -1).astype(f"i{4 // DOT_TERMS}")
    if not np.array_equal(whole.ravel(), weight.ravel()):
        return {}
    low = dtypes.integer_range(source.dtype)[0]
    padded = np.pad(whole, ((0, 0), (0, -whole.shape[1] % DOT_TERMS), (0, 0)))
    bundles = padded.reshape(len(whole), -1, DOT_TERMS, whole.shape[2]).transpose(0, 1, 3, 2)
    words = np.ascontiguousarray(bundles).view(np.int32).reshape(1, len(whole), -1)
    tap_sums = np.ascontiguousarray(whole.sum(axis=1, dtype=np.int64).T * (fields["zero"] - low))
    return {"constants": _in_blocks(words, TILE_CHANNELS), "tap_sums": tap_sums.astype(np.int32), "low": low}


def winograd_fields(weight: Array, shape: Shape, fields: Mapping[str, Any]) -> dict[str, Any]:
    """The transformed weights of a float convolution, or nothing if kernels/winograd.py cannot run it."""
    spacing = {fields[f"{name}_{axis}"] for name in ("stride", "dilation") for axis in "yx"}
    if weight.shape[2:] != (3, 3) or spacing != {1} or fields["groups"] > 1 or fields["block"] == 1:
        return {}
    # screening.py has room for this rounding only from 8 inputs on.
    if weight.shape[1] < 8 or min(shape[1:]) < 4 or not np.abs(weight).max() <= LARGEST_SAFE:
        return {}
    taps = weight.reshape(*weight.shape[:2], 9)
    if (taps.any(axis=2) != taps.all(axis=2)).any():  # a zero among other taps would let rounding through
        return {}
    terms = (np.kron(_WINOGRAD, _WINOGRAD) @ taps.swapaxes(1, 2)).astype(np.float32)
    return {
        "transformed": _in_blocks(terms.reshape(1, len(weight), -1), TILE_CHANNELS),
        # A faulty weight's good products are taken out of the sums again, so none may be huge.
        "high": LARGEST_SAFE / max(float(np.abs(weight).max()), 1),
    }


def scaling_doubt(fields: Mapping[str, Any]) -> float:
    """How far a product in floats can be from the true one, within the range of an integer result."""
    return float(max(abs(fields[end] - fields["zero"]) for end in ("low", "high")) + 1) * _FLOAT_ERROR


def sum_in_floats(constants: Array, dtype: str) -> dict[str, float]:
    """The real factors that `fixed_point.add_constants` stand for, and what their roundings can add."""
    first, second, last = constants[:3] * 2.0 ** (constants[3:6] - 31)
    gain_a, gain_b = (one * last * 2.0 ** constants[6] for one in (first, second))
    doubt = 3 * abs(last) + (abs(gain_a) + abs(gain_b)) * 2 ** dtypes.bit_width(dtype) * _FLOAT_ERROR
    return {"gain_a": gain_a, "gain_b": gain_b, "doubt": doubt}


def packed_positions(fields: Mapping[str, Any], channel: Array, tap: Array) -> Array:
    """Where a convolution's weights lie in its `params`."""
    block = fields["block"]
    outputs = fields["group_outputs"]
    depth = fields["group_inputs"] * fields["kernel_y"] * fields["kernel_x"]
    padded = channel + channel // outputs * (-outputs % block)
    return (padded // block * depth + tap) * block + padded % block


def window_fields(source: Step, step: Step, sources: Array) -> dict[str, Any]:
    """From int [*step.shape, tap], what `window` needs to follow changes from channels and rows."""
    taps = sources.reshape(step.channels, step.plane // step.width, -1)
    channel, place = np.divmod(taps, source.plane)
    row = place // source.width
    used = taps >= 0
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
