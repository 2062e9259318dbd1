"""Sorts a list's faults in an accelerator by what could prove them, and records the reasons."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from faultsim.base import dtypes
from faultsim.base.arrays import Array
from faultsim.detection.proofs import CODE, NO_REASON, UNDETECTED, UNTESTABLE, UNUSED, Proofs, Reason
from faultsim.engines import edits
from faultsim.faults.fault_list import Effect, FaultList
from faultsim.graph import Graph
from faultsim.hardware.description import BUFFER, Hardware
from faultsim.hardware.mapping import LayerMapping, Mapping
from faultsim.hardware.registers import registers
from faultsim.model import Model
from faultsim.proofs.hardware import operands
from faultsim.proofs.hardware.gates import GateProver
from faultsim.proofs.hardware.operands import Ranges, Reach
from faultsim.proofs.hardware.registers import harmless, keeps
from faultsim.proofs.hardware.window import Pe
from faultsim.proofs.work import Work

FREE_ADDRESS = "no tensor uses this address"
IDLE = "no layer uses this PE"
SAME_BYTE = "the byte always holds the stuck value"
SAME_REGISTER = "changes no sum for the operands that can reach this PE"
SAME_RESULT = "the MAC's result is the same for all operands that can reach this PE"
NOT_AT_SPEED = "within a burst, the pin makes no such transition that changes a result"
# A fault of several rows takes the last reason that any of them needs.
_REASONS = ("", FREE_ADDRESS, IDLE, SAME_BYTE, SAME_REGISTER, SAME_RESULT, NOT_AT_SPEED)
UNNAMED = "the pin leads only to outputs that the description does not name"
_SCOPES = {UNTESTABLE: "under any network", UNUSED: "under this network"}
_TIED = " and with the inputs tied as described"


class Scope:
    """What some networks can bring to an array, and what has been proved of its pins under them.

    switching: the same for the layers whose bursts last over a cycle, as only they can show a slow pin.
    """

    def __init__(self, hardware: Hardware, reach: Reach, switching: Reach) -> None:
        self.hardware = hardware
        self.reach = reach
        self._switching = switching
        self._gates: dict[bool, GateProver] = {}

    @classmethod
    def of_any_network(cls, hardware: Hardware) -> "Scope":
        reach = operands.of_any_network(hardware)
        return cls(hardware, reach, reach)

    def gates(self, *, slow: bool) -> GateProver:
        if slow not in self._gates:
            self._gates[slow] = GateProver(
                Pe(self.hardware), self._switching if slow else self.reach, slow=slow
            )
        return self._gates[slow]


class HardwareProver:
    """For one model and one range of inputs. It keeps its answers, so a list may come piece by piece."""

    def __init__(self, model: Model, low: Array, high: Array) -> None:
        assert model.hardware is not None
        self._model = model
        self._hardware = model.hardware
        self._low = np.array(low)
        self._high = np.array(high)
        self.any_network = Scope.of_any_network(model.hardware)
        mac = model.hardware.mac
        pins = {name: pin for pin, name in enumerate(mac.pin_names if mac else ())}
        self._site_pins = np.array([pins.get(name, -1) for name in model.sites])

    @cached_property
    def this_network(self) -> Scope | None:
        """None if a layer is not run on the array: on a device, it may bring any operands to any PE."""
        if self._model.off_array:
            return None
        hardware = self._hardware
        layers = Mapping(hardware, self._model.graph).layers
        reach = operands.of_layers(hardware, layers, self._ranges)
        switching = list(filter(_switches, layers))
        if len(switching) == len(layers) or not hardware.mac:
            return Scope(hardware, reach, reach)
        return Scope(hardware, reach, operands.of_layers(hardware, switching, self._ranges))

    def is_for(self, low: Array, high: Array) -> bool:
        return np.array_equal(low, self._low) and np.array_equal(high, self._high)

    def prove(self, faults: FaultList, work: Work) -> Proofs:
        """The faults that no network shows, and those that this one does not within the range."""
        elements = _Elements(self._model, faults, self._site_pins)
        with work.share(0.6):
            elements.in_array(self.any_network, work)
        proofs = elements.proofs(UNTESTABLE).adding(elements.unnamed_outputs())
        if len(rest := np.flatnonzero(proofs.codes == 0)):
            elements = _Elements(self._model, faults[rest], self._site_pins)
            elements.in_array(self.this_network or self.any_network, work)
            elements.in_buffer(self._ranges)
            proofs = proofs.adding(elements.proofs(UNUSED), rest)
        return proofs

    @cached_property
    def _ranges(self) -> Ranges:
        return _ranges(self._model.graph, self._low, self._high)


def _switches(layer: LayerMapping) -> bool:
    protocol = layer.hardware.protocol
    operations = layer.positions if layer.dataflow.burst_axis == "m" else len(layer.slots)
    return protocol.load + operations + protocol.latency > 1


class _Elements:
    """Each PE or byte that a row of a list reaches. A fault is proved when all its elements are."""

    def __init__(self, model: Model, faults: FaultList, site_pins: Array) -> None:
        assert model.hardware is not None
        self._model = model
        self._hardware = model.hardware
        self._faults = faults
        in_array = np.array([site.in_array for site in faults.sites])[faults.rows["site"]]
        shapes = (model.hardware.rows, model.hardware.columns), (model.sites[BUFFER].size,)
        parts = []
        for group, shape in zip((np.flatnonzero(in_array), np.flatnonzero(~in_array)), shapes, strict=True):
            row, position = edits.elements(faults.rows[group], shape)
            parts.append((group[row], position))
        self._row, self._position = np.concatenate(parts, axis=1)
        self._in_array = in_array[self._row]
        self._site = faults.rows["site"][self._row]
        self._pin = site_pins[self._site]
        self._owner = faults.owners()[self._row]
        self._verdict = np.zeros(len(self._row), np.uint8)

    def in_array(self, scope: Scope, work: Work) -> None:
        self._in_registers(scope.reach)
        self._in_gates(scope, work)
        # The PEs that an idle one feeds are idle too. But the chip may show a fault on an unnamed output.
        mac = self._hardware.mac
        settled = self._in_array & ~self._on_pins(mac.pin_leads_to_unnamed) if mac else self._in_array.copy()
        settled[settled] = scope.reach.places.ravel()[self._position[settled]] == operands.IDLE
        self._verdict[settled] = _REASONS.index(IDLE)

    def unnamed_outputs(self) -> Proofs:
        """The faults that nothing here can observe, with that reason."""
        count = len(self._faults)
        mac = self._hardware.mac
        if mac is None:
            return Proofs.none(count)
        hidden = self._on_pins(mac.pin_leads_to_unnamed & ~mac.pin_observed)
        wholly = np.bincount(self._owner[~hidden], minlength=count) == 0
        return Proofs.of(count, [(Reason(UNDETECTED, UNNAMED), wholly)])

    def in_buffer(self, ranges: Ranges) -> None:
        elements = np.flatnonzero(~self._in_array)
        if not len(elements):
            return
        site = self._model.sites[BUFFER]
        used = np.zeros(site.size, bool)
        held = []
        for name, start in self._model.buffer.items():
            tensor = self._model.graph.tensors[name]
            span = slice(start, start + tensor.size)
            used[span] = True
            low, high = (end.transpose(tensor.axes).ravel() for end in ranges[name])
            held.append((span, low, high))
        masks = (mask.view(site.dtype) for mask in edits.masks(self._rows(elements), site.dtype))
        for some, keep, toggle in _by_masks(elements, *masks):
            safe = np.ones(site.size, bool)
            for span, low, high in held:
                # A uint8 range is one of int8 too, unless it crosses 128.
                signed = (low + 128) % 256 - 128
                safe[span] &= keeps(signed, signed + high - low, keep, toggle)
            self._verdict[some[safe[self._position[some]]]] = _REASONS.index(SAME_BYTE)
        self._verdict[elements[~used[self._position[elements]]]] = _REASONS.index(FREE_ADDRESS)

    def proofs(self, status: str) -> Proofs:
        codes = np.zeros(len(self._faults), CODE)
        np.maximum.at(codes, self._owner, self._verdict)
        codes[self._owner[self._verdict == 0]] = 0
        mac = self._hardware.mac
        tied = mac is not None and mac.has_ties
        reasons = [NO_REASON]
        for text in _REASONS[1:]:
            condition = _TIED if tied and text in (SAME_RESULT, NOT_AT_SPEED) else ""
            reasons.append(Reason(status, f"{text}, {_SCOPES[status]}{condition}"))
        return Proofs(codes, tuple(reasons))

    def _in_registers(self, reach: Reach) -> None:
        elements = np.flatnonzero(self._in_array & (self._pin < 0))
        alone = np.bincount(self._owner)[self._owner] == 1
        by_name = {register.name: register for register in registers(self._hardware.protocol)}
        for site in np.unique(self._site[elements]):
            register = by_name[self._faults.sites[site].name]
            for single in (False, True):
                own = elements[(self._site[elements] == site) & (alone[elements] == single)]
                masks = register.widened(*edits.masks(self._rows(own), register.dtype))
                for some, keep, toggle in _by_masks(own, *masks):
                    safe = harmless(self._hardware, reach, register, keep, toggle, alone=single).ravel()
                    self._verdict[some[safe[self._position[some]]]] = _REASONS.index(SAME_REGISTER)

    def _in_gates(self, scope: Scope, work: Work) -> None:
        elements = np.flatnonzero(self._pin >= 0)
        if len(self._faults.rows) > len(self._faults):
            # Two faulty pins in one PE can act together where neither does alone.
            pairs = self._owner[elements] * scope.reach.places.size + self._position[elements]
            _, numbers, counts = np.unique(pairs, return_inverse=True, return_counts=True)
            elements = elements[counts[numbers] == 1]
        effects = self._faults.rows["effect"][self._row[elements]]
        for effect, reason in ((Effect.stuck, SAME_RESULT), (Effect.slow, NOT_AT_SPEED)):
            some = elements[effects == effect]
            if len(some) and not work.out_of_time():  # a large PE takes seconds to prepare
                gates = scope.gates(slow=effect == Effect.slow)
                places = gates.reach.places.ravel()[self._position[some]]
                values = self._faults.rows["value"][self._row[some]].astype(np.int64)
                self._verdict[some[gates.silent(places, self._pin[some], values, work)]] = _REASONS.index(
                    reason
                )

    def _rows(self, elements: Array) -> Array:
        return np.asarray(self._faults.rows[self._row[elements]])

    def _on_pins(self, pins: Array) -> Array:
        """bool [element]: it is on one of the pins bool [pin]."""
        return np.asarray(np.append(pins, False)[self._pin])


def _by_masks(elements: Array, keep: Array, toggle: Array) -> Iterator[tuple[Array, int, int]]:
    """Each effect that these elements have: those that have it, and its signed masks."""
    keys = keep.astype(np.int64) << 32 | dtypes.as_bits(toggle)
    for first in np.unique(keys, return_index=True)[1]:
        yield elements[keys == keys[first]], int(keep[first]), int(toggle[first])


def _ranges(graph: Graph, low: Array, high: Array) -> Ranges:
    """From interval bounds, or the whole type where there are none."""
    # Imported here, as they need torch and a test of the array alone does not come this way.
    from faultsim.proofs import intervals
    from faultsim.proofs.network import Network

    boxes = intervals.propagate(Network(graph), intervals.input_box(low, high))
    ranges = {}
    for name, tensor in graph.tensors.items():
        if tensor.dtype in ("int8", "uint8"):
            whole = dtypes.integer_range(tensor.dtype)
            least, most = (
                (boxes[name].low[0].numpy(), boxes[name].high[0].numpy()) if name in boxes else whole
            )
            ends = (
                np.broadcast_to(np.floor(least), tensor.shape),
                np.broadcast_to(np.ceil(most), tensor.shape),
            )
            ranges[name] = (ends[0].clip(*whole).astype(np.int64), ends[1].clip(*whole).astype(np.int64))
    return ranges
