"""Runs a program of gates as it stands, which is quicker than compiling it for little work or a huge PE."""

from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import inlined
from faultsim.engines.simd.lanes import Lanes, bitmask
from faultsim.engines.simd.machine import ints
from faultsim.engines.systolic.kernels.records import Op
from faultsim.engines.systolic.kernels.words import get, put, same


@inlined
def _read(slots: int, operand: int) -> Lanes:
    return get(slots, operand >> 1) ^ -(operand & 1)


@Routine
def interpret(slots: int, group_flags: int, code: int) -> None:
    at = 0
    while True:
        instruction = ints(code + 16 * at)
        op = instruction[0]
        out = instruction[1]
        x = instruction[2]
        y = instruction[3]
        at += 1
        if op <= Op.XOR.value:
            # A mask chooses between the two, as no processor can predict a branch on each gate.
            left = _read(slots, x)
            right = _read(slots, y)
            is_xor = same(-op)
            put(slots, out, (left ^ right) & is_xor | left & right & (is_xor ^ -1))
        elif op == Op.SHIFT_UP.value:
            put(slots, out, _read(slots, x) << y)
        elif op == Op.TOP_BIT.value:
            put(slots, out, _read(slots, x) >> 31 & 1)
        elif op == Op.SKIP_IF_GOOD.value:
            if not ints(group_flags)[x]:
                at = out
        elif op == Op.JUMP.value:
            at = out
        elif op == Op.JUMP_IF_ANY.value:
            if bitmask(_read(slots, x) != 0):
                at = out
        else:
            return
