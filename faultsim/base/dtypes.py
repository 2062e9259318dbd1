"""The types that tensors are stored in, and their bits.

An integer may have any width up to 32 bits, such as "int2". Arrays hold it in the next wider type of numpy.
"""

from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from faultsim.base.arrays import Array

_INTEGERS = {f"{sign}int{bits}": bits for sign in ("", "u") for bits in range(1, 33)} | {"int64": 64}

LARGEST_EXACT = 2**24
"""The engines compute in float32, which holds every whole number up to this."""


class _StoredTypes(Mapping[str, np.dtype[Any]]):
    """numpy's type for each name. bfloat16's library takes longer to import than a short command to run."""

    _names = dict.fromkeys(("float32", "float64", "float16", "bfloat16", *_INTEGERS))

    def __getitem__(self, name: str) -> np.dtype[Any]:
        if name not in self._names:
            raise KeyError(name)
        return _numpy_type(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@cache
def _numpy_type(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    if name in _INTEGERS:
        return np.dtype(f"{name[0]}{next(size for size in (1, 2, 4, 8) if 8 * size >= _INTEGERS[name])}")
    return np.dtype(name)


STORED = _StoredTypes()


def bit_width(dtype: str) -> int:
    return _INTEGERS.get(dtype) or STORED[dtype].itemsize * 8


def is_narrow(dtype: str) -> bool:
    """Whether the type has fewer bits than the arrays that hold it."""
    return dtype in STORED and STORED[dtype].name != dtype


def integer_range(dtype: str) -> tuple[int, int]:
    count = 1 << _INTEGERS[dtype]
    return (0, count - 1) if dtype[0] == "u" else (-count // 2, count // 2 - 1)


def wrapped(values: Any, dtype: str) -> Any:
    """The numbers that the low bits of `values`, an array or a tensor of int64, stand for in this type."""
    low, high = integer_range(dtype)
    return ((values - low) & (high - low)) + low


def as_bits(values: Array) -> Array:
    """The same memory, as unsigned integers."""
    return values.view(f"u{values.dtype.itemsize}")


def is_wide_integer(dtype: str) -> bool:
    """Whether it is a type for tokens, masks and counts. Narrower integers stand for real numbers."""
    return dtype in ("int32", "int64")


def joined(types: Collection[str]) -> str:
    """The type of several inputs in one array: the narrowest integer that holds them all, or float32."""
    if len(set(types)) == 1:
        return next(iter(types))
    if all(dtype in _INTEGERS for dtype in types):
        return np.result_type(*(STORED[dtype] for dtype in types)).name
    return "float32"
