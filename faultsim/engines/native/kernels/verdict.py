"""Decides, for the 16 patterns of a block, whether a fault is detected, or cannot be any more."""

import math

from faultsim.engines.native.kernels.changes import TAME, span, value, widen_all
from faultsim.engines.native.kernels.compiler import Routine, helper, inlined
from faultsim.engines.native.kernels.lanes import (
    LANES,
    Lanes,
    absolute,
    as_f32,
    as_i32,
    bitmask,
    load,
    splat,
    store,
    where,
)
from faultsim.engines.native.kernels.machine import floats, ints, longs
from faultsim.engines.native.kernels.records import (
    STEP_BYTES,
    Checkpoint,
    Job,
    Step,
    Task,
    Worker,
    step_at,
)

# A screened change stays under this, so that it cannot overflow on the way either.
LARGEST_SCREENED = 1e6


@Routine
def study_block(worker: Worker, job: Job) -> None:
    """Note what the verdicts need from the good pass.

    usable: the lanes whose outputs are finite. wild: those with a value too large to take differences from.
    decided: those whose top class leads by the guard. limit: a change that is too small to be detected.
    """
    largest = as_i32(splat(0))
    for number in range(worker.steps):
        step = step_at(worker.good + number * STEP_BYTES)
        if not step.exact:
            data = step.data
            for index in range(step.channels * step.plane):
                size = as_i32(absolute(load(data, index)))  # as integers, NaN is the largest
                largest = where(size > largest, size, largest)
    store(worker.magnitude, 0, as_f32(largest) + 1)
    worker.wild = ~bitmask(as_f32(largest) <= TAME)
    worker.usable = ~_nonfinite(step_at(worker.good + worker.output * STEP_BYTES))
    limit = splat(job.threshold)
    if job.task == Task.label:
        scores = step_at(worker.good + worker.scores * STEP_BYTES)
        best, second, top = splat(-math.inf), splat(-math.inf), splat(0)
        for number in range(max(scores.channels * scores.plane, 2)):
            score = _class_score(scores, number)
            second = where(score > best, best, where(score > second, score, second))
            top, best = where(score > best, number, top), where(score > best, score, best)
        store(worker.top_class, 0, top)
        decided = best - second >= job.threshold
        worker.decided = bitmask(decided)
        limit = where(decided, (best - second + job.threshold) / 2, LARGEST_SCREENED)
    store(worker.limit, 0, where(limit > LARGEST_SCREENED, LARGEST_SCREENED, limit))


@inlined
def _class_score(scores: Step, number: int) -> Lanes:
    if scores.channels * scores.plane == 1:
        return value(scores, 0) if number else splat(0)
    return value(scores, number)


@inlined
def _nonfinite(step: Step) -> int:
    poison = splat(0)
    for n in range(step.count):
        for index in span(step, ints(step.changed)[n]):
            poison += value(step, index) * 0
    return bitmask(poison != 0)


@Routine
def judge(worker: Worker, job: Job, table: int) -> int:
    """The lanes that detect the fault which `table` has run. Above them, those with non-finite outputs."""
    output, scores = step_at(table + worker.output * STEP_BYTES), step_at(table + worker.scores * STEP_BYTES)
    nonfinite, differs = _nonfinite(output), 0
    if job.task == Task.output:
        good = step_at(worker.good + worker.output * STEP_BYTES).data
        for n in range(output.count):
            for index in span(output, ints(output.changed)[n]):
                differs |= bitmask(absolute(value(output, index) - load(good, index)) > job.threshold)
    elif scores.count:
        widen_all(scores, worker)
        best, mine, top = splat(-math.inf), splat(0), load(worker.top_class, 0)
        for number in range(max(scores.channels * scores.plane, 2)):
            score = _class_score(scores, number)
            best, mine = where(score > best, score, best), where(top == number, score, mine)
        differs = bitmask((best - mine >= job.threshold) & (best > mine)) & worker.decided
    return differs | nonfinite | nonfinite << LANES


@helper
def harmless(worker: Worker, checkpoint: Checkpoint, lanes: int) -> bool:
    """Whether the differences so far are too small to be detected in these lanes, whatever follows."""
    room, pairs = load(worker.limit, 0) - checkpoint.slack * load(worker.magnitude, 0), longs(checkpoint.live)
    bound = splat(0)
    for pair in range(checkpoint.count):
        step, gains = step_at(worker.difference + pairs[2 * pair] * STEP_BYTES), floats(pairs[2 * pair + 1])
        data = step.data
        for n in range(step.count):
            channel, total = ints(step.changed)[n], splat(0)
            for index in span(step, channel):
                total += absolute(load(data, index))
            bound += total * gains[channel]
            if lanes & ~bitmask(bound < room):
                return False
    return True
