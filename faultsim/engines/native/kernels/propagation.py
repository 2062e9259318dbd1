"""Carries one fault through the steps of a network."""

from faultsim.engines.native.kernels import axes, elementwise, integers
from faultsim.engines.native.kernels.changes import widen_range
from faultsim.engines.native.kernels.compiler import Routine, inlined
from faultsim.engines.native.kernels.convolution import convolve, replace_term
from faultsim.engines.native.kernels.injection import inject
from faultsim.engines.native.kernels.machine import ints, invoke
from faultsim.engines.native.kernels.pooling import pool
from faultsim.engines.native.kernels.records import (
    ACTIVATION,
    CHECKPOINT_BYTES,
    EVENT_BYTES,
    STEP_BYTES,
    Op,
    Step,
    Worker,
    checkpoint_at,
    event_at,
    step_at,
)
from faultsim.engines.native.kernels.verdict import harmless
from faultsim.engines.native.kernels.windows import window

ROUTINES = {
    Op.constant: elementwise.constant,
    Op.copy: elementwise.copy,
    Op.add: elementwise.add,
    Op.batchnorm: elementwise.batchnorm,
    Op.clip: elementwise.clip,
    Op.unary: elementwise.unary,
    Op.binary: elementwise.binary,
    Op.conv: convolve,
    **dict.fromkeys((Op.window_sum, Op.window_max, Op.window_rounded_mean), window),
    Op.pool: pool,
    Op.softmax: axes.softmax,
    Op.normalize: axes.normalize,
    Op.matmul: axes.matmul,
    **dict.fromkeys((Op.from_raw, Op.quantize, Op.dequantize), integers.convert),
    Op.requantize: integers.requantize,
    Op.qadd: integers.qadd,
    Op.requantize_wide: integers.requantize_wide,
    Op.qmul: integers.qmul,
    Op.qsoftmax: integers.qsoftmax,
    Op.lookup: integers.lookup,
}


@Routine
def propagate(worker: Worker, table: int, event: int, end: int, checkpoints: int, lanes: int) -> int:
    """Run the events from `event` to `end` on a table of steps. Gives 0 when there is nothing left to judge.

    A plain table runs every step, on the input that it holds. With `checkpoints`, a difference pass stops
    as soon as bounds show that none of `lanes` can detect the fault.
    """
    plain, number, horizon = step_at(table).plain, 0, -1
    if not plain:
        for other in range(worker.steps):
            step_at(table + other * STEP_BYTES).count = 0
        if event == end:
            return 0
        number = event_at(event).step + 0
    while number < worker.steps:
        step, weights = step_at(table + number * STEP_BYTES), event
        while event < end and event_at(event).step == number and event_at(event).channel != ACTIVATION:
            event += EVENT_BYTES
        if event > weights:
            _run_faulty(step, worker, weights, event)
        elif (plain and number) or step_at(step.a).count or step_at(step.b).count:
            invoke(step.run, step, worker, step.params)
        while event < end and event_at(event).step == number:
            event = inject(step, worker, event, end)
            if not lanes & ~worker.blurred and not plain:
                return 0
        if step.count:
            horizon = max(horizon, step.last_use)
        if event == end and not plain:
            if horizon <= number:
                return 0
            # Bounds are worth their cost straight after the fault, and before each multiplication.
            worthwhile = event > weights or step_at(table + (number + 1) * STEP_BYTES).op == Op.conv
            if checkpoints and worthwhile:
                checkpoint = checkpoint_at(checkpoints + number * CHECKPOINT_BYTES)
                if checkpoint.count and harmless(worker, checkpoint, lanes):
                    return 0
        number += 1
    return 1


@inlined
def _run_faulty(step: Step, worker: Worker, first: int, end: int) -> None:
    """A step with faulty parameters."""
    a, by_terms = step_at(step.a), step.op == Op.conv and not step.plain
    if a.count or not by_terms:
        params = ints(worker.patched)
        for index in range(step.param_count):
            params[index] = ints(step.params)[index]
        for address in range(first, end, EVENT_BYTES):
            event = event_at(address)
            params[event.start] = 0 if by_terms else event.toggle
            if step.op == Op.batchnorm or step.op == Op.requantize or step.op == Op.requantize_wide:
                widen_range(a, worker, event.channel + 0, event.channel + 1, 0, a.rows)
        invoke(step.run, step, worker, worker.patched)
    if by_terms:
        while first < end:
            replace_term(step, worker, event_at(first))
            first += EVENT_BYTES
