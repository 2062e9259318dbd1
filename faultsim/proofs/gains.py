"""How far a change in any element or weight can move what is observed: one backward pass for all faults.

A gain has two rows. Multiply both by the size of a change:
- `EFFECT` then bounds the movement of the observed values, if nothing is rounded;
- `RISK` must stay under 1/2 for that bound to hold. It keeps every tensor finite, and keeps true whatever
  the pass has assumed, such as that a dead neuron stays dead. It is 0 only for a change that reaches no
  activation at all.
"""

import math

import torch
from torch import Tensor

from faultsim.engines.tensor.backward import pulled_back
from faultsim.graph import Node
from faultsim.graph.functions import BINARY, facts_of
from faultsim.proofs.intervals import LARGEST, ROUNDING
from faultsim.proofs.network import MOVES, Box, Boxes, Network, with_fn

EFFECT = 0
RISK = 1
# Unbounded, yet 0 when multiplied by a weight of 0. No single node can shrink it below its square root.
UNBOUNDED = 1e200

_STEPS = ("quantize", "requantize", "requantize_wide", "qadd", "qmul", "qsoftmax", "lookup")


class Gains:
    """With `label`, what is observed is the difference of any two scores. Else it is any one output.

    With `masks`, a clip that never leaves its flat part passes nothing on.
    """

    def __init__(self, network: Network, boxes: Boxes, *, label: bool, masks: bool) -> None:
        self._network = network
        self._boxes = boxes
        self._masks = masks
        self.masked = False
        graph = network.graph
        self.tensors = {
            name: torch.zeros(2, *tensor.shape, dtype=torch.float64) for name, tensor in graph.tensors.items()
        }
        observed = graph.scores if label else graph.output
        self.tensors[observed][EFFECT] = 1.0
        last = next((node for node in reversed(graph.needed(observed)) if node.op != "reshape"), None)
        for node in reversed(graph.nodes):
            gain = self._settle(node.output)
            pulled = self._pull(node, gain) if node.output in boxes else None
            if (
                pulled
                and node is last
                and node.op == "dense"
                and gain.ndim == 2
                and not graph.is_integer(node)
            ):
                pulled[0][EFFECT] = _last_layer(network.params[node.output]["weight"], label)
            for position, name in enumerate(node.inputs):
                self.tensors[name] += (pulled or {}).get(position, UNBOUNDED)
        self._settle(graph.input)

    def of_param(self, node: Node, role: str) -> Tensor | None:
        """[2, *shape] for a node's parameter. For a variance, the change is that of 1 / sqrt(var + eps)."""
        network = self._network
        gain = self.tensors[node.output]
        params = network.params[node.output]
        if node.output not in self._boxes:
            return None
        if node.op == "constant":
            return gain
        x = self._boxes[node.inputs[0]]
        if node.op == "requantize":
            # The bias is added to the sum that comes in, so it has that sum's gains.
            sums = self.tensors[node.inputs[0]].movedim(node.attrs["axis"] + 1, 1)
            return sums.reshape(2, len(params[role]), -1).sum(2)
        if node.op == "batchnorm":
            scale, mean, var = (_along_channels(params[key], gain) for key in ("scale", "mean", "var"))
            # Never 0: new values of the scale and the mean can matter together where neither does alone.
            reach = x.magnitude + mean.abs() + 1e-30
            inverse = (var + node.attrs["eps"]).rsqrt()
            factors = {"scale": reach * inverse, "mean": scale.abs() * inverse, "var": reach * scale.abs()}
            return (gain * factors.get(role, 1.0)).reshape(2, len(params[role]), -1).sum(2)
        if node.op not in ("conv", "dense"):
            return None
        with torch.enable_grad():
            probe = params[role].clone().requires_grad_()
            zero = node.attrs["input_zero"] if network.graph.is_integer(node) else 0.0
            out = network.run(node, [_distance(x, zero)], {**params, role: probe}, real=True)
            return torch.stack([pulled_back([out], [row[None]], [probe])[0] for row in gain])

    def _settle(self, name: str) -> Tensor:
        gain = self.tensors[name]
        gain[RISK] += 1 / LARGEST
        return gain.masked_fill_(~(gain < math.sqrt(UNBOUNDED)), UNBOUNDED)

    def _pull(self, node: Node, gain: Tensor) -> dict[int, Tensor] | None:
        """The gains of a node's inputs. Those that are left out are unbounded."""
        network = self._network
        fn = node.attrs.get("fn")
        jumps = facts_of(node).jumps
        params = network.params[node.output]
        inputs = [self._boxes[name] for name in node.inputs]
        if node.op in _STEPS or jumps == "far":
            stepped = _stepped(gain)
            if node.op == "qsoftmax":
                stepped = stepped.amax(-1, keepdim=True).expand_as(gain)
            return {n: _summed_to(stepped, box) for n, box in enumerate(inputs)}
        if jumps == "one" or (fn == "mean" and network.graph.is_integer(node)):
            gain = gain + _stepped(gain)
            if node.op == "unary":
                return {0: gain}
        if node.op in ("conv", "dense"):
            return network.pull(node, gain, params={"weight": params["weight"].abs()})[1]
        if node.op == "batchnorm":
            return {0: network.pull(node, gain)[1][0].abs()}
        if node.op == "pool" and fn == "max":
            return network.pull(with_fn(node, "mean"), gain * math.prod(node.attrs["kernel"]))[1]
        if node.op in (*MOVES, "pool", "reduce"):
            return network.pull(with_fn(node, "sum") if fn == "max" else node, gain)[1]
        if node.op == "dequantize":
            return {0: gain * abs(node.attrs["scale"])}
        if node.op == "softmax":
            total = gain.sum(node.attrs["axis"] + 1, keepdim=True).expand_as(gain)
            return {0: total * (1.0 if node.attrs["log"] else 0.25)}
        if node.op == "unary":
            return self._unary(node, gain, inputs[0])
        return _binary(str(fn), gain, *inputs) if node.op == "binary" else None

    def _unary(self, node: Node, gain: Tensor, x: Box) -> dict[int, Tensor] | None:
        fn = node.attrs["fn"]
        a = node.attrs["a"]
        b = node.attrs["b"]
        if (slope := facts_of(node).slope) is None:
            return None
        pulled = gain * slope
        if fn == "clip" and self._masks:
            depth = torch.maximum(a - x.high, x.low - b)[0]
            flat = depth > 0
            self.masked |= bool(flat.any())
            pulled[EFFECT] = torch.where(flat, 0.0, pulled[EFFECT])
            pulled[RISK] = torch.where(flat, 1 / depth, pulled[RISK])
        return {0: pulled}


