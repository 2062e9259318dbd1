"""3x3 convolutions of stride 1, by Winograd's F(2x2, 3x3): 16 products in place of 36.

An output still reads only its own window, and a patch of 2x2 outputs always starts at an even row and column,
so leaving out what has not changed alters no bit. The sums round otherwise than direct ones, though, so each
lane takes this path or the direct one by its own inputs alone.
"""

from faultsim.engines.native.kernels.changes import begin, output_rows, span
from faultsim.engines.native.kernels.convolution import keep_channels
from faultsim.engines.native.kernels.records import Step, Worker, step_at, sweep_at
from faultsim.engines.native.kernels.tiles import TILE_CHANNELS, TILE_POSITIONS, WITH_ADDEND, float_tile
from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import inlined
from faultsim.engines.simd.lanes import (
    LANES,
    VECTOR_BYTES,
    Lanes,
    absolute,
    as_f32,
    as_i32,
    bitmask,
    lanes_of,
    load,
    splat,
    store,
    where,
)
from faultsim.engines.simd.machine import ints, invoke, longs

_several = float_tile(TILE_CHANNELS, TILE_POSITIONS)
_single = float_tile(TILE_CHANNELS, 1)

_TERMS = 16
_FEWEST_CHANNELS = 4  # with fewer changed, the transforms cost more than they save
_BIAS_TERM = 5  # it counts once in each of a patch's outputs
_TERM_BYTES = TILE_POSITIONS * VECTOR_BYTES
_PRODUCT_BYTES = TILE_CHANNELS * _TERMS * _TERM_BYTES


def scratch_bytes(inputs: int) -> int:
    """The products [output, term, patch] of a tile, and after them the inputs [term, input, patch]."""
    return _PRODUCT_BYTES + _TERMS * (inputs + 1) * _TERM_BYTES


@Routine
def convolve_patches(step: Step, worker: Worker, params: int) -> None:
    """`transformed` is the good weights, as [block of outputs, term, input, output in the block].

    Only the bias is read from `params`. `high` is the largest input that may come this way.
    """
    a = step_at(step.a)
    mine = 0
    others = 0
    if step.values_too or not step.plain:
        mine, others = _sort_lanes(a, worker.marks, step.high)
    step.unpatched = mine
    if not mine:
        invoke(worker.convolve, step, worker, params)
        return
    if step.plain:
        others = ~mine & (1 << LANES) - 1
        if others:
            invoke(worker.convolve, step, worker, params)
    elif others:
        _convolve_others(step, worker, params, others)
    top, bottom = output_rows(step)
    begin(step, top, bottom)
    keep_channels(step, 0, step.channels)
    table = longs(sweep_at(worker.sweep).table)
    places = longs(sweep_at(worker.sweep).places)
    for n in range(a.count):
        table[2 * n] = n * _TERM_BYTES
        table[2 * n + 1] = ints(a.changed)[n] * 4 * TILE_CHANNELS
    for n in range(2 * TILE_POSITIONS):
        places[n] = n // 2 * VECTOR_BYTES
    biases = params + 4 * step.bias if step.plain and step.bias else worker.zeros
    across = (step.width + 1) // 2
    patch = top // 2 * across
    stop = (bottom + 1) // 2 * across
    while patch < stop:
        count = TILE_POSITIONS if stop - patch >= TILE_POSITIONS else 1
        _patches(step, worker, biases, patch, count, across, others)
        patch += count


@inlined
def _convolve_others(step: Step, worker: Worker, params: int, others: int) -> None:
    """Directly, on the channels in which these lanes have changed. A lane's first layer has only one."""
    a = step_at(step.a)
    changed = a.changed
    count = a.count
    a.changed = worker.list_b
    a.count = 0
    for n in range(count):
        if ints(worker.marks)[n] & others:
            ints(a.changed)[a.count] = ints(changed)[n]
            a.count += 1
    invoke(worker.convolve, step, worker, params)
    a.changed = changed
    a.count = count


@inlined
def _sort_lanes(a: Step, marks: int, limit: float) -> tuple[int, int]:
    """The lanes for this path, and the other changed ones. Huge terms would not cancel as they must.

    A single changed element comes this way too, or a pack of transient faults would pay for both ways.
    `marks` gets the changed lanes of each changed channel.
    """
    data = a.data
    channels = splat(0)
    largest = as_i32(splat(0))
    for n in range(a.count):
        own = as_i32(splat(0))
        for index in span(a, ints(a.changed)[n]):
            size = as_i32(absolute(load(data, index)))  # as integers, NaN is the largest
            own = where(size > own, size, own)
        ints(marks)[n] = bitmask(own > 0)
        channels = where(own > 0, channels + 1, channels)
        largest = where(own > largest, own, largest)
    fewest = 0 if a.plain else _FEWEST_CHANNELS
    suited = bitmask(channels >= fewest) | _with_one_element(a, marks, bitmask(channels == 1))
    mine = suited & bitmask(as_f32(largest) <= limit)
    return mine, bitmask(channels > 0) & ~mine


@inlined
def _with_one_element(a: Step, marks: int, lanes: int) -> int:
    """Those of these lanes in which just one element has changed."""
    elements = splat(0)
    for n in range(a.count):
        if ints(marks)[n] & lanes:
            for index in span(a, ints(a.changed)[n]):
                elements = where(as_i32(absolute(load(a.data, index))) > 0, elements + 1, elements)
    return lanes & bitmask(elements == 1)


