"""The operators of quantised networks. Values of up to 16 bits are held in floats without loss."""

from faultsim.engines import fixed_point
from faultsim.engines.native.kernels.axes import peak, whole_input
from faultsim.engines.native.kernels.changes import begin, keep, load_good, put, span, value, widen_both
from faultsim.engines.native.kernels.records import (
    Op,
    Rounding,
    Softmax,
    Step,
    Worker,
    step_at,
)
from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import inlined
from faultsim.engines.simd.lanes import (
    LANES,
    Lanes,
    absolute,
    as_f32,
    as_i32,
    bitmask,
    clamp,
    load,
    rint,
    round_away,
    splat,
    store,
    to_f32,
    to_f64,
    to_i32,
    to_i64,
    where,
)
from faultsim.engines.simd.machine import doubles, ints, longs


@inlined
def _sums(a: Step, index: int) -> Lanes:
    if a.raw:
        return as_i32(load_good(a.base, index)) + as_i32(load(a.data, index))
    return to_i32(value(a, index))


@inlined
def _saturated(step: Step, steps: Lanes) -> Lanes:
    return clamp(steps + step.zero, step.low, step.high)


@Routine
def convert(step: Step, worker: Worker, params: int) -> None:
    """Quantise (`fn` is 1 to round halves to even), dequantise, or turn raw sums into floats."""
    a = step_at(step.a)
    begin(step, a.top, a.bottom)
    for n in range(a.count):
        channel = ints(a.changed)[n]
        differs = 0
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


@inlined
def _scaled(step: Step, channel: int, total: Lanes) -> Lanes:
    """An int32 sum times its channel's multiplier. `constants` has each mantissa, shift and multiplier."""
    mantissa = longs(step.constants)[3 * channel]
    shift = longs(step.constants)[3 * channel + 1]
    if step.fn == Rounding.double:
        return to_f32(fixed_point.scale_twice_rounded(to_i64(total), mantissa, shift))
    if step.fn == Rounding.single:
        return to_f32(fixed_point.scale_once_rounded(to_i64(total), mantissa, shift))
    multiplier = doubles(step.constants)[3 * channel + 2]
    if step.fn == Rounding.float64:
        return to_f32(round_away(to_f64(total) * multiplier))
    return rint(to_f32(total) * multiplier)


@Routine
def requantize(step: Step, worker: Worker, params: int) -> None:
    """`params` is the int32 biases. Floats give the result too, except close to a half: see `_nearest`."""
    a = step_at(step.a)
    source = a.data
    data = step.data
    base = step.base
    zero = splat(step.zero)
    low = step.low - zero
    high = step.high - zero
    whole_sums = a.raw and a.plain | a.whole
    begin(step, a.top, a.bottom)
    for n in range(a.count):
        channel = ints(a.changed)[n]
        seen = as_i32(splat(0))
        bias = ints(params)[channel]
        shift = longs(step.constants)[3 * channel + 1]
        multiplier = splat(doubles(step.constants)[3 * channel + 2])
        # Rounding twice moves each half towards zero, by half a step of the first rounding.
        nudge = as_i32(splat(0.5 / (1 << -shift) if step.fn == Rounding.double and shift < 0 else 0))
        sure = splat(0.5 - step.doubt if shift <= 0 else 0)
        for index in span(a, channel):
            total = (as_i32(load(source, index)) if whole_sums else _sums(a, index)) + bias
            real = to_f32(total) * multiplier
            # -(2**31) is the sign bit alone, so this gives the nudge the sign of `real`.
            steps, doubtful = _nearest(real + as_f32(as_i32(real) & -(2**31) | nudge), low, high, sure)
            if doubtful:
                steps = clamp(_scaled(step, channel, total), low, high)
            difference = steps + zero - load_good(base, index)
            store(data, index, difference)
            seen |= as_i32(difference)
        keep(step, channel, bitmask(seen << 1 != 0))


@inlined
def _nearest(real: Lanes, low: Lanes, high: Lanes, sure: Lanes) -> tuple[Lanes, int]:
    """The nearest whole numbers in a range, and the lanes that are too close to a half to be sure of."""
    real = clamp(real, low, high)
    steps = rint(real)
    return steps, bitmask(absolute(real - steps) >= sure)


@Routine
def requantize_wide(step: Step, worker: Worker, params: int) -> None:
    """The sums are a + 256 * b, and `params` is the int64 biases."""
    a = step_at(step.a)
    b = step_at(step.b)
    constants = longs(step.constants)
    widen_both(a, b)
    begin(step, a.top, a.bottom)
    for n in range(a.count):
        channel = ints(a.changed)[n]
        differs = 0
        for index in span(a, channel):
            total = to_i64(_sums(a, index)) + (to_i64(_sums(b, index)) << 8) + longs(params)[channel]
            if step.fn == Rounding.short:
                steps = to_f32(
                    fixed_point.scale_short(total, constants[3 * channel], constants[3 * channel + 1])
                )
            elif step.fn == Rounding.float64:
                real = round_away(to_f64(total) * doubles(step.constants)[3 * channel + 2])
                steps = to_f32(where(absolute(real) < 2.0**31, real, -(2.0**31)))
            else:
                steps = _scaled(step, channel, to_i32(total))
            differs |= bitmask(put(step, index, _saturated(step, steps)) != 0)
        keep(step, channel, differs)


