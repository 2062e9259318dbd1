"""Max and mean pools. They work out where each window lies, so no table grows with its area."""

import math

from faultsim.engines.native.kernels.changes import ONE_LANE, begin, keep, load_good, output_rows, widen
from faultsim.engines.native.kernels.records import Op, Step, Worker, step_at
from faultsim.engines.native.kernels.windows import finish_sum, largest_so_far, term
from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import inlined
from faultsim.engines.simd.lanes import Lanes, as_i32, bitmask, clamp, load, splat, store, where
from faultsim.engines.simd.machine import floats, ints


@Routine
def pool(step: Step, worker: Worker, params: int) -> None:
    """`fn` is the window operator that it stands for, and `divisors` has those of one channel."""
    a = step_at(step.a)
    top, bottom = output_rows(step)
    begin(step, top, bottom)
    if top >= bottom:
        return
    first = top * step.stride_y - step.pad_y
    last = (bottom - 1) * step.stride_y - step.pad_y + (step.kernel_y - 1) * step.dilation_y
    widen(a, a.changed, a.count, max(first, 0), min(last + 1, a.rows))
    of_four = step.fn == Op.window_max and step.two_by_two != 0
    for n in range(a.count):
        channel = ints(a.changed)[n]
        if of_four and step.plain:
            keep(step, channel, _largest_of_four(step, a, channel, True, False))
        elif of_four and (step.base | a.base) & ONE_LANE == 0:
            keep(step, channel, _largest_of_four(step, a, channel, False, False))
        elif of_four:
            keep(step, channel, _largest_of_four(step, a, channel, False, True))
        elif step.fn == Op.window_max:
            keep(step, channel, _channel(step, a, channel, True))
        else:
            keep(step, channel, _channel(step, a, channel, False))


@inlined
def _largest_of_four(step: Step, a: Step, channel: int, plain: bool, lean: bool) -> int:
    """A clip commutes with a maximum, so one that is deferred is applied to the result."""
    a_base = a.base
    a_data = a.data
    base = step.base
    data = step.data
    below = a.width
    stride = step.stride_x
    seen = as_i32(splat(0))
    clipped = a.deferred
    low = splat(a.p)
    high = splat(a.q)
    if clipped:
        a_base = step_at(a.a).base
    for row in range(step.top, step.bottom):
        source = channel * a.plane + row * step.stride_y * below
        start = channel * step.plane + row * step.width
        for index in range(start, start + step.width):
            p = load(a_data, source)
            q = load(a_data, source + 1)
            r = load(a_data, source + below)
            s = load(a_data, source + below + 1)
            good = splat(0) if plain else _good(lean, base, index)
            if not plain:
                p = _good(lean, a_base, source) - good + p
                q = _good(lean, a_base, source + 1) - good + q
                r = _good(lean, a_base, source + below) - good + r
                s = _good(lean, a_base, source + below + 1) - good + s
            upper = where(q > p, q, p)
            lower = where(s > r, s, r)
            best = where(lower > upper, lower, upper)
            if clipped:
                best = clamp(best, low - good, high - good)
            best = where(((p != p) | (q != q)) | ((r != r) | (s != s)), math.nan, best)
            store(data, index, best)
            seen = seen | as_i32(best)
            source = source + stride
    return bitmask(seen << 1 != 0)


@inlined
def _good(lean: bool, address: int, index: int) -> Lanes:
    """Where the worker is known not to be lean, the loop has no test of the address."""
    return load_good(address, index) if lean else load(address, index)


@inlined
def _channel(step: Step, a: Step, channel: int, largest: bool) -> int:
    differs = 0
    index = channel * step.plane + step.top * step.width
    for row in range(step.top, step.bottom):
        top, bottom = _inside(row * step.stride_y - step.pad_y, step.kernel_y, step.dilation_y, a.rows)
        for column in range(step.width):
            left, right = _inside(
                column * step.stride_x - step.pad_x, step.kernel_x, step.dilation_x, a.width
            )
            total = splat(-math.inf if largest else 0)
            good = load_good(step.base, index)
            y = top
            while y < bottom:
                start = channel * a.plane + y * a.width
                source = start + left
                while source < start + right:
                    total = (
                        largest_so_far(total, a, source, good) if largest else total + term(step, a, source)
                    )
                    source += step.dilation_x
                y += step.dilation_y
            if largest:
                store(step.data, index, total)
            else:
                total = finish_sum(step, index, total / floats(step.divisors)[row * step.width + column])
            differs = differs | bitmask(total != 0)
            index = index + 1
    return differs


@inlined
def _inside(start: int, taps: int, dilation: int, size: int) -> tuple[int, int]:
    """Along one axis, a window's first tap that is not padding, and where its taps stop."""
    stop = min(start + taps * dilation, size)
    if start < 0:
        start = start % dilation if dilation > 1 else 0
    return start, stop
