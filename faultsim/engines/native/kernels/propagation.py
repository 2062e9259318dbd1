"""Carries a pack of faults, each in its own lanes, through the steps of a network."""

from faultsim.engines.native.kernels import axes, elementwise, integers
from faultsim.engines.native.kernels.bounds import harmless
from faultsim.engines.native.kernels.changes import widen_range
from faultsim.engines.native.kernels.convolution import convolve, is_bias, replace_term
from faultsim.engines.native.kernels.dot_products import convolve_integers
from faultsim.engines.native.kernels.injection import inject
from faultsim.engines.native.kernels.pooling import pool
from faultsim.engines.native.kernels.records import (
    ACTIVATION,
    CHECKPOINT_BYTES,
    EVENT_BYTES,
    MEMBER_BYTES,
    STEP_BYTES,
    Op,
    Step,
    Worker,
    checkpoint_at,
    event_at,
    member_at,
    step_at,
)
from faultsim.engines.native.kernels.windows import flatten, window
from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import helper, inlined
from faultsim.engines.simd.lanes import VECTOR_BYTES
from faultsim.engines.simd.machine import ints, invoke

_MISSES_ALLOWED = 8  # after this many misses in a row, a bound that can save little is tried once in so many

ROUTINES = {
    Op.constant: elementwise.constant,
    Op.copy: elementwise.copy,
    Op.add: elementwise.add,
    Op.batchnorm: elementwise.batchnorm,
    Op.clip: elementwise.clip,
    Op.unary: elementwise.unary,
    Op.binary: elementwise.binary,
    Op.conv: convolve,
    Op.integer_conv: convolve_integers,
    Op.flatten: flatten,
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
def propagate(worker: Worker, table: int, members: int, end: int, checkpoints: int, lanes: int) -> int:
    """Run the faults from `members` to `end` on a table of steps. Gives 0 when nothing is left to judge.

    A plain table runs every step, on the input that it holds. With `checkpoints`, a difference pass stops
    as soon as bounds show that none of `lanes` can detect its fault.
    """
    plain = step_at(table).plain
    steps = worker.steps
    number = 0
    horizon = -1
    for address in range(members, end, MEMBER_BYTES):
        member_at(address).event = member_at(address).first_event
    due = _next_step(members, end, steps)
    if not plain:
        for other in range(steps):
            step_at(table + other * STEP_BYTES).count = 0
        if due == steps:
            return 0
        number = due
    while number < steps:
        step = step_at(table + number * STEP_BYTES)
        faulty = number == due
        step.deferred = 0 if faulty else step.deferrable
        ran = faulty and _apply_weights(step, worker, number, members, end)
        if not ran and (step_at(step.a).count | step_at(step.b).count | plain * number):
            if worker.work_left and is_linear(step) and _work(step) > worker.work_left:
                return 1
            invoke(step.run, step, worker, step.params)
        if faulty:
            for address in range(members, end, MEMBER_BYTES):
                member = member_at(address)
                while member.event < member.end and event_at(member.event).step == number:
                    member.event = inject(step, worker, member.event, member.end, member.reach)
            if not lanes & ~worker.imprecise and not plain:
                return 0
            due = _next_step(members, end, steps)
        if step.count:
            horizon = max(horizon, step.last_use)
        if due == steps and not plain:
            if horizon <= number:
                return 0
            # Bounds are worth their cost straight after the fault, and before each multiplication.
            if checkpoints and (faulty or step_at(table + (number + 1) * STEP_BYTES).op == Op.conv):
                checkpoint = checkpoint_at(checkpoints + number * CHECKPOINT_BYTES)
                step.misses += checkpoint.cheap
                worth_trying = step.misses < _MISSES_ALLOWED or step.misses % _MISSES_ALLOWED == 0
                if checkpoint.count and worth_trying and harmless(worker, checkpoint, lanes):
                    step.misses = 0
                    return 0
        number += 1
    return 1


@inlined
def _work(step: Step) -> int:
    """About how many products of vectors a linear step will take, for the changed part of its input."""
    a = step_at(step.a)
    rows = min((a.bottom - a.top + step.kernel_y - 2) // step.stride_y + 1, step.rows)
    return a.count * step.group_outputs * step.kernel_y * step.kernel_x * rows * step.width


@inlined
def _next_step(members: int, end: int, steps: int) -> int:
    """The first step at which an event is still to be applied."""
    for address in range(members, end, MEMBER_BYTES):
        member = member_at(address)
        if member.event < member.end:
            steps = min(steps, event_at(member.event).step)
    return steps


@inlined
def _apply_weights(step: Step, worker: Worker, number: int, members: int, end: int) -> bool:
    """Run the step if it has faulty parameters. Gives whether it had."""
    found = False
    for address in range(members, end, MEMBER_BYTES):
        member = member_at(address)
        first = event = member.event
        while event < member.end and event_at(event).step == number and event_at(event).channel != ACTIVATION:
            event += EVENT_BYTES
        if event > first:
            _run_faulty(step, worker, first, event, member.reach)
            member.event = event
            found = True
    return found


@inlined
def is_linear(step: Step) -> bool:
    return (step.op == Op.conv) | (step.op == Op.integer_conv)


@inlined
def _run_faulty(step: Step, worker: Worker, first: int, end: int, lanes: int) -> None:
    """Patched parameters reach every lane, so a fault that needs them runs alone."""
    a = step_at(step.a)
    by_terms = is_linear(step) and not step.plain
    if step.patched_by_blocks and (a.count or not by_terms):
        _run_by_blocks(step, worker, first, end)
    elif a.count or not by_terms:
        params = ints(worker.patched)
        for index in range(step.param_count):
            params[index] = ints(step.params)[index]
        for address in range(first, end, EVENT_BYTES):
            event = event_at(address)
            params[event.start] = 0 if by_terms else event.toggle
            if step.op == Op.batchnorm or step.op == Op.requantize or step.op == Op.requantize_wide:
                widen_range(a, worker, event.channel + 0, event.channel + 1, 0, a.rows)
        invoke(step.run, step, worker, worker.patched)
    if not by_terms:
        lanes = step.unpatched
    for address in range(first, end if lanes else 0, EVENT_BYTES):
        if by_terms or not is_bias(step, event_at(address)):  # whole values have had the faulty bias
            replace_term(step, worker, event_at(address), lanes)


@helper
def _run_by_blocks(step: Step, worker: Worker, first: int, end: int) -> None:
    """A wide dense layer runs with its good parameters, and then each faulty block of outputs with its own.

    A copy of all the weights would take as long as the layer, and their memory again for each thread.
    """
    invoke(step.run, step, worker, step.params)
    while first < end:  # events come in the order of their channels
        channel = event_at(first).channel // step.block * step.block
        stop = first
        while stop < end and event_at(stop).channel < channel + step.block:
            stop += EVENT_BYTES
        _patch_block(step, worker, first, stop, channel)
        _run_block(step, worker, channel)
        first = stop


@inlined
def _patch_block(step: Step, worker: Worker, first: int, end: int, channel: int) -> None:
    """Into `patched` go the weights of the block that starts at this channel, and then its biases."""
    params = ints(worker.patched)
    good = ints(step.params)
    weights = step.block * step.group_inputs
    origin = channel * step.group_inputs
    for index in range(weights):
        params[index] = good[origin + index]
    for index in range(min(step.block, step.channels - channel) if step.bias else 0):
        params[weights + index] = good[step.bias + channel + index]
    for address in range(first, end, EVENT_BYTES):
        event = event_at(address)
        place = weights + event.channel - channel if is_bias(step, event) else event.start - origin
        params[place] = event.toggle if step.plain else 0


@inlined
def _run_block(step: Step, worker: Worker, channel: int) -> None:
    """Run the step as though the block that starts at this channel were the whole layer."""
    channels = step.channels
    data = step.data
    bias = step.bias
    step.channels = min(step.block, channels - channel)
    step.data = data + channel * VECTOR_BYTES
    step.bias = step.block * step.group_inputs if bias else 0
    invoke(step.run, step, worker, worker.patched)
    step.channels = step.count = channels
    step.data = data
    step.bias = bias
