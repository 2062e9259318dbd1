"""One thread's share of a launch. Threads take whole blocks of patterns, and then help with unfinished ones.

A block of 8 patterns or fewer is repeated across the lanes, and each copy gets a fault of its own.
"""

import numpy as np

from faultsim.engines.native.kernels.bounds import harmless_weight
from faultsim.engines.native.kernels.changes import LARGEST_SAFE
from faultsim.engines.native.kernels.propagation import is_linear
from faultsim.engines.native.kernels.records import (
    ACTIVATION,
    COUNTER_BYTES,
    EVENT_BYTES,
    MEMBER_BYTES,
    STEP_BYTES,
    Launch,
    Member,
    Op,
    Task,
    Worker,
    event_at,
    member_at,
    step_at,
)
from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import helper, inlined
from faultsim.engines.simd.lanes import LANES
from faultsim.engines.simd.machine import (
    FLUSH_TO_ZERO,
    bit_count,
    fetch_add,
    invoke,
    longs,
    lowest_bit,
    peek,
    set_bits,
    swap_float_mode,
    unsigned_bytes,
)

ALONE = -1
_LARGEST_SAFE_BITS = int(np.float32(LARGEST_SAFE).view(np.int32))


@Routine
def work(worker: Worker, launch: Launch) -> None:
    mode = swap_float_mode(FLUSH_TO_ZERO)
    unfinished = launch.blocks
    while unfinished and not peek(launch.counters):
        block = fetch_add(launch.counters + COUNTER_BYTES, 1)
        if block >= launch.blocks:
            block = unfinished = unfinished - 1
            if peek(_next_fault(launch, block)) >= launch.faults:
                continue
        _work_on(worker, launch, block)
    swap_float_mode(mode)


@inlined
def _next_fault(launch: Launch, block: int) -> int:
    return launch.counters + (2 + block) * COUNTER_BYTES


@inlined
def take_fault(launch: Launch, member: Member, fault: int) -> None:
    member.fault = fault
    member.first_event = launch.events + longs(launch.starts)[fault] * EVENT_BYTES
    member.end = launch.events + longs(launch.starts)[fault + 1] * EVENT_BYTES


