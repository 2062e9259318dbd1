"""One thread's share of a job. Threads take whole blocks of patterns, and then help with unfinished ones."""

from faultsim.engines.native.kernels.compiler import Routine, inlined
from faultsim.engines.native.kernels.lanes import LANES
from faultsim.engines.native.kernels.machine import (
    FLUSH_TO_ZERO,
    fetch_add,
    invoke,
    longs,
    peek,
    shorts,
    swap_float_mode,
)
from faultsim.engines.native.kernels.records import COUNTER_BYTES, EVENT_BYTES, Job, Task, Worker


@inlined
def _simulate(worker: Worker, job: Job, table: int, block: int, fault: int, lanes: int) -> int:
    """Gives the lanes that are settled. The others need a plain pass."""
    starts, worker.blurred = longs(job.starts), 0
    first, end = job.events + starts[fault] * EVENT_BYTES, job.events + starts[fault + 1] * EVENT_BYTES
    reached = invoke(worker.propagate, worker, table, first, end, job.checkpoints, lanes)
    lanes &= ~worker.blurred
    if job.task == Task.responses:
        invoke(worker.export, worker, job, table, fault * job.pattern_count + block * LANES, lanes)
    elif reached:
        verdict, results = invoke(worker.judge, worker, job, table), shorts(job.results)
        results[block * job.faults + fault] |= verdict & lanes
        if verdict >> LANES & lanes:
            results[(job.blocks + block) * job.faults + fault] |= verdict >> LANES & lanes
    return lanes


@inlined
def _work_on(worker: Worker, job: Job, block: int) -> None:
    lanes = (1 << min(LANES, job.pattern_count - block * LANES)) - 1
    invoke(worker.load, job, worker.good, block)
    invoke(worker.propagate, worker, worker.good, 0, 0, 0, lanes)
    if job.task == Task.activations:
        invoke(worker.export, worker, job, worker.good, block * LANES, lanes)
        return
    invoke(worker.study, worker, job)
    if job.task != Task.responses:
        lanes &= worker.usable
    while True:
        first = fetch_add(_next_fault(job, block), job.batch)
        for fault in range(first, min(first + job.batch, job.faults)):
            if peek(job.counters):
                return
            left = lanes
            if lanes & ~worker.wild:
                left &= ~_simulate(worker, job, worker.difference, block, fault, lanes & ~worker.wild)
            if left:
                invoke(worker.load, job, worker.plain, block)
                _simulate(worker, job, worker.plain, block, fault, left)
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