@Routine
def qadd(step: Step, worker: Worker, params: int) -> None:
    """`constants` is from `fixed_point.add_constants`. p and q are zero points."""
    a = step_at(step.a)
    b = step_at(step.b)
    constants = longs(step.constants)
    widen_both(a, b)
    a_base = a.base
    a_data = a.data
    b_base = b.base
    b_data = b.data
    base = step.base
    data = step.data
    p = step.p
    q = step.q
    zero = splat(step.zero)
    gain_a = step.gain_a
    gain_b = step.gain_b
    low = step.low - zero
    high = step.high - zero
    sure = splat(0.5 - step.doubt)
    begin(step, a.top, a.bottom)
    for n in range(a.count):
        channel = ints(a.changed)[n]
        seen = as_i32(splat(0))
        for index in span(a, channel):
            x = load_good(a_base, index) + load(a_data, index) - p
            y = load_good(b_base, index) + load(b_data, index) - q
            steps, doubtful = _nearest(x * gain_a + y * gain_b, low, high, sure)
            if doubtful:
                left = to_i64(to_i32(x)) << constants[6]
                right = to_i64(to_i32(y)) << constants[6]
                total = fixed_point.scale_twice_rounded(left, constants[0], constants[3])
                total += fixed_point.scale_twice_rounded(right, constants[1], constants[4])
                steps = to_f32(fixed_point.scale_twice_rounded(total, constants[2], constants[5]))
                steps = clamp(steps, low, high)
            difference = steps + zero - load_good(base, index)
            store(data, index, difference)
            seen |= as_i32(difference)
        keep(step, channel, bitmask(seen << 1 != 0))


@Routine
def qmul(step: Step, worker: Worker, params: int) -> None:
    """Gives raw products. p and q are zero points."""
    a = step_at(step.a)
    b = step_at(step.b)
    widen_both(a, b)
    begin(step, a.top, a.bottom)
    for n in range(a.count):
        channel = ints(a.changed)[n]
        differs = 0
        for index in span(a, channel):
            product = to_i32(value(a, index) - step.p) * to_i32(value(b, index) - step.q)
            difference = product - as_i32(load_good(step.base, index))
            store(step.data, index, as_f32(difference))
            differs |= bitmask(difference != 0)
        keep(step, channel, differs)


@inlined
def _entries(step: Step, scratch: int, places: Lanes) -> Lanes:
    """The 32-bit entries of `constants` at these int32 places. `inner` masks those that it has."""
    store(scratch, 0, as_f32(places & step.inner))
    for lane in range(LANES):
        ints(scratch)[lane] = ints(step.constants)[ints(scratch)[lane]]
    return load(scratch, 0)


@Routine
def lookup(step: Step, worker: Worker, params: int) -> None:
    """`constants` is the table, whose first entry is for the input p."""
    a = step_at(step.a)
    begin(step, a.top, a.bottom)
    for n in range(a.count):
        channel = ints(a.changed)[n]
        differs = 0
        for index in span(a, channel):
            result = _entries(step, worker.tile, to_i32(value(a, index) - step.p))
            differs |= bitmask(put(step, index, result) != 0)
        keep(step, channel, differs)


@Routine
def qsoftmax(step: Step, worker: Worker, params: int) -> None:
    """`constants` is from `fixed_point.softmax_table`."""
    a = whole_input(step, worker)
    for start in range(0, step.channels * step.plane, step.length):
        elements = range(start, start + step.length)
        best = peak(a, elements)
        real = splat(0)
        total = to_i64(splat(0))
        for index in elements:
            store(step.data, index, _entries(step, worker.tile, to_i32(best - value(a, index))))
            if step.fn == Softmax.float:
                real += load(step.data, index)
            else:
                whole = to_i64(as_i32(load(step.data, index)))
                total += fixed_point.rounded_shift(whole, 12) if step.fn == Softmax.fixed else whole
        if step.fn == Softmax.table:
            shift = 31 - fixed_point.leading_zeros(total)
            # The total, scaled to lie from 1 to 2 and rounded to 16 bits after the point, is its own place
            # in the table's second half, which has the reciprocals.
            place = to_i32(((total << 30 - shift) + 2**13) >> 14)
            mantissa = to_i64(as_i32(_entries(step, worker.tile, where(place > 131071, 131071, place))))
        else:
            mantissa, shift = fixed_point.softmax_reciprocal(total)
        for index in elements:
            whole = to_i64(as_i32(load(step.data, index)))
            if step.fn == Softmax.float:
                steps = round_away(load(step.data, index) * ((1 << step.bits) / real))
            elif step.fn == Softmax.fixed:
                product = fixed_point.high_product(mantissa, whole)
                steps = to_f32(fixed_point.rounded_shift(product, shift + 8 - step.bits))
            else:
                steps = to_f32(fixed_point.rounded_shift(mantissa * whole, shift))
            put(step, index, _saturated(step, steps))
