"""The operators of quantised networks. Their 8-bit values are held in floats, where they are exact."""

import numpy as np

from faultsim.engines import fixed_point
from faultsim.engines.native.kernels.axes import peak, whole_input
from faultsim.engines.native.kernels.changes import begin, keep, put, span, value, widen_both
from faultsim.engines.native.kernels.compiler import Routine, inlined
from faultsim.engines.native.kernels.functions import clamp, round_away
from faultsim.engines.native.kernels.lanes import (
    LANES,
    Lanes,
    as_i32,
    bitmask,
    load,
    rint,
    splat,
    store,
    to_f32,
    to_f64,
    to_i32,
    to_i64,
    where,
)
from faultsim.engines.native.kernels.machine import doubles, floats, ints, longs
from faultsim.engines.native.kernels.records import (
    Op,
    Rounding,
    Step,
    Worker,
    step_at,
)


@inlined
def _sums(a: Step, index: int) -> Lanes:
    return as_i32(load(a.base, index)) + as_i32(load(a.data, index)) if a.raw else to_i32(value(a, index))


@inlined
def _saturated(step: Step, steps: Lanes) -> Lanes:
    return clamp(steps + step.zero, step.low, step.high)


@Routine
def convert(step: Step, worker: Worker, params: int) -> None:
    """Quantise (`fn` is 1 to round halves to even), dequantise, or turn raw sums into floats."""
    a = step_at(step.a)
    begin(step, a.top, a.bottom)
    for n in range(a.count):
        channel, differs = ints(a.changed)[n], 0
        for index in span(a, channel):
            if step.op == Op.quantize:
                steps = clamp(value(a, index) / step.p, -1e9, 1e9)
                steps = where(steps == steps, steps, -1e9)
                result = _saturated(step, rint(steps) if step.fn else round_away(steps))
            elif step.op == Op.dequantize:
                result = (value(a, index) - step.zero) * step.p
            else:
                result = to_f32(_sums(a, index))
            differs |= bitmask(put(step, index, result) != 0)
        keep(step, channel, differs)


@Routine
def requantize(step: Step, worker: Worker, params: int) -> None:
    """`params` is the int32 biases. `constants` has each channel's mantissa, shift and float64 multiplier."""
    a, rounding = step_at(step.a), step.fn
    begin(step, a.top, a.bottom)
    for n in range(a.count):
        channel, differs = ints(a.changed)[n], 0
        mantissa, shift = longs(step.constants)[3 * channel], longs(step.constants)[3 * channel + 1]
        multiplier, bias = doubles(step.constants)[3 * channel + 2], ints(params)[channel]
        for index in span(a, channel):
            total = _sums(a, index) + bias
            if rounding == Rounding.double:
                steps = to_f32(fixed_point.scale_twice_rounded(to_i64(total), mantissa, shift))
            elif rounding == Rounding.single:
                steps = to_f32(fixed_point.scale_once_rounded(to_i64(total), mantissa, shift))
            elif rounding == Rounding.float64:
                steps = to_f32(round_away(to_f64(total) * multiplier))
            else:
                steps = rint(to_f32(total) * multiplier)
            differs |= bitmask(put(step, index, _saturated(step, steps)) != 0)
        keep(step, channel, differs)


@Routine
def qadd(step: Step, worker: Worker, params: int) -> None:
    """`constants` has the mantissas, then the shifts, of a, b and the sum. p and q are zero points."""
    a, b, constants = step_at(step.a), step_at(step.b), longs(step.constants)
    widen_both(a, b)
    begin(step, a.top, a.bottom)
    for n in range(a.count):
        channel, differs = ints(a.changed)[n], 0
        for index in span(a, channel):
            x = to_i64(to_i32(value(a, index) - step.p)) << fixed_point.ADD_HEADROOM
            y = to_i64(to_i32(value(b, index) - step.q)) << fixed_point.ADD_HEADROOM
            total = fixed_point.scale_twice_rounded(x, constants[0], constants[3])
            total += fixed_point.scale_twice_rounded(y, constants[1], constants[4])
            steps = to_f32(fixed_point.scale_twice_rounded(total, constants[2], constants[5]))
            differs |= bitmask(put(step, index, _saturated(step, steps)) != 0)
        keep(step, channel, differs)


@Routine
def qsoftmax(step: Step, worker: Worker, params: int) -> None:
    """`constants` is the table of exponentials."""
    a = whole_input(step, worker)
    for start in range(0, step.channels * step.plane, step.length):
        elements = range(start, start + step.length)
        best, total = peak(a, elements), to_i64(splat(0))
        for index in elements:
            store(step.data, index, best - value(a, index))
            for lane in range(index * LANES, (index + 1) * LANES):
                ints(step.data)[lane] = longs(step.constants)[np.int64(floats(step.data)[lane]) & 255]
            total += fixed_point.rounded_shift(to_i64(as_i32(load(step.data, index))), 12)
        mantissa, shift = fixed_point.softmax_reciprocal(total)
        for index in elements:
            product = fixed_point.high_product(mantissa, to_i64(as_i32(load(step.data, index))))
            put(step, index, _saturated(step, to_f32(fixed_point.rounded_shift(product, shift))))
