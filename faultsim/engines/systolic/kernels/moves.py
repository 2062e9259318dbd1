"""Packed tensors: from and to plain values, from patterns to trials, and through tables."""

import numpy as np

from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import inlined
from faultsim.engines.simd.lanes import LANES, VECTOR_BYTES
from faultsim.engines.simd.machine import floats, ints, longs, unsigned_bytes, unsigned_shorts
from faultsim.engines.systolic.kernels.words import (
    EVEN_BYTES,
    QUAD,
    get,
    put,
    same,
)

_RUN = 64  # vectors that are worked on at a time, so that they stay in the first-level cache
_ODD = _RUN * 2 * LANES  # where the odd bytes' places start
LOOK_UP_BYTES = 2 * _RUN * VECTOR_BYTES


@inlined
def spread_block(good: int, vectors: int, patterns: int, out: int) -> None:
    """Give each of 16 trials the good tensor of its pattern."""
    alike = True
    for lane in range(LANES):
        alike &= longs(patterns)[lane] == longs(patterns)[0]
    for first in range(0, vectors, _RUN):
        for lane in range(1 if alike else LANES):
            block, own = divmod(longs(patterns)[lane], LANES)
            source = ints(good + block * vectors * VECTOR_BYTES + 4 * own)
            target = ints(out + 4 * lane)
            for n in range(first, min(first + _RUN, vectors)):
                if alike:
                    put(out, n, same(source[n * LANES]))
                else:
                    target[n * LANES] = source[n * LANES]


@Routine
def spread(good: int, vectors: int, patterns: int, out: int, blocks: int) -> None:
    for block in range(blocks):
        spread_block(good, vectors, patterns + 8 * LANES * block, out + block * vectors * VECTOR_BYTES)


@Routine
def convert(
    packed: int, vectors: int, places: int, bias: int, size: int, plain: int, trials: int, packing: int
) -> None:
    """Between packed bytes and float32 [trial, element]. `places` has each element's byte in lane 0."""
    for block in range((trials + LANES - 1) // LANES):
        for first in range(0, size, _RUN):
            for trial in range(block * LANES, min((block + 1) * LANES, trials)):
                stored = unsigned_bytes(packed + block * vectors * VECTOR_BYTES + trial % LANES * QUAD)
                values = floats(plain + 4 * trial * size)
                for n in range(first, min(first + _RUN, size)):
                    if packing:
                        stored[longs(places)[n]] = np.int32(values[n]) + bias
                    else:
                        values[n] = np.int32(stored[longs(places)[n]]) - bias


@Routine
def look_up(table: int, x: int, y: int, out: int, size: int, room: int) -> None:
    """Each byte of `out` is entry [x, y] of a table of 256 by 256. `room` is for a run's positions in it."""
    entries = unsigned_bytes(table)
    places = unsigned_shorts(room)
    for first in range(0, size // VECTOR_BYTES, _RUN):
        count = min(size // VECTOR_BYTES - first, _RUN)
        for n in range(count):
            left = get(x, first + n)
            right = get(y, first + n)
            put(room, n, (left & EVEN_BYTES) << 8 | right & EVEN_BYTES)
            put(room, _RUN + n, left & ~EVEN_BYTES | right >> 8 & EVEN_BYTES)
        results = unsigned_bytes(out + first * VECTOR_BYTES)
        for n in range(0, count * 2 * LANES, 2):
            results[2 * n] = entries[places[n]]
            results[2 * n + 1] = entries[places[_ODD + n]]
            results[2 * n + 2] = entries[places[n + 1]]
            results[2 * n + 3] = entries[places[_ODD + n + 1]]
