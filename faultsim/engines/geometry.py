"""Where the windows of convolutions and pools lie."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from faultsim.base.arrays import Array, Shape


def plane(shape: Shape) -> tuple[int, int]:
    """The height and width of [C, L] or [C, H, W]."""
    return shape[1], shape[2] if len(shape) > 2 else 1


def taps(attrs: Mapping[str, Any], out_shape: Shape, axis: int) -> Array:
    """int [output position, tap]: input coordinates along one spatial axis, padding included."""
    starts = np.arange(plane(out_shape)[axis]) * attrs["strides"][axis] - attrs["pads"][axis]
    return starts[:, None] + np.arange(attrs["kernel"][axis]) * attrs["dilations"][axis]


def divisors(attrs: Mapping[str, Any], in_shape: Shape, out_shape: Shape) -> Array:
    """int [height, width]: how many elements each window of a mean pool counts."""
    counts = []
    for axis, size in enumerate(plane(in_shape)):
        before, after = attrs["pads"][axis::2] if attrs["count_pads"] else (0, 0)
        at = taps(attrs, out_shape, axis)
        counts.append(((at >= -before) & (at < size + after)).sum(axis=1))
    return np.maximum(np.outer(*counts), 1)
