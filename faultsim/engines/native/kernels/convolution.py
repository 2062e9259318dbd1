"""Convolutions and dense layers. Being linear, they map a difference to a difference.

Only the changed input channels are multiplied, so one changed neuron costs a rank-1 update. Weights lie as
[group, block of output channels, input channel, kernel row, kernel column, channel in the block].
"""

import numpy as np

from faultsim.engines.native.kernels.changes import (
    TAME,
    begin,
    clear,
    keep,
    need_digits,
    output_rows,
    value,
    widen_range,
)
from faultsim.engines.native.kernels.compiler import Routine, helper, inlined
from faultsim.engines.native.kernels.lanes import (
    VECTOR_BYTES,
    absolute,
    as_f32,
    as_i32,
    bitmask,
    load,
    splat,
    store,
    to_i32,
)
from faultsim.engines.native.kernels.machine import TILE_CHANNELS, TILE_POSITIONS, floats, ints, longs, tile
from faultsim.engines.native.kernels.records import Event, Step, Worker, step_at

_wide, _wide_single = tile(TILE_CHANNELS, TILE_POSITIONS), tile(TILE_CHANNELS, 1)
_narrow, _narrow_single = tile(1, TILE_POSITIONS), tile(1, 1)

EXACT_DEPTH = 256  # float32 holds any sum of this many products of 8-bit numbers exactly


@Routine
def convolve(step: Step, worker: Worker, params: int) -> None:
    a = step_at(step.a)
    if step.band == 0 and not (step.plain and step.zero):
        _dense(step, worker, params)
    else:
        top, bottom = output_rows(step)
        begin(step, top, bottom)
        first, changed = 0, ints(a.changed)
        while first < a.count and top < bottom:
            group, stop = changed[first] // step.group_inputs, first
            while stop < a.count and changed[stop] < (group + 1) * step.group_inputs:
                stop += 1
            _group(step, worker, params, group, first, stop)
            first = stop
    if step.plain and step.bias:
        for channel in range(step.channels):
            _shift(step, channel, floats(params)[step.bias + channel])


@inlined
def _dense(step: Step, worker: Worker, params: int) -> None:
    a, table = step_at(step.a), longs(worker.table)
    for n in range(a.count):
        table[2 * n], table[2 * n + 1] = (
            ints(a.changed)[n] * VECTOR_BYTES,
            ints(a.changed)[n] * step.block * 4,
        )
    _multiply(step, worker, params, a.count, 1, a.data, a.data, a.data, step.data)
    begin(step, 0, 1)
    for channel in range(step.channels):
        ints(step.changed)[channel] = channel
    step.count = step.channels


@helper
def _group(step: Step, worker: Worker, params: int, group: int, first: int, stop: int) -> None:
    """One group of a convolution, whose changed input channels are entries `first` to `stop`."""
    changed, table, width = ints(step_at(step.a).changed), longs(worker.table), step.padded_width
    band, reach = max(step.band, 1), (step.kernel_y - 1) * step.dilation_y + 1
    channel_size, taps = ((band - 1) * step.stride_y + reach) * width, step.kernel_y * step.kernel_x
    depth = 0
    for n in range(first, stop):
        tap = (changed[n] - group * step.group_inputs) * taps
        for y in range(step.kernel_y):
            for x in range(step.kernel_x):
                place = (n - first) * channel_size + y * step.dilation_y * width + x * step.dilation_x
                table[2 * depth], table[2 * depth + 1] = place * VECTOR_BYTES, tap * step.block * 4
                depth, tap = depth + 1, tap + 1
    padded_outputs = (step.group_outputs + step.block - 1) & -step.block
    weights = params + 4 * group * padded_outputs * step.group_inputs * taps
    origins = longs(worker.list_b)
    for top in range(step.top, step.bottom, band):
        rows = min(band, step.bottom - top)
        for n in range(first, stop):
            target = worker.packed + (n - first) * channel_size * VECTOR_BYTES
            _pack(
                step, changed[n], top * step.stride_y - step.pad_y, (rows - 1) * step.stride_y + reach, target
            )
        out = step.data + (group * step.group_outputs * step.plane + top * step.width) * VECTOR_BYTES
        held = 0
        for y in range(rows):
            for x in range(step.width):
                origins[held] = worker.packed + (y * step.stride_y * width + x * step.stride_x) * VECTOR_BYTES
                held += 1
                if held == TILE_POSITIONS:
                    _multiply(step, worker, weights, depth, held, origins[0], origins[1], origins[2], out)
                    out, held = out + held * VECTOR_BYTES, 0
        for n in range(held):
            _multiply(
                step, worker, weights, depth, 1, origins[n], origins[n], origins[n], out + n * VECTOR_BYTES
            )
    for channel in range(group * step.group_outputs, (group + 1) * step.group_outputs):
        keep(step, channel, 1)


