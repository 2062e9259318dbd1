"""One faulty PE in each lane, which works through a queue of operations."""

from faultsim.engines.native.kernels.compiler import helper, inlined
from faultsim.engines.native.kernels.lanes import LANES, VECTOR_BYTES, Lanes
from faultsim.engines.native.kernels.machine import ints, longs
from faultsim.engines.systolic.kernels.records import (
    INPUT_SLOT,
    PE_BYTES,
    SPARE_SLOT,
    STEP_BYTES,
    SUM_IN_SLOT,
    SUM_OUT_SLOT,
    WIRED_STEP_BYTES,
    WORDS,
    Gate,
    Register,
    Worker,
    pe_at,
    step_at,
    wired_step_at,
)
from faultsim.engines.systolic.kernels.words import bit_turn, get, put, same

NET_BYTES = WORDS * VECTOR_BYTES
_REGISTERS = len(Register)
LANE_NUMBERS = 2 * _REGISTERS  # the vector of `masks` that counts from 0 to 15

_to_operand_nets, _to_sum_nets, _from_sum_nets = (
    bit_turn(1, WORDS, 16),
    bit_turn(1, WORDS),
    bit_turn(WORDS, 1),
)


@helper
def install(worker: Worker, lanes: int) -> None:
    """Give these lanes the PE at their cursors, and move those on. The other lanes get a good PE."""
    masks, stuck, gates = ints(worker.masks), ints(worker.stuck), False
    for register in range(_REGISTERS):
        put(worker.masks, 2 * register, same(-1))
        put(worker.masks, 2 * register + 1, same(0))
    for lane in range(LANES):
        if lanes >> lane & 1:
            pe = pe_at(worker.pes + longs(worker.cursors)[lane] * PE_BYTES)
            ints(worker.lane_rows)[lane] = pe.row
            for register in range(_REGISTERS):
                masks[2 * register * LANES + lane] = pe.keep[register]
                masks[(2 * register + 1) * LANES + lane] = pe.toggle[register]
            for n in range(pe.first_pin, pe.end_pin):
                pin, value, gates = ints(worker.pins)[n] >> 1, ints(worker.pins)[n] & 1, True
                stuck[pin] = stuck[pin] & ~(1 << LANES + lane) | (1 | value << LANES) << lane
    worker.steps = 0
    if gates:
        _wire(worker)
    for lane in range(LANES):
        if lanes >> lane & 1:
            pe = pe_at(worker.pes + longs(worker.cursors)[lane] * PE_BYTES)
            for n in range(pe.first_pin, pe.end_pin):
                stuck[ints(worker.pins)[n] >> 1] = 0
            longs(worker.cursors)[lane] += 1


@inlined
def _append(worker: Worker, gate: int, x: int, y: int, out: int) -> None:
    step = step_at(worker.program + worker.steps * STEP_BYTES)
    step.gate, step.x, step.y, step.out = gate, x, y, out
    worker.steps += 1


@inlined
def _read(worker: Worker, net: int, pin: int, spare: int) -> int:
    if not ints(worker.stuck)[pin]:
        return net
    _append(worker, Gate.STUCK.value, net, ints(worker.stuck)[pin], spare * NET_BYTES)
    return spare * NET_BYTES


@inlined
def _wire(worker: Worker) -> None:
    """The program is the netlist, with one more step wherever some lane has a stuck pin."""
    for n in range(worker.netlist_steps):
        step = wired_step_at(worker.netlist + n * WIRED_STEP_BYTES)
        x, y = (
            _read(worker, step.x, step.x_pin, SPARE_SLOT),
            _read(worker, step.y, step.y_pin, SPARE_SLOT + 1),
        )
        _append(worker, step.gate, x, y, step.out)
        if ints(worker.stuck)[step.out_pin]:
            _append(worker, Gate.STUCK.value, step.out, ints(worker.stuck)[step.out_pin], step.out)


@inlined
def _run_gates(worker: Worker) -> None:
    nets, numbers = worker.nets, get(worker.masks, LANE_NUMBERS)
    for address in range(worker.program, worker.program + worker.steps * STEP_BYTES, STEP_BYTES):
        step = step_at(address)
        gate, x0, x1 = step.gate, get(nets + step.x, 0), get(nets + step.x, 1)
        if gate == Gate.STUCK:
            keep, ones = (same(step.y) >> numbers & 1) - 1, 0 - (same(step.y >> LANES) >> numbers & 1)
            x0, x1 = x0 & keep | ones, x1 & keep | ones
        else:
            y0, y1 = get(nets + step.y, 0), get(nets + step.y, 1)
            if gate == Gate.NAND:
                x0, x1 = x0 & y0 ^ -1, x1 & y1 ^ -1
            elif gate == Gate.XNOR:
                x0, x1 = x0 ^ y0 ^ -1, x1 ^ y1 ^ -1
            elif gate == Gate.XOR:
                x0, x1 = x0 ^ y0, x1 ^ y1
            elif gate == Gate.OR:
                x0, x1 = x0 | y0, x1 | y1
            elif gate == Gate.NOR:
                x0, x1 = (x0 | y0) ^ -1, (x1 | y1) ^ -1
            else:
                x0, x1 = x0 & y0, x1 & y1
        out = nets + step.out
        put(out, 0, x0)
        put(out, 1, x1)


@inlined
def _masks(worker: Worker, register: int) -> tuple[Lanes, Lanes]:
    return get(worker.masks, 2 * register), get(worker.masks, 2 * register + 1)


@helper
def operate(worker: Worker) -> None:
    """Add each queued product to its sum as the faulty PE does, and to `right` as a good one does.

    A netlist has no product to force, so the error of a faulty product is added to what the gates give.
    """
    count, gates, sums, right, packed = worker.queued, worker.steps, worker.sums, worker.right, worker.packed
    inputs, weights = worker.a, worker.w
    keep_a, toggle_a = _masks(worker, Register.input.value)
    keep_w, toggle_w = _masks(worker, Register.weight.value)
    keep_product, toggle_product = _masks(worker, Register.product.value)
    keep_sum, toggle_sum = _masks(worker, Register.sum.value)
    for n in range(count):
        a, w = get(inputs, n), get(weights, n)
        put(right, n, get(right, n) + a * w)
        a, w = a & keep_a ^ toggle_a, w & keep_w ^ toggle_w
        product = a * w & keep_product ^ toggle_product
        if gates:
            put(packed, n, a & 255 | w << 8)
            put(inputs, n, product - a * w)
        else:
            put(sums, n, get(sums, n) + product & keep_sum ^ toggle_sum)
    if not gates:
        return
    for word in range((count + 31) // 32):
        nets, start = worker.nets + word * VECTOR_BYTES, 32 * word * VECTOR_BYTES
        _to_operand_nets(packed + start, nets + INPUT_SLOT * NET_BYTES)
        _to_sum_nets(sums + start, nets + SUM_IN_SLOT * NET_BYTES)
    _run_gates(worker)
    for word in range((count + 31) // 32):
        _from_sum_nets(
            worker.nets + word * VECTOR_BYTES + SUM_OUT_SLOT * NET_BYTES, sums + 32 * word * VECTOR_BYTES
        )
    for n in range(count):
        put(sums, n, get(sums, n) + get(inputs, n) & keep_sum ^ toggle_sum)
