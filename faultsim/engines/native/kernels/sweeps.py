"""Takes the tiles over a convolution's output.

Taps that fall in the padding, or on rows that have not changed, would add zero, and are left out. So the
output is cut into rectangles whose windows have the same taps inside.
"""

from faultsim.engines.native.kernels.records import Step, Sweep, step_at
from faultsim.engines.native.kernels.tiles import (
    ADD_INTEGERS,
    AS_INTEGERS,
    TILE_CHANNELS,
    TILE_POSITIONS,
    WITH_ADDEND,
    dot_tile,
    float_tile,
)
from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import helper, inlined
from faultsim.engines.simd.lanes import VECTOR_BYTES
from faultsim.engines.simd.machine import ints, invoke, longs

_wide = float_tile(TILE_CHANNELS, TILE_POSITIONS)
# For the last block of a layer's outputs, which is seldom full.
_MOST = TILE_CHANNELS * 3 // 4
_HALF = TILE_CHANNELS // 2
_most = float_tile(_MOST, TILE_POSITIONS)
_half = float_tile(_HALF, TILE_POSITIONS)
_wide_single = float_tile(TILE_CHANNELS, 1)
_narrow = float_tile(1, TILE_POSITIONS)
_narrow_single = float_tile(1, 1)
_dots = dot_tile(TILE_POSITIONS)
_dots_single = dot_tile(1)

LOSSLESS_DEPTH = 256  # float32 holds any sum of this many products of 8-bit numbers exactly


@Routine
def sweep_rows(step: Step, sweep: Sweep) -> None:
    """Write the changed rows of every group that has one of the sweep's input channels."""
    a = step_at(step.a)
    row = step.top
    while row < step.bottom:
        start = row * step.stride_y - step.pad_y
        sweep.first_y, sweep.stop_y, rows = _run(
            start, step.stride_y, step.kernel_y, step.dilation_y, sweep.top, sweep.bottom, step.bottom - row
        )
        column = 0
        while column < step.width:
            start = column * step.stride_x - step.pad_x
            sweep.first_x, sweep.stop_x, columns = _run(
                start, step.stride_x, step.kernel_x, step.dilation_x, 0, a.width, step.width - column
            )
            places = longs(sweep.places)
            count = 0
            for y in range(row, row + rows):
                origin = (y * step.stride_y - step.pad_y) * a.width - step.pad_x
                for x in range(column, column + columns):
                    places[2 * count] = (origin + x * step.stride_x) * VECTOR_BYTES
                    places[2 * count + 1] = (y * step.width + x) * VECTOR_BYTES
                    count += 1
            sweep.positions = count
            _groups(step, sweep)
            column += columns
        row += rows


@helper
def _run(
    start: int, stride: int, taps: int, dilation: int, low: int, high: int, most: int
) -> tuple[int, ...]:
    """The taps of the window at `start` that lie from `low` to `high`, and how many windows share them."""
    first, stop = taps_inside(start, taps, dilation, low, high)
    count = 1
    while count < most and taps_inside(start + count * stride, taps, dilation, low, high) == (first, stop):
        count += 1
    return first, stop, count