@inlined
def _work_on(worker: Worker, launch: Launch, block: int) -> None:
    size = invoke(worker.run_good, worker, launch, block)
    batch = launch.batch * (LANES // size)
    while True:
        fault = fetch_add(_next_fault(launch, block), batch)
        stop = min(fault + batch, launch.faults)
        if fault >= stop:
            return
        while fault < stop:
            if peek(launch.counters):
                return
            fault, count = _fill_pack(worker, launch, fault, stop, size)
            if count:
                settle(worker, launch, worker.members + count * MEMBER_BYTES, (1 << count * size) - 1)


@inlined
def _fill_pack(worker: Worker, launch: Launch, next_one: int, stop: int, size: int) -> tuple[int, int]:
    """Take as many faults as can run side by side. Gives the position of the next, and how many they are."""
    count = 0
    group = ALONE
    lanes = (1 << size) - 1
    screened = launch.checkpoints != 0 and lanes & worker.usable & worker.too_large == 0
    while next_one < stop and (count + 1) * size <= LANES:
        member = member_at(worker.members + count * MEMBER_BYTES)
        take_fault(launch, member, longs(launch.active)[next_one])
        first = member.first_event
        one_weight = screened and member.end == first + EVENT_BYTES and event_at(first).channel != ACTIVATION
        if one_weight and harmless_weight(worker, launch.checkpoints, event_at(first), lanes & worker.usable):
            next_one += 1
            continue
        member.row = member.fault * launch.pattern_count
        # Each fault has the next `size` lanes.
        member.lanes = member.reach = lanes << count * size
        own = group_of(worker, member) if 2 * size <= LANES else ALONE
        if own == ALONE and launch.postponed:
            longs(launch.postponed)[member.fault] = 1
            next_one += 1
            continue
        if count and own != group:
            break
        next_one = next_one + 1
        count = count + 1
        group = own
        if own == ALONE:
            break
    if count:  # the last fault also takes the spare lanes, so that they hold no channel open
        # -1 << n has every bit from n up.
        member_at(worker.members + (count - 1) * MEMBER_BYTES).reach = -1 << (count - 1) * size
    return next_one, count


@helper
def group_of(worker: Worker, member: Member) -> int:
    """Faults on activations go together, and so do those on the weights of a layer whose input is good.

    A fault on a clip keeps it from being deferred, which rounds otherwise, so it joins only its like.
    """
    group = 0
    for address in range(member.first_event, member.end, EVENT_BYTES):
        event = event_at(address)
        step = step_at(worker.difference + event.step * STEP_BYTES)
        if event.channel != ACTIVATION or step.deferrable:
            if not (is_linear(step) or step.deferrable) or event.step != event_at(member.first_event).step:
                return ALONE
            group = event.step + 1
    return group


@inlined
def settle(worker: Worker, launch: Launch, end: int, lanes: int) -> None:
    if launch.task != Task.responses:
        lanes &= worker.usable
    if lanes & ~worker.too_large and not _will_lose_digits(worker, member_at(worker.members)):
        lanes &= ~_simulate(worker, launch, worker.difference, worker.members, end, lanes & ~worker.too_large)
    if lanes and group_of(worker, member_at(worker.members)) == 0:  # these patch no parameter
        invoke(worker.load, worker, launch, worker.plain)
        _simulate(worker, launch, worker.plain, worker.members, end, lanes)
        return
    for address in range(worker.members, end if lanes else 0, MEMBER_BYTES):
        if lanes & member_at(address).lanes:
            invoke(worker.load, worker, launch, worker.plain)
            _simulate(
                worker,
                launch,
                worker.plain,
                address,
                address + MEMBER_BYTES,
                lanes & member_at(address).lanes,
            )


@inlined
def _will_lose_digits(worker: Worker, member: Member) -> bool:
    """Whether a huge weight meets a whole image that an early flip has changed, as at high error rates.

    Some of its values will have shrunk, so a difference pass would only end in a plain one.
    """
    if member.end <= member.first_event + EVENT_BYTES or 4 * event_at(member.first_event).step > worker.steps:
        return False
    for address in range(member.first_event, member.end, EVENT_BYTES):
        event = event_at(address)
        step = step_at(worker.difference + event.step * STEP_BYTES)
        later = event.step > event_at(member.first_event).step
        in_kernel = event.channel != ACTIVATION and step.op == Op.conv and not step.dense
        if later and in_kernel and event.toggle & 0x7FFFFFFF > _LARGEST_SAFE_BITS:  # without its sign
            return True
    return False


@helper
def _simulate(worker: Worker, launch: Launch, table: int, members: int, end: int, lanes: int) -> int:
    """Gives the lanes that are settled. The others need a plain pass."""
    worker.imprecise = 0
    reached = invoke(worker.propagate, worker, table, members, end, launch.checkpoints, lanes)
    if table == worker.difference:
        lanes &= ~worker.imprecise
    if launch.task == Task.responses:
        for address in range(members, end, MEMBER_BYTES):
            member = member_at(address)
            respond(worker, launch, table, member, lanes & member.lanes)
    elif reached:
        verdict = invoke(worker.judge, worker, launch, table)
        for address in range(members, end if verdict & lanes else 0, MEMBER_BYTES):
            member = member_at(address)
            row = member.fault * launch.row_bytes
            mine = lanes & member.lanes
            _record(worker, launch.detections + row, verdict & mine)
            # The verdict's upper half has the lanes with a non-finite output.
            _record(worker, launch.nonfinite + row, verdict >> LANES & mine)
            if launch.counts:
                fetch_add(launch.counts + 8 * member.fault, bit_count(verdict & mine))
    return lanes


@inlined
def respond(worker: Worker, launch: Launch, table: int, member: Member, lanes: int) -> None:
    """Give these lanes of a table's observed step as a fault's responses."""
    step = step_at(table + longs(launch.exports)[0] * STEP_BYTES)
    rows = longs(launch.exports)[1] + 4 * member.row * step.channels * step.plane
    invoke(worker.export, worker, step, rows, lanes)


@inlined
def _record(worker: Worker, row: int, lanes: int) -> None:
    """Set the bits of these lanes' patterns in a row of the matrix.

    Pattern p is bit p % 8 of byte p // 8. The bits of one byte are gathered, and written at once.
    """
    patterns = longs(worker.patterns)
    if worker.in_order and lanes:  # then no other block, and so no other thread, has these bytes
        unsigned_bytes(row)[patterns[0] >> 3] |= lanes & 255
        unsigned_bytes(row)[(patterns[0] >> 3) + 1] |= lanes >> 8
        return
    byte = 0
    bits = 0
    while lanes:
        pattern = patterns[lowest_bit(lanes)]
        if bits and pattern >> 3 != byte:
            set_bits(row + byte, bits)
            bits = 0
        byte = pattern >> 3
        bits = bits | 1 << (pattern & 7)
        lanes = lanes & lanes - 1  # without its lowest lane
    if bits:
        set_bits(row + byte, bits)
