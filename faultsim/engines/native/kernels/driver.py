"""One thread's share of a job. Threads take whole blocks of patterns, and then help with unfinished ones."""

from faultsim.engines.native.kernels.changes import mark_all, value, widen_all
from faultsim.engines.native.kernels.compiler import Routine, helper, inlined
from faultsim.engines.native.kernels.lanes import LANES, as_i32, load, store, to_f32
from faultsim.engines.native.kernels.machine import (
    FLUSH_TO_ZERO,
    fetch_add,
    floats,
    invoke,
    longs,
    peek,
    shorts,
    swap_float_mode,
)
from faultsim.engines.native.kernels.records import (
    COUNTER_BYTES,
    EVENT_BYTES,
    STEP_BYTES,
    Job,
    Task,
    Worker,
    step_at,
)
from faultsim.engines.native.kernels.verdict import judge, study_block


@helper
def _load_block(job: Job, table: int, block: int) -> None:
    """Spread patterns over the lanes. Spare lanes repeat the last pattern, and so cost nothing extra."""
    step = step_at(table)
    size, data = step.channels * step.plane, floats(step.data)
    for start in range(0, size, 256):  # in pieces that stay in the first-level cache
        for lane in range(LANES):
            pattern = floats(job.patterns + 4 * size * min(block * LANES + lane, job.pattern_count - 1))
            for index in range(start, min(start + 256, size)):
                data[index * LANES + lane] = pattern[index]
    mark_all(step)


@helper
def _export(worker: Worker, job: Job, table: int, first_row: int, lanes: int) -> None:
    """Copy the wanted steps of these lanes to their arrays [row, element]."""
    wanted, spare = longs(job.exports), worker.tile
    for number in range(job.export_count):
        step = step_at(table + wanted[2 * number] * STEP_BYTES)
        size = step.channels * step.plane
        rows = floats(wanted[2 * number + 1] + 4 * first_row * size)
        widen_all(step, worker)
        for start in range(0, size, LANES):
            count = min(LANES, size - start)
            for n in range(count):
                store(
                    spare,
                    n,
                    to_f32(as_i32(load(step.data, start + n))) if step.raw else value(step, start + n),
                )
            for lane in range(LANES):
                if lanes >> lane & 1:
                    for n in range(count):
                        rows[lane * size + start + n] = floats(spare)[n * LANES + lane]


@inlined
def _simulate(worker: Worker, job: Job, table: int, block: int, fault: int, lanes: int) -> None:
    if table == worker.plain:
        _load_block(job, table, block)
    starts = longs(job.starts)
    first, end = job.events + starts[fault] * EVENT_BYTES, job.events + starts[fault + 1] * EVENT_BYTES
    reached = invoke(worker.propagate, worker, table, first, end, job.checkpoints, lanes)
    if job.task == Task.responses:
        _export(worker, job, table, fault * job.pattern_count + block * LANES, lanes)
    elif reached:
        detects, nonfinite = judge(worker, job, table)
        results = shorts(job.results)
        results[block * job.faults + fault] |= detects & lanes
        if nonfinite & lanes:
            results[(job.blocks + block) * job.faults + fault] |= nonfinite & lanes


@inlined
def _work_on(worker: Worker, job: Job, block: int) -> None:
    lanes = (1 << min(LANES, job.pattern_count - block * LANES)) - 1
    _load_block(job, worker.good, block)
    invoke(worker.propagate, worker, worker.good, 0, 0, 0, lanes)
    if job.task == Task.activations:
        _export(worker, job, worker.good, block * LANES, lanes)
        return
    study_block(worker, job)
    if job.task != Task.responses:
        lanes &= worker.usable
    while True:
        first = fetch_add(_next_fault(job, block), job.batch)
        for fault in range(first, min(first + job.batch, job.faults)):
            for table, some in (
                (worker.difference, lanes & ~worker.wild),
                (worker.plain, lanes & worker.wild),
            ):
                if some and not peek(job.counters):
                    _simulate(worker, job, table, block, fault, some)
        if first >= job.faults:
            return


@inlined
def _next_fault(job: Job, block: int) -> int:
    return job.counters + (2 + block) * COUNTER_BYTES


@Routine
def work(worker: Worker, job: Job) -> None:
    mode, unfinished = swap_float_mode(FLUSH_TO_ZERO), job.blocks
    while unfinished and not peek(job.counters):
        block = fetch_add(job.counters + COUNTER_BYTES, 1)
        if block >= job.blocks:
            block = unfinished = unfinished - 1
            if peek(_next_fault(job, block)) >= job.faults:
                continue
        _work_on(worker, job, block)
    swap_float_mode(mode)
