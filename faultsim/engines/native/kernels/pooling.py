"""Max and mean pools. They work out where each window lies, so no table grows with its area."""

import math

from faultsim.engines.native.kernels.changes import begin, keep, output_rows, widen
from faultsim.engines.native.kernels.compiler import Routine, inlined
from faultsim.engines.native.kernels.functions import maximum
from faultsim.engines.native.kernels.lanes import as_i32, bitmask, load, splat, store
from faultsim.engines.native.kernels.machine import floats, ints
from faultsim.engines.native.kernels.records import Op, Step, Worker, step_at
from faultsim.engines.native.kernels.windows import finish_sum, largest_so_far, term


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
    for n in range(a.count):
        channel = ints(a.changed)[n]
        if step.fn == Op.window_max and _is_two_by_two(step, a):
            keep(step, channel, _largest_of_four(step, a, channel))
        elif step.fn == Op.window_max:
            keep(step, channel, _channel(step, a, channel, True))
        else:
            keep(step, channel, _channel(step, a, channel, False))


@inlined
def _is_two_by_two(step: Step, a: Step) -> bool:
    """The usual pool, whose loops are worth unrolling."""
    square = (step.kernel_y == 2) & (step.kernel_x == 2) & (step.dilation_y * step.dilation_x == 1)
    inside = ((step.rows - 1) * step.stride_y + 2 <= a.rows) & (
        (step.width - 1) * step.stride_x + 2 <= a.width
    )
    return square & inside & (step.pad_y + step.pad_x == 0)


@inlined
def _largest_of_four(step: Step, a: Step, channel: int) -> int:
    a_base, a_data, base, data, below, stride = a.base, a.data, step.base, step.data, a.width, step.stride_x
    seen = as_i32(splat(0))
    for row in range(step.top, step.bottom):
        source, start = (
            channel * a.plane + row * step.stride_y * below,
            channel * step.plane + row * step.width,
        )
        for index in range(start, start + step.width):
            good = load(base, index)
            first = load(a_base, source) - good + load(a_data, source)
            best = maximum(first, load(a_base, source + 1) - good + load(a_data, source + 1))
            best = maximum(best, load(a_base, source + below) - good + load(a_data, source + below))
            best = maximum(best, load(a_base, source + below + 1) - good + load(a_data, source + below + 1))
            store(data, index, best)
            seen, source = seen | as_i32(best), source + stride
    return bitmask(seen << 1 != 0)


@inlined
def _channel(step: Step, a: Step, channel: int, largest: bool) -> int:
    differs, index = 0, channel * step.plane + step.top * step.width
    for row in range(step.top, step.bottom):
        top, bottom = _inside(row * step.stride_y - step.pad_y, step.kernel_y, step.dilation_y, a.rows)
        for column in range(step.width):
            left, right = _inside(
                column * step.stride_x - step.pad_x, step.kernel_x, step.dilation_x, a.width
            )
            total, good, y = splat(-math.inf if largest else 0), load(step.base, index), top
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
            differs, index = differs | bitmask(total != 0), index + 1
    return differs


@inlined
def _inside(start: int, taps: int, dilation: int, size: int) -> tuple[int, int]:
    """Along one axis, a window's first tap that is not padding, and where its taps stop."""
    stop = min(start + taps * dilation, size)
    if start < 0:
        start = start % dilation if dilation > 1 else 0
    return start, stop
