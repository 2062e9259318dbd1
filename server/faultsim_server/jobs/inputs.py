"""A job's patterns on disk."""

from pathlib import Path

from faultsim.arrays import Array
from faultsim.files import pack_archive, unpack_archive, write_file

_FILE, _KIND, _VERSION = "input.npz", "job's input", 1


def write_input(folder: Path, patterns: Array | None) -> None:
    write_file(
        folder / _FILE, pack_archive(_KIND, _VERSION, {}, {} if patterns is None else {"patterns": patterns})
    )


def read_input(folder: Path) -> Array | None:
    return unpack_archive(folder / _FILE, _KIND, _VERSION)[1].get("patterns")
