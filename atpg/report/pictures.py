"""A pattern of any shape as a small picture."""

import io
import math

import numpy as np
from PIL import Image

from faultsim.base.arrays import Array

_LONGEST_SIDE = 112
_THINNEST = 8  # the most that a picture may be longer than it is wide


def picture(pattern: Array, low: float, high: float) -> bytes:
    """A PNG file, black at `low` and white at `high`."""
    levels = (pattern.astype(np.float64) - low) / ((high - low) or 1.0)
    image = Image.fromarray(as_image(np.rint(255 * levels.clip(0, 1)).astype(np.uint8)))
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    buffer = io.BytesIO()
    image.save(buffer, "png")
    return buffer.getvalue()


def as_image(pattern: Array) -> Array:
    """[height, width] or [height, width, 3]. Other channels are tiled, and a vector is folded."""
    values = pattern.squeeze()
    if values.ndim == 3 and min(values.shape) == 3 and 3 in (values.shape[0], values.shape[2]):
        return values if values.shape[2] == 3 else np.ascontiguousarray(values.transpose(1, 2, 0))
    if values.ndim == 3 and values.shape[2] < values.shape[0]:
        values = values.transpose(2, 0, 1)
    if values.ndim < 2 or max(values.shape[-2:]) > _THINNEST * min(values.shape[-2:]):
        return _tiled(values.reshape(-1, 1, 1))
    return _tiled(values.reshape(-1, *values.shape[-2:]))


def _tiled(planes: Array) -> Array:
    count, height, width = planes.shape
    across = math.isqrt(count - 1) + 1
    grid = np.pad(planes, ((0, -count % across), (0, 0), (0, 0))).reshape(-1, across, height, width)
    return grid.transpose(0, 2, 1, 3).reshape(-1, across * width)
