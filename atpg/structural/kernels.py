"""The loops over neurons that every criterion needs. Like the simulator's, they load without numba."""

import numpy as np

from faultsim.base.arrays import Array
from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.machine import doubles, floats, ints, longs

NEVER = np.iinfo(np.int64).max
"""In place of the first input, or pair of inputs, that meets an obligation when none does."""


def channel_means(tensor: Array, zero: float) -> Array:
    """float32 [input, channel] of [input, before, channel, after], summed in float64 in a fixed order."""
    values = np.ascontiguousarray(tensor, np.float32)
    inputs, before, channels, after = values.shape
    sums = np.zeros((inputs, channels))
    _add_up(values.ctypes.data, inputs, before, channels, after, sums.ctypes.data)
    return (sums / (before * after) - zero).astype(np.float32)


@Routine
def _add_up(tensor: int, inputs: int, before: int, channels: int, after: int, sums: int) -> None:
    for n in range(inputs):
        own = doubles(sums + 8 * n * channels)
        for outer in range(before):
            values = floats(tensor + 4 * (n * before + outer) * channels * after)
            for inner in range(after):
                for channel in range(channels):
                    own[channel] += values[channel * after + inner]


def tally(met: Array, positions: Array, counts: Array, first: Array) -> None:
    """Add the obligations met [input, neuron], or -1, to their counts and first inputs.

    counts, first: contiguous int64 [neuron, obligation].
    """
    arrays = (np.ascontiguousarray(met, np.int32), np.ascontiguousarray(positions, np.int64), counts, first)
    _tally(*(array.ctypes.data for array in arrays), len(met), *counts.shape)


@Routine
def _tally(met: int, positions: int, counts: int, first: int, inputs: int, neurons: int, slots: int) -> None:
    for n in range(inputs):
        for neuron in range(neurons):
            slot = ints(met)[n * neurons + neuron]
            if slot >= 0:
                place = neuron * slots + slot
                longs(counts)[place] += 1
                longs(first)[place] = min(longs(first)[place], longs(positions)[n])
