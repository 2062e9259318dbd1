"""One thread's share of a launch of pairs. Each lane has its own pattern, and its own queue of faults.

Queues are in the order of the steps. A pack takes the first fault of each queue, so that the differences of
all its lanes begin at about the same step.
"""

from faultsim.engines.native.kernels.changes import LARGEST_SAFE
from faultsim.engines.native.kernels.driver import ALONE, group_of, respond, settle, take_fault
from faultsim.engines.native.kernels.injection import change_by
from faultsim.engines.native.kernels.records import (
    ACTIVATION,
    COUNTER_BYTES,
    EVENT_BYTES,
    MEMBER_BYTES,
    STEP_BYTES,
    Launch,
    Member,
    Worker,
    event_at,
    member_at,
    step_at,
)
from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import helper, inlined
from faultsim.engines.simd.lanes import absolute, bitmask
from faultsim.engines.simd.machine import FLUSH_TO_ZERO, fetch_add, invoke, longs, peek, swap_float_mode


@Routine
def work(worker: Worker, launch: Launch) -> None:
    mode = swap_float_mode(FLUSH_TO_ZERO)
    while not peek(launch.counters):
        block = fetch_add(launch.counters + COUNTER_BYTES, 1)
        if block >= launch.blocks:
            break
        size = invoke(worker.run_good, worker, launch, block)
        first_queue = longs(launch.bounds)[block]
        for lane in range(size):
            _shorten_queue(worker, launch, first_queue + lane, lane)
        while not peek(launch.counters):
            count, lanes = _fill_pack(worker, launch, first_queue, size)
            if not count:
                break
            settle(worker, launch, worker.members + count * MEMBER_BYTES, lanes)
    swap_float_mode(mode)


@helper
def _take(worker: Worker, launch: Launch, member: Member, place: int, lane: int) -> None:
    take_fault(launch, member, longs(launch.queued)[place])
    member.lanes = member.reach = 1 << lane
    # `export` adds the pattern's number.
    member.row = longs(launch.rows)[place] - longs(worker.patterns)[lane]


@inlined
def _fill_pack(worker: Worker, launch: Launch, first_queue: int, size: int) -> tuple[int, int]:
    """Take the earliest fault, and those that can run beside it. Gives their number and their lanes."""
    heads = longs(launch.heads + 8 * first_queue)
    tails = longs(launch.tails + 8 * first_queue)
    member = member_at(worker.members)
    leader = -1
    earliest = worker.steps + 1
    for lane in range(size):
        if heads[lane] < tails[lane]:
            _take(worker, launch, member, heads[lane], lane)
            step = event_at(member.first_event).step if member.first_event < member.end else worker.steps
            if step < earliest:
                earliest = step
                leader = lane
    if leader < 0:
        return 0, 0
    _take(worker, launch, member, heads[leader], leader)
    heads[leader] += 1
    group = group_of(worker, member)
    count = 1
    lanes = 1 << leader
    for lane in range(0 if group == ALONE else size):
        member = member_at(worker.members + count * MEMBER_BYTES)
        if lane != leader and heads[lane] < tails[lane]:
            _take(worker, launch, member, heads[lane], lane)
            if group_of(worker, member) == group:
                heads[lane] += 1
                count += 1
                lanes |= 1 << lane
    return count, lanes


@inlined
def _shorten_queue(worker: Worker, launch: Launch, queue: int, lane: int) -> None:
    """Leave only the faults that need a place in a pack."""
    member = member_at(worker.members)
    kept = longs(launch.heads)[queue]
    for place in range(kept, longs(launch.tails)[queue]):
        _take(worker, launch, member, place, lane)
        if not _dealt_with(worker, launch, member, longs(launch.rows)[place]):
            longs(launch.queued)[kept] = longs(launch.queued)[place]
            longs(launch.rows)[kept] = longs(launch.rows)[place]
            kept += 1
    longs(launch.tails)[queue] = kept


@inlined
def _dealt_with(worker: Worker, launch: Launch, member: Member, row: int) -> bool:
    """Answer a fault on one element of an activation, if it changes nothing or dies out at once.

    Half of a ReLU's results are zero: a flip in the mantissa leaves them so, and most flips in the exponent
    leave them too small to change a sum. A huge change is postponed, as it cannot take Winograd's way and
    would make its whole pack pay for both.
    """
    if worker.too_large & member.lanes:
        return False
    if member.end == member.first_event:
        respond(worker, launch, worker.good, member, member.lanes)
        return True
    event = event_at(member.first_event)
    if event.channel != ACTIVATION or member.end > member.first_event + EVENT_BYTES or event.count > 1:
        return False
    if step_at(worker.difference + event.step * STEP_BYTES).whole:  # where the sign of zero may matter
        return False
    size = absolute(change_by(step_at(worker.good + event.step * STEP_BYTES), event))
    if bitmask(size == 0) & member.lanes or _dies_out(worker, launch, member):
        respond(worker, launch, worker.good, member, member.lanes)
        return True
    if launch.postponed and not bitmask(size <= LARGEST_SAFE) & member.lanes:
        longs(launch.postponed)[row] = 1
        return True
    return False


@inlined
def _dies_out(worker: Worker, launch: Launch, member: Member) -> bool:
    """Whether a fault, run by itself, is masked before it has cost `probe_work`."""
    if not launch.probe_work:
        return False
    worker.imprecise = 0
    worker.work_left = launch.probe_work
    end = worker.members + MEMBER_BYTES
    goes_on = invoke(worker.propagate, worker, worker.difference, worker.members, end, 0, member.lanes)
    worker.work_left = 0
    return not goes_on and not worker.imprecise & member.lanes
