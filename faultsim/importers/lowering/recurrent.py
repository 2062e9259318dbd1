"""Recurrent layers, written out step by step. Sequences are [step, batch, feature].

Every step reads the same weights, so a fault in one acts on all the steps. The gates are no fault sites.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from faultsim.base import limits
from faultsim.graph.builder import require
from faultsim.importers.lowering import layers, movement
from faultsim.importers.lowering.arithmetic import binary, unary, where
from faultsim.importers.lowering.values import Value

STEPS = 1024

Function = Callable[[Value], Value]
State = list[Value]


def sigmoid(x: Value) -> Value:
    return unary(x, "sigmoid")


def tanh(x: Value) -> Value:
    return unary(x, "tanh")


class Cell(NamedTuple):
    """The weights of one direction, with the gates one after another along the first axis.

    kernel: [gates * units, features]. recurrent: [gates * units, units]. The biases: [gates * units].
    initial: the hidden state and, for an LSTM, the cell state, as [batch, units]. None is zero.
    backwards: the last step is read first. The results stay in the order of the input.
    rounded: what becomes of the input and the state before they meet the weights.
    present: bool [step, batch, 1]. At a step where it is false, the state stays as it was.
    """

    kernel: Value
    recurrent: Value
    bias: Value | None = None
    recurrent_bias: Value | None = None
    initial: Sequence[Value | None] = ()
    backwards: bool = False
    rounded: Function | None = None
    present: Value | None = None


def rnn(x: Value, cell: Cell, *, function: Function = tanh) -> list[Value]:
    """Every hidden state, and the last one."""
    feedback = _product(cell.recurrent, cell.recurrent_bias, cell.rounded)
    return _unroll(x, cell, 1, 1, lambda fed, state: [function(binary(fed, feedback(state[0]), "add"))])


def lstm(
    x: Value,
    cell: Cell,
    *,
    order: str = "ifco",
    functions: Sequence[Function] = (sigmoid, tanh, tanh),
    peepholes: Sequence[Value] = (),
    coupled: bool = False,
) -> list[Value]:
    """Every hidden state, the last one, and the last cell state.

    order: of the input, forget and output gates and the candidate, in the weights.
    functions: those of the gates, the candidate and the cell state.
    peepholes: [units] for the input, forget and output gates.
    coupled: the forget gate is 1 less the input gate.
    """
    feedback = _product(cell.recurrent, cell.recurrent_bias, cell.rounded)
    by_gate = dict(zip("ifo", peepholes, strict=False))

    def step(fed: Value, state: State) -> State:
        sums = dict(zip(order, _gates(binary(fed, feedback(state[0]), "add"), 4), strict=True))

        def total(gate: str, memory: Value) -> Value:
            return layers.affine(memory, by_gate[gate], sums[gate]) if gate in by_gate else sums[gate]

        return lstm_step(total, state[1], functions, coupled="f" if coupled else None)

    return _unroll(x, cell, 4, 2, step)


def lstm_step(
    total: Callable[[str, Value], Value],
    memory: Value,
    functions: Sequence[Function],
    *,
    coupled: str | None = None,
    clip: Function | None = None,
) -> State:
    """The next hidden state and cell state, from the cell state `memory`.

    total: the sum that goes into gate "i", "f", "c" or "o", given the cell state that its peephole sees.
    coupled: the gate, "i" or "f", that has no sum and is 1 less the other one.
    clip: what limits the new cell state.
    """
    (gate_function, candidate_function, cell_function) = functions
    gates = {name: gate_function(total(name, memory)) for name in "fi" if name != coupled}
    if coupled:
        (other,) = gates.values()
        gates[coupled] = binary(1.0, other, "sub")
    added = binary(gates["i"], candidate_function(total("c", memory)), "mul")
    memory = layers.affine(gates["f"], memory, added)
    if clip:
        memory = clip(memory)
    return [binary(gate_function(total("o", memory)), cell_function(memory), "mul"), memory]


def gru(
    x: Value,
    cell: Cell,
    *,
    reset_after: bool,
    order: str = "zrh",
    functions: Sequence[Function] = (sigmoid, tanh),
) -> list[Value]:
    """Every hidden state, and the last one.

    reset_after: the reset gate scales the product of the state and the weights, not the state.
    order: of the update gate, the reset gate and the candidate, in the weights.
    """
    feedback = _product(cell.recurrent, cell.recurrent_bias, cell.rounded)
    (gate, candidate) = functions

    def step(fed: Value, state: State) -> State:
        new, old = (dict(zip(order, _gates(one, 3), strict=True)) for one in (fed, feedback(state[0])))
        update, reset = (gate(binary(new[name], old[name], "add")) for name in "zr")
        if reset_after:
            recalled = binary(reset, old["h"], "mul")
        else:
            recalled = _gates(feedback(binary(reset, state[0], "mul")), 3)[order.index("h")]
        proposed = candidate(binary(new["h"], recalled, "add"))
        return [layers.affine(update, state[0], binary(binary(1.0, update, "sub"), proposed, "mul"))]

    return _unroll(x, cell, 3, 1, step)


def _product(weight: Value, bias: Value | None, rounded: Function | None = None) -> Function:
    if rounded:
        product = _product(weight, bias)
        return lambda x: product(rounded(x))
    if layers.is_stored(weight):
        return lambda x: layers.linear(x, weight, bias)
    turned = movement.swap(weight)  # once, for all the steps
    return lambda x: layers.affine(layers.matmul(x, turned), None, bias)


def _gates(x: Value, count: int) -> list[Value]:
    return movement.chunks(x, -1, x.shape[-1] // count)


def _unroll(
    x: Value, cell: Cell, gates: int, states: int, step: Callable[[Value, State], State]
) -> list[Value]:
    require(x.rank == 3 and x.varies, f"a recurrent layer cannot take a constant, or the shape {x.shape}")
    limits.check(x.shape[0], STEPS, "steps in one recurrent layer")
    units = cell.recurrent.shape[-1]
    require(
        cell.kernel.shape[:-1] == cell.recurrent.shape[:-1] == (gates * units,),
        f"the weights {cell.kernel.shape} and {cell.recurrent.shape} are not those of {gates} gate(s)",
    )
    feeds = steps(_product(cell.kernel, cell.bias, cell.rounded)(x.apart([0])))
    # A zero for each pattern, so that the first step is like the others.
    zero = binary(movement.cut(feeds[0], -1, slice(units)), 0.0, "mask")
    state = [layers.affine(zero, None, given) for given in [*cell.initial, None, None][:states]]
    hidden = []
    direction = -1 if cell.backwards else 1
    present = steps(cell.present.apart([0])) if cell.present else [None] * len(feeds)
    for fed, counts in zip(feeds[::direction], present[::direction], strict=True):
        after = step(fed, state)
        state = [where(counts, new, old) if counts else new for new, old in zip(after, state, strict=True)]
        hidden.append(movement.unsqueeze(state[0], [0]))
    return [joined(hidden[::direction]), *state]


def steps(x: Value) -> list[Value]:
    """Each step. By halves, as in `joined`: a cut or a join costs as much as its largest tensor."""
    if (count := x.shape[0]) == 1:
        return [movement.squeeze(x, [0])]
    return [one for half in movement.chunks(x, 0, -(-count // 2)) for one in steps(half)]


def joined(parts: Sequence[Value]) -> Value:
    """The parts one after another along the first axis."""
    half = len(parts) // 2
    return movement.concat([joined(parts[:half]), joined(parts[half:])], 0) if half else parts[0]
