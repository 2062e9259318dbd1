"""A job's tensors on disk."""

from collections.abc import Mapping
from pathlib import Path

from faultsim.arrays import Array
from faultsim.files import pack_archive, unpack_archive, write_file

_FILE, _KIND, _VERSION = "input.npz", "job's input", 1


def write_input(folder: Path, arrays: Mapping[str, Array]) -> None:
    write_file(folder / _FILE, pack_archive(_KIND, _VERSION, {}, arrays))


def read_input(folder: Path) -> dict[str, Array]:
    """By their fields' names in SubmitJobRequest, such as "patterns" or "holdout.site"."""
    return unpack_archive(folder / _FILE, _KIND, _VERSION)[1]