@inlined
def _pack(step: Step, channel: int, top: int, rows: int, target: int) -> None:
    """Copy rows of an input channel, with zeros for the padding and for the rows that have not changed."""
    a, width = step_at(step.a), step.padded_width
    left = min(step.pad_x, width)
    right, data, zero = min(left + a.width, width), a.data, splat(step.zero * step.plain)
    for row in range(rows):
        start = row * width
        if a.top <= top + row < a.bottom:
            source = channel * a.plane + (top + row) * a.width - left
            clear(target, start, start + left)
            for x in range(left, right):
                store(target, start + x, load(data, source + x) - zero)
            clear(target, start + right, start + width)
        else:
            clear(target, start, start + width)


@helper
def _multiply(
    step: Step, worker: Worker, weights: int, depth: int, positions: int, x0: int, x1: int, x2: int, out: int
) -> None:
    """All of a group's output channels, at one position or at a tile of them."""
    block, plane, outputs, raw = step.block, step.plane, step.group_outputs, step.raw
    block_bytes = 4 * block * step.group_inputs * step.kernel_y * step.kernel_x
    part = EXACT_DEPTH if raw else depth
    first = 0
    while first < outputs:
        direct = first + block <= outputs and not raw
        target, stride = (out, plane) if direct else (worker.tile, TILE_POSITIONS)
        done = 0
        while done < depth:
            table, terms = worker.table + 16 * done, min(part, depth - done)
            if block > 1 and positions > 1:
                _wide(table, terms, weights, x0, x1, x2, target, stride)
            elif block > 1:
                _wide_single(table, terms, weights, x0, x1, x2, target, stride)
            elif positions > 1:
                _narrow(table, terms, weights, x0, x1, x2, target, stride)
            else:
                _narrow_single(table, terms, weights, x0, x1, x2, target, stride)
            if not direct:
                for channel in range(min(block, outputs - first)):
                    for position in range(positions):
                        total, index = load(target, channel * stride + position), channel * plane + position
                        if raw:
                            total = as_f32(
                                to_i32(total) + as_i32(load(out, index)) if done else to_i32(total)
                            )
                        store(out, index, total)
            done += terms
        first, weights, out = first + block, weights + block_bytes, out + block * plane * VECTOR_BYTES


@inlined
def _shift(step: Step, channel: int, amount: float) -> None:
    for index in range(channel * step.plane, (channel + 1) * step.plane):
        store(step.data, index, load(step.data, index) + amount)


@helper
def replace_term(step: Step, worker: Worker, event: Event) -> None:
    """Add a faulty weight's products, and take the good one's away. `convolve` must have left it out."""
    a, channel = step_at(step.a), np.int64(event.channel)
    good, faulty = splat(floats(step.params)[event.start]), as_f32(as_i32(splat(0)) + event.toggle)
    widen_range(step, worker, channel, channel + 1, 0, step.rows)
    data, index = step.data, channel * step.plane
    if step.bias and event.start >= step.bias:
        for offset in range(step.plane):
            store(data, index + offset, load(data, index + offset) + (faulty - good))
        return
    source, tap_y, tap_x = np.int64(event.count), 0, 0
    if step.band:
        source, tap = divmod(source, step.kernel_y * step.kernel_x)
        tap_y, tap_x = divmod(tap, step.kernel_x)
        source += channel // step.group_outputs * step.group_inputs
    changed = a.count > 0
    magnifies = changed and bitmask(absolute(faulty) > TAME) != 0
    if changed:
        widen_range(a, worker, source, source + 1, 0, a.rows)
    for row in range(step.rows):
        y = row * step.stride_y - step.pad_y + tap_y * step.dilation_y
        for column in range(step.width):
            x = column * step.stride_x - step.pad_x + tap_x * step.dilation_x
            before = after = splat(0)  # padding counts: infinity times zero is NaN
            if 0 <= y < a.rows and 0 <= x < a.width:
                place = source * a.plane + y * a.width + x
                before = load(a.base, place) - step.zero
                after = value(a, place) - step.zero if changed else before
                if magnifies:
                    need_digits(a, worker, place)
            change, total = faulty * after - good * before, load(data, index)
            store(data, index, as_f32(as_i32(total) + to_i32(change)) if step.raw else total + change)
            index += 1
