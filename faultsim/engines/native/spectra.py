"""Upper bounds on the spectral norms of convolutions and dense layers.

A convolution of any size, with zero padding, stretches no input by more than its kernel's Fourier transform
does at some frequency. The transform is sampled, and Bernstein's inequality bounds it between the samples.
"""

import math

import numpy as np

from faultsim.base.arrays import Array
from faultsim.engines.native.program import Step

_SAMPLES_PER_TAP = 6  # along each axis. The bound is then 3.5% above the largest sample
_MOST_WEIGHTS = 2**24  # of a layer: the work holds a few copies of them in float64
_USELESS_GAIN = 1e10  # past this, not even a change in the last bit of a weight is screened


def work(step: Step) -> int:
    """About how long `input_gains` takes, in operations on vectors."""
    fields = step.fields
    small, large = sorted((fields["group_inputs"], fields["group_outputs"]))
    frequencies = _samples(fields["kernel_y"]) * _samples(fields["kernel_x"]) // 2 + 1
    return int(fields["groups"] * frequencies * (small * large * (small + 100) + 10_000))


def input_gains(step: Step, weight: Array, gains: Array, direct: bool, error: float) -> Array:
    """[input]: gains g with |gains * output| <= |g * input| in the Euclidean norm.

    weight: [group, output, input, row, column]. gains: [group, output, 1]. error: the share of a sum of
    absolute products that rounding can add. With `direct`, only the largest output counts.
    """
    unbounded = np.full(weight.shape[0] * weight.shape[2], np.inf)
    if weight.size > _MOST_WEIGHTS or not np.median(gains) < _USELESS_GAIN:
        return unbounded
    scaled = weight * gains[..., None, None]
    # Any positive shape is sound. This one lies halfway between equal gains and those of single channels.
    shape = np.square(scaled).sum(axis=(1, 3, 4)) ** 0.25
    shape += shape.max() * 1e-6 + 1e-30
    scaled /= shape[:, None, :, None, None]
    if not np.isfinite(scaled).all():
        return unbounded
    rows = np.sqrt(np.square(scaled).sum(axis=(2, 3, 4)))
    if direct:
        norms = rows.max(axis=1) * (1 + error)
    else:
        absolute = np.linalg.norm(rows, axis=1) * math.sqrt(weight[0, 0, 0].size)
        norms = _largest_stretch(_without_strides(step, scaled)) + error * absolute
    return np.asarray(shape * norms[:, None] * 1.0001).ravel()


def _samples(taps: int) -> int:
    return max(_SAMPLES_PER_TAP * (taps - 1), 1)


def _without_strides(step: Step, weight: Array) -> Array:
    """A strided convolution is a plain one that has each phase of the input as a channel.

    With a dilation the stride is ignored, which only adds outputs.
    """
    for name in "yx":
        stride = min(step.fields[f"stride_{name}"], weight.shape[3])
        if stride > 1 and step.fields[f"dilation_{name}"] == 1:
            weight = np.pad(weight, [(0, 0)] * 3 + [(0, -weight.shape[3] % stride), (0, 0)])
            weight = np.concatenate([weight[:, :, :, phase::stride] for phase in range(stride)], axis=2)
        weight = weight.swapaxes(3, 4)
    return weight


def _largest_stretch(weight: Array) -> Array:
    """[group]"""
    rows, columns = weight.shape[3:]
    if weight.shape[1] > weight.shape[2]:
        weight = weight.swapaxes(1, 2)
    largest = np.zeros(len(weight))
    across = np.fft.rfft(weight, _samples(columns)) if rows * columns > 1 else weight
    for column in np.moveaxis(across, 4, 0):
        matrices = np.moveaxis(np.fft.fft(column, _samples(rows)) if rows > 1 else column, 3, 0)
        squares = np.linalg.eigvalsh(matrices @ matrices.conj().swapaxes(2, 3))
        largest = np.maximum(largest, squares.max(axis=(0, 2)))
    between = math.prod(math.cos(math.pi * (taps - 1) / 2 / _samples(taps)) for taps in (rows, columns))
    return np.asarray(np.sqrt(largest) / between)
