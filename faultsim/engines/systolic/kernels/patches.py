"""The good sums of a 3x3 convolution by Winograd's F(2x2, 3x3): 16 products in place of 36, and still exact.

It is for processors that multiply no faster in 8 bits than in 16. Transformed inputs need 11 bits, and the
weights, made four times as large so that they stay whole, 13. A word holds two channels in its halves.
"""

from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import inlined
from faultsim.engines.simd.lanes import VECTOR_BYTES, Lanes
from faultsim.engines.simd.machine import longs
from faultsim.engines.systolic.kernels.layer import finish_strip
from faultsim.engines.systolic.kernels.records import Layer, Worker
from faultsim.engines.systolic.kernels.words import (
    EVEN_BYTES,
    QUAD,
    TILE_POSITIONS,
    add_halves,
    get,
    put,
    subtract_halves,
    tile,
)

TERMS = 16
PATCHES = 4  # side by side, which are transformed together
_PRODUCTS = TERMS * PATCHES * QUAD  # vectors
_tile = tile(TILE_POSITIONS, in_halves=True)


def scratch_vectors(quads: int) -> int:
    """The products [term, patch, channel] of a quad, and then the inputs [term, patch, quad, even or odd]."""
    return _PRODUCTS + TERMS * _term_vectors(quads)


def _term_vectors(quads: int) -> int:
    """An odd number, so that the terms do not compete for one set of the cache."""
    return 2 * PATCHES * quads + 1


@Routine
def multiply_patches(layer: Layer, worker: Worker, x: int, out: int) -> None:
    """As `multiply`. `windows` is int64 [patch, 16], the offsets in the input of each patch's 4x4 values."""
    windows = layer.windows
    width = layer.width
    rows = layer.positions // width
    for row in range(0, rows, 2):
        for column in range(0, width, 2 * PATCHES):
            for patch in range(PATCHES):
                _transform_inputs(layer, worker, x, windows, patch)
                windows += 8 * TERMS
            count = min(width - column, 2 * PATCHES)
            for quad in range(layer.output_quads):
                _multiply_terms(layer, worker, quad)
                _transform_products(worker)
                for below in range(min(rows - row, 2)):
                    sums = worker.tile + below * 2 * PATCHES * QUAD * VECTOR_BYTES
                    finish_strip(layer, worker, sums, quad, (row + below) * width + column, count, out)


@inlined
def _transform_inputs(layer: Layer, worker: Worker, x: int, window: int, patch: int) -> None:
    quads = layer.input_quads
    apart = _term_vectors(quads)
    target = worker.patches + (_PRODUCTS + 2 * patch * quads) * VECTOR_BYTES
    for half in range(2 * quads):
        source = x + half // 2 * VECTOR_BYTES
        shift = 8 * (half & 1)
        p = _input_row(source, window, shift)
        q = _input_row(source, window + 32, shift)
        r = _input_row(source, window + 64, shift)
        s = _input_row(source, window + 96, shift)
        _input_column(target, half, 4 * apart, p[0], q[0], r[0], s[0])
        _input_column(target, half + apart, 4 * apart, p[1], q[1], r[1], s[1])
        _input_column(target, half + 2 * apart, 4 * apart, p[2], q[2], r[2], s[2])
        _input_column(target, half + 3 * apart, 4 * apart, p[3], q[3], r[3], s[3])


@inlined
def _input_row(source: int, offsets: int, shift: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    p = get(source + longs(offsets)[0], 0) >> shift & EVEN_BYTES
    q = get(source + longs(offsets)[1], 0) >> shift & EVEN_BYTES
    r = get(source + longs(offsets)[2], 0) >> shift & EVEN_BYTES
    s = get(source + longs(offsets)[3], 0) >> shift & EVEN_BYTES
    return subtract_halves(p, r), add_halves(q, r), subtract_halves(r, q), subtract_halves(q, s)


@inlined
def _input_column(target: int, index: int, apart: int, p: Lanes, q: Lanes, r: Lanes, s: Lanes) -> None:
    put(target, index, subtract_halves(p, r))
    put(target, index + apart, add_halves(q, r))
    put(target, index + 2 * apart, subtract_halves(r, q))
    put(target, index + 3 * apart, subtract_halves(q, s))


@inlined
def _multiply_terms(layer: Layer, worker: Worker, quad: int) -> None:
    """`patch_sources` has the offset of each patch among a term's inputs."""
    quads = layer.input_quads
    term_weights = 2 * quads * QUAD * QUAD
    weights = layer.weights + quad * TERMS * term_weights
    inputs = worker.patches + _PRODUCTS * VECTOR_BYTES
    products = worker.patches
    for _ in range(TERMS):
        for patch in range(0, PATCHES, TILE_POSITIONS):
            _tile(inputs, layer.patch_sources + 8 * patch, 1, quads, weights, products)
            products += TILE_POSITIONS * QUAD * VECTOR_BYTES
        weights += term_weights
        inputs += _term_vectors(quads) * VECTOR_BYTES


@inlined
def _transform_products(worker: Worker) -> None:
    """Into `tile`, as two strips [position, channel], one below the other."""
    products = worker.patches
    sums = worker.tile
    below = 2 * PATCHES * QUAD
    for patch in range(PATCHES):
        for channel in range(QUAD):
            source = products + (patch * QUAD + channel) * VECTOR_BYTES
            p = _output_row(source, 0)
            q = _output_row(source, 4)
            r = _output_row(source, 8)
            s = _output_row(source, 12)
            index = 2 * patch * QUAD + channel
            put(sums, index, p[0] + q[0] + r[0] >> 2)
            put(sums, index + QUAD, p[1] + q[1] + r[1] >> 2)
            put(sums, index + below, q[0] - r[0] - s[0] >> 2)
            put(sums, index + below + QUAD, q[1] - r[1] - s[1] >> 2)


@inlined
def _output_row(source: int, term: int) -> tuple[Lanes, Lanes]:
    apart = PATCHES * QUAD
    q = get(source, (term + 1) * apart)
    r = get(source, (term + 2) * apart)
    return get(source, term * apart) + q + r, q - r - get(source, (term + 3) * apart)
