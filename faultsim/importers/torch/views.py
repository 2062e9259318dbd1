"""torch's operators that move elements, and the call that every lowering is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from faultsim.base.arrays import Shape
from faultsim.graph.builder import require
from faultsim.importers.lowering import arithmetic, indexing, movement, windows
from faultsim.importers.lowering.values import Lowering, Value
from faultsim.importers.torch.slots import OVERWRITE, Slot


@dataclass(frozen=True)
class Call:
    """An operator's arguments by the names in its schema, and the slots that torch computed from them."""

    net: Lowering
    arguments: Mapping[str, Any]
    outputs: Sequence[Slot]

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def get(self, name: str, default: Any = None) -> Any:
        value = self.arguments.get(name)
        return default if value is None else value

    @property
    def x(self) -> Value:
        return next(iter(self.arguments.values()))

    @property
    def shape(self) -> Shape:
        return self.outputs[0].shape

    def value(self, name: str) -> Value:
        """An argument that may be a tensor or a number, as a value."""
        found = self[name]
        return found if isinstance(found, Value) else self.net.plain(np.asarray(found, self.outputs[0].dtype))

    def each(self, name: str, count: int, default: Sequence[int] = ()) -> list[int]:
        """An argument with one number per axis, where one number stands for all."""
        numbers = [int(n) for n in np.ravel(self.get(name) or default)]
        return numbers * count if len(numbers) == 1 else numbers


Operator = Callable[[Call], Value | Sequence[Value]]


def _pad(call: Call) -> Value:
    x = call.x
    pads = call["pad"]
    mode = call.get("mode", "constant")
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    for n in range(len(pads) // 2):
        x = movement.pad(x, -1 - n, pads[2 * n], pads[2 * n + 1], mode=mode, fill=call.get("value", 0.0))
    return x


def _split(call: Call) -> list[Value]:
    require(not isinstance(call.get("tensor_indices_or_sections"), Value), "its sizes must be Python numbers")
    return movement.split(call.x, call["dim"], [part.shape[call["dim"]] for part in call.outputs])


def _index(call: Call) -> Value:
    given = [axis for axis, one in enumerate(call["indices"]) if one is not None]
    if len(given) == 1 and call["indices"][given[0]].dtype != "bool":
        return indexing.pick(call.x, given[0], call["indices"][given[0]])
    if any(call["indices"][axis].varies for axis in given):
        require(
            all(call["indices"][axis].dtype != "bool" for axis in given),
            "a mask as an index is not supported, as the size of its result depends on the input: "
            "use torch.where or masked_fill",
        )
        require(given == list(range(len(given))), "indices that skip an axis are not supported")
        return indexing.at(call.x, call["indices"][: len(given)])
    indices = [one and one.numbers() for one in call["indices"]]
    for axis, one in enumerate(indices):
        if one is not None and one.dtype == bool:
            require(one.ndim == 1, "only masks of one axis are supported as indices")
            indices[axis] = np.flatnonzero(one)
    axes = [axis for axis, one in enumerate(indices) if one is not None]
    if len(axes) == 1:
        return movement.gather(call.x, axes[0], indices[axes[0]])
    return indexing.index(call.x, indices)


def _flip(call: Call) -> Value:
    x = call.x
    for axis in call["dims"]:
        x = movement.cut(x, axis, slice(None, None, -1))
    return x


def _roll(call: Call) -> Value:
    x = call.x
    for shift, axis in zip(call["shifts"], call["dims"], strict=True):
        x = movement.take(x, axis, np.roll(movement.positions(x, axis), shift))
    return x


def _unfold(call: Call) -> Value:
    axis = call.x.axis(call["dimension"])
    places = np.arange(call.shape[axis])[:, None] * call["step"] + np.arange(call["size"])
    x = movement.gather(call.x, axis, places)
    return movement.transpose(x, [*range(axis + 1), *range(axis + 2, x.rank), axis + 1])


def _converted(call: Call, x: Value) -> Value:
    return arithmetic.cast(x, call.outputs[0].dtype)


def _dropout(call: Call) -> Value:
    require(not (call["train"] and call["p"]), "it is random in evaluation too: pass training=self.training")
    return call.x


_RESHAPES = (
    "view",
    "reshape",
    "unsafe_view",
    "reshape_alias",
    "flatten",
    "unflatten",
    "squeeze",
    "unsqueeze",
)
_DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")

# A result of these is a fault site only as a module's output, since it holds no new numbers.
VIEWS: dict[str, Operator] = {
    **dict.fromkeys(_RESHAPES, lambda c: movement.reshape(c.x, c.shape)),
    **dict.fromkeys(("alias", "clone", "contiguous", "detach", "lift_fresh"), lambda c: c.x),
    **dict.fromkeys(_DROPOUTS, _dropout),
    **dict.fromkeys(("split", "split_with_sizes", "unsafe_split", "chunk", "unsafe_chunk"), _split),
    **dict.fromkeys(("to", "to_copy", "type_as"), lambda c: _converted(c, c.x)),
    OVERWRITE: lambda c: indexing.overwrite(c["old"], c["new"], c["sources"]),
    "copy": lambda c: movement.expand(_converted(c, c["src"]), c.shape),
    "expand": lambda c: movement.expand(c.x, c.shape),
    "fill": lambda c: movement.expand(c.value("value"), c.shape),
    "flip": _flip,
    "gather": lambda c: indexing.along(c.x, c["dim"], c["index"]),
    "index": _index,
    "index_select": lambda c: indexing.pick(c.x, c["dim"], movement.reshape(c["index"], [-1])),
    "embedding": lambda c: indexing.pick(c.x, 0, c["indices"]),
    "permute": lambda c: movement.transpose(c.x, c["dims"]),
    "pixel_shuffle": lambda c: windows.depth_to_space(c.x, c["upscale_factor"], channels_first=True),
    "pixel_unshuffle": lambda c: windows.space_to_depth(c.x, c["downscale_factor"], channels_first=True),
    "repeat": lambda c: movement.tile(c.x, c["repeats"]),
    "roll": _roll,
    "select": lambda c: movement.gather(c.x, c["dim"], np.array(c["index"])),
    "slice": lambda c: movement.cut(c.x, c["dim"], slice(c["start"], c["end"], c["step"])),
    "t": lambda c: movement.transpose(c.x, range(c.x.rank)[::-1]),
    "transpose": lambda c: movement.swap(c.x, c["dim0"], c["dim1"]),
    "unbind": lambda c: [movement.reshape(part, c.shape) for part in movement.chunks(c.x, c["dim"], 1)],
    "unfold": _unfold,
    "zero": lambda c: c.net.plain(np.zeros(c.shape, c.x.dtype)),
}

JOINS: dict[str, Operator] = {
    "cat": lambda c: movement.concat(c["tensors"], c["dim"]),
    "constant_pad_nd": _pad,
    "pad": _pad,
    "stack": lambda c: movement.concat([movement.unsqueeze(x, [c["dim"]]) for x in c["tensors"]], c["dim"]),
}
