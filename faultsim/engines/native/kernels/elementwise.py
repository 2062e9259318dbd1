"""Operators whose output changes only where their input has."""

import math

from faultsim.engines.native.kernels import functions
from faultsim.engines.native.kernels.changes import (
    MARKS,
    SMALLEST_SHARE,
    begin,
    keep,
    keep_marked,
    load_good,
    mark_all,
    need_digits,
    put,
    span,
    value,
    widen,
    widen_both,
)
from faultsim.engines.native.kernels.records import Binary, Step, Unary, Worker, step_at
from faultsim.engines.simd.compiler import Routine, inlined
from faultsim.engines.simd.lanes import as_i32, bitmask, clamp, load, splat, store, where
from faultsim.engines.simd.machine import floats, ints

_SIGN_LOST = 2.0**-22  # this share of a good value is its last two bits


@Routine
def constant(step: Step, worker: Worker, params: int) -> None:
    mark_all(step)
    for index in range(step.channels * step.plane):
        put(step, index, splat(floats(params)[index]))


@Routine
def copy(step: Step, worker: Worker, params: int) -> None:
    _copy(step)


@inlined
def _copy(step: Step) -> None:
    a = step_at(step.a)
    source = a.data
    data = step.data
    step.count = a.count
    step.top = a.top
    step.bottom = a.bottom
    for n in range(a.count):
        ints(step.changed)[n] = ints(a.changed)[n]
        if source != data:
            for index in span(a, ints(a.changed)[n]):
                store(data, index, load(source, index))


@Routine
def add(step: Step, worker: Worker, params: int) -> None:
    """a + p * b, where p is 1 or -1."""
    b = step_at(step.b)
    _copy(step)
    if b.count:
        widen(step, b.changed, b.count, b.top, b.bottom)
    source = b.data
    data = step.data
    sign = step.p
    for n in range(b.count):
        for index in span(b, ints(b.changed)[n]):
            store(data, index, load(data, index) + sign * load(source, index))


@Routine
def batchnorm(step: Step, worker: Worker, params: int) -> None:
    """`params` is the scales, biases, means and variances. A faulty channel must have been widened."""
    a = step_at(step.a)
    size = step.channels
    source = a.data
    data = step.data
    faulty = floats(params)
    good = floats(step.params)
    begin(step, a.top, a.bottom)
    for n in range(a.count):
        channel = ints(a.changed)[n]
        scale = faulty[channel]
        bias = faulty[size + channel]
        mean = faulty[2 * size + channel]
        scale /= math.sqrt(faulty[3 * size + channel] + step.p)
        whole = step.plain | step.by_values
        for index in range(channel, 4 * size, size):
            whole |= faulty[index] != good[index]
        if whole:
            for index in span(a, channel):
                put(step, index, (value(a, index) - mean) * scale + bias)
        else:
            for index in span(a, channel):
                store(data, index, load(source, index) * scale)
        keep(step, channel, 1)


@Routine
def clip(step: Step, worker: Worker, params: int) -> None:
    """Shifts the limits, not the difference, so that rounding can never make the difference larger.

    A difference that is too small to change its float ends here, as it would in a forward pass.
    """
    if step.deferred:
        _copy(step)
        return
    if step.plain:
        _clip_values(step)
    elif step.p == 0 and step.q == math.inf:
        _clip_differences(step, True)
    else:
        _clip_differences(step, False)


@inlined
def _clip_values(step: Step) -> None:
    source = step_at(step.a).data
    data = step.data
    low = splat(step.p)
    high = splat(step.q)
    mark_all(step)
    for index in range(step.channels * step.plane):
        store(data, index, clamp(load(source, index) + 0, low, high))


@inlined
def _clip_differences(step: Step, rectifier: bool) -> None:
    a = step_at(step.a)
    low = splat(step.p)
    high = splat(step.q)
    base = a.base
    source = a.data
    data = step.data
    changed = a.changed
    kept = step.changed
    count = 0
    plane = a.plane
    start = a.top * a.width
    stop = a.bottom * a.width
    marks = 0
    last = a.count - 1
    for n in range(a.count):
        channel = ints(changed)[n]
        seen = as_i32(splat(0))
        index = channel * plane + start
        end = channel * plane + stop
        while True:  # unlike a range, this costs nothing to enter: after a dense layer it runs once
            good = load_good(base, index)
            clipped = where(good < 0, 0, good) if rectifier else clamp(good, low, high)
            difference = good - clipped + load(source, index)
            least = low - clipped
            difference = where(difference < least, least, difference)
            if not rectifier:
                difference = where(difference > high - clipped, high - clipped, difference)
            difference = where(clipped + difference == clipped, 0, difference)
            store(data, index, difference)
            seen = seen | as_i32(difference)
            index = index + 1
            if index >= end:
                break
        # Bit n % MARKS is set if any difference, less its sign bit, is not zero. A full word is handed on.
        marks |= (bitmask(seen & 0x7FFFFFFF != 0) != 0) << (n & MARKS - 1)
        if n & MARKS - 1 == MARKS - 1 or n == last:
            count = keep_marked(kept, count, changed + 4 * (n & -MARKS), marks)
            marks = 0
    step.count = count
    step.top = a.top
    step.bottom = a.bottom


@Routine
def unary(step: Step, worker: Worker, params: int) -> None:
    a = step_at(step.a)
    begin(step, a.top, a.bottom)
    for n in range(a.count):
        channel = ints(a.changed)[n]
        differs = 0
        for index in span(a, channel):
            if step.fn == Unary.log or step.fn == Unary.sqrt:
                need_digits(a, worker, index)
            elif step.fn == Unary.sign:
                need_digits(a, worker, index, _SIGN_LOST)
            differs |= bitmask(
                put(step, index, functions.unary(step.fn, value(a, index), step.p, step.q)) != 0
            )
        keep(step, channel, differs)


@Routine
def binary(step: Step, worker: Worker, params: int) -> None:
    a = step_at(step.a)
    b = step_at(step.b)
    widen_both(a, b)
    begin(step, a.top, a.bottom)
    for n in range(a.count):
        channel = ints(a.changed)[n]
        differs = 0
        for index in span(a, channel):
            if step.fn == Binary.div:
                need_digits(b, worker, index)
            elif step.fn == Binary.pow:
                need_digits(a, worker, index, where(value(b, index) < 1, splat(SMALLEST_SHARE), 0))
            result = functions.binary(step.fn, value(a, index), value(b, index))
            differs |= bitmask(put(step, index, result) != 0)
        keep(step, channel, differs)
