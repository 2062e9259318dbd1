"""Applies the bounds of screening.py: whether a difference is too small to be detected, whatever follows."""

import numpy as np

from faultsim.engines.native.kernels.changes import load_good
from faultsim.engines.native.kernels.convolution import is_bias
from faultsim.engines.native.kernels.records import (
    CHECKPOINT_BYTES,
    STEP_BYTES,
    Checkpoint,
    Event,
    Op,
    Step,
    Worker,
    checkpoint_at,
    step_at,
)
from faultsim.engines.simd.declaring import helper, inlined
from faultsim.engines.simd.lanes import (
    Lanes,
    absolute,
    as_f32,
    as_i32,
    bitmask,
    load,
    splat,
    sqrt,
    store,
)
from faultsim.engines.simd.machine import floats, ints, longs

_PRODUCT_ERROR = 2.0**-22
_RUN = 32  # elements between two looks at a bound, so that a large difference is soon given up


@helper
def harmless(worker: Worker, checkpoint: Checkpoint, lanes: int) -> bool:
    """Whether that holds of the differences so far, in these lanes."""
    (margin, root_margin) = _margins(worker, checkpoint)
    pairs = longs(checkpoint.live)
    for pair in range(checkpoint.count):
        step = step_at(worker.difference + pairs[2 * pair] * STEP_BYTES)
        gains = pairs[2 * pair + 1]
        squared_margin = root_margin * absolute(root_margin)
        if step.plane == 1:
            bound, squared = _of_neurons(step, gains, margin, squared_margin, lanes)
        else:
            bound, squared = _of_channels(step, gains, margin, squared_margin, lanes)
        if step.count and _exceeded(bound, squared, margin, squared_margin, lanes):
            return False
        if pair + 1 < checkpoint.count:
            margin = margin - bound
            root_margin = root_margin - sqrt(squared)
    return True


@inlined
def _exceeded(bound: Lanes, squared: Lanes, margin: Lanes, squared_margin: Lanes, lanes: int) -> bool:
    return lanes & ~bitmask((bound < margin) | (squared < squared_margin)) != 0


@inlined
def _of_channels(
    step: Step, gains: int, margin: Lanes, squared_margin: Lanes, lanes: int
) -> tuple[Lanes, Lanes]:
    """The two bounds on a step's differences, or as much of them as exceeds the margins."""
    bound = squared = splat(0)
    for n in range(step.count):
        channel = ints(step.changed)[n]
        stop = channel * step.plane + step.bottom * step.width
        for start in range(channel * step.plane + step.top * step.width, stop, _RUN):
            total, squares = _norms(step.data, range(start, min(start + _RUN, stop)))
            bound = bound + total * floats(gains)[2 * channel]
            squared = squared + squares * floats(gains)[2 * channel + 1]
            if _exceeded(bound, squared, margin, squared_margin, lanes):
                return bound, squared
    return bound, squared


@inlined
def _of_neurons(
    step: Step, gains: int, margin: Lanes, squared_margin: Lanes, lanes: int
) -> tuple[Lanes, Lanes]:
    """The same where each channel is one element."""
    bound = squared = splat(0)
    for n in range(step.count):
        neuron = ints(step.changed)[n]
        difference = load(step.data, neuron)
        bound = bound + absolute(difference) * floats(gains)[2 * neuron]
        squared = squared + difference * difference * floats(gains)[2 * neuron + 1]
        if n & 7 == 0 and _exceeded(bound, squared, margin, squared_margin, lanes):
            break
    return bound, squared


@inlined
def harmless_weight(worker: Worker, checkpoints: int, event: Event, lanes: int) -> bool:
    """The same for a fault on one weight, before it is applied: from its size and its input's."""
    step = step_at(worker.difference + event.step * STEP_BYTES)
    checkpoint = checkpoint_at(checkpoints + event.step * CHECKPOINT_BYTES)
    pairs = longs(checkpoint.live)
    channel = np.int64(event.channel)
    source = np.int64(event.count)
    if step.op != Op.conv or is_bias(step, event) or not checkpoint.count or pairs[0] != event.step:
        return False
    if not step.dense:
        source = source // (step.kernel_y * step.kernel_x) + channel // step.group_outputs * step.group_inputs
    a = step_at(step.a)
    gains = floats(pairs[1])
    good = splat(floats(step.params)[event.start])
    faulty = as_f32(as_i32(splat(0)) + event.toggle)
    size = absolute(faulty - good) + (absolute(faulty) + absolute(good)) * _PRODUCT_ERROR
    if worker.sized_step != event.step:  # faults come in the order of their steps
        _size_inputs(worker, a)
        worker.sized_step = event.step
    total = load(worker.input_sizes, 2 * source)
    squares = load(worker.input_sizes, 2 * source + 1)
    margin, root_margin = _margins(worker, checkpoint)
    small = size * total * gains[2 * channel] < margin
    squared = size * squares * size * gains[2 * channel + 1]
    return lanes & ~bitmask(small | (squared < root_margin * absolute(root_margin))) == 0


@helper
def _size_inputs(worker: Worker, a: Step) -> None:
    for channel in range(a.channels):
        total, squares = _norms(a.good, range(channel * a.plane, (channel + 1) * a.plane))
        store(worker.input_sizes, 2 * channel, total)
        # A huge weight would magnify an input that has no square in float32.
        store(worker.input_sizes, 2 * channel + 1, squares + a.plane * 1e-37)


@inlined
def _margins(worker: Worker, checkpoint: Checkpoint) -> tuple[Lanes, Lanes]:
    limit = load(worker.limit, 0)
    magnitude = load(worker.magnitude, 0)
    return limit - checkpoint.slack * magnitude, limit - checkpoint.square_slack * magnitude


@inlined
def _norms(data: int, elements: range) -> tuple[Lanes, Lanes]:
    total = squares = splat(0)
    for index in elements:
        element = load_good(data, index)
        total = total + absolute(element)
        squares = squares + element * element
    return total, squares
