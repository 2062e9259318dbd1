"""How a Functional model's configuration says what each call of a layer is given."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

from faultsim.errors import ModelError
from faultsim.importers.keras.config import MODELS, Config, layer_name

Reference = tuple[str, int, int]
"""A tensor: a layer, which of its calls, and which output of that call."""

# The arguments that may be given by name and are operands, in their order.
_OPERANDS = ("y", "sequences", "initial_state", "query", "value", "key")
_MASKS = ("mask", "attention_mask", "query_mask", "value_mask", "key_mask")


@dataclass(frozen=True)
class Wiring:
    """`calls` has the operands of each (layer, call), in an order that can run. Calls count from 0.

    masks: the masks that each call is given, by name. One argument may be a list of them, with gaps.
    options: the other arguments of each call, by name.
    """

    inputs: list[str]
    calls: dict[tuple[str, int], list[Reference | float]]
    masks: dict[tuple[str, int], dict[str, list[Reference | None]]]
    options: dict[tuple[str, int], dict[str, Any]]
    outputs: list[Reference]


def read_wiring(config: Config, version: int) -> Wiring:
    kinds = {layer_name(layer): layer["class_name"] for layer in config["layers"]}
    arguments = {
        (layer_name(layer), number): _arguments(layer, node)
        for layer in config["layers"]
        for number, node in enumerate(layer["inbound_nodes"])
    }
    stated = {call: operands for call, (operands, _) in arguments.items()}
    stated_masks = {call: _take_masks(options) for call, (_, options) in arguments.items()}
    ends = list(references(config["output_layers"]))
    # The building of a nested model can count as its first call, which is left out of the file. Keras 3
    # counts it in a model's outputs alone. Keras 2 counts it everywhere, so that call 0 is never used.
    if version >= 3:
        late_in_calls = set()
        late_in_ends = {name for name in kinds if kinds[name] == "Functional"}
    else:
        used = [*ends, *(one for given in stated.values() for one in given if isinstance(one, tuple))]
        first_used = {name for name, number, _ in used if not number}
        late_in_calls = late_in_ends = {name for name in kinds if kinds[name] in MODELS} - first_used

    def from_zero(reference: Reference, late: set[str]) -> Reference:
        name, number, output = reference
        return name, (number - (name in late) if (name, 1) in stated else 0), output

    calls = {
        call: [from_zero(one, late_in_calls) if isinstance(one, tuple) else one for one in given]
        for call, given in stated.items()
    }
    masks = {
        call: {key: [one and from_zero(one, late_in_calls) for one in given] for key, given in named.items()}
        for call, named in stated_masks.items()
    }
    # Tying each call to the one before it numbers a shared layer's sites in the file's order.
    needs = {
        (name, n): [one[:2] for one in given if isinstance(one, tuple)] for (name, n), given in calls.items()
    }
    for name, n in calls:
        needs[name, n] += [one[:2] for given in masks[name, n].values() for one in given if one]
        if n > 0:
            needs[name, n].append((name, n - 1))
    return Wiring(
        [name for name, _, _ in references(config["input_layers"])],
        {call: calls[call] for call in TopologicalSorter(needs).static_order() if call in calls},
        masks,
        {call: options for call, (_, options) in arguments.items()},
        [from_zero(end, late_in_ends) for end in ends],
    )


def _arguments(layer: Config, node: Any) -> tuple[list[Reference | float], dict[str, Any]]:
    """The tensors and the numbers that one call takes, in order, and its options."""
    if isinstance(node, dict):
        given = list(node["args"])
        options = dict(node.get("kwargs", {}))
        if layer["class_name"] in ("GetItem", "Slice"):
            key = given.pop() if len(given) > 1 else options.get("key")
            return _operands(layer, given), options | {"key": key}
    else:
        # Keras 2 hangs the options on each tensor, and among them the second operand of an operator.
        given = [node] if isinstance(node[0], str) else list(node)
        options = dict(given[0][3]) if len(given[0]) > 3 else {}
        given = [entry[2] if entry[0] == "_CONSTANT_VALUE" else entry for entry in given]
    given += [one for key in _OPERANDS if (one := options.pop(key, None)) is not None]
    return _operands(layer, given), options


def _take_masks(options: dict[str, Any]) -> dict[str, list[Reference | None]]:
    """Take the masks out of a call's options. One that is a constant stays, and is refused as an option."""
    masks = {}
    for key in _MASKS:
        given = options.get(key)
        if isinstance(given, dict) and given.get("class_name") == "__tuple__":
            given = given["config"]["value"]
        if not given:
            continue
        several = isinstance(given, list) and not isinstance(given[0], str)
        with suppress(TypeError):
            masks[key] = [one and next(references(one)) for one in (given if several else [given])]
            del options[key]
    return masks


def _operands(layer: Config, given: list[Any]) -> list[Reference | float]:
    found: list[Reference | float] = []
    try:
        for one in given:
            found += [float(one)] if isinstance(one, int | float) else references(one)
    except TypeError:
        raise ModelError(
            f"layer {layer_name(layer)!r} is given what is neither a tensor nor a number"
        ) from None
    return found


def references(nest: Any) -> Iterator[Reference]:
    """The tensors in a nest of lists, tuples and dicts."""
    if isinstance(nest, dict) and nest.get("class_name") == "__keras_tensor__":
        nest = nest["config"]["keras_history"]
    elif isinstance(nest, dict):
        nest = nest["config"]["value"] if nest.get("class_name") == "__tuple__" else list(nest.values())
    if not isinstance(nest, list):
        raise TypeError(f"{nest!r} is not a tensor")
    if nest and isinstance(nest[0], str):
        yield nest[0], int(nest[1]), int(nest[2])
    else:
        for part in nest:
            yield from references(part)
