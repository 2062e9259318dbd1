"""A job's tensors on disk. They are plain .npy files, which can be mapped: a campaign then starts at once."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from faultsim.base.arrays import Array
from faultsim.io.files import atomic_write


def write_input(folder: Path, arrays: Mapping[str, Array]) -> None:
    for name, values in arrays.items():
        with atomic_write(folder / f"{name}.npy") as file:
            np.save(file, values, allow_pickle=False)


def read_input(folder: Path) -> dict[str, Array]:
    """By their fields' names in SubmitJobRequest, such as "patterns" or "holdout.site"."""
    return {path.stem: np.asarray(np.load(path, mmap_mode="c")) for path in folder.glob("*.npy")}
