"""Keeps track of which part of a step's output has changed."""

from faultsim.engines.native.kernels.records import Step, Worker, step_at
from faultsim.engines.simd.declaring import helper, inlined
from faultsim.engines.simd.lanes import Lanes, absolute, bitmask, load, splat, store
from faultsim.engines.simd.machine import floats, ints, lowest_bit

# `good + difference` loses the small digits of a large good value: above this, a thousandth and more.
LARGEST_SAFE = 2.0**14
# A value that has fallen to this share of its good value has lost as many of its digits.
SMALLEST_SHARE = 2.0**-10
MARKS = 32  # how many channels `keep_marked` takes at a time
ONE_LANE = 1  # added to the address of good values that are one pattern's alone, a float for each element


@inlined
def load_good(address: int, index: int) -> Lanes:
    """An element of a step's `base` or `good`."""
    if address & ONE_LANE:
        return splat(floats(address - ONE_LANE)[index])
    return load(address, index)


@inlined
def span(step: Step, channel: int) -> range:
    """The changed elements of a channel."""
    start = channel * step.plane
    return range(start + step.top * step.width, start + step.bottom * step.width)


@inlined
def value(step: Step, index: int) -> Lanes:
    """An element of the faulty network, which must lie in the changed part."""
    return load_good(step.base, index) + load(step.data, index)


@inlined
def need_digits(step: Step, worker: Worker, index: int, share: Lanes = SMALLEST_SHARE) -> None:
    """For an operator that magnifies small values: ask for a plain pass where this one has lost digits."""
    worker.imprecise |= bitmask(absolute(value(step, index)) < absolute(load_good(step.good, index)) * share)


@inlined
def put(step: Step, index: int, faulty: Lanes) -> Lanes:
    """Set an element of the faulty network, and give its difference."""
    difference = faulty - load_good(step.base, index)
    store(step.data, index, difference)
    return difference


@inlined
def clear(data: int, start: int, stop: int) -> None:
    for index in range(start, stop):
        store(data, index, splat(0))


@inlined
def _unchanged(step: Step, start: int, stop: int) -> None:
    if step.whole:
        for index in range(start, stop):
            store(step.data, index, load_good(step.good, index))
    else:
        clear(step.data, start, stop)


@inlined
def output_rows(step: Step) -> tuple[int, int]:
    """The rows of a convolution or a pool that its input's changed rows reach."""
    if step.plain:
        return 0, step.rows
    a = step_at(step.a)
    reach = (step.kernel_y - 1) * step.dilation_y
    top = max(0, -((reach - a.top - step.pad_y) // step.stride_y))
    return top, min(step.rows, (a.bottom - 1 + step.pad_y) // step.stride_y + 1)


@helper
def mark_all(step: Step) -> None:
    """For an operator that is about to write its whole output."""
    changed = ints(step.changed)
    for channel in range(step.channels):
        changed[channel] = channel
    step.count = step.channels
    step.top = 0
    step.bottom = step.rows


@inlined
def begin(step: Step, top: int, bottom: int) -> None:
    """For an operator that is about to write these rows, and to `keep` the channels that differ."""
    step.count = 0
    step.top = top
    step.bottom = bottom


@inlined
def keep(step: Step, channel: int, differs: int) -> None:
    """Leaving out a channel whose difference is zero is what stops a masked fault."""
    ints(step.changed)[step.count] = channel
    # The entry is always written, and counts only if one of these is set. That saves a branch.
    step.count += differs | step.plain | step.whole != 0


@inlined
def keep_marked(kept: int, count: int, channels: int, marks: int) -> int:
    """Append `channels[n]` to a list of `count` for each bit n of `marks`, and give the new count.

    For loops over single elements, where a store whose address waits for a comparison can hold up the loads.
    """
    while marks:
        ints(kept)[count] = ints(channels)[lowest_bit(marks)]
        count = count + 1
        marks = marks & marks - 1  # without its lowest bit
    return count


@helper
def widen(step: Step, channels: int, count: int, top: int, bottom: int) -> None:
    """Make `data` valid on these ascending channels and these rows too, where nothing has changed."""
    changed = ints(step.changed)
    wanted = ints(channels)
    width = step.width
    plane = step.plane
    held = step.count
    if held:
        top = min(top, step.top)
        bottom = max(bottom, step.bottom)
        if top < step.top or bottom > step.bottom:
            for n in range(held):
                start = changed[n] * plane
                _unchanged(step, start + top * width, start + step.top * width)
                _unchanged(step, start + step.bottom * width, start + bottom * width)
    step.top = top
    step.bottom = bottom
    if held == step.channels:
        return
    total = held
    old = 0
    for n in range(count):
        while old < held and changed[old] < wanted[n]:
            old += 1
        if old == held or changed[old] != wanted[n]:
            _unchanged(step, wanted[n] * plane + top * width, wanted[n] * plane + bottom * width)
            total += 1
    step.count = total
    while total > held:  # merge from the end, in place
        total -= 1
        if held and changed[held - 1] >= wanted[count - 1]:
            count -= changed[held - 1] == wanted[count - 1]
            held -= 1
            changed[total] = changed[held]
        else:
            count -= 1
            changed[total] = wanted[count]


@helper
def widen_range(step: Step, worker: Worker, first: int, stop: int, top: int, bottom: int) -> None:
    wanted = ints(worker.list_a if step.count else step.changed)
    for n in range(stop - first):
        wanted[n] = first + n
    if step.count:
        widen(step, worker.list_a, stop - first, top, bottom)
        return
    step.count = stop - first
    step.top = top
    step.bottom = bottom
    for channel in range(first, stop):
        _unchanged(step, channel * step.plane + top * step.width, channel * step.plane + bottom * step.width)


@inlined
def widen_all(step: Step, worker: Worker) -> None:
    if step.count < step.channels or step.bottom - step.top < step.rows:
        widen_range(step, worker, 0, step.channels, 0, step.rows)


@helper
def widen_both(a: Step, b: Step) -> None:
    """Give two tensors of one shape the same changed part."""
    if b.count:
        widen(a, b.changed, b.count, b.top, b.bottom)
    widen(b, a.changed, a.count, a.top, a.bottom)
