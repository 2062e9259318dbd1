"""Fault lists as CSV files: fault, tensor, index, effect, value, and any other columns."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from faultsim.base import limits
from faultsim.base.arrays import Array, distinct, offsets
from faultsim.errors import FaultError, InputError, LimitError
from faultsim.faults.describe import index_texts
from faultsim.faults.fault_list import ROW, Effect, FaultList, first_bad_row, locate
from faultsim.faults.product_list import ProductList
from faultsim.faults.scan_list import read_if_scan_list
from faultsim.io.files import PathLike
from faultsim.io.long_tables import Column, counted, joined_lines, spelled
from faultsim.io.saving import saving
from faultsim.io.spelling import factorize
from faultsim.io.tables import Table, header_line, read_table
from faultsim.model import ModelInfo, Site

COLUMNS = ("fault", "tensor", "index", "effect", "value")
# The version is a column, so that any CSV reader can open the file and any subset of its rows keeps it.
VERSION_COLUMN = "format_version"
VERSION = 1
# A random sample says how many faults were drawn, and of how many. A file with other rows is no longer one.
SAMPLE_COLUMNS = ("sample_size", "sample_of")
_ROWS_AT_ONCE = 2**15


def read_faults(path: PathLike | bytes, model: ModelInfo, *, fault_type: str | None = None) -> FaultList:
    """The faults of a CSV file, in the order of their first rows. Rows that share an id are one fault.

    A TestMAX or Tessent list gives the faults that scan left in the array, with the file as their `scan`.
    fault_type: "stuck-at" or "transition", for a flat Tessent list, which does not say.
    """
    return read_if_scan_list(path, model, fault_type) or read_with_table(path, model)[0]


def read_with_table(path: PathLike | bytes, model: ModelInfo) -> tuple[FaultList, Table, Array]:
    """Also the file's table, for its other columns, and int [fault]: each fault's first row in it."""
    try:
        table = read_table(path, columns=COLUMNS)
        limits.check(len(table), limits.FAULT_ROWS, f"rows in {table.name}")
        _check_version(table)
        rows = _rows(table, model)
        owners, ids = _owners(table)
    except LimitError:
        raise
    except InputError as error:
        raise FaultError(str(error)) from None
    order = np.argsort(owners, kind="stable")
    starts = offsets(np.bincount(owners))
    faults = FaultList(tuple(model.sites.values()), rows[order], starts, ids, _sample_of(table, len(ids)))
    return faults, table, order[starts[:-1]]


def write_faults(
    path: PathLike, faults: FaultList, *, columns: Mapping[str, Array | Column] | None = None
) -> None:
    """Write a fault list atomically. `columns` are further columns, with one entry for each fault."""
    columns = columns or {}
    for name, column in columns.items():
        if name in (*COLUMNS, VERSION_COLUMN) or not (
            isinstance(column, Column) or len(column) == len(faults)
        ):
            raise InputError(f"the column {name!r} needs a name of its own, and one entry for each fault")
    if isinstance(faults, ProductList):
        lines = product_lines(faults, columns)
    elif len(distinct(faults.ids)) < len(faults):
        raise FaultError("two faults have the same id, and would be read back as one multiple fault")
    else:
        lines = _lines(faults, columns)
    with saving(path) as file:
        file.writelines(lines)


def _lines(faults: FaultList, columns: Mapping[str, Array | Column]) -> Iterator[bytes]:
    """The header, and then many rows at a time."""
    constants = {VERSION_COLUMN: VERSION}
    if faults.sample_of:
        constants = dict(zip(SAMPLE_COLUMNS, (len(faults), faults.sample_of), strict=True)) | constants
    yield header_line([*COLUMNS, *columns, *constants])
    tensors = spelled(np.array([site.name for site in faults.sites], object))
    effects = spelled(np.array([effect.name for effect in Effect], object))
    coded = {name: spelled(column.values) for name, column in columns.items() if isinstance(column, Column)}
    entries = {
        name: column.codes(slice(0, len(faults))) if isinstance(column, Column) else np.asarray(column)
        for name, column in columns.items()
    }
    all_owners = faults.owners()
    for start in range(0, len(faults.rows), _ROWS_AT_ONCE):
        rows = faults.rows[start : start + _ROWS_AT_ONCE]
        owners = all_owners[start : start + _ROWS_AT_ONCE]
        cells = [
            spelled(faults.ids[owners]),
            tensors[rows["site"]],
            index_texts(faults.sites, rows).astype("S"),
            effects[rows["effect"]],
            spelled(rows["value"]),
        ]
        for name, values in entries.items():
            cells.append(coded[name][values[owners]] if name in coded else spelled(values[owners]))
        yield joined_lines([*cells, *(np.array(b"%d" % number) for number in constants.values())])


def product_lines(faults: ProductList, columns: Mapping[str, Array | Column]) -> Iterator[bytes]:
    """The header, and then many rows at a time. Each distinct cell is spelled only once."""
    yield header_line([*COLUMNS, *columns, VERSION_COLUMN])
    own = faults.exemplars.rows
    tensors = spelled(np.array([site.name for site in faults.sites], object)[own["site"]])
    indices = spelled(np.array([f"{row} {column}" for row, column in np.ndindex(faults.shape)]))
    effects = spelled(np.array([effect.name for effect in Effect], object)[own["effect"]])
    values = spelled(own["value"])
    coded = {name: spelled(column.values) for name, column in columns.items() if isinstance(column, Column)}
    for span in faults.spans(_ROWS_AT_ONCE):
        positions = np.arange(span.start, span.stop)
        exemplars, pes = faults.locate(positions)
        cells = [counted(positions), tensors[exemplars], indices[pes], effects[exemplars], values[exemplars]]
        for name, column in columns.items():
            if isinstance(column, Column):
                cells.append(coded[name][column.codes(span)])
            else:
                cells.append(spelled(np.asarray(column[span])))
        yield joined_lines([*cells, np.array(b"%d" % VERSION)])


def _sample_of(table: Table, faults: int) -> int | None:
    if not set(SAMPLE_COLUMNS) <= set(table.header):
        return None
    try:
        numbers = table.numbers(SAMPLE_COLUMNS)
    except InputError:
        return None
    drawn, population = numbers[0]
    intact = (numbers == numbers[0]).all() and drawn == faults and faults < population < np.inf
    return int(population) if intact else None


def _check_version(table: Table) -> None:
    if VERSION_COLUMN not in table.header:
        return
    cells = table.text(VERSION_COLUMN)
    for row in np.flatnonzero((cells != str(VERSION)) & (cells != "")):
        if _whole(cells[row]) != VERSION:
            cause = f"the format version is {cells[row]!r}, and this release reads up to {VERSION}"
            raise table.error(int(row), f"{cause}: upgrade dnn-atpg")


def _owners(table: Table) -> tuple[Array, Array]:
    """Each row's fault, and the faults' ids: integers if that keeps their spelling, else text."""
    cells = table.text("fault")
    if (empty := cells == "").any():
        raise table.error(int(empty.argmax()), "the fault's id is missing")
    digits = cells
    for zeros in (".0", ".00", ",0", ",00"):  # as a spreadsheet may write whole numbers
        if (ends := np.strings.endswith(cells, zeros)).any():
            digits = np.where(ends, np.strings.replace(cells, zeros, "", 1), digits)
    try:
        numbers = digits.astype(np.int64)
    except (ValueError, OverflowError):
        numbers = None
    if numbers is None or (numbers.astype(cells.dtype) != digits).any():
        owners, names = factorize(cells)
        limits.check(max(map(len, names)), limits.FAULT_ID_LENGTH, f"characters in an id of {table.name}")
        return owners, np.array(names)
    ids, first, codes = np.unique(numbers, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return np.argsort(order)[codes], ids[order]


def _rows(table: Table, model: ModelInfo) -> Array:
    """`ROW` records. Each distinct cell is parsed once: long lists repeat theirs many times."""
    rows = np.zeros(len(table), ROW)
    sites = tuple(model.sites.values())
    codes, names = factorize(table.text("tensor"))
    numbers = {name: number for number, name in enumerate(model.sites)}
    for code, name in enumerate(names):
        try:
            names[code] = model.site(name).name
        except FaultError as error:
            cause = str(error) if name else "the tensor is missing"
            raise table.error(int(np.argmax(codes == code)), cause) from None
    rows["site"] = np.array([numbers[name] for name in names])[codes]

    codes, names = factorize(table.text("effect"))
    for code, name in enumerate(names):
        if name.lower() not in Effect.__members__:
            cause = f"the effect {name[:40]!r} is not one of {', '.join(Effect.__members__)}"
            raise table.error(int(np.argmax(codes == code)), cause)
    rows["effect"] = np.array([Effect[name.lower()] for name in names])[codes]

    codes, _ = factorize(table.text("index"))
    _, firsts, codes = np.unique(codes * len(sites) + rows["site"], return_index=True, return_inverse=True)
    places = np.zeros((len(firsts), 2), np.int64)
    cells = table.text("index")
    for code in np.argsort(firsts).tolist():
        row = int(firsts[code])
        try:
            places[code] = _place(sites[rows["site"][row]], cells[row])
        except FaultError as error:
            raise table.error(row, str(error)) from None
    rows["offset"], rows["stars"] = places[codes].T

    rows["value"] = table.numbers("value")
    if problem := first_bad_row(sites, rows):
        raise table.error(*problem)
    return rows


def _place(site: Site, text: str) -> tuple[int, int]:
    """An index such as "2 * *". People also type "[2, *, *]", and spreadsheets turn 17 into 17.0."""
    if len(site.shape) == 1 and (number := _whole(text)) is not None:
        return locate(site, [number])
    entries = re.split(r"\s*,\s*|\s+", inner) if (inner := text.strip("[]()").strip()) else []
    if site.shape and not entries:
        raise FaultError(f"the index is missing: {site.name!r} has the shape {site.shape}")
    if not all(re.fullmatch(r"\*|-?[0-9]{1,18}", entry) for entry in entries):
        raise FaultError(f"the index {text[:40]!r} must be whole numbers or *, with spaces between")
    return locate(site, [None if entry == "*" else int(entry) for entry in entries])


def _whole(text: str) -> int | None:
    # Not three zeros: 1.000 is also how a thousand is written.
    match = re.fullmatch(r"([0-9]{1,18})([.,]00?)?", text)
    return int(match[1]) if match else None
