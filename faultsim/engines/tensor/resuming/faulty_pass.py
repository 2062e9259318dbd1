"""One fault on one pattern. Only what the fault has changed is computed, and only until it is masked."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from faultsim.base import dtypes
from faultsim.base.arrays import Array
from faultsim.engines import edits
from faultsim.engines.tensor.injection import with_faults
from faultsim.engines.tensor.resuming.layers import Layer, ParamEdits, Product
from faultsim.engines.tensor.resuming.network import GoodPass, Network
from faultsim.engines.tensor.resuming.parts import Part
from faultsim.engines.tensor.resuming.placing import Placed
from faultsim.faults.fault_list import Effect
from faultsim.graph import Tensor as Activation

# Taking a larger good value out of a sum would leave its rounding error behind.
_LARGEST_REPLACED = 1e4


class Change(NamedTuple):
    """The faulty values of a part of a tensor or, with no part, of all of it."""

    values: Tensor
    part: Part | None = None


class FaultyPass:
    """Runs one fault. `changes` then has the scores and the output, if they differ."""

    def __init__(self, network: Network, good: GoodPass, fault: Placed) -> None:
        self._network = network
        self._good = good
        self._activation_rows = fault.activation_rows
        self._param_edits = fault.param_edits
        self.changes: dict[str, Change] = {}
        self._run()

    def whole(self, name: str) -> Tensor:
        change = self.changes.get(name)
        if change is None:
            return self._good[name]
        if change.part is None:
            return change.values
        axis, positions = change.part
        return self._good[name].clone().index_copy_(axis + 1, torch.tensor(positions), change.values)

    def _run(self) -> None:
        network = self._network
        graph = network.graph
        changes = self.changes
        faulty = [network.numbers[name] for name in (*self._activation_rows, *self._param_edits)]
        if not faulty:
            return
        if graph.input in self._activation_rows:
            self._inject(graph.input)
        last_faulty = max(faulty)
        settled = network.settled[last_faulty] if last_faulty >= 0 else -1
        for number in range(max(min(faulty), 0), len(network.layers)):
            if not changes and number > last_faulty:
                return
            if number > settled and self._has_spread():
                self._run_stretches(number)
                return
            layer = network.layers[number]
            name = layer.node.output
            changed = [source for source in layer.node.inputs if source in changes]
            if name in self._param_edits:
                self._note(name, self._edited(layer, self._param_edits[name], bool(changed)))
            elif changed:
                self._note(name, self._propagated(layer))
            if name in self._activation_rows:
                self._inject(name)
            self._forget(changed, number)

    def _has_spread(self) -> bool:
        """Whether only whole tensors have changed, and only those that stretches take."""
        between = self._network.between_stretches
        return all(change.part is None and name in between for name, change in self.changes.items())

    def _run_stretches(self, start: int) -> None:
        """The layers from this position on, none of which has a fault of its own."""
        network = self._network
        changes = self.changes
        for stretch in network.stretches[bisect_left(network.stretch_ends, start) :]:
            if changes.keys().isdisjoint(stretch.inputs):
                continue
            if stretch.functions:
                changes[stretch.output] = Change(stretch.run([self.whole(name) for name in stretch.inputs]))
            else:
                self._note(stretch.output, self._propagated(network.layers[stretch.numbers[0]]))
            for name in stretch.spent:
                changes.pop(name, None)

    def _forget(self, names: list[str], number: int) -> None:
        """Let go of those that no layer after this position reads."""
        graph = self._network.graph
        for name in names:
            if self._network.last_readers[name] == number and name not in (graph.scores, graph.output):
                self.changes.pop(name, None)

    def _note(self, name: str, change: Change | None) -> None:
        if change is None:
            self.changes.pop(name, None)
        else:
            self.changes[name] = change

    def _inject(self, name: str) -> None:
        rows = self._activation_rows[name]
        tensor = self._network.graph.tensors[name]
        if name not in self.changes and (stuck := _stuck_part(tensor, rows)):
            part, value = stuck
            good = _cut(self._good[name], part)
            faulty = torch.full_like(good, value)
            self._note(name, None if torch.equal(faulty, good) else Change(faulty, part))
            return
        values = with_faults(self.whole(name), tensor, rows, np.zeros(len(rows), np.int64), faults=1)
        self._note(name, self._narrowed(name, values))

    def _edited(self, layer: Layer, edited: ParamEdits, inputs_changed: bool) -> Change | None:
        name = layer.node.output
        inputs = [self.whole(source) for source in layer.node.inputs]
        if inputs_changed:
            return Change(layer.run_edited(inputs, edited))
        if not isinstance(layer, Product):
            return self._narrowed(name, layer.run_edited(inputs, edited))
        if (edit := layer.one_weight(edited)) is not None:
            part = Part(layer.output_axis, (edit.channel,))
            good = _cut(self._good[name], part)
            if _can_be_replaced(good):
                faulty = layer.with_weight(inputs[0], good, edit)
                return None if torch.equal(faulty, good) else Change(faulty, part)
        part, faulty, good = layer.edited_channels(inputs[0], edited)
        same = faulty == good
        if same.all():
            return None
        return Change(torch.where(same, _cut(self._good[name], part), faulty), part)

    def _propagated(self, layer: Layer) -> Change | None:
        node = layer.node
        name = node.output
        changes = [self.changes.get(source) for source in node.inputs]
        narrow = any(change and change.part for change in changes)
        part = self._reached_part(name, changes) if narrow else None
        if narrow and part is None and isinstance(layer, Product):
            updated = self._updated(layer)
            if updated is not None:
                return self._unless_masked(name, Change(updated))
        part = part or self._network.observed.get(name)
        if part is None:
            inputs = [self.whole(source) for source in node.inputs]
        else:
            axes = self._network.separable[name][part.axis]
            inputs = [self._read(x, axis, part.positions) for x, axis in zip(node.inputs, axes, strict=True)]
        change = Change(layer.run(inputs, part), part)
        can_mask = node.op in ("unary", "binary", "pool", "take", "quantize", "requantize")
        return self._unless_masked(name, change) if can_mask else change

    def _reached_part(self, name: str, changes: list[Change | None]) -> Part | None:
        """The part of the output that the changes of the inputs stay within, if there is one."""
        parts = {number: change.part for number, change in enumerate(changes) if change}
        for axis, input_axes in self._network.separable[name].items():
            if all(part and part.axis == input_axes[number] for number, part in parts.items()):
                positions = {position for part in parts.values() if part for position in part.positions}
                return Part(axis, tuple(sorted(positions)))
        return None

    def _updated(self, layer: Product) -> Tensor | None:
        """The good output plus the share of a few changed input channels, where that is quick and sound."""
        (source,) = layer.node.inputs
        values, part = self.changes[source]
        shape = self._network.graph.tensors[source].shape
        if not (part and part.axis == layer.input_axis and part.is_small_in(shape) and layer.ungrouped):
            return None
        good = _cut(self._good[source], part)
        if not _can_be_replaced(good):
            return None
        return layer.updated(self._good[layer.node.output], part.positions, values - good)

    def _read(self, name: str, axis: int | None, positions: tuple[int, ...]) -> Tensor:
        if axis is None:
            return self.whole(name)
        part = Part(axis, positions)
        change = self.changes.get(name)
        return change.values if change and change.part == part else _cut(self.whole(name), part)

    def _unless_masked(self, name: str, change: Change) -> Change | None:
        """Only a good value that is at hand is compared. The comparison ends at the first difference."""
        good = self._good.kept.get(name)
        if good is not None and torch.equal(change.values, _cut(good, change.part)):
            return None
        return change

    def _narrowed(self, name: str, values: Tensor) -> Change | None:
        """New values of a whole tensor, as a small part that holds all their differences, if one does."""
        differs = (values != self._good[name])[0].numpy()
        if not differs.any():
            return None
        tensor = self._network.graph.tensors[name]
        axes = range(differs.ndim)
        for axis in sorted(axes, key=lambda one: one != tensor.channel_axis):
            along = differs.any(axis=tuple(other for other in axes if other != axis))
            part = Part(axis, tuple(np.flatnonzero(along).tolist()))
            if part.is_small_in(tensor.shape):
                return Change(_cut(values, part), part)
        return Change(values)


def _can_be_replaced(good: Tensor) -> bool:
    """It is false for NaN too."""
    return bool(np.abs(good.numpy()).max() <= _LARGEST_REPLACED)


def _stuck_part(tensor: Activation, rows: Array) -> tuple[Part, float] | None:
    """The part and its value, if the rows hold just one whole channel, token or head."""
    if len(rows) > 1 or rows["effect"][0] != Effect.stuck or dtypes.is_narrow(tensor.dtype):
        return None
    stars = int(rows["stars"][0])
    fixed = [axis for axis, size in enumerate(tensor.file_shape) if size > 1 and not stars >> axis & 1]
    if len(fixed) != 1:
        return None
    position = int(np.unravel_index(rows["offset"][0], tensor.file_shape)[fixed[0]])
    part = Part(tensor.axes[fixed[0]], (position,))
    _, bits = edits.masks(rows, tensor.dtype)
    value = float(bits.view(dtypes.STORED[tensor.dtype])[0])
    return (part, value) if part.is_small_in(tensor.shape) and tensor.dtype != "float64" else None


def _cut(values: Tensor, part: Part | None) -> Tensor:
    if part is None:
        return values
    axis, positions = part
    if positions[-1] - positions[0] + 1 == len(positions):
        return values.narrow(axis + 1, positions[0], len(positions))
    return values.index_select(axis + 1, torch.tensor(positions))
