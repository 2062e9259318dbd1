"""SimpleRNN, LSTM and GRU, alone or in Bidirectional. Their weights and their outputs are the sites."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from faultsim.graph.builder import INF, require
from faultsim.importers.keras.activations import activate
from faultsim.importers.keras.call import Call, LayerLowering
from faultsim.importers.keras.config import Config
from faultsim.importers.keras.toolkits import is_builtin
from faultsim.importers.lowering import functions, movement, recurrent
from faultsim.importers.lowering.arithmetic import binary, cast, cumulative_sum
from faultsim.importers.lowering.values import Value

# Each kind, with the name that Keras gives its cell.
_CELLS = {"SimpleRNN": "simple_rnn_cell", "LSTM": "lstm_cell", "GRU": "gru_cell"}
_RANGES = {"tanh": (-1.0, 1.0), "sigmoid": (0.0, 1.0), "relu": (0.0, INF)}
_MERGES = {"sum": "add", "ave": "add", "mul": "mul"}


class _Direction(NamedTuple):
    """One recurrent layer. `config` has its cell's options too, and `path` starts its weights' names."""

    kind: str
    config: Config
    path: str

    @classmethod
    def of(cls, kind: str, config: Config, path: str = "") -> "_Direction":
        cell_name = _CELLS.get(kind)
        if kind == "RNN":
            cell = config["cell"]
            kind = cell["class_name"]
            known = is_builtin(cell) and kind.removesuffix("Cell") in _CELLS
            require(known, f"its cell is a {kind}, and only those of {', '.join(_CELLS)} are supported")
            kind = kind.removesuffix("Cell")
            cell_name = cell["config"]["name"]
            config = config | cell["config"]
        require(kind in _CELLS, f"it wraps a {kind}, and only {', '.join(_CELLS)} are supported")
        require(
            not config.get("stateful"),
            "it keeps its state between calls, so no pattern has one response: save it with stateful=False",
        )
        require(not config.get("time_major"), "time_major is not supported")
        return cls(kind, config, f"{path}{cell_name}/")

    @property
    def roles(self) -> dict[str, bool]:
        roles = {"kernel": True, "recurrent_kernel": True, "bias": self.config.get("use_bias", True)}
        return {self.path + role: used for role, used in roles.items()}

    @property
    def states(self) -> int:
        return 2 if self.kind == "LSTM" else 1


def _single(kind: str, call: Call) -> list[Value]:
    layer = _Direction.of(kind, call.config)
    weights = call.weights(layer.roles, folders=["cell"])
    out, *states = _run(call, layer, weights, list(call.inputs[1:]))
    out = functions.neurons(out, _range(call, layer))
    return [out, *states] if layer.config.get("return_state") else [out]


def _bidirectional(call: Call) -> list[Value]:
    forward = call.config["layer"]
    mirrored = forward["config"] | {"go_backwards": not forward["config"].get("go_backwards")}
    backward = call.config.get("backward_layer") or {**forward, "config": mirrored}
    first = _direction(forward, "forward_")
    second = _direction(backward, "backward_")
    weights = call.weights(first.roles | second.roles, folders=["forward_layer/cell", "backward_layer/cell"])
    initial = list(call.inputs[1:])
    ahead, *first_states = _run(call, first, weights, initial[: first.states])
    behind, *second_states = _run(call, second, weights, initial[first.states :], mirrored=True)
    lows, highs = zip(_range(call, first), _range(call, second), strict=True)
    outputs = _merged(ahead, behind, call.config.get("merge_mode", "concat"), (min(lows), max(highs)))
    return [*outputs, *first_states, *second_states] if first.config.get("return_state") else outputs


def _direction(layer: Config, prefix: str) -> _Direction:
    require(is_builtin(layer), "it wraps custom code, which is not in the file")
    name = layer["config"]["name"]
    config = layer["config"] | {"zero_output_for_mask": layer["config"].get("return_sequences")}
    return _Direction.of(layer["class_name"], config, f"{prefix}{name.removeprefix(prefix)}/")


def _merged(ahead: Value, behind: Value, mode: str | None, bounds: tuple[float, float]) -> list[Value]:
    if mode is None:
        return [functions.neurons(one, bounds) for one in (ahead, behind)]
    if mode == "concat":
        return [functions.neurons(movement.concat([ahead, behind], -1), bounds)]
    require(mode in _MERGES, f"unknown merge_mode {mode!r}")
    out = binary(ahead, behind, _MERGES[mode])
    if mode == "ave":
        out = binary(out, 2, "div")
    elif mode == "sum":
        bounds = (2 * bounds[0], 2 * bounds[1])
    return [functions.neurons(out, bounds)]


def _run(
    call: Call, layer: _Direction, weights: dict[str, Value], initial: list[Value], *, mirrored: bool = False
) -> list[Value]:
    """The output, and the last states. Keras gives a sequence in the order of reading, unless `mirrored`."""
    config = layer.config
    x = call.inputs[0]
    require(x.rank == 3, f"it takes sequences [step, feature], not the shape {x.shape[1:]}")
    require(
        len(initial) in (0, layer.states), f"it takes {layer.states} initial state(s), not {len(initial)}"
    )
    mask = call.masks[0]
    require(mask is None or mask.shape == x.shape[:2], "its mask does not have one value for each step")
    cell = recurrent.Cell(
        movement.swap(weights[f"{layer.path}kernel"]),
        movement.swap(weights[f"{layer.path}recurrent_kernel"]),
        weights.get(f"{layer.path}bias"),
        initial=initial,
        backwards=bool(config.get("go_backwards")),
        present=mask and movement.unsqueeze(movement.swap(mask, 0, 1), [-1]),
    )
    units = cell.recurrent.shape[-1]
    require(units == config["units"], f"it has {config['units']} outputs, and weights for {units}")
    own = replace(call, config=config)
    function = partial(activate, own)
    gate_function = partial(activate, own, option="recurrent_activation")
    steps = movement.swap(x, 0, 1)
    if layer.kind == "LSTM":
        sequence, *states = recurrent.lstm(steps, cell, functions=(gate_function, function, function))
    elif layer.kind == "GRU":
        reset_after = bool(config.get("reset_after"))
        if reset_after and cell.bias:  # one row for the input, and one for the state
            bias, recurrent_bias = (
                movement.squeeze(row, [0]) for row in movement.split(cell.bias, 0, [1, 1])
            )
            cell = cell._replace(bias=bias, recurrent_bias=recurrent_bias)
        sequence, *states = recurrent.gru(
            steps, cell, reset_after=reset_after, functions=(gate_function, function)
        )
    else:
        sequence, *states = recurrent.rnn(steps, cell, function=function)
    last = states[0]
    if cell.present:
        sequence = binary(sequence, _shown(cell.present, config), "mask")
        last = movement.sliced(sequence, [0 if cell.backwards else -1])
    if not config.get("return_sequences"):
        return [last, *states]
    if cell.backwards != mirrored:
        sequence = movement.mirror(sequence, 0)
    return [movement.swap(sequence, 0, 1), *states]


def _shown(present: Value, config: Config) -> Value:
    """The steps whose output is the state, and not 0. Padding repeats the last output, unless told not to."""
    if config.get("zero_output_for_mask"):
        return present
    return cumulative_sum(cast(present, "float32"), 0, reverse=bool(config.get("go_backwards")))


def _range(call: Call, layer: _Direction) -> tuple[float, float]:
    """That of the hidden state. Gates from 0 to 1 keep it within its activation function's."""
    gates_fit = layer.config.get("recurrent_activation", "sigmoid") in ("sigmoid", "hard_sigmoid")
    carries_initial = layer.kind == "GRU" and len(call.inputs) > 1
    if carries_initial or not gates_fit:
        return -INF, INF
    return _RANGES.get(str(layer.config.get("activation")), (-INF, INF))


LAYERS: dict[str, LayerLowering] = {
    **{kind: partial(_single, kind) for kind in (*_CELLS, "RNN")},
    "Bidirectional": _bidirectional,
}
