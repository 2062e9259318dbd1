"""Faults on activations, in the bits of the type that the model stores them in."""

from faultsim.engines.native.kernels.changes import load_good, value, widen_range
from faultsim.engines.native.kernels.records import EVENT_BYTES, Event, Step, Stored, Worker, event_at
from faultsim.engines.simd.declaring import helper, inlined
from faultsim.engines.simd.lanes import (
    Lanes,
    absolute,
    as_f32,
    as_f64,
    as_i32,
    as_i64,
    bitmask,
    lanes_of,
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


@helper
def inject(step: Step, worker: Worker, address: int, end: int, lanes: int) -> int:
    """Apply an event to these lanes, with those that follow it on the same elements. Gives the next one."""
    event = event_at(address)
    keep = event.keep
    toggle = event.toggle
    address = address + EVENT_BYTES
    while address < end and _same_elements(event, event_at(address)):
        other = event_at(address)
        # Two edits `bits & keep ^ toggle`, one after the other, are again one such edit.
        keep = keep & other.keep
        toggle = toggle & other.keep ^ other.toggle
        address = address + EVENT_BYTES
    start = event.start + 0
    stop = event.start + event.count
    if step.plane == 1:
        widen_range(step, worker, start, stop, 0, 1)
    else:
        first = start // step.plane
        last = (stop - 1) // step.plane
        top = start % step.plane // step.width
        bottom = (stop - 1) % step.plane // step.width + 1
        widen_range(
            step, worker, first, last + 1, top * (first == last), bottom if first == last else step.rows
        )
    mine = lanes_of(lanes)
    base = step.base
    data = step.data
    faulty = _decode(step, to_i64(as_i32(splat(0))) + toggle)
    for index in range(start, stop):
        if keep:
            faulty = _decode(step, _encode(step, _stored(step, worker, index, lanes)) & keep ^ toggle)
        store(data, index, where(mine, faulty - load_good(base, index), load(data, index)))
    return address


@inlined
def change_by(good: Step, event: Event) -> Lanes:
    """What an event adds to the first of its elements, in a step of the good network."""
    before = load(good.data, event.start)
    return _decode(good, _encode(good, before) & event.keep ^ event.toggle) - before


@inlined
def _same_elements(one: Event, other: Event) -> bool:
    return (one.step == other.step) & (one.start == other.start) & (one.count == other.count)


@inlined
def _stored(step: Step, worker: Worker, index: int, lanes: int) -> Lanes:
    """An element, to the last bit. A float that has changed already is known so well only to a plain pass."""
    if step.integer:
        return value(step, index)
    if step.plain | step.whole:
        return load(step.data, index)
    worker.imprecise |= bitmask(load(step.data, index) != 0) & lanes
    return load_good(step.base, index)


@inlined
def _encode(step: Step, x: Lanes) -> Lanes:
    """The bits of `x` in the stored type.

    To drop n bits and round halves to even, add 2**(n - 1) - 1 and the lowest bit that stays, and shift.
    """
    bits = to_i64(as_i32(x))
    if step.stored == Stored.float32:
        return bits
    if step.stored == Stored.float64:
        return as_i64(to_f64(x))
    if step.stored == Stored.bfloat16:
        # It is the upper half of a float32, and 0x7FC0 is its NaN.
        return where(x == x, bits + 0x7FFF + (bits >> 16 & 1) >> 16, 0x7FC0)
    if step.stored == Stored.float16:
        # Its exponent's bias is 112 less than float32's, and its mantissa is 13 bits shorter.
        normal = (bits & 0x7FFFFFFF) - (112 << 23) + 0xFFF + (bits >> 13 & 1) >> 13
        # Below 2**-14 it is subnormal: a whole number of steps of 2**-24.
        half = where(absolute(x) < 2.0**-14, to_i64(rint(absolute(x) * 2.0**24)), normal)
        # 0x7C00 is its infinity, 0x7E00 its NaN, and 0x8000 its sign.
        return where(x == x, where(half > 0x7C00, 0x7C00, half), 0x7E00) | bits >> 16 & 0x8000
    return to_i64(rint(x))


@inlined
def _decode(step: Step, bits: Lanes) -> Lanes:
    """The inverse of `_encode`."""
    if step.stored == Stored.float32:
        return as_f32(to_i32(bits))
    if step.stored == Stored.float64:
        return to_f32(as_f64(bits))
    if step.stored == Stored.bfloat16:
        return as_f32(to_i32(bits << 16))
    if step.stored == Stored.float16:
        half = bits & 0x7FFF
        # An exponent of all ones, for infinity and NaN, must be all ones in float32 too: 0x7F800000.
        normal = as_f32(
            to_i32((half << 13) + (112 << 23)) | to_i32(where(half >= 0x7C00, half * 0 + 0x7F800000, 0))
        )
        size = where(half < 0x400, to_f32(half) * 2.0**-24, normal)  # an exponent of 0 is subnormal
        return where(bits & 0x8000 != 0, 0 - size, size)
    # Shifting up and down again copies an integer's top bit into the spare ones, as its sign.
    spare = 64 - step.bits
    return to_f32(bits << spare >> spare if step.stored == Stored.signed else bits & (1 << step.bits) - 1)
