"""Sound bounds on how far a difference inside the network can move what is observed.

A channel's gain bounds the change in any one observed value, per unit of the summed |difference| over that
channel. Gains are products of absolute weights and slopes, with room for rounding. They are infinite before
an operator that has no largest slope, so nothing is screened there.
"""

import numpy as np

from faultsim.base.arrays import Array
from faultsim.engines.native.kernels.records import CHECKPOINT, Binary, Op, Unary
from faultsim.engines.native.program import Program, Step
from faultsim.graph.functions import BINARY, UNARY

_ROUNDING = 2.0**-22  # four times what one float32 operation can lose
# An operator that works on whole values, not on differences, errs by this share of the largest good value.
_VALUE_ERROR = 2.0**-18
# Even a channel with no weight behind it must stay finite: zero times infinity is NaN.
_LEAST_GAIN = 1e-12


class Checkpoints:
    """`records` has a `CHECKPOINT` for each step up to the observed one, and empty ones after it."""

    def __init__(self, program: Program, observed: int) -> None:
        self.records = np.zeros(len(program.steps), CHECKPOINT)
        self._arrays: list[Array] = []
        steps = program.steps
        gains = {observed: np.ones(steps[observed].channels)}  # of the steps that later ones still read
        # The steps whose channels map one to one to observed values: there, only the largest counts.
        direct, slack = {observed}, _VALUE_ERROR
        with np.errstate(all="ignore"):
            for number in range(observed, -1, -1):
                self._note(number, gains, steps, slack)
                if (gain := gains.pop(number, None)) is None:
                    continue
                step = steps[number]
                for slot, source in enumerate(step.inputs):
                    passed, error = _backward(step, slot, steps, gain, number in direct)
                    if step.op in (Op.add, Op.copy) and number in direct and source not in gains:
                        direct.add(source)
                    else:
                        direct.discard(source)
                    gains[source] = gains.get(source, 0) + np.maximum(passed, _LEAST_GAIN)
                    slack += error * gain.sum() * step.plane if error else 0

    def _note(self, number: int, gains: dict[int, Array], steps: list[Step], slack: float) -> None:
        pairs = []
        for source, gain in gains.items():
            room = 1.001 + (steps[source].plane + steps[source].channels) * _ROUNDING
            room = np.inf if steps[source].whole else room
            self._arrays.append((gain * room).astype(np.float32))
            pairs.append((source, self._arrays[-1].ctypes.data))
        self._arrays.append(np.array(pairs, np.int64))
        self.records[number] = self._arrays[-1].ctypes.data, len(pairs), slack


def _backward(step: Step, slot: int, steps: list[Step], gain: Array, direct: bool) -> tuple[Array, float]:
    """The gains of one input, from those of the output, and the step's own error on each element."""
    fields, source = step.fields, steps[step.inputs[slot]]
    unbounded = np.full(source.channels, np.inf), 0.0
    if "int" in step.dtype or source.whole:
        return unbounded
    if step.op == Op.conv and step.weights is not None:
        terms = (step.weights * gain[:, None]).reshape(fields["groups"], fields["group_outputs"], -1)
        depth = fields["group_inputs"] * fields["kernel_y"] * fields["kernel_x"]
        return (terms.max(axis=1) if direct else terms.sum(axis=1)).ravel() * (1 + depth * _ROUNDING), 0.0
    if step.op == Op.pool:
        taps = fields["kernel_y"] * fields["kernel_x"]
        share = 1 if fields["fn"] == Op.window_max else 1 / fields["divisors"].min()
        return gain * _overlap(step) * share * (1 + taps * _ROUNDING), 0.0
    if step.op in (Op.window_sum, Op.window_max):
        sources = fields["sources"].ravel()
        shares = np.repeat(np.repeat(gain, step.plane) / fields.get("divisors", 1), fields["taps"])
        totals = np.bincount(sources + 1, shares, source.size + 1)[1:]
        return totals.reshape(source.channels, -1).max(axis=1) * (1 + fields["taps"] * _ROUNDING), 0.0
    if step.op in (Op.copy, Op.add, Op.clip):
        return gain * (1 + _ROUNDING), 0.0
    if step.op == Op.batchnorm:
        scale, _, _, variance = fields["params"].reshape(4, -1)
        return gain * np.abs(scale / np.sqrt(variance + np.float32(fields["p"]))) * (1 + _ROUNDING), 0.0
    slope = _slope(step, slot, steps)
    return unbounded if slope is None else (gain * slope * 1.001, _VALUE_ERROR * (1 + float(np.max(slope))))


def _overlap(step: Step) -> int:
    """The most windows of a pool that can hold one element."""
    counts = []
    for axis, size in (("y", step.plane // step.width), ("x", step.width)):
        taps, stride, dilation = (step.fields[f"{name}_{axis}"] for name in ("kernel", "stride", "dilation"))
        counts.append(min(taps, size, (taps - 1) * dilation // stride + 1))
    return int(counts[0] * counts[1])


def _slope(step: Step, slot: int, steps: list[Step]) -> Array | float | None:
    """The largest slope, for each channel, of an operator that works on whole values."""
    fields = step.fields
    if step.op == Op.unary:
        return UNARY[Unary(fields["fn"]).name](fields["p"], fields["q"]).slope
    if step.op != Op.binary:
        return None
    if (slope := BINARY[Binary(fields["fn"]).name].slope) is not None:
        return slope
    # Should the constant have a fault, its own gain is infinite, since the other factor is not constant.
    other, own = steps[step.inputs[1 - slot]], steps[step.inputs[slot]]
    if not _is_constant(other) or _is_constant(own) or other.weights is None:
        return None
    sizes = np.abs(other.weights.astype(np.float64)).reshape(step.channels, -1)
    if fields["fn"] == Binary.mul:
        return sizes.max(axis=1)
    return 1 / sizes.min(axis=1) if fields["fn"] == Binary.div and slot == 0 else None


def _is_constant(step: Step) -> bool:
    return step.op != Op.conv and step.weights is not None
