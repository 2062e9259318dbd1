"""Rows of a CSV file by the hundred million, put together from bytes with no Python object for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from faultsim.base.arrays import Array
from faultsim.base.dtypes import as_bits
from faultsim.io.spelling import to_cells

_DIGITS = 5  # of a number, that are looked up at once
_MANY = 2**15  # numbers, for which the table of digits is worth making


@dataclass(frozen=True, eq=False)
class Column:
    """A column with few distinct values. codes: gives the places of a span's entries in `values`."""

    values: Array
    codes: Callable[[slice], Array]

    def entries(self, span: slice) -> Array:
        return np.asarray(self.values[self.codes(span)])


def spelled(values: Array) -> Array:
    """bytes [value]: the cells, for `joined_lines`."""
    if len(values) >= _MANY and values.dtype.kind in "iu" and 0 <= values.min() <= values.max() < 10**10:
        return counted(values.astype(np.int64))
    if values.dtype.kind == "f":
        bits, codes = np.unique(as_bits(values), return_inverse=True)
        return np.array(to_cells(bits.view(values.dtype)), "S")[codes]
    return np.array([cell.encode() for cell in to_cells(values)], "S")


def counted(numbers: Array) -> Array:
    """bytes [number]: the cells of whole numbers from 0 to 10**10, with gaps that `joined_lines` closes."""
    plain, padded = _digits()
    high, low = np.divmod(numbers, 10**_DIGITS)
    parts = np.empty((len(numbers), 2), plain.dtype)
    parts[:, 0] = plain[high]
    parts[:, 1] = padded[low]
    short = high == 0
    parts[short, 0] = b""
    parts[short, 1] = plain[low[short]]
    return parts.view(f"S{2 * _DIGITS}").ravel()


def joined_lines(cells: Sequence[Array]) -> bytes:
    """Rows from bytes [row] for each column, or one cell for all of its rows.

    The rows are laid out with cells of a fixed width, which numpy fills with zero bytes. Those are removed.
    """
    widths = [column.itemsize for column in cells]
    template = b",".join(bytes(width) for width in widths) + b"\n"
    lines = bytearray(template * len(cells[0]))
    start = 0
    for column, width in zip(cells, widths, strict=True):
        np.ndarray(len(cells[0]), column.dtype, lines, start, (len(template),))[:] = column
        start += width + 1
    return bytes(lines.translate(None, b"\0"))


@cache
def _digits() -> tuple[Array, Array]:
    plain = np.arange(10**_DIGITS).astype(f"S{_DIGITS}")
    return plain, np.strings.zfill(plain, _DIGITS)
