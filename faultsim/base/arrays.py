"""Type names and small array routines that the whole package shares."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

Progress = Callable[[int, int], None]
"""Called with (done, total) during long work. An exception that it raises stops the work."""


def offsets(counts: Array) -> Array:
    """Where each of the groups of `counts` items starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def spans(count: int, size: int) -> Iterator[slice]:
    """So many items, `size` at a time."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def ranges(starts: Array, counts: Array) -> Array:
    """The ranges `start .. start + count`, end to end."""
    bounds = offsets(counts)
    return np.arange(bounds[-1]) + np.repeat(starts - bounds[:-1], counts)


def first_equal_rows(rows: Array) -> Array:
    """int [row]: the position of the first row with the same bytes. Rows whose hashes collide stay apart."""
    firsts = np.arange(len(rows))
    known: dict[int, int] = {}
    latest = None
    for number, row in enumerate(rows):
        content = row.tobytes()
        if content == latest:
            firsts[number] = firsts[number - 1]
        elif rows[first := known.setdefault(hash(content), number)].tobytes() == content:
            firsts[number] = first
        latest = content
    return firsts


def distinct(values: Array) -> Array:
    """`np.unique`, by sorting. numpy's hashing takes many times as long where millions differ."""
    ordered = np.sort(values, axis=None)
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first]
