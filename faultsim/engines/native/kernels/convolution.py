"""Convolutions and dense layers. Being linear, they map a difference to a difference.

Only the changed input channels are multiplied, so one changed neuron costs a rank-1 update. Weights lie as
[group, block of output channels, input channel, kernel row, kernel column, channel in the block].
"""

import math

import numpy as np

from faultsim.engines.native.kernels.changes import (
    LARGEST_SAFE,
    MARKS,
    begin,
    keep_marked,
    load_good,
    need_digits,
    output_rows,
    value,
    widen_range,
)
from faultsim.engines.native.kernels.records import Event, Step, Worker, step_at, sweep_at
from faultsim.engines.native.kernels.sweeps import taps_inside
from faultsim.engines.native.kernels.tiles import DENSE_CHANNELS, WITH_ADDEND, float_tile
from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import helper, inlined
from faultsim.engines.simd.lanes import (
    VECTOR_BYTES,
    absolute,
    as_f32,
    as_i32,
    bitmask,
    lanes_of,
    load,
    splat,
    store,
    to_i32,
    where,
)
from faultsim.engines.simd.machine import floats, ints, invoke, longs

# A layer's last block is seldom full, and a narrow layer has no other. So there are tiles of four widths.
_LARGE = DENSE_CHANNELS * 5 // 6
_HALF = DENSE_CHANNELS // 2
_SMALL = _LARGE // 2
_full, _large, _half, _small = (float_tile(width, 1) for width in (DENSE_CHANNELS, _LARGE, _HALF, _SMALL))


@Routine
def convolve(step: Step, worker: Worker, params: int) -> None:
    """`fn` is 1 where a good weight is not finite."""
    a = step_at(step.a)
    sweep = sweep_at(worker.sweep)
    sweep.source = a.data
    sweep.addends = params + 4 * step.bias if step.plain and step.bias else worker.zeros
    if step.dense:
        _dense(step, worker, params)
        return
    top, bottom = output_rows(step)
    begin(step, top, bottom)
    if top >= bottom:
        return
    if step.plain and _only_nan_comes_out(step):
        for index in range(step.channels * step.plane):
            store(step.data, index, splat(math.nan))
        keep_channels(step, 0, step.channels)
        return
    sweep.channels = a.changed
    sweep.count = a.count
    sweep.top = a.top
    sweep.bottom = a.bottom
    sweep.weights = params
    sweep.group_inputs = step.group_inputs
    sweep.multiply = worker.multiply
    invoke(worker.sweep_rows, step, sweep)
    stop = 0
    for n in range(a.count):
        if ints(a.changed)[n] >= stop:
            group = ints(a.changed)[n] // step.group_inputs
            keep_channels(step, group * step.group_outputs, step.group_outputs)
            stop = (group + 1) * step.group_inputs
    if step.plain and (step.fn or params != step.params):
        _multiply_padding(step, params)


@inlined
def _only_nan_comes_out(step: Step) -> bool:
    """Whether every window reads the first channel, and that is all NaN, as it is soon after an overflow."""
    a = step_at(step.a)
    for index in range(a.plane):
        if bitmask(load(a.data, index) == load(a.data, index)):
            return False
    if step.groups > 1 or step.dilation_y > 1 or step.dilation_x > 1:
        return False
    rows_inside = step.pad_y < step.kernel_y and (step.rows - 1) * step.stride_y - step.pad_y < a.rows
    columns_inside = step.pad_x < step.kernel_x and (step.width - 1) * step.stride_x - step.pad_x < a.width
    return bool(rows_inside and columns_inside)


@inlined
def _dense(step: Step, worker: Worker, params: int) -> None:
    a = step_at(step.a)
    sweep = sweep_at(worker.sweep)
    depth = step_at(step.a).count
    table = longs(sweep.table)
    changed = ints(a.changed)
    source = a.data
    weight_bytes = 4 * step.block
    if step.plain and not step.fn and params == step.params:  # zeros add nothing, given finite weights
        changed = ints(worker.list_a)
        depth = _nonzero(a, worker.list_a)
    for n in range(depth):
        table[2 * n] = changed[n] * VECTOR_BYTES
        table[2 * n + 1] = changed[n] * weight_bytes
    longs(sweep.places)[0] = 0
    longs(sweep.places)[1] = 0
    sweep.positions = 1
    outputs = step.channels
    data = step.data
    addends = sweep.addends
    stride = 4 * step.group_inputs
    if step.raw or step.block == 1:
        invoke(worker.multiply, step, sweep, depth, params, 0)
    else:
        for first in range(0, outputs, DENSE_CHANNELS):
            reads = sweep.table, depth, params + first * stride, sweep.places, source
            writes = (
                data + first * VECTOR_BYTES,
                VECTOR_BYTES,
                outputs - first,
                addends + 4 * first,
                WITH_ADDEND,
            )
            if outputs - first > _LARGE:
                _full(reads + writes)
            elif outputs - first > _HALF:
                _large(reads + writes)
            elif outputs - first > _SMALL:
                _half(reads + writes)
            else:
                _small(reads + writes)
    begin(step, 0, 1)
    keep_channels(step, 0, outputs)


