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
from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import inlined
from faultsim.engines.simd.lanes import Lanes, as_i32, bitmask, clamp, load, splat, store, where
from faultsim.engines.simd.machine import floats, ints

_NARROW = 32  # neurons. To list those of such a layer that still differ costs more than to multiply them all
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
    rectifier = step.p == 0 and step.q == math.inf
    if step.deferred:
        _copy(step)
    elif step.plain:
        _clip_values(step)
    elif step.plane > 1:
        _clip_channels(step, rectifier)
    elif step_at(step.a).count == step.channels <= _NARROW:
        _clip_narrow_layer(step, rectifier)
    else:
        _clip_neurons(step, rectifier)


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
def _clipped_difference(good: Lanes, difference: Lanes, low: Lanes, high: Lanes, rectifier: bool) -> Lanes:
    """Shifts the limits, not the difference, so that rounding can never make the difference larger."""
    if rectifier:
        below = where(good < 0, good, 0)
        least = below - good
        return where(below + difference < least, least, below + difference)
    clipped = clamp(good, low, high)
    return clamp(good - clipped + difference, low - clipped, high - clipped)


@inlined
def _clip_channels(step: Step, rectifier: bool) -> None:
    """A difference that is too small to change its float ends here, as it would in a forward pass."""
    a = step_at(step.a)
    low = splat(step.p)
    high = splat(step.q)
    base = a.base
    source = a.data
    data = step.data
    begin(step, a.top, a.bottom)
    for n in range(a.count):
        channel = ints(a.changed)[n]
        seen = as_i32(splat(0))
        for index in span(a, channel):
            good = load_good(base, index)
            difference = load(source, index)
            difference = where(good + difference == good, 0, difference)
            difference = _clipped_difference(good, difference, low, high, rectifier)
            store(data, index, difference)
            seen |= as_i32(difference)
        keep(step, channel, bitmask(seen << 1 != 0))


@inlined
def _clip_narrow_layer(step: Step, rectifier: bool) -> None:
    low = splat(step.p)
    high = splat(step.q)
    base = step_at(step.a).base
    source = step_at(step.a).data
    data = step.data
    changed = ints(step.changed)
    seen = as_i32(splat(0))
    for index in range(step.channels):
        difference = _clipped_difference(load_good(base, index), load(source, index), low, high, rectifier)
        store(data, index, difference)
        seen |= as_i32(difference)
        changed[index] = index
    begin(step, 0, 1)
    if bitmask(seen << 1 != 0):
        step.count = step.channels


@inlined
def _clip_neurons(step: Step, rectifier: bool) -> None:
    a = step_at(step.a)
    low = splat(step.p)
    high = splat(step.q)
    base = a.base
    source = a.data
    data = step.data
    count = 0
    for start in range(0, a.count, MARKS):
        neurons = a.changed + 4 * start
        marks = 0
        for n in range(min(MARKS, a.count - start)):
            index = ints(neurons)[n]
            difference = _clipped_difference(
                load_good(base, index), load(source, index), low, high, rectifier
            )
            store(data, index, difference)
            marks |= (bitmask(difference != 0) != 0) << n  # bit n is set if any lane still differs
        count = keep_marked(step.changed, count, neurons, marks)
    begin(step, 0, 1)
    step.count = count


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
