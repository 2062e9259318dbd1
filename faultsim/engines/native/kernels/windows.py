"""Operators that read a table of sources for each element: reductions, and every move of data."""

import math

from faultsim.engines.native.kernels.changes import begin, keep, load_good, mark_all, put, span, value, widen
from faultsim.engines.native.kernels.functions import maximum
from faultsim.engines.native.kernels.records import Op, Step, Worker, step_at
from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import helper, inlined
from faultsim.engines.simd.lanes import Lanes, bitmask, load, round_away, splat, store
from faultsim.engines.simd.machine import floats, ints


@Routine
def window(step: Step, worker: Worker, params: int) -> None:
    if step.plain:
        mark_all(step)
        if step.op == Op.window_sum and step.taps == 1 and not step.divisors:
            _move(step)
            return
    else:
        _find_changes(step, worker)
    a = step_at(step.a)
    count = step.count
    op = step.op
    begin(step, step.top, step.bottom)
    for n in range(count):
        channel = ints(step.changed)[n]
        differs = 0
        if op == Op.window_max:
            for index in span(step, channel):
                differs |= bitmask(_largest(step, a, index) != 0)
        else:
            for index in span(step, channel):
                differs |= bitmask(_sum(step, a, index) != 0)
        keep(step, channel, differs)


@Routine
def flatten(step: Step, worker: Worker, params: int) -> None:
    """The same elements in the same order, each as a channel of its own."""
    a = step_at(step.a)
    changed = ints(step.changed)
    count = 0
    source = a.data
    data = step.data
    plain = step.plain
    if plain and source == data:
        mark_all(step)
        return
    for n in range(a.count):
        for index in span(a, ints(a.changed)[n]):
            element = load(source, index)
            changed[count] = index
            store(data, index, element)
            count += bitmask(element != 0) | plain != 0
    step.count = count
    step.top = 0
    step.bottom = 1


@inlined
def _move(step: Step) -> None:
    source = step_at(step.a).data
    data = step.data
    sources = ints(step.sources)
    fill = splat(step.p)
    for index in range(step.channels * step.plane):
        store(data, index, load(source, sources[index]) if sources[index] >= 0 else fill)


@inlined
def _sum(step: Step, a: Step, index: int) -> Lanes:
    total = splat(0)
    sources = ints(step.sources)
    fill = splat(step.p if step.plain | step.by_values else 0)
    for tap in range(index * step.taps, (index + 1) * step.taps):
        total += term(step, a, sources[tap]) if sources[tap] >= 0 else fill
    return finish_sum(step, index, total / floats(step.divisors)[index] if step.divisors else total)


@inlined
def term(step: Step, a: Step, source: int) -> Lanes:
    return value(a, source) if step.by_values else load(a.data, source)


@inlined
def finish_sum(step: Step, index: int, total: Lanes) -> Lanes:
    if step.by_values:
        return put(step, index, round_away(total) if step.fn == Op.window_rounded_mean else total)
    store(step.data, index, total)
    return total


@inlined
def _largest(step: Step, a: Step, index: int) -> Lanes:
    best = splat(-math.inf)
    good = load_good(step.base, index)
    sources = ints(step.sources)
    for tap in range(index * step.taps, (index + 1) * step.taps):
        if sources[tap] >= 0:
            best = largest_so_far(best, a, sources[tap], good)
    store(step.data, index, best)
    return best


@inlined
def largest_so_far(best: Lanes, a: Step, source: int, good: Lanes) -> Lanes:
    """Measured from the good maximum, so that rounding can never make the difference larger."""
    return maximum(best, load_good(a.base, source) - good + load(a.data, source))


@helper
def _find_changes(step: Step, worker: Worker) -> None:
    """Mark what the input's changes reach, and make all that this reads valid."""
    a = step_at(step.a)
    reads = ints(step.row_sources)
    top = step.rows
    bottom = 0
    read_top = a.top
    read_bottom = a.bottom
    for row in range(step.rows):
        if reads[2 * row] < a.bottom and reads[2 * row + 1] > a.top:
            top = min(top, row)
            bottom = row + 1
    for row in range(top, bottom):
        read_top = min(read_top, reads[2 * row])
        read_bottom = max(read_bottom, reads[2 * row + 1])
    begin(step, top, bottom)
    if top < bottom:
        step.count = _follow(worker, step.feeds, a.changed, a.count, step.changed)
        needed = _follow(worker, step.needs, step.changed, step.count, worker.list_b)
        widen(a, worker.list_b, needed, read_top, read_bottom)


@helper
def _follow(worker: Worker, links: int, channels: int, count: int, found: int) -> int:
    """List the channels that some channels link to. Those of c are `links[links[c] : links[c + 1]]`."""
    table = ints(links)
    marks = ints(worker.marks)
    first = 2**31
    last = -1
    for n in range(count):
        channel = ints(channels)[n]
        for link in range(table[channel], table[channel + 1]):
            marks[table[link]] = 1
            first = min(first, table[link])
            last = max(last, table[link])
    total = 0
    for channel in range(first, last + 1):
        if marks[channel]:
            marks[channel] = 0
            ints(found)[total] = channel
            total += 1
    return total
