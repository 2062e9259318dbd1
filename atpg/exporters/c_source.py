"""A self-test in C99: constant tables, no heap, no library calls, and one pattern per step."""

import re
import textwrap
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from atpg.exporters import arrays
from atpg.exporters.parts import Files, Shipment, render
from atpg.patterns.firmware import CODE_BYTES, Packing, smallest_packing
from faultsim.base import dtypes
from faultsim.base.arrays import Array
from faultsim.detection import signature
from faultsim.detection.observation import signature_bits
from faultsim.errors import InputError

_PREFIX = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,39}")
_POINTERS = 16  # the bytes of two, on any processor
_BUILD_FILES = ("CMakeLists.txt", "zephyr/module.yml", "zephyr/CMakeLists.txt", "zephyr/Kconfig")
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
    checker = shipment.checker
    inputs = shipment.inputs
    output_dtype = signature.output_dtype(checker.model)
    expected = arrays.expected(shipment)
    if bits := signature_bits(checker.patterns.observe):
        expected = signature.signatures(checker.model, expected, bits)[:, None]
    crcs = np.array(
        [
            zlib.crc32(b"".join(map(arrays.little_endian, pair)))
            for pair in zip(inputs, expected, strict=True)
        ],
        np.uint32,
    )
    packing = smallest_packing(
        replace(checker.patterns, inputs=inputs.reshape(-1, *checker.model.input_shape))
    )
    stored = _input_tables(packing, prefix)
    compact = len(stored) > 1
    answers = (
        _Table("expected", _c_type(expected.dtype.name), expected[:, 0])
        if checker.by_label or bits
        else _Table("expected", f"{prefix}_output_t", expected)
    )
    tables = [
        *stored,
        answers,
        _Table("crcs", "uint32_t", crcs),
        _Table("crc_nibbles", "uint32_t", _crc_nibbles()),
    ]

    ram = _state_bytes(np.zeros(checker.width, output_dtype), inputs[0] if compact else None)
    table_bytes = sum(table.values.nbytes for table in tables)
    sizes = {"table_bytes": table_bytes, "flash_bytes": table_bytes + CODE_BYTES, "ram_bytes": ram}
    facts = {
        "prefix": prefix,
        "compact_inputs": compact,
        "tiled_inputs": bool(packing.tilings),
        "crc32": zlib.crc32(arrays.little_endian(crcs)),
        **sizes,
    }
    steps = ("infer", "reset") if checker.model.keeps_state else ("infer",)
    context: dict[str, Any] = {
        **facts,
        "p": prefix,
        "P": prefix.upper(),
        "arguments": ", ".join(steps),
        "callbacks": ", ".join(f"{prefix}_{name}_t {name}" for name in steps),
        "tables": tables,
        "packing": packing,
        "axes": _axes(packing),
        "signature_bits": bits,
        "answer_type": answers.type,
        "answer_dtype": expected.dtype.name,
        "channel_stride": checker.patterns.space.stride if checker.patterns.space else 1,
        "input_dtype": inputs.dtype.name,
        "own_dtypes": _own_dtypes(shipment),
        "output_dtype": output_dtype,
        "c_type": _c_type,
        "bytes_of": lambda dtype: dtypes.bit_width(dtype) // 8,
        "as_compared": partial(_as_compared, dtype=output_dtype),
    }
    note = (
        f"It needs at most {sizes['flash_bytes']:,} bytes of flash ({table_bytes:,} of tables, the rest "
        f"code) and {ram:,} bytes of RAM."
    )
    if compact and inputs[0].nbytes > _POINTERS:
        note += f" With {prefix.upper()}_IN_PLACE defined, the input's {inputs[0].nbytes:,} are not needed."
    templates = {
        **{f"{prefix}.{end}": f"selftest.{end}" for end in ("h", "c", "cmake")},
        f"{prefix}.misra.txt": "misra.txt",
        **{name: name for name in _BUILD_FILES},
    }
    if network := shipment.program:
        source = shipment.model_file
        templates |= {f"{prefix}_network.{end}": f"network.{end}" for end in ("h", "c")}
        context |= {
            "network_table": _Table("network", "uint8_t", np.frombuffer(source, np.uint8)),
            "network_bytes": len(source),
            "network_crc32": zlib.crc32(source),
            "weights_offset": source.index(network.weights.tobytes()),
            "biases_offset": source.index(arrays.little_endian(network.biases)),
        }
        note += f" The program's network, in {prefix}_network.c, takes {len(source):,} bytes of flash more."
    contents = {name: render(f"{template}.jinja", shipment, context) for name, template in templates.items()}
    return Files(contents, facts, (note,), optional=_BUILD_FILES)


def _own_dtypes(shipment: Shipment) -> list[str]:
    """Those of inputs that differ in type, else none. C99 has no float that is narrower than 32 bits."""
    return [part.dtype.name if part.dtype.kind in "iu" else "float32" for part in shipment.typed_inputs]


def _state_bytes(output: Array, input: Array | None) -> int:
    """The size of the state's struct, whichever its setting."""
    fields = [("counts", np.uint32, 6), ("output", output.dtype, output.shape)]
    choices: list[list[tuple[Any, ...]]] = [[]]
    if input is not None:
        choices = [[("input", input.dtype, input.shape)], [("pointers", np.uint64, 2)]]
    return max(np.dtype([*fields, *own, ("seal", np.uint32)], align=True).itemsize for own in choices)


def _as_compared(value: float, dtype: str) -> int:
    """A number from 0 up as the C compares it. Such floats sort as their bits do."""
    return int(np.float32(value).view(np.uint32)) if dtype == "float32" else int(value)


def _input_tables(packing: Packing, prefix: str) -> list[_Table]:
    parts = {"levels": packing.levels, "ramps": packing.ramps}
    coded = any(part is not None for part in parts.values())
    if packing.tilings:
        parts |= {"tiles": packing.tiles, "starts": packing.starts}
    tables = [
        _Table(name, _c_type(part.dtype.name), part) for name, part in parts.items() if part is not None
    ]
    name, kind = ("codes", "uint8_t") if coded else ("inputs", f"{prefix}_input_t")
    return [*tables, _Table(name, kind, packing.stored)]


def _axes(packing: Packing) -> list[tuple[int, int | None]]:
    """For each axis of the input, from the fastest: its size, and where a row of `tiles` has its period."""
    tiled = packing.tiled_axes
    return [
        (size, 2 * tiled.index(axis) if axis in tiled else None)
        for axis, size in reversed(list(enumerate(packing.values.shape[1:])))
        if size > 1
    ]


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
    spell: Callable[[Any], str] = str
    if values.dtype.kind == "f":
        spell = _float
    elif values.dtype.kind == "u":
        spell = "0x{:08X}u".format if values.dtype == np.uint32 else "{}u".format
    text = " ".join(f"{spell(value)}," for value in values.tolist())
    return textwrap.fill(text, 100, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)
