"""Reads and writes of single elements, at places that do not depend on the input."""

from collections.abc import Sequence

import numpy as np

from faultsim.arrays import Array
from faultsim.graph.builder import require
from faultsim.importers.lowering import movement
from faultsim.importers.lowering.values import Batch, MixesPatterns, Value


def places(x: Value) -> Array:
    """The flat position of each element."""
    x.net.spend(x.shape)
    return np.arange(x.size).reshape(x.shape)


def index(x: Value, indices: Sequence[Array | None]) -> Value:
    """numpy's `x[indices]`, with None for a whole axis."""
    given = [one.shape for one in indices if one is not None]
    whole = [size for axis, size in enumerate(x.shape) if axis >= len(indices) or indices[axis] is None]
    x.net.spend([*movement.broadcast_shape(*given), *whole])
    picks = places(x)[tuple(slice(None) if one is None else one for one in indices)]
    return movement.gather(movement.reshape(x, [-1]), 0, picks)


def along(x: Value, axis: int, indices: Array) -> Value:
    """Each element of `indices` picks along `axis`, from its own place on the other axes."""
    grid = list(np.indices(indices.shape, sparse=True))
    grid[x.axis(axis)] = indices
    return index(x, grid)


def overwrite(old: Value, new: Value, sources: Array) -> Value:
    """`old`, but where `sources`, of the same shape, holds a flat position in `new` and not -1."""
    rows = old.net.size if old.varies or new.varies else 1
    # Each pattern is one row of both tensors, and must pick from its own rows alone.
    require(old.size % rows == new.size % rows == 0, "it writes to some patterns of a batch and not others")
    parts = [movement.reshape(one, (rows, -1)) for one in (old, new)]
    if rows > 1 and any(part.varies and part.batch != Batch(0) for part in parts):
        raise MixesPatterns("it writes to part of a tensor whose batch axis is not first")
    kept, written = (part.shape[1] for part in parts)
    sources = sources.reshape(rows, kept)
    own = sources - np.arange(rows)[:, None] * written
    picks = np.where(sources < 0, np.arange(kept), kept + own)
    if (picks != picks[0]).any():
        raise MixesPatterns
    return movement.reshape(movement.take(movement.concat(parts, 1), 1, picks[0]), old.shape)
