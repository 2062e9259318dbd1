"""Packed tensors: from and to plain values, from patterns to trials, and through tables."""

import numpy as np

from faultsim.engines.native.kernels.compiler import inlined
from faultsim.engines.native.kernels.lanes import LANES, VECTOR_BYTES
from faultsim.engines.native.kernels.machine import floats, ints, longs
from faultsim.engines.systolic.kernels.words import QUAD, put, routine, same, unsigned_bytes

_RUN = 64  # vectors that are worked on at a time, so that they stay in the first-level cache


@inlined
def spread_block(good: int, vectors: int, patterns: int, out: int) -> None:
    """Give each of 16 trials the good tensor of its pattern."""
    alike = True
    for lane in range(LANES):
        alike &= longs(patterns)[lane] == longs(patterns)[0]
    for first in range(0, vectors, _RUN):
        for lane in range(1 if alike else LANES):
            block, own = divmod(longs(patterns)[lane], LANES)
            source, target = ints(good + block * vectors * VECTOR_BYTES + 4 * own), ints(out + 4 * lane)
            for n in range(first, min(first + _RUN, vectors)):
                if alike:
                    put(out, n, same(source[n * LANES]))
                else:
                    target[n * LANES] = source[n * LANES]


@routine
def spread(good: int, vectors: int, patterns: int, out: int, blocks: int) -> None:
    for block in range(blocks):
        spread_block(good, vectors, patterns + 8 * LANES * block, out + block * vectors * VECTOR_BYTES)


@routine
def convert(packed: int, vectors: int, places: int, size: int, plain: int, trials: int, packing: int) -> None:
    """Between packed bytes and float32 [trial, element]. `places` has each element's byte in lane 0."""
    for trial in range(trials):
        block, lane = divmod(trial, LANES)
        stored = unsigned_bytes(packed + block * vectors * VECTOR_BYTES + lane * QUAD)
        values = floats(plain + 4 * trial * size)
        if packing:
            for n in range(size):
                stored[longs(places)[n]] = np.int32(values[n]) + 128
        else:
            for n in range(size):
                values[n] = np.int32(stored[longs(places)[n]]) - 128


@routine
def look_up(table: int, x: int, y: int, out: int, size: int) -> None:
    """Each byte of `out` is entry [x, y] of a table of 256 by 256."""
    entries, left, right, results = (
        unsigned_bytes(table),
        unsigned_bytes(x),
        unsigned_bytes(y),
        unsigned_bytes(out),
    )
    for n in range(size):
        results[n] = entries[np.int64(left[n]) << 8 | np.int64(right[n])]
