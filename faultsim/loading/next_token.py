"""Tells a language model, which scores the token after each position, from others with that shape."""

import numpy as np

from faultsim.base.arrays import Array
from faultsim.graph import Port
from faultsim.model import Model
from faultsim.simulator import Simulator

_ROUNDING = 1e-5  # of the largest score


def scores_every_position(model: Model) -> bool:
    """Whether its first output is that of a language model, for each position.

    Such a model reads from left to right. One that fills in masked tokens has the same shape, and does not.
    """
    scores = model.outputs[0]
    tokens = next((port for port in model.inputs if (*port.shape, port.levels) == scores.shape), None)
    if tokens is None or len(scores.shape) != 2 or scores.shape[1] <= 2:
        return False
    inputs = {port.name: _twice(port) for port in model.inputs}
    inputs[tokens.name][1, -1] += 1
    inputs[tokens.name] %= scores.shape[1]
    responses = Simulator(model, threads=1).good_responses(inputs).reshape(2, -1)
    one, other = responses[:, : scores.size].reshape(2, *scores.shape).astype(np.float64)
    moved = abs(one - other).max(axis=1) > _ROUNDING * abs(one).max()
    return bool(moved[-1] and not moved[:-1].any())


def _twice(port: Port) -> Array:
    """Two equal patterns: tokens and positions that count up, and ones for a mask or anything else."""
    counts = (port.levels or 0) > 2
    values = np.arange(port.size) % (port.levels or 1) if counts else np.ones(port.size)
    return np.tile(values, 2).reshape(2, *port.shape)
