"""Takes the PEs that a block's faults reach through a layer, and gathers the errors of its sums.

Good PEs only add, so a layer's faulty sums are its good ones plus these errors. Each lane works through its
PEs by column, and then by row. A pass takes one PE in each lane, for all the lanes whose PEs are alike.
"""

import numpy as np

from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import helper, inlined
from faultsim.engines.simd.lanes import LANES, VECTOR_BYTES, bitmask
from faultsim.engines.simd.machine import ints, invoke, longs, lowest_bit
from faultsim.engines.systolic.kernels.element import WEIGHT, field_of
from faultsim.engines.systolic.kernels.records import (
    EDIT_BYTES,
    GATES,
    GIVES_INPUT,
    PE_BYTES,
    PIN_FLAGS,
    TAKES_INPUT,
    VALUE_SLOT,
    ZERO_BITS,
    ZERO_SLOT,
    Layer,
    Pe,
    PinSlot,
    Worker,
    edit_at,
    pe_at,
)
from faultsim.engines.systolic.kernels.words import get, put, same


@inlined
def _pe(worker: Worker, lane: int) -> Pe:
    return pe_at(worker.pes + longs(worker.cursors)[lane] * PE_BYTES)


@inlined
def _has_pe(worker: Worker, lane: int) -> bool:
    return longs(worker.cursors)[lane] < longs(worker.ends)[lane]


@helper
def _next_plane(layer: Layer, worker: Worker) -> bool:
    """Take each lane's next column that the layer uses, and say whether any lane has one."""
    columns = ints(worker.plane_columns + worker.planes * VECTOR_BYTES)
    for lane in range(LANES):
        while _has_pe(worker, lane) and ints(layer.column_kinds)[_pe(worker, lane).column] < 0:
            longs(worker.cursors)[lane] += 1
        columns[lane] = _pe(worker, lane).column if _has_pe(worker, lane) else -1
    return bitmask(get(worker.plane_columns, worker.planes) >= 0) != 0


@helper
def _next_pass(layer: Layer, worker: Worker) -> int:
    """The lanes whose next PE is in the plane's column, and is like the topmost of those."""
    columns = ints(worker.plane_columns + worker.planes * VECTOR_BYTES)
    waiting = 0
    topmost = -1
    for lane in range(LANES):
        if _has_pe(worker, lane) and _pe(worker, lane).column == columns[lane]:
            waiting |= 1 << lane
            if topmost < 0 or _pe(worker, lane).row < _pe(worker, topmost).row:
                topmost = lane
    lanes = 0
    for lane in range(LANES):
        if waiting >> lane & 1 and _alike(layer, worker, _pe(worker, lane), _pe(worker, topmost)):
            lanes |= 1 << lane
    return lanes


@inlined
def _alike(layer: Layer, worker: Worker, one: Pe, other: Pe) -> bool:
    kinds = ints(layer.column_kinds)
    same_bursts = kinds[one.column] == kinds[other.column] and (one.row == other.row or not worker.along_k)
    return same_bursts and one.flags == other.flags and one.buffer == other.buffer


@helper
def _install(layer: Layer, worker: Worker, lanes: int) -> None:
    """Give these lanes their PEs. The others follow the first of them, with no fault and no effect."""
    leader = _pe(worker, lowest_bit(lanes))
    buffer_bytes = layer.units * layer.unit_operations * worker.words * VECTOR_BYTES
    worker.passed_inputs = worker.input_buffers + leader.buffer * buffer_bytes
    worker.active = lanes
    put(worker.active_mask, 0, same(0))
    put(worker.lane_rows, 0, same(leader.row))
    put(worker.lane_columns, 0, same(leader.column))
    for register in range(3 * worker.lanes + 1):
        put(worker.masks, 2 * register, same(-1))
        put(worker.masks, 2 * register + 1, same(0))
    for lane in range(LANES):
        if lanes >> lane & 1:
            pe = _pe(worker, lane)
            ints(worker.active_mask)[lane] = -1
            ints(worker.lane_rows)[lane] = pe.row
            ints(worker.lane_columns)[lane] = pe.column
            _install_registers(worker, pe, lane)
            _set_pins(worker, pe, lane, -1)
    worker.cycle = worker.queued = worker.last_result = 0
    worker.starts = worker.firsts = worker.loads = 0
    if worker.flags & GATES:
        for state in range(worker.states):
            put(worker.slots, worker.state_slot + state, same(0))
        for bit in range(ZERO_BITS):
            put(worker.slots, ZERO_SLOT + bit, same(-(layer.input_zero >> bit & 1)))


