"""How a Functional model's configuration says what each call of a layer is given."""

from collections.abc import Iterator
from typing import Any

from faultsim.errors import ModelError
from faultsim.graph.builder import require

Reference = tuple[str, int, int]
"""A tensor: a layer, which of its calls, and which output of that call."""


def arguments(layer: str, node: Any) -> list[Reference | float]:
    """The tensors and the numbers that one call takes, in order."""
    if isinstance(node, dict):
        given, options = list(node["args"]), dict(node.get("kwargs", {}))
    else:
        # Keras 2 hangs the options on each tensor, and among them the second operand of an operator.
        given = [node] if isinstance(node[0], str) else list(node)
        options = dict(given[0][3]) if len(given[0]) > 3 else {}
        given = [entry[2] if entry[0] == "_CONSTANT_VALUE" else entry for entry in given]
        given += [options.pop("y")] if "y" in options else []
    for key, value in options.items():
        unset = key == "name" or not (any(value) if isinstance(value, list) else value)
        require(unset, f"layer {layer!r} is called with the argument {key!r}, which is not supported")
    found: list[Reference | float] = []
    try:
        for one in given:
            found += [float(one)] if isinstance(one, int | float) else references(one)
    except TypeError:
        raise ModelError(f"layer {layer!r} is given what is neither a tensor nor a number") from None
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
