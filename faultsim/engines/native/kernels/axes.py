"""Operators that mix a whole axis, and so are computed again in full."""

import math

from faultsim.engines.native.kernels.changes import mark_all, put, value, widen_all
from faultsim.engines.native.kernels.functions import exp, maximum
from faultsim.engines.native.kernels.records import Step, Worker, step_at
from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import inlined
from faultsim.engines.simd.lanes import Lanes, load, log, splat, sqrt, store
from faultsim.engines.simd.machine import ints


@inlined
def whole_input(step: Step, worker: Worker) -> Step:
    a = step_at(step.a)
    widen_all(a, worker)
    mark_all(step)
    return a


@inlined
def peak(a: Step, elements: range) -> Lanes:
    best = splat(-math.inf)
    for index in elements:
        best = maximum(best, value(a, index))
    return best


@Routine
def softmax(step: Step, worker: Worker, params: int) -> None:
    """`fn` is 1 for log-softmax."""
    a = whole_input(step, worker)
    size = step.length * step.inner
    for outer in range(0, step.channels * step.plane, size):
        for start in range(outer, outer + step.inner):
            elements = range(start, start + size, step.inner)
            best = peak(a, elements)
            total = splat(0)
            for index in elements:
                store(step.data, index, exp(value(a, index) - best))
                total += load(step.data, index)
            divisor = log(total) if step.fn else total
            for index in elements:
                put(
                    step,
                    index,
                    value(a, index) - best - divisor if step.fn else load(step.data, index) / divisor,
                )


@Routine
def normalize(step: Step, worker: Worker, params: int) -> None:
    a = whole_input(step, worker)
    for start in range(0, step.channels * step.plane, step.length):
        mean = variance = splat(0)
        for index in range(start, start + step.length):
            mean += value(a, index)
        mean /= step.length
        for index in range(start, start + step.length):
            variance += (value(a, index) - mean) * (value(a, index) - mean)
        scale = 1 / sqrt(variance / step.length + step.p)
        for index in range(start, start + step.length):
            put(step, index, (value(a, index) - mean) * scale)


@Routine
def matmul(step: Step, worker: Worker, params: int) -> None:
    """Rows of `length` times matrices of `inner` columns. `sources` has where both start, for each row."""
    a = whole_input(step, worker)
    b = step_at(step.b)
    starts = ints(step.sources)
    widen_all(b, worker)
    for row in range(step.channels * step.plane // step.inner):
        left = starts[2 * row]
        right = starts[2 * row + 1]
        for column in range(step.inner):
            total = splat(0)
            for term in range(step.length):
                total += value(a, left + term) * value(b, right + term * step.inner + column)
            put(step, row * step.inner + column, total)
