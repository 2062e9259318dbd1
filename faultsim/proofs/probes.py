"""Actual inputs from the range. They prove nothing: they show where a proof is not worth trying."""

from typing import NamedTuple

import numpy as np
import torch

from faultsim.base.arrays import Array
from faultsim.engines.tensor.engine import TensorEngine
from faultsim.faults.fault_list import FaultList
from faultsim.proofs.network import Box, Network

_WORK = 4e8  # multiplications for one pass over all the probes
_CLIMBING_STEPS = 20


class Claim(NamedTuple):
    """sign * tensor[position] never exceeds `level`: a clip after it never leaves one of its flat parts."""

    tensor: str
    position: int
    sign: float
    level: float


class Probes:
    """Seeded noise and corners of the range, fewer for a larger network."""

    def __init__(self, network: Network, start: Box) -> None:
        self._network = network
        self._low = start.low.numpy()
        self._high = start.high.numpy()
        self._engine = TensorEngine(network.graph, "cpu", 1)
        self.count = int(np.clip(_WORK / max(sum(map(network.work, network.graph.nodes)), 1), 4, 128))
        shares = np.random.default_rng(0).random((self.count, *self._low.shape[1:]))
        shares[::2] = shares[::2].round()
        inputs = self._low + shares * (self._high - self._low)
        integer = network.graph.tensors[network.graph.input].integer
        self.inputs = (inputs.round() if integer else inputs).astype(np.float32)

    def rounding(self, name: str) -> float:
        """The largest difference between float32 and float64 arithmetic that the probes show in a tensor."""
        values = {self._network.graph.input: torch.tensor(self.inputs).double()}
        for node in self._network.graph.needed(name):
            values[node.output] = self._network.run(node, [values[source] for source in node.inputs])
        (single,) = self._engine.activations(self.inputs, [name])
        double = values[name].reshape(len(values[name]), -1).numpy()
        return float(np.nan_to_num(np.abs(single - double), nan=np.inf, posinf=np.inf).max())

    def detected(self, faults: FaultList, *, label: bool, threshold: float) -> Array:
        return self._engine.detect(self.inputs, faults, label, threshold, lambda done, total: None).detected()

    def values(self, name: str) -> Array:
        return self._engine.activations(self.inputs, [name])[0]

    def refutes(self, claim: Claim) -> bool:
        """Whether a short climb from the most promising probes breaks the claim."""
        tensor = self._network.graph.tensors[claim.tensor]
        axes = self._network.graph.shown_axes(claim.tensor)
        x = self.inputs[np.argsort(-claim.sign * self.values(claim.tensor)[:, claim.position])[:4]]
        unit = np.zeros(tensor.size, np.float32)
        unit[claim.position] = claim.sign
        weights = np.stack([unit.reshape(tensor.shape).transpose(axes)] * len(x))
        for stride in np.linspace(0.3, 0.02, _CLIMBING_STEPS):
            values, pullback = self._engine.linearize(x, [claim.tensor], None, 0.0)
            if ((values[claim.tensor] * weights).reshape(len(x), -1).sum(axis=1) > claim.level).any():
                return True
            move = stride * (self._high - self._low) * np.sign(pullback({claim.tensor: weights}))
            x = np.clip(x + move, self._low, self._high)
        return False