def _last_layer(weight: Tensor, label: bool) -> Tensor:
    """The gains of its inputs: one output counts, or the difference of two scores, not the sum of all."""
    largest = weight.abs().amax(0)
    if not label or len(weight) == 1:
        return largest
    # A change that all the scores share cancels only as far as they round alike.
    return weight.amax(0) - weight.amin(0) + 2 * (weight.shape[1] + 2) * ROUNDING * largest


def _binary(fn: str, gain: Tensor, x: Box, y: Box) -> dict[int, Tensor] | None:
    if (slope := BINARY[fn].slope) is not None:
        return {0: _summed_to(gain * slope, x), 1: _summed_to(gain * slope, y)}
    if fn == "div":
        return {0: _summed_to(gain / torch.minimum(y.low.abs(), y.high.abs())[0], x)}
    if fn != "mul":
        return None
    # x'y' - xy = (x' - x) y' + x (y' - y), and the risk keeps y' near y. A constant makes the best y.
    (first, x), (second, y) = sorted(enumerate((x, y)), key=lambda pair: pair[1].is_point)
    near = y.magnitude[0] / 8 + 1e-30
    pulled = {
        first: _summed_to(gain * (y.magnitude[0] + near), x),
        second: _summed_to(gain * x.magnitude[0], y).clone(),
    }
    pulled[second][RISK] += 1 / near
    return pulled


def _stepped(gain: Tensor) -> Tensor:
    """Before an operator that jumps, the least change may cause a whole step, though of 2**32 at most."""
    return torch.stack([gain[EFFECT] > 0, gain[RISK] > 1e-20]).double() * UNBOUNDED


def _summed_to(gain: Tensor, operand: Box) -> Tensor:
    """Undoes broadcasting."""
    shape = operand.low.shape[1:]
    return gain.sum_to_size(2, *(1,) * (gain.ndim - 1 - len(shape)), *shape).reshape(2, *shape)


def _distance(box: Box, point: Tensor | float) -> Tensor:
    return torch.maximum((box.low - point).abs(), (box.high - point).abs())


def _along_channels(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(-1, *(1,) * (like.ndim - 2))
