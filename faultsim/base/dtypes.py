"""The types that tensors are stored in, and their bits."""

import ml_dtypes
import numpy as np

from faultsim.base.arrays import Array

STORED = {
    "float32": np.dtype(np.float32),
    "float64": np.dtype(np.float64),
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    **{name: np.dtype(name) for name in ("int8", "uint8", "int16", "int32", "int64")},
}


def bit_width(dtype: str) -> int:
    return STORED[dtype].itemsize * 8


def integer_range(dtype: str) -> tuple[int, int]:
    info = np.iinfo(STORED[dtype])
    return int(info.min), int(info.max)


def as_bits(values: Array) -> Array:
    """The same memory, as unsigned integers."""
    return values.view(f"u{values.dtype.itemsize}")
