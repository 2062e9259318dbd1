"""Inputs as a CSV file: one input to a row."""

import math
import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from faultsim.base.arrays import Array
from faultsim.errors import InputError
from faultsim.io.tables import Table, read_table
from faultsim.model import ModelInfo

_NEVER_INPUTS = ("", "expected", "id", "label", "pattern")  # pandas gives its index no title
_SPARE = ("class", "index", "target", "y")  # left out only if the table is too wide
# From this width on, a first row of 0, 1, 2 ... is no accident: it is how pandas titles an array.
_NUMBERED_WIDTH = 8


def read_csv(path: Path, model: ModelInfo, limit: int | None) -> Array:
    """[input, value]: float64, or int16 if the values look like 8-bit samples, whose units are in doubt."""
    size = math.prod(model.input_shape)
    table = _without_numbered_header(read_table(path, columns=None))
    table = replace(table, cells=table.cells[:limit], lines=table.lines[:limit])
    values = table.numbers(_input_columns(table, size))
    if not (finite := np.isfinite(values).all(axis=1)).all():
        raise table.error(int(np.argmin(finite)), "an input is NaN or infinite")
    # A spreadsheet writes 3.0 as 3, so only the values can tell that these are raw pixels.
    samples = values.min() >= 0 and values.max() <= 255 and np.array_equal(values, np.rint(values))
    return values.astype(np.int16) if samples else values


def _input_columns(table: Table, size: int) -> list[int]:
    titles = table.header or ("x",) * table.cells.shape[1]
    columns = [column for column, title in enumerate(titles) if title not in _NEVER_INPUTS]
    if len(columns) > size:
        columns = [column for column in columns if titles[column] not in _SPARE]
    if len(columns) == size:
        _check_order(table, [titles[column] for column in columns])
        return columns
    others = sorted({repr(title) for title in titles} - {repr(titles[column]) for column in columns})
    beside = f" beside the columns {', '.join(others)}" if others else ""
    hint = ": to leave out a column, title it label or id" if len(columns) > size else ""
    raise table.error(0, f"a row has {len(columns)} values{beside}, and the model takes {size}{hint}")


def _check_order(table: Table, titles: list[str]) -> None:
    """Sorting columns by name puts x10 before x2."""
    parts = [re.fullmatch(r"([^0-9]+)([0-9]{1,9})", title) for title in titles]
    if all(parts) and len({part[1] for part in parts if part}) == 1:
        for before, after in pairwise(part for part in parts if part):
            if int(before[2]) > int(after[2]):
                raise InputError(
                    f"{table.name} has the column {before[0]!r} before {after[0]!r}, and columns are read "
                    "from left to right: put them in order, or remove the header"
                )


def _without_numbered_header(table: Table) -> Table:
    first = [str(cell) for cell in table.cells[0]]
    titles = first[1:] if first[0] == "" else first
    if table.header or len(titles) < 3 or titles != [str(number) for number in range(len(titles))]:
        return table
    if len(titles) == len(first) < _NUMBERED_WIDTH:
        raise table.error(0, "this row could be an input or a header: give the columns names, such as x0")
    if len(table) == 1:
        raise InputError(f"{table.name} has a header and no rows")
    return replace(table, header=tuple(first), cells=table.cells[1:], lines=table.lines[1:])
