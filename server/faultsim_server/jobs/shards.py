"""A campaign's shards: simulating one, saving it, and joining them into the matrix."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from faultsim.arrays import Array
from faultsim.faults.fault_list import FaultList
from faultsim.files import pack_archive, unpack_archive, write_file
from faultsim.interface import BaseSimulator
from faultsim.matrix import DetectionMatrix
from faultsim.observation import Observation
from faultsim.remote.wire.detection import empty_matrix
from faultsim_server.capacity import Cancelled
from faultsim_server.jobs.tiles import Tile

JOIN_CELLS = 2**29
_KIND, _VERSION = "campaign shard", 1

Outcome = tuple[DetectionMatrix, float]
"""A shard's matrix, and the seconds that it took."""


@dataclass(frozen=True)
class Work:
    """All that a campaign's shards need, besides a simulator."""

    patterns: Array
    faults: FaultList
    observe: Observation
    drop: int | None

    def simulate(
        self, simulator: BaseSimulator, stop: threading.Event, tile: Tile, live: Array | None
    ) -> Outcome:
        """`live` marks the tile's faults that earlier patterns have not dropped."""

        def check(done: int, total: int) -> None:
            if stop.is_set():
                raise Cancelled

        started, patterns = time.monotonic(), self.patterns[tile.patterns]
        which = tile.faults if live is None else tile.fault_start + np.flatnonzero(live)
        found = simulator.detect(
            patterns, self.faults[which], observe=self.observe, drop=self.drop, progress=check
        )
        if live is not None:
            some, found = found, empty_matrix(len(patterns), len(live))
            found.bits[live], found.nonfinite[live] = some.bits, some.nonfinite
        return found, time.monotonic() - started


class Dropping:
    """Knows which faults a tile can leave out, in whatever order the shards finish."""

    def __init__(self, faults: int, drop: int) -> None:
        self._drop, self._counts, self._until = drop, np.zeros(faults, np.int64), np.zeros(faults, np.int64)

    def add(self, tile: Tile, matrix: DetectionMatrix) -> None:
        counts, until, found = self._counts[tile.faults], self._until[tile.faults], matrix.counts()
        needed = (counts < self._drop) & (found > 0)
        until[needed] = np.maximum(until[needed], tile.pattern_stop)
        counts += found

    def live(self, tile: Tile) -> Array:
        """A fault is out only if enough of its detections are known to come before the tile's patterns."""
        return (self._counts[tile.faults] < self._drop) | (self._until[tile.faults] > tile.pattern_start)


class ShardFiles:
    """A shard is saved once its file has its name, which is its tile."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def saved(self) -> list[Tile]:
        return [Tile(*map(int, path.stem.split("-")[1:])) for path in self._folder.glob("shard-*.npz")]

    def save(self, tile: Tile, matrix: DetectionMatrix) -> None:
        # Only the detected faults are kept. A campaign that is quick for its size detects few of them.
        found = np.flatnonzero(matrix.detected())
        arrays = {"faults": found, "bits": matrix.bits[found], "nonfinite": matrix.nonfinite[found]}
        write_file(self._path(tile), pack_archive(_KIND, _VERSION, {}, arrays))

    def load(self, tile: Tile) -> DetectionMatrix:
        matrix = empty_matrix(tile.pattern_count, tile.fault_count)
        self._fill(matrix, tile, tile)
        return matrix

    def joined(self, patterns: int, faults: int, drop: int | None) -> Iterator[tuple[int, DetectionMatrix]]:
        """The matrix in parts of bounded size, each with the position of its first fault."""
        tiles, step = self.saved(), max(JOIN_CELLS // max(patterns, 8), 1)
        for start in range(0, faults, step):
            part = Tile(start, min(start + step, faults), 0, patterns)
            if sum(part.overlap(tile).cells for tile in tiles) != part.cells:
                raise FileNotFoundError(f"shards are missing from {self._folder}")
            matrix = empty_matrix(patterns, part.fault_count)
            for tile in tiles:
                if part.overlap(tile).cells:
                    self._fill(matrix, part, tile)
            yield start, matrix.keep_first(drop) if drop else matrix

    def _fill(self, matrix: DetectionMatrix, part: Tile, tile: Tile) -> None:
        """Copy a shard into the matrix of `part`, which has all of its patterns and any of its faults."""
        arrays = unpack_archive(self._path(tile), _KIND, _VERSION)[1]
        faults = arrays["faults"] + (tile.fault_start - part.fault_start)
        rows = slice(*np.searchsorted(faults, [0, part.fault_count]))
        first = (tile.pattern_start - part.pattern_start) // 8
        place = faults[rows], slice(first, first + arrays["bits"].shape[1])
        matrix.bits[place], matrix.nonfinite[place] = arrays["bits"][rows], arrays["nonfinite"][rows]

    def _path(self, tile: Tile) -> Path:
        return self._folder / f"shard-{'-'.join(map(str, tile))}.npz"
