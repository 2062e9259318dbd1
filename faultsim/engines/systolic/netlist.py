"""A MAC's cells as two-input steps, on few enough slots to stay in the first-level cache."""

from collections import Counter
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np

from faultsim.base.arrays import Array
from faultsim.engines.systolic.kernels.element import NET_BYTES
from faultsim.engines.systolic.kernels.records import FIRST_FREE_SLOT, SUM_OUT_SLOT, WIRED_STEP, Gate
from faultsim.hardware.logic import Op, decompose
from faultsim.hardware.mac import FIRST_DRIVEN, CellType, Mac

_Gates = dict[int, tuple[int, int, int]]  # by the signal that each makes, in an order in which they can run


class Netlist(NamedTuple):
    """steps: `WIRED_STEP` records. An operand that is no pin has the number `pins`."""

    steps: Array
    slots: int
    pins: int


@lru_cache(maxsize=4)
def compile_netlist(mac: Mac | None) -> Netlist:
    if mac is None:
        return Netlist(np.zeros(0, WIRED_STEP), FIRST_FREE_SLOT, 0)
    pins, inner, steps = len(mac.pin_names), count(mac.net_count), []
    kinds, pin_nets = [_cell_gates(kind) for kind in mac.types], mac.pin_nets.tolist()
    for cell, first in zip(mac.cells, mac.pin_starts.tolist(), strict=False):
        gates, outputs = kinds[cell.type]
        # The pin of each of the cell's signals that has one, and the net of every signal.
        pin_of = {signal: first + n for n, signal in enumerate([*range(2, 2 + len(cell.nets)), *outputs])}
        nets = {signal: next(inner) for signal in gates} | {0: 0, 1: 1}
        nets |= {signal: pin_nets[pin] for signal, pin in pin_of.items()}
        for out, (gate, x, y) in gates.items():
            steps.append([gate, *(nets[n] for n in (x, y, out)), *(pin_of.get(n, pins) for n in (x, y, out))])
    results = {}
    for bit, net in enumerate(mac.sum_out):
        if net < FIRST_DRIVEN or net in results:
            steps.append([Gate.AND, net, 1, net := next(inner), pins, pins, pins])
        results[net] = SUM_OUT_SLOT + bit
    slots = _place(steps, results)
    table = np.array(steps, np.int32)
    table[:, 1:4] *= NET_BYTES
    return Netlist(table.view(WIRED_STEP).ravel(), slots, pins)


def _cell_gates(kind: CellType) -> tuple[_Gates, list[int]]:
    """A cell's gates, with inverters folded in. Each output is a gate's own result, which no other reads."""
    parts, wanted = decompose(len(kind.inputs), kind.tables)
    readers = Counter([*wanted, *(x for _, x, _ in parts), *(y for op, _, y in parts if op != Op.NOT)])
    gates: _Gates = {}
    for signal, (op, x, y) in enumerate(parts, 2 + len(kind.inputs)):
        if op == Op.NOT and x in gates and readers[x] == 1:
            gate, x, y = gates.pop(x)
            gates[signal] = gate ^ 1, x, y
        elif op == Op.XOR and y in gates and readers[y] == 1 and gates[y][::2] == (Gate.NAND, 1):
            gates[signal] = Gate.XNOR, x, gates.pop(y)[1]
        else:
            gates[signal] = (Gate.NAND, x, 1) if op == Op.NOT else (Gate[Op(op).name], x, y)
    outputs = list(wanted)
    for n, signal in enumerate(wanted):
        if signal not in gates or readers[signal] > 1:
            outputs[n] = -1 - n
            gates[-1 - n] = Gate.AND, signal, 1
    return gates, outputs


def _place(steps: list[list[int]], results: dict[int, int]) -> int:
    """Turn the steps' nets into slots, each free again after its last reader. Gives how many there are."""
    last = {net: number for number, step in enumerate(steps) for net in step[1:4]}
    slots, fresh = {net: net for net in range(FIRST_DRIVEN)} | results, count(FIRST_FREE_SLOT)
    free: list[int] = []
    for number, step in enumerate(steps):
        x, y, out = step[1:4]
        free += [slots[net] for net in {x, y} if last[net] == number and net > 1 and net not in results]
        if out not in slots:
            slots[out] = free.pop() if free else next(fresh)
        step[1:4] = slots[x], slots[y], slots[out]
    return next(fresh)
