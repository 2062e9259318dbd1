"""The processor that kernels are compiled for: this one, unless numba's variables name another."""

import os
from contextlib import suppress

import llvmlite.binding as llvm

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


def _features() -> str:
    if "NUMBA_CPU_FEATURES" in os.environ:
        return os.environ["NUMBA_CPU_FEATURES"]
    if NAME != "generic":
        with suppress(RuntimeError):  # on some systems LLVM cannot tell
            return llvm.get_host_cpu_features().flatten()
    return ""


TRIPLE: str = llvm.get_process_triple()
NAME: str = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
FEATURES: list[str] = _features().split(",")
"""Such as "+avx2"."""


def target_machine(level: int = 3) -> llvm.TargetMachine:
    """A new one each time, as an execution engine owns the one that it is given."""
    target = llvm.Target.from_triple(TRIPLE)
    relocation = "default"
    if target.name.startswith("x86"):
        relocation = "static"
    elif target.name.startswith("ppc"):
        relocation = "pic"
    return target.create_target_machine(
        cpu=NAME, features=",".join(FEATURES), opt=level, reloc=relocation, jit=True
    )