@inlined
def _install_registers(worker: Worker, pe: Pe, lane: int) -> None:
    for number in range(pe.first_edit, pe.end_edit):
        edit = edit_at(worker.edits + number * EDIT_BYTES)
        holds, register = divmod(edit.register, worker.lanes)
        kept = np.int64(edit.keep)
        toggled = np.int64(edit.toggle)
        if holds <= WEIGHT:  # an operand's masks act on the whole word that it is in
            register, start = field_of(worker, register)
            field = (1 << worker.field_bits) - 1 << start
            kept = kept << start | ~field
            toggled = toggled << start & field
        masks = ints(worker.masks + 2 * (holds * worker.lanes + register) * VECTOR_BYTES)
        masks[lane] &= kept
        toggle = LANES + lane
        masks[toggle] = masks[toggle] & kept ^ toggled


@helper
def _set_pins(worker: Worker, pe: Pe, lane: int, faulty: int) -> None:
    """Put a PE's pin faults into the program's slots with `faulty` -1, or take them out with 0."""
    for number in range(pe.first_pin, pe.end_pin):
        fault = ints(worker.pins)[number]
        pin = fault >> 2
        value = fault & 1
        masks = ints(worker.slots + (worker.pin_slot + pin * worker.slots_per_pin) * VECTOR_BYTES)
        if worker.slots_per_pin == 1:
            masks[lane] = faulty
            ints(worker.slots)[VALUE_SLOT * LANES + lane] = -value
        elif fault & 2:
            masks[(PinSlot.slow_to_fall.value + value) * LANES + lane] = faulty
        else:
            masks[PinSlot.stuck.value * LANES + lane] = faulty
            masks[PinSlot.stuck_at_1.value * LANES + lane] = faulty * value
        for place in range(PIN_FLAGS):
            ints(worker.group_flags)[ints(worker.pin_flags)[PIN_FLAGS * pin + place]] = faulty


@inlined
def _run_pass(layer: Layer, worker: Worker, x: int, lanes: int) -> None:
    worker.flags = _pe(worker, lowest_bit(lanes)).flags
    if layer.spread:
        worker.flags &= ~(TAKES_INPUT | GIVES_INPUT)
    if not worker.flags:
        return
    _install(layer, worker, lanes)
    invoke(worker.feed, layer, worker, x)
    for lane in range(LANES):
        if lanes >> lane & 1:
            _set_pins(worker, _pe(worker, lane), lane, 0)


@Routine
def find_errors(layer: Layer, worker: Worker, x: int, faults: int) -> None:
    """Fill `errors` and `excited` for a block, with its inputs at `x` and its faults' numbers at `faults`."""
    for lane in range(LANES):
        fault = longs(faults)[lane]
        longs(worker.cursors)[lane] = longs(worker.pe_starts)[fault]
        longs(worker.ends)[lane] = longs(worker.pe_starts)[fault + 1]
    worker.planes = worker.excited = 0
    size = layer.units * layer.positions
    while _next_plane(layer, worker):
        worker.plane_errors = worker.errors + worker.planes * size * VECTOR_BYTES
        for n in range(size):
            put(worker.plane_errors, n, same(0))
        lanes = _next_pass(layer, worker)
        while lanes:
            _run_pass(layer, worker, x, lanes)
            for lane in range(LANES):
                longs(worker.cursors)[lane] += lanes >> lane & 1
            lanes = _next_pass(layer, worker)
        worker.planes += 1
