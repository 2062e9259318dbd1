"""A layer on the array, for blocks of 16 trials: its good sums, their errors, and the requantisation."""

from faultsim.engines import fixed_point
from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import inlined
from faultsim.engines.simd.lanes import (
    LANES,
    VECTOR_BYTES,
    bitmask,
    clamp,
    rint,
    round_away,
    to_f32,
    to_f64,
    to_i32,
    to_i64,
    where,
)
from faultsim.engines.simd.machine import invoke, longs
from faultsim.engines.systolic.kernels.moves import spread_block
from faultsim.engines.systolic.kernels.records import (
    CHANNEL_BYTES,
    STRIP,
    Channel,
    Layer,
    Rounding,
    Worker,
    channel_at,
)
from faultsim.engines.systolic.kernels.words import (
    EACH_BYTE,
    QUAD,
    QUAD_WEIGHT_BYTES,
    TILE_POSITIONS,
    get,
    high_product,
    put,
    same,
    tile,
)

_wide_tile = tile(TILE_POSITIONS)
_narrow_tile = tile(1)


@inlined
def _requantize(layer: Layer, channel: Channel, sums: int, count: int) -> None:
    """In place, for one channel of a strip. The results are unsigned, as all packed bytes are."""
    low = same(layer.low - layer.zero)
    high = same(layer.high - layer.zero)
    zero = same(layer.zero + layer.output_bias)
    offset = channel.offset
    mantissa = channel.mantissa
    shift = channel.shift
    multiplier = channel.multiplier
    rounding = layer.rounding
    n = 0
    if rounding == Rounding.double and shift < 0:  # nearly every channel of a TFLite file
        right = same(-shift - 1)
        while n < count * QUAD:
            total = high_product(get(sums, n) + offset, mantissa)
            put(sums, n, clamp((total + (total >> 31) >> right) + 1 >> 1, low, high) + zero)
            n += QUAD
        return
    least = layer.low - layer.zero
    most = layer.high - layer.zero
    for n in range(0, count * QUAD, QUAD):
        total = get(sums, n) + offset
        if rounding == Rounding.double:
            total = clamp(high_product(total << shift, mantissa), low, high)
        elif rounding == Rounding.float32:
            total = to_i32(clamp(rint(to_f32(total) * multiplier), least, most))
        elif rounding == Rounding.single:
            total = to_i32(clamp(fixed_point.scale_once_rounded(to_i64(total), mantissa, shift), least, most))
        else:
            total = to_i32(clamp(round_away(to_f64(total) * multiplier), least, most))
        put(sums, n, total + zero)


@inlined
def _add_errors(layer: Layer, worker: Worker, channel: Channel, sums: int, position: int, count: int) -> None:
    for plane in range(worker.planes):
        mine = get(worker.plane_columns, plane) == channel.column
        if bitmask(mine):
            first = (plane * layer.units + channel.unit) * layer.positions + position
            for n in range(count):
                put(sums, n * QUAD, get(sums, n * QUAD) + where(mine, get(worker.errors, first + n), 0))


@inlined
def _strip_sums(layer: Layer, x: int, quad: int, position: int, count: int, sums: int) -> None:
    inputs = x + longs(layer.first_quads)[quad] * VECTOR_BYTES
    taps = layer.taps
    quads = layer.read_quads
    weights = layer.weights + quad * taps * quads * QUAD * QUAD_WEIGHT_BYTES
    n = 0
    while n < count:
        sources = layer.sources + 8 * (position + n) * taps
        out = sums + n * QUAD * VECTOR_BYTES
        if n + TILE_POSITIONS <= count:
            _wide_tile(inputs, sources, taps, quads, weights, out)
            n += TILE_POSITIONS
        else:
            _narrow_tile(inputs, sources, taps, quads, weights, out)
            n += 1


@Routine
def multiply(layer: Layer, worker: Worker, x: int, out: int) -> None:
    """One block's outputs. With no rounding they are the sums themselves, a vector for each."""
    for position in range(0, layer.positions, STRIP):
        count = min(layer.positions - position, STRIP)
        for quad in range(layer.output_quads):
            _strip_sums(layer, x, quad, position, count, worker.tile)
            finish_strip(layer, worker, worker.tile, quad, position, count, out)


@inlined
def finish_strip(
    layer: Layer, worker: Worker, sums: int, quad: int, position: int, count: int, out: int
) -> None:
    """From a quad's good sums [position, channel] to its outputs."""
    quads = layer.output_quads
    rounded = layer.rounding != Rounding.none
    for byte in range(QUAD):
        channel = channel_at(layer.channels + (quad * QUAD + byte) * CHANNEL_BYTES)
        own = sums + byte * VECTOR_BYTES
        _add_errors(layer, worker, channel, own, position, count)
        if rounded:
            _requantize(layer, channel, own, count)
        for n in range(0 if rounded else count):
            place = ((position + n) * quads + quad) * QUAD + byte
            put(out, place, get(own, n * QUAD) + channel.offset)
    for n in range(count if rounded else 0):
        own = sums + n * QUAD * VECTOR_BYTES
        words = get(own, 0) | get(own, 1) << 8 | get(own, 2) << 16 | get(own, 3) << 24
        put(out, (position + n) * quads + quad, words)


@inlined
def _pad(layer: Layer, x: int) -> None:
    """The vectors after a packed tensor's last position are what padding reads."""
    for n in range(layer.input_vectors - layer.input_quads, layer.input_vectors):
        put(x, n, same(layer.padding * EACH_BYTE))


@Routine
def run_layer(layer: Layer, worker: Worker, x: int, out: int, faults: int, blocks: int) -> None:
    """`faults` is int64 [trial], or 0 for a good array."""
    worker.screening = 0
    for block in range(blocks):
        inputs = x + block * layer.input_vectors * VECTOR_BYTES
        worker.planes = 0
        _pad(layer, inputs)
        if faults:
            invoke(worker.find_errors, layer, worker, inputs, faults + 8 * LANES * block)
        invoke(layer.multiply, layer, worker, inputs, out + block * layer.output_vectors * VECTOR_BYTES)


@Routine
def excite(
    layer: Layer, worker: Worker, good: int, patterns: int, faults: int, blocks: int, out: int
) -> None:
    """For each block, the lanes whose fault changes a result of a PE when the layer gets its good inputs."""
    worker.screening = 1
    for block in range(blocks):
        spread_block(good, layer.input_vectors, patterns + 8 * LANES * block, worker.spread)
        _pad(layer, worker.spread)
        invoke(worker.find_errors, layer, worker, worker.spread, faults + 8 * LANES * block)
        longs(out)[block] = worker.excited
