"""Compiles a program of gates with LLVM, so that most of its slots become registers."""

from collections.abc import Iterator, Sequence
from itertools import count, pairwise

import llvmlite.binding as llvm
import numpy as np

from faultsim.engines.simd.lanes import LANES, REGISTER_LANES, VECTOR_BYTES
from faultsim.engines.simd.processor import target_machine
from faultsim.engines.systolic.instructions import Code
from faultsim.engines.systolic.kernels.records import Op

_PART = 6000  # instructions in one function: LLVM's time grows faster than a function does
_VECTOR = f"<{REGISTER_LANES} x i32>"
_CONSTANTS = ("zeroinitializer", "splat (i32 -1)")
_JUMPS = (Op.SKIP_IF_GOOD, Op.JUMP, Op.JUMP_IF_ANY)


class MachineCode:
    """`address` is that of a C function like the interpreter. It lives as long as this object."""

    def __init__(self, code: Code) -> None:
        machine = target_machine(level=1)
        # A context of its own, as a routine may be compiled on another thread.
        self._context = llvm.create_context()
        module = llvm.parse_assembly("\n".join(_module(code)), self._context)
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_dead_code_elimination_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address("program")


def _module(code: Code) -> Iterator[str]:
    """Where a register holds only some of the lanes, the whole program runs for each such share in turn."""
    cuts = [0]
    for start in code.cuts:
        if start - cuts[-1] >= _PART:
            cuts.append(start)
    parts = [range(*ends) for ends in pairwise([*cuts, len(code.instructions) - 1])]
    local = _local_slots(code, parts)
    for number, part in enumerate(parts):
        yield f"define internal void @part{number}(ptr noalias %slots, ptr noalias %flags) {{"
        yield from _Function(code, part, local[number]).lines
        yield "}"
    yield "define void @program(ptr %slots, ptr %flags, ptr %code) {"
    for lane in range(0, LANES, REGISTER_LANES):
        yield f"%lanes{lane} = getelementptr i32, ptr %slots, i64 {lane}"
        for number in range(len(parts)):
            yield f"call void @part{number}(ptr %lanes{lane}, ptr %flags)"
    yield "ret void }"
    yield '!0 = !{!"branch_weights", i32 1, i32 10}'


def _local_slots(code: Code, parts: Sequence[range]) -> list[set[int]]:
    """For each part, the shared slots that no other part uses."""
    used = []
    for part in parts:
        op, out, x, y = code.instructions[part.start : part.stop].T
        gates = op <= Op.XOR
        slots = np.concatenate([out[op <= Op.TOP_BIT], x[op != Op.SKIP_IF_GOOD] >> 1, y[gates] >> 1])
        used.append(np.unique(slots[(slots >= code.first_shared) & (slots < code.first_scratch)]))
    users = np.bincount(np.concatenate(used), minlength=code.first_scratch)
    return [set(slots[users[slots] == 1].tolist()) for slots in used]


class _Function:
    """`lines` is the body of one part, in LLVM's language."""

    def __init__(self, code: Code, part: range, local: set[int]) -> None:
        self._first_scratch = code.first_scratch
        self._local = local
        self._numbers = count()
        self._known = dict[int, str]()  # each slot's value, since the last label
        self.lines = [f"%slot{slot} = alloca {_VECTOR}" for slot in local]
        instructions = code.instructions[part.start : part.stop].tolist()
        labels = {out for op, out, _, _ in instructions if op in _JUMPS}
        jumped = False
        for at, (op, out, x, y) in enumerate(instructions, part.start):
            if jumped or at in labels:
                self._label(at, jumped=jumped)
            jumped = op in _JUMPS
            if jumped:
                self._jump(op, out, x, at + 1)
            else:
                self._write(out, self._result(op, x, y))
        self._label(part.stop, jumped=jumped)
        self.lines.append("ret void")

    def _label(self, at: int, *, jumped: bool) -> None:
        if not jumped:
            self.lines.append(f"br label %at{at}")
        self.lines.append(f"at{at}:")
        self._known.clear()

    def _jump(self, op: int, target: int, x: int, following: int) -> None:
        if op == Op.JUMP:
            self.lines.append(f"br label %at{target}")
        elif op == Op.SKIP_IF_GOOD:
            address = self._value(f"getelementptr i32, ptr %flags, i64 {x}")
            flag = self._value(f"load i32, ptr {address}")
            faulty = self._value(f"icmp ne i32 {flag}, 0")
            self.lines.append(f"br i1 {faulty}, label %at{following}, label %at{target}, !prof !0")
        else:
            lanes = self._value(f"icmp ne {_VECTOR} {self._read(x)}, zeroinitializer")
            bits = self._value(f"bitcast <{REGISTER_LANES} x i1> {lanes} to i{REGISTER_LANES}")
            some = self._value(f"icmp ne i{REGISTER_LANES} {bits}, 0")
            self.lines.append(f"br i1 {some}, label %at{target}, label %at{following}")

    def _result(self, op: int, x: int, y: int) -> str:
        value = self._read(x)
        if op == Op.SHIFT_UP:
            return self._value(f"shl {_VECTOR} {value}, splat (i32 {y})")
        if op == Op.TOP_BIT:
            return self._value(f"lshr {_VECTOR} {value}, splat (i32 31)")
        if op == Op.XOR and not y:
            return value
        return self._value(f"{'and' if op == Op.AND else 'xor'} {_VECTOR} {value}, {self._read(y)}")

    def _read(self, operand: int) -> str:
        if operand < len(_CONSTANTS):
            return _CONSTANTS[operand]
        slot = operand >> 1
        if slot not in self._known:
            self._known[slot] = self._value(f"load {_VECTOR}, ptr {self._address(slot)}")
        if operand & 1:
            return self._value(f"xor {_VECTOR} {self._known[slot]}, {_CONSTANTS[1]}")
        return self._known[slot]

    def _write(self, slot: int, value: str) -> None:
        self._known[slot] = value
        if slot < self._first_scratch:
            self.lines.append(f"store {_VECTOR} {value}, ptr {self._address(slot)}")

    def _address(self, slot: int) -> str:
        if slot in self._local:
            return f"%slot{slot}"
        return self._value(f"getelementptr i8, ptr %slots, i64 {slot * VECTOR_BYTES}")

    def _value(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return name
