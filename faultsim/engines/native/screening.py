"""Sound bounds on how far a difference inside the network can move what is observed.

Each channel has a gain in two norms, and either bound is enough to stop a fault. No observed value moves by
more than the sum of gain * |difference| over a step, or than the root of the sum of their squares. The first
gains are products of absolute weights, and are the tighter near the output. The second are products of
spectral norms, which grow far more slowly with each layer. Both have room for rounding. They are infinite
before an operator that has no largest slope, so nothing is screened there.
"""

import numpy as np

from faultsim.base.arrays import Array
from faultsim.engines.native import spectra, tables
from faultsim.engines.native.kernels.records import CHECKPOINT, Binary, Op, Unary
from faultsim.engines.native.program import Program, Step
from faultsim.graph.functions import BINARY, UNARY

_ROUNDING = 2.0**-22  # four times what one float32 operation can lose
# An operator that works on whole values, not on differences, errs by this share of the largest good value.
_VALUE_ERROR = 2.0**-18
# Even a channel with no weight behind it must stay finite: zero times infinity is NaN.
_LEAST_GAIN = 1e-12
_UNDERFLOW = 2e-19  # a smaller difference has no square in float32
_POWERS = np.array([[1], [2]])  # gains are [norm, channel]
_MOST_LIVE = 32  # no checkpoint where more steps are still to be read: a wide graph would cost its square
_WEIGHTS_AT_ONCE = 2**20  # in float64, a whole layer would take several times its own memory
_CHEAP_WORK = 2**12  # operations on vectors
_WORK_RATIO = 20  # spectral norms are worked out once the launches so far have had this many times their work


class Screen:
    """The bounds for one observed step, worked out when they are first needed."""

    def __init__(self, program: Program, observed: int) -> None:
        self._program = program
        self._observed = observed
        self._work = 0.0
        self._spectral_work = sum(spectra.work(step) for step in program.steps if step.op == Op.conv)
        self._known: dict[bool, Checkpoints] = {}
        self.bounded = "int" not in program.steps[observed].dtype

    def checkpoints(self, work: float) -> Array:
        """For a launch of at most this many operations on vectors."""
        self._work += work
        spectral = self._work >= _WORK_RATIO * self._spectral_work
        if spectral not in self._known:
            self._known.setdefault(spectral, Checkpoints(self._program, self._observed, spectral))
        return self._known[spectral].records


class Checkpoints:
    """`records` has a `CHECKPOINT` for each step up to the observed one, and empty ones after it."""

    def __init__(self, program: Program, observed: int, spectral: bool) -> None:
        self.records = np.zeros(len(program.steps), CHECKPOINT)
        self._arrays: list[Array] = []
        steps = program.steps
        gains = {observed: np.ones((2, steps[observed].channels))}  # of the steps that later ones still read
        # The steps whose channels map one to one to observed values: there, only the largest counts.
        direct = {observed}
        slack = np.full(2, _VALUE_ERROR)
        rest = 0
        with np.errstate(all="ignore"):
            gains[observed][1] = 1 if spectral else np.inf
            for number in range(observed, -1, -1):
                self._note(number, gains, steps, slack, rest)
                rest += steps[number].work
                if (gain := gains.pop(number, None)) is None:
                    continue
                step = steps[number]
                for slot, source in enumerate(step.inputs):
                    passed, error = _backward(step, slot, steps, gain, number in direct)
                    if step.op in (Op.add, Op.copy) and number in direct and source not in gains:
                        direct.add(source)
                    else:
                        direct.discard(source)
                    passed = np.maximum(np.where(np.isnan(passed), np.inf, passed), _LEAST_GAIN)
                    gains[source] = _joined(gains[source], passed) if source in gains else passed
                    slack = slack + error * _of_ones(gain, step) if error else slack

    def _note(self, number: int, gains: dict[int, Array], steps: list[Step], slack: Array, rest: int) -> None:
        if len(gains) > _MOST_LIVE:
            return
        pairs = []
        for source, gain in sorted(gains.items(), reverse=True):  # the step itself comes first
            step = steps[source]
            margin = np.inf if step.whole else 1.001 + (step.plane + step.channels) * _ROUNDING
            self._arrays.append(np.ascontiguousarray(((gain * margin) ** _POWERS).T, np.float32))
            pairs.append((source, self._arrays[-1].ctypes.data))
            slack = slack + np.array([0, _UNDERFLOW * _of_ones(gain, step)[1]])
        self._arrays.append(np.array(pairs, np.int64))
        self.records[number] = self._arrays[-1].ctypes.data, len(pairs), rest < _CHEAP_WORK, *slack


