"""A layer on the array, for blocks of 16 trials: its good sums, their errors, and the requantisation."""

from faultsim.engines import fixed_point
from faultsim.engines.native.kernels.compiler import inlined
from faultsim.engines.native.kernels.functions import clamp, round_away
from faultsim.engines.native.kernels.lanes import (
    LANES,
    VECTOR_BYTES,
    Lanes,
    bitmask,
    rint,
    to_f32,
    to_f64,
    to_i32,
    to_i64,
    where,
)
from faultsim.engines.native.kernels.machine import invoke, longs
from faultsim.engines.systolic.kernels.dataflows import rounds
from faultsim.engines.systolic.kernels.moves import spread_block
from faultsim.engines.systolic.kernels.records import (
    CHANNEL_BYTES,
    Channel,
    Layer,
    Rounding,
    Worker,
    channel_at,
)
from faultsim.engines.systolic.kernels.words import (
    QUAD,
    TILE_POSITIONS,
    get,
    high_product,
    put,
    routine,
    same,
    tile,
)

_wide_tile, _narrow_tile = tile(TILE_POSITIONS), tile(1)


@inlined
def _requantize(layer: Layer, channel: Channel, sums: int, count: int) -> None:
    """In place, for one channel of a tile. The results are unsigned, as all packed bytes are."""
    low, high, zero, rounding = (
        layer.low - layer.zero,
        layer.high - layer.zero,
        layer.zero + 128,
        layer.rounding,
    )
    mantissa, shift, multiplier = channel.mantissa, channel.shift, channel.multiplier
    left, right = max(shift, 0), max(-shift, 0)
    below = (1 << right) - 1
    for n in range(0, count * QUAD, QUAD):
        total = get(sums, n)
        if rounding == Rounding.double:
            total = high_product(total << left, mantissa)
            total = where(total & below > (below >> 1) - (total >> 31), (total >> right) + 1, total >> right)
            total = clamp(total, low, high)
        elif rounding == Rounding.float32:
            total = to_i32(clamp(rint(to_f32(total) * multiplier), low, high))
        elif rounding == Rounding.single:
            total = to_i32(clamp(fixed_point.scale_once_rounded(to_i64(total), mantissa, shift), low, high))
        else:
            total = to_i32(clamp(round_away(to_f64(total) * multiplier), low, high))
        put(sums, n, total + zero)


@inlined
def _add_errors(layer: Layer, worker: Worker, channel: Channel, sums: int, position: int, count: int) -> None:
    for n in range(0, count * QUAD, QUAD):
        put(sums, n, get(sums, n) + channel.offset)
    for plane in range(worker.planes):
        mine = get(worker.plane_columns, plane) == channel.column
        if bitmask(mine):
            first = (plane * layer.groups * rounds(layer, worker) + channel.unit) * layer.positions + position
            for n in range(count):
                put(sums, n * QUAD, get(sums, n * QUAD) + where(mine, get(worker.errors, first + n), 0))


@inlined
def _packed(sums: int, first: int) -> Lanes:
    return (
        get(sums, first) | get(sums, first + 1) << 8 | get(sums, first + 2) << 16 | get(sums, first + 3) << 24
    )


@routine
def multiply(layer: Layer, worker: Worker, x: int, out: int) -> None:
    """One block's outputs. With no rounding they are the sums themselves, a vector for each."""
    position, sums, taps, quads = 0, worker.tile, layer.taps, layer.read_quads
    while position < layer.positions:
        count = TILE_POSITIONS if position + TILE_POSITIONS <= layer.positions else 1
        sources = layer.sources + 8 * position * taps
        for quad in range(layer.output_quads):
            inputs = x + longs(layer.first_quads)[quad] * VECTOR_BYTES
            weights = layer.weights + quad * taps * quads * 4 * QUAD
            if count > 1:
                _wide_tile(inputs, sources, taps, quads, weights, sums)
            else:
                _narrow_tile(inputs, sources, taps, quads, weights, sums)
            for byte in range(QUAD):
                channel = channel_at(layer.channels + (quad * QUAD + byte) * CHANNEL_BYTES)
                _add_errors(layer, worker, channel, sums + byte * VECTOR_BYTES, position, count)
                if layer.rounding != Rounding.none:
                    _requantize(layer, channel, sums + byte * VECTOR_BYTES, count)
            for n in range(count):
                place = (position + n) * layer.output_quads + quad
                if layer.rounding != Rounding.none:
                    put(out, place, _packed(sums, n * QUAD))
                else:
                    for byte in range(QUAD):
                        put(out, place * QUAD + byte, get(sums, n * QUAD + byte))
        position += count


@inlined
def _pad(layer: Layer, x: int) -> None:
    """The vectors after a packed tensor's last position are what padding reads."""
    for n in range(layer.input_vectors - layer.input_quads, layer.input_vectors):
        put(x, n, same((layer.input_zero + 128) * 0x01010101))


@routine
def run_layer(layer: Layer, worker: Worker, x: int, out: int, faults: int, blocks: int) -> None:
    """`faults` is int64 [trial], or 0 for a good array."""
    for block in range(blocks):
        inputs, worker.planes = x + block * layer.input_vectors * VECTOR_BYTES, 0
        _pad(layer, inputs)
        if faults:
            invoke(worker.find_errors, layer, worker, inputs, faults + 8 * LANES * block)
        invoke(worker.multiply, layer, worker, inputs, out + block * layer.output_vectors * VECTOR_BYTES)


@routine
def excite(
    layer: Layer, worker: Worker, good: int, patterns: int, faults: int, blocks: int, out: int
) -> None:
    """For each block, the lanes whose fault changes a sum when the layer gets its good inputs."""
    for block in range(blocks):
        spread_block(good, layer.input_vectors, patterns + 8 * LANES * block, worker.spread)
        _pad(layer, worker.spread)
        invoke(worker.find_errors, layer, worker, worker.spread, faults + 8 * LANES * block)
        longs(out)[block] = worker.excited
