"""Moves blocks of patterns between the users' arrays [pattern, element] and the lanes."""

from faultsim.engines.native.kernels.changes import mark_all, value, widen_all
from faultsim.engines.native.kernels.records import Launch, Step, Worker, step_at
from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.lanes import LANES, VECTOR_BYTES, as_i32, load, store, to_f32, transpose
from faultsim.engines.simd.machine import floats, longs


@Routine
def load_block(worker: Worker, launch: Launch, table: int) -> None:
    step = step_at(table)
    patterns = longs(worker.patterns)
    size = step.channels * step.plane
    data = step.data
    whole = size - size % LANES
    for start in range(0, whole, LANES):
        square = data + start * VECTOR_BYTES
        for lane in range(LANES):
            store(square, lane, load(launch.patterns + 4 * (patterns[lane] * size + start), 0))
        transpose(square)
    for index in range(whole, size):
        for lane in range(LANES):
            floats(data)[index * LANES + lane] = floats(launch.patterns)[patterns[lane] * size + index]
    mark_all(step)


@Routine
def export(worker: Worker, step: Step, rows: int, lanes: int) -> None:
    """Copy these lanes of a step to an array, in which pattern 0 has its row at the address `rows`."""
    square = worker.tile
    size = step.channels * step.plane
    widen_all(step, worker)
    for start in range(0, size, LANES):
        count = min(LANES, size - start)
        for n in range(count):
            index = start + n
            store(square, n, to_f32(as_i32(load(step.data, index))) if step.raw else value(step, index))
        transpose(square)
        for lane in range(LANES):
            target = rows + 4 * (longs(worker.patterns)[lane] * size + start)
            if lanes >> lane & 1 and count == LANES:
                store(target, 0, load(square, lane))
            elif lanes >> lane & 1:
                for n in range(count):
                    floats(target)[n] = floats(square)[lane * LANES + n]