@inlined
def taps_inside(start: int, taps: int, dilation: int, low: int, high: int) -> tuple[int, int]:
    first = low - start
    stop = high - start
    if dilation > 1:
        first = -(-first // dilation)
        stop = -(-stop // dilation)
    return min(max(first, 0), taps), min(max(stop, 0), taps)


@inlined
def _groups(step: Step, sweep: Sweep) -> None:
    a = step_at(step.a)
    channels = ints(sweep.channels)
    table = longs(sweep.table)
    inputs = sweep.group_inputs
    weight_bytes = 4 * step.block
    taps = step.kernel_y * step.kernel_x
    # A group's outputs are rounded up to whole blocks.
    group_bytes = 4 * (step.group_outputs + step.block - 1 & -step.block) * inputs * taps
    row_bytes = step.dilation_y * a.width * VECTOR_BYTES
    column_bytes = step.dilation_x * VECTOR_BYTES
    first_y = sweep.first_y
    stop_y = sweep.stop_y
    first_x = sweep.first_x
    stop_x = sweep.stop_x
    n = 0
    while n < sweep.count:
        group = channels[n] // inputs
        depth = 0
        while n < sweep.count and channels[n] < (group + 1) * inputs:
            origin = channels[n] * a.plane * VECTOR_BYTES
            tap = (channels[n] - group * inputs) * taps
            for y in range(first_y, stop_y):
                weights = (tap + y * step.kernel_x) * weight_bytes
                for x in range(first_x, stop_x):
                    table[2 * depth] = origin + y * row_bytes + x * column_bytes
                    table[2 * depth + 1] = weights + x * weight_bytes
                    depth += 1
            n += 1
        invoke(
            sweep.multiply,
            step,
            sweep,
            depth,
            sweep.weights + group * group_bytes,
            group * step.group_outputs,
        )


@Routine
def multiply_floats(step: Step, sweep: Sweep, depth: int, weights: int, channel: int) -> None:
    """One group's output channels, from `channel` on, at the sweep's places."""
    block = step.block
    outputs = step.group_outputs
    stride = step.plane * VECTOR_BYTES
    weight_bytes = 4 * step.group_inputs * step.kernel_y * step.kernel_x
    part = depth
    source = sweep.source
    data = step.data
    addends = sweep.addends
    start = WITH_ADDEND
    if step.raw:
        part = LOSSLESS_DEPTH
        start = AS_INTEGERS
    places = sweep.places
    left = sweep.positions
    while left:
        positions = TILE_POSITIONS if left >= TILE_POSITIONS else 1
        first = 0
        while first < outputs:
            done = 0
            mode = start
            at = channel + first
            while True:
                reads = (
                    sweep.table + 16 * done,
                    min(part, depth - done),
                    weights + first * weight_bytes,
                    places,
                )
                writes = source, data + at * stride, stride, outputs - first, addends + 4 * at, mode
                if block > 1 and positions > 1:
                    _narrowest_tile(outputs - first, reads + writes)
                elif block > 1:
                    _wide_single(reads + writes)
                elif positions > 1:
                    _narrow(reads + writes)
                else:
                    _narrow_single(reads + writes)
                done = done + part
                mode = ADD_INTEGERS
                if done >= depth:
                    break
            first += block
        places = places + 16 * positions
        left = left - positions


@inlined
def _narrowest_tile(channels: int, arguments: tuple[int, ...]) -> None:
    if channels > _MOST:
        _wide(arguments)
    elif channels > _HALF:
        _most(arguments)
    else:
        _half(arguments)


@Routine
def multiply_dots(step: Step, sweep: Sweep, depth: int, weights: int, channel: int) -> None:
    """The same for packed bytes. `tap_sums` has what each tap takes off for the input's zero point."""
    outputs = step.channels
    stride = step.plane * VECTOR_BYTES
    taps = step.kernel_y * step.kernel_x
    addends = ints(sweep.addends)
    tap_sums = ints(step.tap_sums)
    weight_bytes = 4 * sweep.group_inputs * taps
    for out in range(outputs):
        addends[out] = 0
    for y in range(sweep.first_y, sweep.stop_y):
        for tap in range(y * step.kernel_x + sweep.first_x, y * step.kernel_x + sweep.stop_x):
            for out in range(outputs):
                addends[out] -= tap_sums[tap * outputs + out]
    places = sweep.places
    left = sweep.positions
    while left:
        positions = TILE_POSITIONS if left >= TILE_POSITIONS else 1
        for first in range(0, outputs, TILE_CHANNELS):
            reads = sweep.table, depth, weights + first * weight_bytes, places, sweep.source
            writes = (
                step.data + first * stride,
                stride,
                outputs - first,
                sweep.addends + 4 * first,
                WITH_ADDEND,
            )
            if positions > 1:
                _dots(reads + writes)
            else:
                _dots_single(reads + writes)
        places = places + 16 * positions
        left = left - positions