@inlined
def _patches(
    step: Step, worker: Worker, biases: int, first: int, count: int, across: int, others: int
) -> None:
    a = step_at(step.a)
    sweep = sweep_at(worker.sweep)
    products = worker.packed
    # An odd number of cache lines, so that the terms do not compete for one set of the cache.
    inputs = products + _PRODUCT_BYTES
    apart = (a.count | 1) * TILE_POSITIONS
    for n in range(count):
        y, x = divmod(first + n, across)
        _transform_inputs(a, 2 * y - step.pad_y, 2 * x - step.pad_x, inputs + n * VECTOR_BYTES, apart)
    weights = step.transformed
    for channel in range(0, step.channels, TILE_CHANNELS):
        for term in range(_TERMS):
            addends = biases + 4 * channel if term == _BIAS_TERM else worker.zeros
            reads = sweep.table, a.count, weights, sweep.places, inputs + term * apart * VECTOR_BYTES
            target = products + term * _TERM_BYTES
            writes = target, _TERMS * _TERM_BYTES, step.channels - channel, addends, WITH_ADDEND
            if count > 1:
                _several(reads + writes)
            else:
                _single(reads + writes)
            weights += 4 * TILE_CHANNELS * a.channels
        for n in range(count):
            y, x = divmod(first + n, across)
            _transform_products(step, products + n * VECTOR_BYTES, channel, 2 * y, 2 * x, others)


@inlined
def _transform_inputs(a: Step, y: int, x: int, target: int, apart: int) -> None:
    """Of the 4x4 inputs from (y, x) on, in each changed channel."""
    inside = 0  # bit 4 * row + column is set for an input in the changed part, and 0xFFFF is all 16
    for row in range(max(a.top - y, 0), min(a.bottom - y, 4)):
        for column in range(max(-x, 0), min(a.width - x, 4)):
            inside |= 1 << 4 * row + column
    changed = ints(a.changed)
    plane = a.plane
    width = a.width
    origin = y * a.width + x
    data = a.data
    for n in range(a.count):
        source = data + (changed[n] * plane + origin) * VECTOR_BYTES
        if inside == 0xFFFF:
            _transform_window(source, width, 0xFFFF, target + n * _TERM_BYTES, apart)
        else:
            _transform_window(source, width, inside, target + n * _TERM_BYTES, apart)


@inlined
def _transform_window(source: int, width: int, inside: int, target: int, apart: int) -> None:
    p = _input_row(source, 0, inside)
    q = _input_row(source, width, inside >> 4)
    r = _input_row(source, 2 * width, inside >> 8)
    s = _input_row(source, 3 * width, inside >> 12)
    _input_column(target, 0, 4 * apart, p[0], q[0], r[0], s[0])
    _input_column(target, apart, 4 * apart, p[1], q[1], r[1], s[1])
    _input_column(target, 2 * apart, 4 * apart, p[2], q[2], r[2], s[2])
    _input_column(target, 3 * apart, 4 * apart, p[3], q[3], r[3], s[3])


@inlined
def _input_row(source: int, index: int, inside: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    p = load(source, index) if inside & 1 else splat(0)
    q = load(source, index + 1) if inside & 2 else splat(0)
    r = load(source, index + 2) if inside & 4 else splat(0)
    s = load(source, index + 3) if inside & 8 else splat(0)
    return p - r, q + r, r - q, q - s


@inlined
def _input_column(target: int, index: int, apart: int, p: Lanes, q: Lanes, r: Lanes, s: Lanes) -> None:
    store(target, index, p - r)
    store(target, index + apart, q + r)
    store(target, index + 2 * apart, r - q)
    store(target, index + 3 * apart, q - s)


@inlined
def _transform_products(step: Step, source: int, first: int, y: int, x: int, others: int) -> None:
    """Into the patch at (y, x) of a tile's channels. The lanes `others` keep what they hold."""
    data = step.data
    plane = step.plane
    width = step.width
    upper = y >= step.top
    lower = y + 1 < step.bottom
    right = x + 1 < width
    for channel in range(first, min(first + TILE_CHANNELS, step.channels)):
        p = _output_row(source, 0)
        q = _output_row(source, 4)
        r = _output_row(source, 8)
        s = _output_row(source, 12)
        index = channel * plane + y * width + x
        source = source + _TERMS * _TERM_BYTES
        if upper:
            _put_pair(data, index, p[0] + q[0] + r[0], p[1] + q[1] + r[1], right, others)
        if lower:
            _put_pair(data, index + width, q[0] - r[0] - s[0], q[1] - r[1] - s[1], right, others)


@inlined
def _output_row(source: int, term: int) -> tuple[Lanes, Lanes]:
    q = load(source, (term + 1) * TILE_POSITIONS)
    r = load(source, (term + 2) * TILE_POSITIONS)
    return load(source, term * TILE_POSITIONS) + q + r, q - r - load(source, (term + 3) * TILE_POSITIONS)


@inlined
def _put_pair(data: int, index: int, first: Lanes, second: Lanes, both: bool, others: int) -> None:
    store(data, index, where(lanes_of(others), load(data, index), first) if others else first)
    if both:
        store(data, index + 1, where(lanes_of(others), load(data, index + 1), second) if others else second)
