"""A self-test in C99: constant tables, no heap, no library calls, and one pattern per step."""

import re
import textwrap
import zlib
from dataclasses import dataclass

import numpy as np

from atpg.exporters import arrays
from atpg.exporters.parts import Files, Shipment, render
from atpg.patterns.input_space import InputSpace
from faultsim.base import dtypes
from faultsim.base.arrays import Array
from faultsim.errors import InputError

CODE_BYTES = 1536
"""Room for the compiled functions at -Os. A test holds the export to it on the host."""

_PREFIX = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,39}")
_STATE_FIELD_BYTES = 24
_CRC_POLYNOMIAL = 0xEDB88320


@dataclass(frozen=True)
class _Table:
    name: str
    type: str
    values: Array

    @property
    def dimensions(self) -> str:
        return "".join(f"[{size}]" for size in self.values.shape)

    @property
    def body(self) -> str:
        if self.values.ndim == 1:
            return _wrapped(self.values, "    ")
        return "\n".join(f"    {{\n{_wrapped(row, ' ' * 8)}\n    }}," for row in self.values)


def files(shipment: Shipment, prefix: str) -> Files:
    if not _PREFIX.fullmatch(prefix):
        raise InputError(f"the prefix must be a letter and up to 39 letters, digits or _, not {prefix!r}")
    checker, inputs = shipment.checker, shipment.inputs
    output_dtype, expected = arrays.output_dtype(shipment), arrays.expected(shipment)
    crcs = np.array(
        [
            zlib.crc32(b"".join(map(arrays.little_endian, pair)))
            for pair in zip(inputs, expected, strict=True)
        ],
        np.uint32,
    )
    stored = _input_tables(inputs, checker.patterns.space, prefix)
    compact = len(stored) > 1
    answers = (
        _Table("expected", "int32_t", expected[:, 0])
        if checker.by_label
        else _Table("expected", f"{prefix}_output_t", expected)
    )
    tables = [
        *stored,
        answers,
        _Table("crcs", "uint32_t", crcs),
        _Table("crc_nibbles", "uint32_t", _crc_nibbles()),
    ]

    buffers = [np.zeros(checker.width, output_dtype), *([inputs[0]] if compact else [])]
    alignment = max(4, buffers[0].itemsize)
    ram = (
        -(-(_STATE_FIELD_BYTES + sum(-(-buffer.nbytes // 4) * 4 for buffer in buffers)) // alignment)
        * alignment
    )
    table_bytes = sum(table.values.nbytes for table in tables)
    sizes = {"table_bytes": table_bytes, "flash_bytes": table_bytes + CODE_BYTES, "ram_bytes": ram}
    facts = {
        "prefix": prefix,
        "compact_inputs": compact,
        "crc32": zlib.crc32(arrays.little_endian(crcs)),
        **sizes,
    }
    whole = output_dtype != "float32"
    context = {
        **facts,
        "p": prefix,
        "P": prefix.upper(),
        "tables": tables,
        "channel_stride": checker.patterns.space.stride if checker.patterns.space else 1,
        "input_dtype": inputs.dtype.name,
        "output_dtype": output_dtype,
        "c_type": _c_type,
        "bytes_of": lambda dtype: dtypes.bit_width(dtype) // 8,
        "tolerance": int(checker.patterns.tolerance) if whole else _float(checker.patterns.tolerance),
        "boundary": int(checker.boundary) if whole else _float(checker.boundary),
    }
    note = (
        f"It needs at most {sizes['flash_bytes']:,} bytes of flash ({table_bytes:,} of tables, the rest "
        f"code) and {ram:,} bytes of RAM."
    )
    return Files(
        {f"{prefix}.{end}": render(f"selftest.{end}.jinja", shipment, context) for end in "hc"},
        facts,
        (note,),
    )


def _input_tables(inputs: Array, space: InputSpace | None, prefix: str) -> list[_Table]:
    """Floats with few distinct values become bytes and a table of those values, so nothing is rounded.

    The table has a row for each channel that has a grid of its own.
    """
    if inputs.dtype.kind == "f":
        count, stride = (len(space.channels), space.stride) if space and space.channels else (1, 1)
        bits = dtypes.as_bits(inputs).reshape(-1, count, stride)
        rows = [np.unique(bits[:, channel], return_inverse=True) for channel in range(count)]
        most = max(len(values) for values, _ in rows)
        levels = np.stack([np.resize(values, most) for values, _ in rows]).view(inputs.dtype)
        if most <= 256 and levels.nbytes + inputs.size < inputs.nbytes:
            codes = np.stack([codes.reshape(-1, stride) for _, codes in rows], axis=1).reshape(inputs.shape)
            return [_Table("levels", "float", levels), _Table("codes", "uint8_t", codes.astype(np.uint8))]
    return [_Table("inputs", f"{prefix}_input_t", inputs)]


def _crc_nibbles() -> Array:
    table = np.arange(16, dtype=np.uint32)
    for _ in range(4):
        table = table >> 1 ^ (table & 1) * np.uint32(_CRC_POLYNOMIAL)
    return table


def _c_type(dtype: str) -> str:
    return "float" if dtype == "float32" else f"{dtype}_t"


def _float(value: float) -> str:
    """In hexadecimal, which every C99 compiler must read exactly."""
    return re.sub(r"\.?0*p", "p", float(np.float32(value)).hex()) + "f"


def _wrapped(values: Array, indent: str) -> str:
    spell = _float if values.dtype.kind == "f" else "0x{:08X}u".format if values.dtype == np.uint32 else str
    text = " ".join(f"{spell(value)}," for value in values.tolist())
    return textwrap.fill(text, 100, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)
