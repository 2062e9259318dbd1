"""ONNX's RNN, LSTM and GRU: their layouts, directions and activation functions."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from faultsim.graph.builder import INF, require
from faultsim.importers.lowering import activations, arithmetic, functions, indexing, movement, recurrent
from faultsim.importers.lowering.arithmetic import binary, unary
from faultsim.importers.lowering.recurrent import Cell, Function
from faultsim.importers.lowering.values import Value
from faultsim.importers.onnx.call import Call, Operator

# Each function, with the defaults of the numbers that it takes: alpha, then beta.
_FUNCTIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "affine": (lambda x, a, b: binary(binary(x, a, "mul"), b, "add"), (1.0, 0.0)),
    "elu": (lambda x, a: unary(x, "elu", a, 1.0), (1.0,)),
    "hardsigmoid": (lambda x, a, b: unary(x, "hard_sigmoid", a, b), (0.2, 0.5)),
    "leakyrelu": (lambda x, a: unary(x, "leaky_relu", a), (0.01,)),
    "relu": (lambda x: arithmetic.clip(x, 0.0, None), ()),
    "scaledtanh": (lambda x, a, b: binary(unary(binary(x, b, "mul"), "tanh"), a, "mul"), (1.0, 1.0)),
    "sigmoid": (recurrent.sigmoid, ()),
    "softplus": (lambda x: unary(x, "softplus"), ()),
    "softsign": (activations.softsign, ()),
    "tanh": (recurrent.tanh, ()),
    "thresholdedrelu": (lambda x, a: activations.threshold(x, a, 0.0), (1.0,)),
}
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def layer(call: Call, rounded: Function | None = None) -> list[Value]:
    """The sequence, the last hidden state and an LSTM's last cell state. See `Cell` for `rounded`."""
    kind = call.node.op_type.removeprefix("DynamicQuantize")
    batch_first = bool(call.get("layout"))
    directions = _DIRECTIONS[call.get("direction", "forward")]
    usual = _USUAL[kind]
    x = movement.swap(call[0], 0, 1) if batch_first else call[0]
    present = _present(call.optional(4), x.shape[0])
    require(call[1].shape[0] == len(directions), f"its weights {call[1].shape} do not match its direction")
    names = [name.decode().lower() for name in call.get("activations", ())] or usual * len(directions)
    require(len(names) >= len(usual) * len(directions), f"it has too few activation functions: {names}")
    chosen = _functions(call, names)
    results = []
    for number, backwards in enumerate(directions):
        own = [next(chosen) for _ in usual]
        # The clip is of the sums that the gates and the candidate take, not of an LSTM's cell state.
        own[:2] = [functools.partial(_clipped, one, call.get("clip")) for one in own[:2]]
        cell = _cell(call, number, backwards, rounded)._replace(present=present)
        hidden, *last = _direction(call, x, cell, number, own)
        if present:  # padding gives 0, and so does a sequence with no step at all
            hidden = binary(hidden, present, "mask")
            last = [binary(state, _part(present, 0), "mask") for state in last]
        results.append([hidden, *last])
    sequence, *states = (
        movement.concat([movement.unsqueeze(one, [one.rank - 2]) for one in parts], parts[0].rank - 2)
        for parts in zip(*results, strict=True)
    )
    if batch_first:
        sequence = movement.transpose(sequence, (2, 0, 1, 3))
        states = [movement.swap(one, 0, 1) for one in states]
    if set(names) <= {"sigmoid", "hardsigmoid", "tanh", "softsign"}:
        bounds = (-1.0, 1.0)
    elif set(names) == {"relu"}:
        bounds = (0.0, INF)
    else:
        bounds = (-INF, INF)
    return [functions.neurons(sequence, bounds), functions.neurons(states[0], bounds), *states[1:]]


def _present(lengths: Value | None, steps: int) -> Value | None:
    """bool [step, batch, 1]: the steps that are no padding. None if every sequence has the full length."""
    if lengths is None or (not lengths.varies and set(lengths.integers()) == {steps}):
        return None
    counts = movement.reshape(indexing.checked(lengths, steps + 1), (1, -1, 1))
    numbers = movement.counted(lengths.net, steps).astype(np.float32).reshape(-1, 1, 1)
    return binary(counts, lengths.net.plain(numbers), "greater")


def _part(whole: Value, number: int, axis: int = 0) -> Value:
    """One direction's share of an input."""
    return movement.squeeze(movement.cut(whole, axis, slice(number, number + 1)), [axis])


def _pieces(whole: Value | None, number: int, count: int) -> list[Value]:
    return movement.chunks(_part(whole, number), 0, whole.shape[-1] // count) if whole else []


def _cell(call: Call, number: int, backwards: bool, rounded: Function | None) -> Cell:
    bias, recurrent_bias = _pieces(call.optional(3), number, 2) or (None, None)
    initial = [one and _part(one, number, call.get("layout", 0)) for one in map(call.optional, (5, 6))]
    kernel = _part(call[1], number)
    feedback = _part(call[2], number)
    return Cell(kernel, feedback, bias, recurrent_bias, initial, backwards, rounded)


def _direction(call: Call, x: Value, cell: Cell, number: int, own: Sequence[Function]) -> list[Value]:
    if call.node.op_type == "RNN":
        return recurrent.rnn(x, cell, function=own[0])
    if call.node.op_type == "GRU":
        return recurrent.gru(x, cell, reset_after=bool(call.get("linear_before_reset")), functions=own)
    peepholes = _pieces(call.optional(7), number, 3)  # input, output, forget
    return recurrent.lstm(
        x,
        cell,
        order="iofc",
        functions=own,
        peepholes=peepholes[:1] + peepholes[:0:-1],
        coupled=bool(call.get("input_forget")),
    )


def _functions(call: Call, names: Sequence[str]) -> Iterator[Function]:
    """Each takes its own numbers from the front of the node's lists."""
    given = [iter(call.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
    for name in names:
        require(name in _FUNCTIONS, f"the activation function {name!r} is not supported")
        function, defaults = _FUNCTIONS[name]
        numbers = [next(source, default) for source, default in zip(given, defaults, strict=False)]
        yield functools.partial(function, **dict(zip("ab", numbers, strict=False)))


def _clipped(function: Function, reach: float | None, x: Value) -> Value:
    return function(arithmetic.clip(x, -reach, reach) if reach else x)


OPERATORS: dict[str, Operator] = dict.fromkeys(_USUAL, layer)