@inlined
def _nonzero(a: Step, found: int) -> int:
    """List the elements of a plain step that are not zero in every lane."""
    data = a.data
    count = 0
    for start in range(0, a.channels, MARKS):
        marks = 0
        for n in range(min(MARKS, a.channels - start)):
            # Bit n is set if any lane of the nth element is not zero.
            marks |= (bitmask(load(data, start + n) != 0) != 0) << n
        count = keep_marked(found, count, a.changed + 4 * start, marks)
    return count


@inlined
def keep_channels(step: Step, first: int, count: int) -> None:
    changed = ints(step.changed + 4 * step.count)
    for n in range(count):
        changed[n] = first + n
    step.count += count


@helper
def _multiply_padding(step: Step, params: int) -> None:
    """The sweep leaves the padding out, but a weight that is not finite makes NaN of its zeros."""
    a = step_at(step.a)
    block = step.block
    taps = step.kernel_y * step.kernel_x
    depth = step.group_inputs * taps
    for channel in range(step.channels):
        padded = channel + channel // step.group_outputs * (-step.group_outputs % block)
        weights = floats(params + 4 * (padded // block * depth * block + padded % block))
        for term in range(depth):
            if not math.isfinite(weights[term * block]):
                tap_y, tap_x = divmod(term % taps, step.kernel_x)
                for index in range(step.plane):
                    y = index // step.width * step.stride_y - step.pad_y + tap_y * step.dilation_y
                    x = index % step.width * step.stride_x - step.pad_x + tap_x * step.dilation_x
                    if not (0 <= y < a.rows and 0 <= x < a.width):
                        store(step.data, channel * step.plane + index, splat(math.nan))


@inlined
def is_bias(step: Step, event: Event) -> bool:
    return bool(0 < step.bias <= event.start)


@helper
def replace_term(step: Step, worker: Worker, event: Event, lanes: int) -> None:
    """In these lanes, add a faulty weight's products and take the good one's away.

    The step must have left the weight out, but in its `unpatched` lanes.
    """
    a = step_at(step.a)
    channel = np.int64(event.channel)
    mine = lanes_of(lanes)
    good = splat(floats(step.params)[event.start])
    faulty = as_f32(as_i32(splat(0)) + event.toggle)
    widen_range(step, worker, channel, channel + 1, 0, step.rows)
    data = step.data
    index = channel * step.plane
    if is_bias(step, event):
        for offset in range(step.plane):
            store(data, index + offset, load(data, index + offset) + where(mine, faulty - good, 0))
        return
    source = np.int64(event.count)
    tap_y = 0
    tap_x = 0
    if not step.dense:
        source, tap = divmod(source, step.kernel_y * step.kernel_x)
        tap_y, tap_x = divmod(tap, step.kernel_x)
        source += channel // step.group_outputs * step.group_inputs
    changed = a.count > 0
    magnifies = changed and bitmask(absolute(faulty) > LARGEST_SAFE) != 0
    if changed:
        widen_range(a, worker, source, source + 1, 0, a.rows)
    start = tap_x * step.dilation_x - step.pad_x
    stride = step.stride_x
    base = a.base
    raw = step.raw
    left, right = taps_inside(start, step.width, stride, 0, a.width)
    zero = splat(step.zero)
    unpatched = lanes_of(step.unpatched)
    for row in range(step.rows):
        y = row * step.stride_y - step.pad_y + tap_y * step.dilation_y
        place = source * a.plane + y * a.width + start
        stop = right if 0 <= y < a.rows else 0
        for column in range(step.width):
            before = after = splat(0)  # padding counts: infinity times zero is NaN
            if left <= column < stop:
                before = load_good(base, place) - zero
                after = value(a, place) - zero if changed else before
                before = where(unpatched, after, before)
                if magnifies:
                    need_digits(a, worker, place)
            change = where(mine, faulty * after - good * before, 0)
            total = load(data, index)
            store(data, index, as_f32(as_i32(total) + to_i32(change)) if raw else total + change)
            index = index + 1
            place = place + stride
