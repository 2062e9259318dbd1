"""Takes one word of queued cycles through the PEs' gates.

The queue has a vector for each cycle, with a number in each lane. The gates want a vector for each bit of a
port, with a cycle in each bit of a lane. So 32 vectors are transposed on the way in, and on the way out.
"""

from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import helper, inlined
from faultsim.engines.simd.lanes import LANES, VECTOR_BYTES, where
from faultsim.engines.simd.machine import ints, invoke, longs
from faultsim.engines.systolic.kernels.element import (
    LAST_RESULT,
    SUM,
    collect,
    masks_of,
    passed_on,
    wrap,
)
from faultsim.engines.systolic.kernels.records import (
    DRIVER_SLOT,
    FED_BACK_SLOT,
    FIRST_SLOT,
    GATES_AND_SUMS,
    GIVES_INPUT,
    GIVES_WEIGHT,
    LAST_DRIVER_SLOT,
    LOAD_SLOT,
    OPERAND_SLOT,
    PE_BYTES,
    QUEUE_BYTES,
    RUNNING_SLOT,
    SUM_IN_SLOT,
    SUM_OUT_SLOT,
    WORD,
    Layer,
    PinSlot,
    Worker,
    pe_at,
)
from faultsim.engines.systolic.kernels.words import bit_transposer, get, put, same

_transpose_all = bit_transposer(WORD)
_transpose_half = bit_transposer(WORD // 2)


@helper
def _transpose(source: int, target: int) -> None:
    _transpose_all(source, target)


@inlined
def _slot(worker: Worker, number: int) -> int:
    return worker.slots + number * VECTOR_BYTES


@helper
def _operands_in(worker: Worker) -> None:
    inputs = worker.operands
    planes = _slot(worker, OPERAND_SLOT)
    start = worker.weight_start
    if start >= WORD:
        for word in range(2 * worker.words):
            _transpose(inputs + word * QUEUE_BYTES, planes + word * WORD * VECTOR_BYTES)
        return
    packed = worker.packed
    for n in range(WORD):
        put(packed, n, get(inputs, n) | get(inputs + QUEUE_BYTES, n) << start)
    if 2 * start <= WORD // 2:
        _transpose_half(packed, planes)
    else:
        _transpose(packed, planes)


@helper
def _operand_out(worker: Worker, operand: int) -> None:
    """Store what `input_out` or `weight_out` shows, as the operand of the PEs that follow."""
    buffer, delay = passed_on(worker, operand)
    active = get(worker.active_mask, 0) != 0
    cycle = worker.cycle - delay
    for word in range(worker.words if delay >= 0 else 0):
        _transpose(_slot(worker, worker.passed_slot + (operand * worker.words + word) * WORD), worker.packed)
        for n in range(max(-cycle, 0), WORD):
            number = ints(worker.numbers)[cycle + n & worker.ring_mask]
            if number >= 0:
                at = number * worker.words + word
                put(buffer, at, where(active, get(worker.packed, n), get(buffer, at)))


@inlined
def _run_program(worker: Worker) -> None:
    put(worker.slots, DRIVER_SLOT, same(0))
    invoke(worker.program, worker.slots, worker.group_flags, worker.code)


@helper
def _results_out(worker: Worker) -> None:
    _transpose(_slot(worker, SUM_OUT_SLOT), worker.results)
    if worker.flags & GATES_AND_SUMS:
        keep, toggle = masks_of(worker, SUM, 0)
        for n in range(WORD):
            extra = get(worker.extras, worker.cycle - worker.latency + n & worker.ring_mask)
            put(worker.results, n, wrap(get(worker.results, n) + extra, worker.spare_out) & keep ^ toggle)


@helper
def _run_with_faulty_feedback(worker: Worker) -> None:
    """Faulty registers lie on the way from `sum_out` to `sum_in`, so it cannot be inside the program.

    The word is run once for each of its cycles, with the results so far. Each run gets one more cycle right.
    """
    put(worker.slots, FED_BACK_SLOT, same(0))
    for _ in range(WORD):
        for n in range(WORD):
            last = get(worker.results, n - 1) if n else get(worker.totals, LAST_RESULT)
            put(worker.packed, n, same(0) if worker.firsts >> n & 1 else last)
        _transpose(worker.packed, _slot(worker, SUM_IN_SLOT))
        _run_program(worker)
        _results_out(worker)
    put(worker.totals, LAST_RESULT, get(worker.results, WORD - 1))
    for bit in range(WORD):
        put(worker.slots, SUM_IN_SLOT + bit, same(0))


@helper
def _remember_word(worker: Worker) -> None:
    """The next word goes on from what the flip-flops took, and the slow pins saw, in this one."""
    before = _slot(worker, worker.state_slot)
    after = _slot(worker, worker.state_slot + worker.states)
    for state in range(worker.states):
        put(before, state, get(after, state))
    if worker.slots_per_pin == 1:
        put(worker.slots, LAST_DRIVER_SLOT, get(worker.slots, DRIVER_SLOT))
        return
    for lane in range(LANES):
        if worker.active >> lane & 1:
            pe = pe_at(worker.pes + longs(worker.cursors)[lane] * PE_BYTES)
            for number in range(pe.first_pin, pe.end_pin):
                pin = _slot(worker, worker.pin_slot + (ints(worker.pins)[number] >> 2) * worker.slots_per_pin)
                put(pin, PinSlot.last_word.value, get(pin, PinSlot.this_word.value))


@Routine
def run_word(layer: Layer, worker: Worker) -> None:
    """Empty the queue, which is full."""
    put(worker.slots, FIRST_SLOT, same(worker.firsts))
    put(worker.slots, LOAD_SLOT, same(worker.loads))
    put(worker.slots, RUNNING_SLOT, same(~worker.starts))
    put(worker.slots, FED_BACK_SLOT, same(~worker.firsts))
    _operands_in(worker)
    if worker.sums_come_down:
        _transpose(worker.sums, _slot(worker, SUM_IN_SLOT))
    if worker.sums_feed_back and worker.flags & GATES_AND_SUMS:
        _run_with_faulty_feedback(worker)
    else:
        _run_program(worker)
    if worker.last_result >= worker.cycle - worker.latency:
        _results_out(worker)
        collect(worker, worker.cycle - worker.latency, WORD)
    for operand, gives in enumerate((GIVES_INPUT, GIVES_WEIGHT)):
        if worker.flags & gives:
            _operand_out(worker, operand)
    _remember_word(worker)
    worker.cycle += WORD
    worker.queued = 0
    worker.starts = worker.firsts = worker.loads = 0
