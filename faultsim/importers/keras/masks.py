"""The masks that Keras carries beside its tensors, to say which steps of a sequence are padding.

Its releases differ in which layers get one, so the rules are those of the release that wrote the file.
A mask that the file passes to a layer by name comes before the one that its input carries.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from faultsim.errors import ModelError
from faultsim.importers.keras.call import Call
from faultsim.importers.keras.container import Writer
from faultsim.importers.lowering import movement
from faultsim.importers.lowering.arithmetic import cast, combine, compare, reduce
from faultsim.importers.lowering.values import Value

Named = Mapping[str, Sequence[Value | None]]
"""The masks that a call is given, by the name of the argument. `mask` may have one for each input."""

_BY_HEAD = ("MultiHeadAttention", "GroupedQueryAttention")
_RECURRENT = ("SimpleRNN", "LSTM", "GRU", "RNN", "Bidirectional")
_MERGES = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")
_PASS_IT_ON = (
    *("Activation", "ELU", "LeakyReLU", "PReLU", "ReLU", "Softmax", "ThresholdedReLU", "Dense", "Identity"),
    *("BatchNormalization", "LayerNormalization", "Normalization", "Rescaling", "TimeDistributed"),
    *("Dropout", "SpatialDropout1D", "SpatialDropout2D", "AlphaDropout", "GaussianDropout", "GaussianNoise"),
    *("ActivityRegularization", "Attention", "AdditiveAttention", *_BY_HEAD),
)
_READERS = (*_PASS_IT_ON, *_RECURRENT, *_MERGES, "Concatenate", "GlobalAveragePooling1D")


@dataclass(eq=False)
class _Carried:
    """A tensor's mask, with the calls that have read it and the one that has removed it, by number."""

    mask: Value
    readers: set[int] = field(default_factory=set)
    remover: int | None = None


class Masks:
    """Call `enter` before each layer is lowered, and `leave` after it."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._carried: dict[Value, _Carried] = {}
        self._after: dict[Value, frozenset[int]] = {}  # the readers of masks that a tensor comes after
        self._number = 0
        self._before = frozenset[int]()
        self._carried_in: list[Value | None] = []

    def attach(self, x: Value, mask: Value | None) -> None:
        if mask is not None:
            self._carried[x] = _Carried(as_mask(mask))

    def enter(self, kind: str, inputs: Sequence[Value], named: Named) -> list[Value | None]:
        """The mask of each input, as a layer of this kind gets it."""
        self._number += 1
        self._before = frozenset().union(*(self._after.get(x, ()) for x in inputs))
        self._carried_in = [None] * len(inputs)
        if not self._reads_masks(kind, len(inputs)):
            return self._carried_in
        stated = list(named.get("mask", ()))
        if kind in _BY_HEAD:
            stated = [named.get(f"{role}_mask", [None])[0] for role in ("query", "value", "key")]
        stated = [*stated, *[None] * len(inputs)][: len(inputs)]
        self._carried_in = [self._read(x, needed=own is None) for x, own in zip(inputs, stated, strict=True)]
        carried = self._carried_in
        if kind in _RECURRENT and len(inputs) > 1 and self._writer.since(3, 0):
            carried = [None] * len(inputs)  # beside an initial state, it looks for no mask
        if kind == "MultiHeadAttention" and self._writer.since(3, 8):
            stated[0] = None
            self._remove(inputs)
        return [found if own is None else as_mask(own) for own, found in zip(stated, carried, strict=True)]

    def leave(self, kind: str, call: Call, results: Sequence[Value], sites: Sequence[Value]) -> None:
        """results: what the layer's lowering gave. sites: the same, as later layers get them."""
        self._after.update(dict.fromkeys(sites, self._before))
        if results[0] is call.inputs[0] and results[0] in self._carried and kind in _PASS_IT_ON:
            self._carried[sites[0]] = self._carried[results[0]]  # as after Dropout, it is the same tensor
            return
        mask = self._made(kind, call)
        both_directions = kind == "Bidirectional" and call.config.get("merge_mode", "concat") is None
        for site in sites[: 2 if both_directions else 1]:
            self.attach(site, mask)

    def _reads_masks(self, kind: str, inputs: int) -> bool:
        if kind in _BY_HEAD:
            return self._writer.since(2, 10)
        in_a_list = inputs > 1 and kind not in _RECURRENT
        if in_a_list and self._writer.since(3, 0) and not self._writer.since(3, 4):
            return False
        return kind in _READERS

    def _read(self, x: Value, *, needed: bool) -> Value | None:
        carried = self._carried.get(x)
        if carried is None:
            return None
        if carried.remover is not None:
            if needed and carried.remover not in self._before:
                raise _unordered()
            return None
        if needed:
            carried.readers.add(self._number)
            self._before |= {self._number}
        return carried.mask

    def _remove(self, inputs: Sequence[Value]) -> None:
        self._before |= {self._number}
        for carried in filter(None, map(self._carried.get, inputs)):
            if not carried.readers <= self._before:
                raise _unordered()
            if carried.remover is None:
                carried.remover = self._number

    def _made(self, kind: str, call: Call) -> Value | None:
        """The mask of the layer's output."""
        if kind == "Embedding" and call.config.get("mask_zero"):
            return compare(call.x, 0.0, "ne")
        if kind == "Masking":
            return steps_with_values(call)
        if kind in _MERGES:
            return self._merged(call.masks)
        if kind == "Concatenate":
            return self._joined(call)
        if kind not in _PASS_IT_ON and not (kind in _RECURRENT and _returns_sequences(call)):
            return None
        if kind in (*_RECURRENT, "TimeDistributed") and self._writer.since(3, 16):
            return None
        passes_stated = kind not in _BY_HEAD and (self._writer.since(3, 11) or not self._writer.since(3, 0))
        return (call.masks[0] if passes_stated else None) or self._carried_in[0]

    def _merged(self, masks: Sequence[Value | None]) -> Value | None:
        present = list(dict.fromkeys(filter(None, masks)))
        if not self._writer.since(3, 0):
            return combine(present, "min") if present else None
        return None if None in masks else combine(present, "max")

    def _joined(self, call: Call) -> Value | None:
        if not any(call.masks):
            return None
        (axis,) = call.axes()
        masks = [
            mask or call.net.plain(True)  # an input with no mask has no padding
            for mask in call.masks
        ]
        masks = [movement.expand(mask, x.shape[:-1]) for mask, x in zip(masks, call.inputs, strict=True)]
        if axis < call.inputs[0].rank - 1:
            return movement.concat(masks, axis)
        return combine(masks, "max" if self._writer.since(3, 0) else "min")


def as_mask(x: Value) -> Value:
    return cast(x, "bool")


def steps_with_values(call: Call) -> Value:
    """The mask of a Masking layer."""
    return reduce(compare(call.x, call.number("mask_value"), "ne"), "max", [-1], keepdims=False)


def _returns_sequences(call: Call) -> bool:
    config = call.config["layer"]["config"] if "layer" in call.config else call.config
    return bool(config.get("return_sequences"))


def _unordered() -> ModelError:
    return ModelError(
        "Keras removes the mask of a tensor that a MultiHeadAttention reads, and a layer on another branch "
        "reads the same one, so the result depends on the order in which Keras runs the two: convert the "
        "model to TFLite or ONNX"
    )