def _of_ones(gain: Array, step: Step) -> Array:
    """The two bounds for a difference of 1 in every element."""
    return np.asarray(((gain**_POWERS).sum(axis=1) * step.plane) ** (1 / _POWERS[:, 0]))


def _joined(one: Array, other: Array) -> Array:
    """The gains of a step with two readers. The second norm's follow from the Cauchy-Schwarz inequality."""
    sizes = np.linalg.norm([one[1], other[1]], axis=1)
    squares = sizes.sum() * (one[1] ** 2 / sizes[0] + other[1] ** 2 / sizes[1])
    return np.stack([one[0] + other[0], np.sqrt(np.where(np.isnan(squares), np.inf, squares))])


def _backward(step: Step, slot: int, steps: list[Step], gain: Array, direct: bool) -> tuple[Array, float]:
    """The gains of one input, from those of the output, and the step's own error on each element."""
    fields = step.fields
    source = steps[step.inputs[slot]]
    unbounded = np.full((2, source.channels), np.inf), 0.0
    if "int" in step.dtype or source.whole:
        return unbounded
    if step.op == Op.conv:
        weight = tables.unpacked(fields)
        by_output = gain.reshape(2, *weight.shape[:2], 1)
        # This covers Winograd's sums too: they have a ninth of the terms, which are up to 18 times as large.
        error = weight[0, 0].size * _ROUNDING
        first = _absolute_gains(weight, by_output[0], direct) * (1 + error)
        return np.stack([first, spectra.input_gains(step, weight, by_output[1], direct, error)]), 0.0
    # Each of a window's elements counts in full towards a maximum. The square of a sum of n terms is at most
    # n times the sum of their squares.
    if step.op == Op.pool:
        taps = fields["kernel_y"] * fields["kernel_x"]
        shares = np.array([[1], [taps]]) / float(fields["divisors"].min()) ** _POWERS
        shares = 1 if fields["fn"] == Op.window_max else shares
        return gain * (_overlap(step) * shares) ** (1 / _POWERS) * (1 + taps * _ROUNDING), 0.0
    if step.op in (Op.window_sum, Op.window_max):
        taps = fields["taps"]
        sources = fields["sources"].ravel() + 1
        shares = (np.repeat(gain, step.plane, axis=1) / fields.get("divisors", 1)) ** _POWERS
        shares[1] *= taps if step.op == Op.window_sum else 1
        totals = np.array([np.bincount(sources, np.repeat(one, taps), source.size + 1)[1:] for one in shares])
        return totals.reshape(2, source.channels, -1).max(axis=2) ** (1 / _POWERS) * (
            1 + taps * _ROUNDING
        ), 0.0
    if step.op == Op.flatten:
        return gain.reshape(2, source.channels, -1).max(axis=2), 0.0
    if step.op in (Op.copy, Op.add, Op.clip):
        return gain * (1 + _ROUNDING), 0.0
    if step.op == Op.batchnorm:
        scale, _, _, variance = fields["params"].reshape(4, -1)
        return gain * np.abs(scale / np.sqrt(variance + np.float32(fields["p"]))) * (1 + _ROUNDING), 0.0
    slope = _slope(step, slot, steps)
    return unbounded if slope is None else (gain * slope * 1.001, _VALUE_ERROR * (1 + float(np.max(slope))))


def _absolute_gains(weight: Array, gains: Array, direct: bool) -> Array:
    """[input]: a linear step's first gains. The arguments are those of `spectra.input_gains`."""
    join = np.maximum if direct else np.add
    total = np.zeros((weight.shape[0], weight.shape[2]))
    count = max(_WEIGHTS_AT_ONCE // weight[:, 0].size, 1)
    for start in range(0, weight.shape[1], count):
        outputs = slice(start, start + count)
        terms = np.abs(weight[:, outputs]).sum(axis=(3, 4), dtype=np.float64) * gains[:, outputs]
        total = join(total, join.reduce(terms, axis=1))
    return total.ravel()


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
    other = steps[step.inputs[1 - slot]]
    own = steps[step.inputs[slot]]
    if other.values is None or own.values is not None:
        return None
    sizes = np.abs(other.values.astype(np.float64)).reshape(step.channels, -1)
    if fields["fn"] == Binary.mul:
        return sizes.max(axis=1)
    return 1 / sizes.min(axis=1) if fields["fn"] == Binary.div and slot == 0 else None
