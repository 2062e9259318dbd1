"""A pattern as one small tile, enlarged and repeated over the whole input."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from faultsim.base.arrays import Array, Shape


@dataclass(frozen=True)
class Tiling:
    """Along each axis of `shape`, position i holds the tile's position i // zoom % period."""

    shape: Shape
    periods: Shape
    zooms: Shape

    @classmethod
    def of(cls, pattern: Array) -> "Tiling":
        """The smallest tiling that gives this array, so that a pattern needs no record of how it was made.

        A tile of more than half the array is not worth a decoder, and counts as the whole.
        """
        periods = []
        zooms = []
        for axis, size in enumerate(pattern.shape):
            slices = np.ascontiguousarray(np.moveaxis(pattern, axis, 0)).reshape(size, -1)
            names = np.unique(slices.view(f"V{slices[0].nbytes}").ravel(), return_inverse=True)[1]
            zoom = int(np.gcd.reduce(np.flatnonzero(np.diff(names)) + 1)) or 1
            names = names[::zoom]
            shifts = np.flatnonzero(names == names[0])[1:]
            periods.append(next((int(n) for n in shifts if (names[n:] == names[:-n]).all()), len(names)))
            zooms.append(zoom)
        tiling = cls(pattern.shape, tuple(periods), tuple(zooms))
        return tiling if 2 * tiling.size <= pattern.size else cls.whole(pattern.shape)

    @classmethod
    def whole(cls, shape: Shape) -> "Tiling":
        return cls(shape, shape, (1,) * len(shape))

    @property
    def size(self) -> int:
        """The elements of the tile."""
        return math.prod(self.periods)

    def expand(self, tiles: Array) -> Array:
        """[pattern, *shape], from [pattern, *periods]."""
        flat = tiles.reshape(len(tiles), self.size)
        return flat.take(self._sources, axis=1).reshape(len(tiles), *self.shape)

    def crop(self, patterns: Array) -> Array:
        """[pattern, *periods]: the tiles at the corner of [pattern, *shape]."""
        return patterns[
            :, *(slice(0, n * zoom, zoom) for n, zoom in zip(self.periods, self.zooms, strict=True))
        ]

    def fold(self, gradients: Array) -> Array:
        """[pattern, *periods]: the gradient by each tile's elements, from that by its copies."""
        sums = [np.bincount(self._sources, one.ravel(), self.size) for one in gradients]
        return np.array(sums, np.float32).reshape(len(gradients), *self.periods)

    @cached_property
    def _sources(self) -> Array:
        axes = zip(self.shape, self.zooms, self.periods, strict=True)
        places = np.ix_(*(np.arange(size) // zoom % period for size, zoom, period in axes))
        return np.ravel_multi_index(places, self.periods).ravel()
