"""Decides, for the 16 patterns of a block, whether a fault is detected."""

import math

from faultsim.engines.native.kernels.changes import LARGEST_SAFE, span, value, widen_all
from faultsim.engines.native.kernels.records import (
    STEP_BYTES,
    Launch,
    Step,
    Task,
    Worker,
    step_at,
)
from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import inlined
from faultsim.engines.simd.lanes import (
    LANES,
    Lanes,
    absolute,
    as_i32,
    bitmask,
    load,
    splat,
    store,
    where,
)
from faultsim.engines.simd.machine import ints

# A screened change stays under this, so that it cannot overflow on the way either.
LARGEST_SCREENED = 1e6


@Routine
def study_block(worker: Worker, launch: Launch) -> None:
    """Note what the verdicts need from the good pass.

    usable: the lanes whose outputs are finite.
    too_large: those with a value too large to take differences from.
    decided: those whose top class leads by the guard. limit: a change that is too small to be detected.
    """
    worker.sized_step = -1
    largest = load(worker.largest, 0)
    store(worker.magnitude, 0, largest + 1)
    worker.too_large = -1 if launch.afresh else ~bitmask(largest <= LARGEST_SAFE)
    output = step_at(worker.good + worker.output * STEP_BYTES)
    worker.usable = ~_nonfinite(output)
    for index in range(output.channels * output.plane if launch.task == Task.output else 0):
        store(worker.good_output, index, load(output.data, index))
    limit = splat(launch.threshold)
    if launch.task == Task.label:
        scores = step_at(worker.good + worker.scores * STEP_BYTES)
        best = splat(-math.inf)
        second = splat(-math.inf)
        top = splat(0)
        for number in range(max(scores.channels * scores.plane, 2)):
            score = _class_score(scores, number)
            second = where(score > best, best, where(score > second, score, second))
            top = where(score > best, number, top)
            best = where(score > best, score, best)
        store(worker.top_class, 0, top)
        decided = best - second >= launch.threshold
        worker.decided = bitmask(decided)
        limit = where(decided, (best - second + launch.threshold) / 2, LARGEST_SCREENED)
    store(worker.limit, 0, where(limit > LARGEST_SCREENED, LARGEST_SCREENED, limit))


@inlined
def _class_score(scores: Step, number: int) -> Lanes:
    if scores.channels * scores.plane == 1:
        return value(scores, 0) if number else splat(0)
    return value(scores, number)


@inlined
def _nonfinite(step: Step) -> int:
    times_zero = as_i32(splat(0))  # of numbers times zero, only NaN has more than a sign
    if step.count == step.channels and step.bottom - step.top == step.rows:
        for index in range(step.channels * step.plane):
            times_zero |= as_i32(value(step, index) * 0)
    else:
        for n in range(step.count):
            for index in span(step, ints(step.changed)[n]):
                times_zero |= as_i32(value(step, index) * 0)
    return bitmask(times_zero << 1 != 0)  # the shift drops the sign


@Routine
def judge(worker: Worker, launch: Launch, table: int) -> int:
    """The lanes that detect the fault which `table` has run. Above them, those with non-finite outputs."""
    output = step_at(table + worker.output * STEP_BYTES)
    scores = step_at(table + worker.scores * STEP_BYTES)
    nonfinite = _nonfinite(output)
    differs = 0
    if launch.task == Task.output:
        good = worker.good_output
        for n in range(output.count):
            for index in span(output, ints(output.changed)[n]):
                differs |= bitmask(absolute(value(output, index) - load(good, index)) > launch.threshold)
    elif scores.count:
        widen_all(scores, worker)
        best = splat(-math.inf)
        mine = splat(0)
        top = load(worker.top_class, 0)
        label = splat(0)
        for number in range(max(scores.channels * scores.plane, 2)):
            score = _class_score(scores, number)
            best = where(score > best, score, best)
            mine = where(top == label, score, mine)
            label = label + 1
        differs = bitmask((best - mine >= launch.threshold) & (best > mine)) & worker.decided
    return differs | nonfinite | nonfinite << LANES
