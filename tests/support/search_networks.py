"""Small networks for the generators, each with a plain numpy twin that says what patterns detect."""

import itertools

import numpy as np

import faultsim
from atpg.generators import Problem
from atpg.patterns.conditions import Conditions
from tests.support.devices import GRID, simulator_of
from tests.support.onnx_files import node, onnx_file

FUNCTIONS = {"Relu": lambda x: np.maximum(x, 0), "Tanh": np.tanh, "Sign": np.sign}
ENDS = {"Relu": (0, 3), "Tanh": (-1, 1), "Sign": (-1, 1)}


class Network:
    """Dense layers of these sizes. The first `rare` neurons fire only near one corner of the input range."""

    def __init__(self, sizes=(24, 12, 8, 5), function="Relu", *, rare=0, seed=0, gain=3):
        rng = np.random.default_rng(seed)
        self.function = function
        self.weights = [
            rng.normal(0, gain / i**0.5, (o, i)).astype(np.float32) for i, o in itertools.pairwise(sizes)
        ]
        self.biases = [-self.weights[0].sum(axis=1) / 2]
        self.biases[0][:rare] = -0.85 * np.maximum(self.weights[0][:rare], 0).sum(axis=1)
        self.data = GRID.random(64, sizes[:1], rng)
        values = self.data
        for before, weight in itertools.pairwise(self.weights):  # centre each layer on the data
            values = FUNCTIONS[function](values @ before.T + self.biases[-1])
            self.biases.append(-weight @ values.mean(axis=0))
        self.stuck = [
            (layer, neuron, value)
            for layer, size in enumerate(sizes[1:-1])
            for neuron in range(size)
            for value in ENDS[function]
        ]
        self.simulator = simulator_of(self._file())
        rows = [(f"act{layer}", [neuron], "stuck", value) for layer, neuron, value in self.stuck]
        self.faults = faultsim.FaultList.of(self.simulator.model, rows)

    def _file(self):
        nodes = []
        constants = {}
        last = "x"
        for n, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            constants |= {f"w{n}": weight, f"b{n}": bias}
            if n:
                nodes.append(node(self.function, last, last := f"act{n - 1}"))
            nodes.append(node("Gemm", f"{last} w{n} b{n}", last := f"sum{n}", transB=1))
        return onnx_file(nodes, ["n", self.data.shape[1]], constants, outputs=[last])

    def problem(self, observe=None, space=GRID, **changes):
        return Problem(
            self.simulator, changes.pop("faults", self.faults), Conditions(observe, space), **changes
        )

    def scores(self, inputs, stuck=()):
        """With the neurons (layer, neuron, value) stuck."""
        values = inputs.astype(np.float64) @ self.weights[0].T + self.biases[0]
        for n, (weight, bias) in enumerate(zip(self.weights[1:], self.biases[1:], strict=True)):
            values = FUNCTIONS[self.function](values)
            for layer, neuron, value in stuck:
                if layer == n:
                    values[:, neuron] = value
            values = values @ weight.T + bias
        return values

    def leads(self, inputs):
        """[pattern, rival]: how far each other class is behind the top one, the nearest first."""
        ordered = -np.sort(-self.scores(inputs), axis=1)
        return ordered[:, :1] - ordered[:, 1:]

    def detects(self, inputs, faults=None, guard=0.01):
        """bool [pattern, fault], by label. A fault is a list of stuck neurons: by default, one each."""
        top = np.arange(len(inputs)), self.scores(inputs).argmax(axis=1)
        faulty = [self.scores(inputs, fault) for fault in faults or [[one] for one in self.stuck]]
        overtaken = np.array([scores.max(axis=1) - scores[top] >= guard for scores in faulty]).T
        return overtaken & (self.leads(inputs)[:, :1] >= guard)
