"""One thread's memory, and its calls of the kernels."""

import numpy as np

from faultsim.base.arrays import Array
from faultsim.engines.simd.lanes import LANES, VECTOR_BYTES
from faultsim.engines.systolic.faulty_pes import FaultyPes
from faultsim.engines.systolic.kernels import element, feeds, gates, layer, moves, passes, patches, records
from faultsim.engines.systolic.kernels.records import (
    PICKS,
    QUEUE_BYTES,
    STRIP,
    TERM_BYTES,
    WEIGHT_PARTS,
    WORD,
    WORKER,
)
from faultsim.engines.systolic.kernels.words import QUAD
from faultsim.engines.systolic.layers import ArrayLayer
from faultsim.engines.systolic.operands import Packing
from faultsim.engines.systolic.plan import FaultFree, Outside, Plan
from faultsim.engines.systolic.program import Program
from faultsim.engines.systolic.tensors import Layout, Packed, aligned, new_packed, whole_blocks
from faultsim.hardware import mapping
from faultsim.hardware.description import Hardware
from faultsim.hardware.mapping import SumRoute

_FEEDS = {"m": feeds.along_m, "k": feeds.along_k}


class Worker:
    """It serves its plan, and those that differ from it in weights alone. `batch` is the usual trials."""

    def __init__(self, plan: Plan, batch: int) -> None:
        hardware = plan.hardware
        self._hardware = hardware
        self._layers = plan.layers
        self._record = np.zeros(1, WORKER)
        self._arrays = dict[str, Array]()
        self._address = self._record.ctypes.data
        self._engines: dict[str, tuple[Outside, FaultFree]] = {}
        self._places = aligned(moves.LOOK_UP_BYTES)
        self._batch = batch
        self._spare = dict[int, list[Array]]()
        self._program: Program | None = None
        array = _array_fields(hardware)
        lag = max(array["latency"], array["input_delay"], array["weight_delay"])
        ring = 1 << (WORD + lag - 1).bit_length()
        self._set(**array, ring_mask=ring - 1)
        lanes = hardware.lanes
        self._words = words = array["words"]
        vectors = {
            **dict.fromkeys(("active_mask", "lane_rows", "lane_columns", "lane_outputs", "gathered"), 1),
            **dict.fromkeys(("cursors", "ends"), 2),
            **dict.fromkeys(("results", "packed", "zeros"), WORD),
            **dict.fromkeys(("expected", "extras"), ring),
            **dict.fromkeys(("places", "numbers"), ring // LANES),
            **dict.fromkeys(("held_weights", "held_inputs", "input_flips", "pick_counts"), words),
            "totals": 3,
            "masks": 2 * (3 * lanes + 1),
            "plane_columns": hardware.columns + 1,
            "tile": STRIP * QUAD,
            "patches": patches.scratch_vectors(max(one.source.quads for one in self._layers)),
            "spread": max(one.source.vectors for one in self._layers),
            "step_weights": words * max(len(one.mapping.slots) for one in self._layers)
            if array["along_k"]
            else 0,
        }
        for name, count in vectors.items():
            self._reserve(name, count * VECTOR_BYTES)
        self._reserve("operands", 2 * words * QUEUE_BYTES)
        self._reserve("sums", QUEUE_BYTES)
        self._reserve("terms", WEIGHT_PARTS * hardware.rows * lanes * TERM_BYTES)
        self._reserve("picks", words * PICKS * TERM_BYTES)

    def watch(self, stop: Array) -> None:
        """stop: int64 [1]. Once it is not 0, kernels end early, and their results mean nothing."""
        self._stop = stop
        self._set(stop=stop.ctypes.data)

    def take(self, pes: FaultyPes) -> None:
        """The faults that the numbers in later calls stand for."""
        self._pes = pes
        self._set(
            pes=pes.pes.ctypes.data,
            pe_starts=pes.starts.ctypes.data,
            edits=pes.edits.ctypes.data,
            pins=pes.pins.ctypes.data,
            find_errors=passes.find_errors.address,
        )
        if not len(pes.pes):
            return
        self._set(feed=_FEEDS[mapping.burst_axis(self._hardware)].address, operate=element.operate.address)
        if pes.program:
            self._take_program(pes.program)
        self._reserve("errors", pes.columns * max(one.sums for one in self._layers) * VECTOR_BYTES)
        flags = np.bitwise_or.reduce(pes.pes["flags"])
        by_operation = max(one.operations for one in self._layers) * VECTOR_BYTES
        if flags & records.GIVES_SUM:
            self._reserve("carries", by_operation)
        if flags & records.GIVES_WEIGHT:
            self._reserve("passed_weights", by_operation * self._words)
        if flags & records.GIVES_INPUT:
            buffers = int(pes.pes["buffer"].max()) + 1
            self._reserve("input_buffers", buffers * by_operation * self._words)

    def new(self, layout: Layout, trials: int) -> Packed:
        """Room for a tensor. Memory that was given back is likely to be in a cache still."""
        blocks = -(-trials // LANES)
        spare = self._spare.get(layout.vectors)
        if trials > self._batch:
            return new_packed(layout, trials)
        room = spare.pop() if spare else new_packed(layout, self._batch).data
        return Packed(layout, room[:blocks], room)

    def give_back(self, tensor: Packed) -> None:
        if tensor.room is not None:
            self._spare.setdefault(tensor.layout.vectors, []).append(tensor.room)

    def run_layer(self, stage: ArrayLayer, x: Packed, faults: Array | None, trials: int) -> Packed | Array:
        """`faults` has a number for every lane, or is None for a good array."""
        blocks = len(x.data)
        target = stage.target
        numbers = 0 if faults is None else faults.ctypes.data
        if len(stage.nodes) > 1:
            out = self.new(target, trials)
            layer.run_layer(
                stage.address, self._address, x.data.ctypes.data, out.data.ctypes.data, numbers, blocks
            )
            return out
        sums = np.empty((blocks, target.vectors * QUAD, LANES), np.int32)
        layer.run_layer(stage.address, self._address, x.data.ctypes.data, sums.ctypes.data, numbers, blocks)
        return (
            sums[:, target.numbers].transpose(0, 2, 1).reshape(blocks * LANES, -1)[:trials].astype(np.float32)
        )

    def excited(self, stage: ArrayLayer, good: Packed, patterns: Array, faults: Array) -> Array:
        """bool [trial]: whether the fault makes any error when the layer gets the pattern's good input."""
        lanes = whole_blocks(patterns), whole_blocks(faults)
        words = np.zeros(len(lanes[0]) // LANES, np.int64)
        inputs = (part.ctypes.data for part in (good.data, *lanes))
        layer.excite(stage.address, self._address, *inputs, len(words), words.ctypes.data)
        return (words[:, None] >> np.arange(LANES) & 1).ravel()[: len(faults)] != 0

    def look_up(self, table: Array, inputs: list[Packed], trials: int) -> Packed:
        out = self.new(inputs[0].layout, trials)
        addresses = (x.data.ctypes.data for x in (inputs[0], inputs[-1], out))
        moves.look_up(table.ctypes.data, *addresses, out.data.size, self._places.ctypes.data)
        return out

    def run_outside(self, stage: Outside, inputs: list[Array]) -> Array:
        if stage.output not in self._engines or self._engines[stage.output][0] is not stage:
            self._engines[stage.output] = stage, stage.make_engine(stage.graph)
        joined = np.concatenate(inputs, axis=1) if len(inputs) > 1 else inputs[0]
        return self._engines[stage.output][1].activations(joined, [stage.output])[0]

    def _take_program(self, program: Program) -> None:
        if program is not self._program:
            self._program = program
            # Fresh slots hold no fault, and the kernels leave them so.
            self._arrays.pop("slots", None)
            self._reserve("slots", program.code.slot_count * VECTOR_BYTES)
            self._reserve("group_flags", 4 * program.code.flags)
        self._set(
            run_word=gates.run_word.address,
            program=program.address,
            code=program.code.instructions.ctypes.data,
            pin_flags=program.code.pin_flags.ctypes.data,
            passed_slot=program.passed_slot,
            state_slot=program.code.state_slot,
            states=program.code.states,
            pin_slot=program.code.pin_slot,
            slots_per_pin=program.code.slots_per_pin,
        )

    def _set(self, **fields: int) -> None:
        for name, value in fields.items():
            self._record[name] = value

    def _reserve(self, name: str, size: int) -> None:
        if name not in self._arrays or len(self._arrays[name]) < size:
            self._arrays[name] = aligned(size)
            self._record[name] = self._arrays[name].ctypes.data


def _array_fields(hardware: Hardware) -> dict[str, int]:
    """Those of a `WORKER` that describe the array."""
    protocol = hardware.protocol
    packing = Packing.of(hardware)
    route = mapping.sum_route(hardware)
    fields = {
        "rows": hardware.rows,
        "columns": hardware.columns,
        "lanes": hardware.lanes,
        "field_bits": packing.field_bits,
        "words": packing.words,
        "weight_start": packing.weight_start,
        "along_k": mapping.burst_axis(hardware) == "k",
        "keeps_sum": route in (SumRoute.FED_BACK, SumRoute.KEPT),
        "sums_come_down": route == SumRoute.DOWN,
        "sums_feed_back": route == SumRoute.FED_BACK,
        "latency": protocol.latency,
        "load": protocol.load,
        "spare_in": max(WORD - mapping.passed_sum_bits(hardware), 0),
        "spare_out": max(WORD - protocol.sum_bits, 0),
        "saturates": protocol.saturates and protocol.sum_bits <= WORD,
    }
    for operand in ("input", "weight"):
        width = hardware.mac.width(f"{operand}_out") if hardware.mac else 0
        fields[f"{operand}_delay"] = hardware.delay(f"{operand}_out") if width else -1
        fields[f"unsigned_{operand}"] = operand in packing.unsigned and packing.field_bits == 8
    return fields
