"""Runs the good network on a block of patterns, and keeps what the faults will need of it."""

from faultsim.engines.native.kernels.changes import ONE_LANE
from faultsim.engines.native.kernels.records import STEP_BYTES, Launch, Op, Step, Task, Worker, step_at
from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import inlined
from faultsim.engines.simd.lanes import LANES, absolute, as_f32, as_i32, load, splat, store, where
from faultsim.engines.simd.machine import ints, invoke, longs


@Routine
def run_good_network(worker: Worker, launch: Launch, block: int) -> int:
    """Gives the number of the block's patterns. Where there is no fault to run, no value is kept."""
    start = longs(launch.bounds)[block]
    size = longs(launch.bounds)[block + 1] - start
    patterns = longs(worker.patterns)
    worker.in_order = longs(launch.order)[start] % 8 == 0
    for lane in range(LANES):
        patterns[lane] = longs(launch.order)[start + lane % size]
        worker.in_order &= patterns[lane] == patterns[0] + lane
    if not worker.has_block:
        _run_steps(worker, launch, size)
    if launch.task != Task.activations:
        invoke(worker.study, worker, launch)
    return size


@inlined
def _run_steps(worker: Worker, launch: Launch, size: int) -> None:
    exporting = launch.task == Task.activations
    table = worker.plain if exporting else worker.good
    invoke(worker.load, worker, launch, table)
    store(worker.largest, 0, splat(0))
    for number in range(worker.steps):
        step = step_at(table + number * STEP_BYTES)
        if number:
            invoke(step.run, step, worker, step.params)
        if exporting:
            for wanted in range(launch.export_count):
                if longs(launch.exports)[2 * wanted] == number:
                    target = longs(launch.exports)[2 * wanted + 1]
                    invoke(worker.export, worker, step, target, (1 << size) - 1)
        elif not launch.afresh:
            _note_largest(step, worker)
            _keep_one_lane(step, step_at(worker.difference + number * STEP_BYTES).good)


@inlined
def _keep_one_lane(step: Step, good: int) -> None:
    """A worker that keeps all the lanes has computed them in their places."""
    if good & ONE_LANE:
        kept = ints(good - ONE_LANE)
        data = ints(step.data)
        for index in range(step.channels * step.plane):
            kept[index] = data[index * LANES]


@inlined
def _note_largest(step: Step, worker: Worker) -> None:
    """For `study_block`, while the step is still in the cache."""
    if step.integer or _within_input(step):
        return
    largest = as_i32(load(worker.largest, 0))
    data = step.data
    for index in range(step.channels * step.plane):
        size = as_i32(absolute(load(data, index)))  # as integers, NaN is the largest
        largest = where(size > largest, size, largest)
    store(worker.largest, 0, as_f32(largest))


@inlined
def _within_input(step: Step) -> bool:
    """Whether no value of a step can be larger in size than its input's largest."""
    if step_at(step.a).integer:  # which is not measured
        return False
    if step.op == Op.clip:
        return step.p <= 0 <= step.q
    return step.op == Op.flatten or step.op == Op.copy or (step.two_by_two != 0 and step.fn == Op.window_max)
