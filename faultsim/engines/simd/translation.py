"""From a routine's Python to machine code.

numba's own pipeline optimises and compiles every helper by itself, and then again inside each caller. Here
numba only infers types and writes LLVM's instructions, once for each helper, and LLVM sees each routine once.
"""

import gc
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, get_args

import llvmlite.binding as llvm
from numba import from_dtype, types
from numba.core.compiler_lock import global_compiler_lock

from faultsim.engines.simd.declaring import Helper
from faultsim.engines.simd.numba_target import TypedFunction, typed_function
from faultsim.engines.simd.processor import target_machine

# Loaded code can call the C library, but nothing of Python's or of numba's.
_FOREIGN = ("numba", "NRT_", "Py", "_Py")


def object_code(routine: Callable[..., Any], symbol: str) -> bytes:
    """An object file, which has the routine under this name."""
    *arguments, result = map(_numba_type, inspect.get_annotations(routine).values())
    with global_compiler_lock, _without_collection():
        entry = typed_function(Helper(routine), tuple(arguments), result)
        module = _module(entry).clone()
        for function in _called_by(entry):
            module.link_in(_module(function), preserve=True)
        for value in (*module.functions, *module.global_variables):
            if value.name == entry.symbol:
                value.name = symbol
            elif not value.is_declaration:
                value.linkage = "linkonce_odr"  # dropped once it is inlined everywhere
        machine = target_machine()
        options = llvm.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization = True
        options.slp_vectorization = False
        passes = llvm.create_pass_builder(machine, options)
        passes.getModulePassManager().run(module, passes)
        if foreign := [one.name for one in module.functions if one.name.startswith(_FOREIGN)]:
            raise NotImplementedError(f"{routine.__name__} needs {foreign}, which a routine cannot call")
        return machine.emit_object(module)


def _numba_type(annotation: Any) -> Any:
    if annotation is None:
        return types.none
    if annotation is int:
        return types.int64
    return from_dtype(get_args(annotation)[1])


@contextmanager
def _without_collection() -> Iterator[None]:
    """numba makes millions of objects that stay, which the garbage collector would search over and over."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@cache
def _module(function: TypedFunction) -> llvm.ModuleRef:
    module = llvm.parse_assembly(function.lowered.text)
    module.verify()
    return module


def _called_by(caller: TypedFunction) -> dict[TypedFunction, None]:
    """Directly or not, in a fixed order."""
    found: dict[TypedFunction, None] = {}
    for function in caller.lowered.callees:
        found |= {function: None} | _called_by(function)
    return found
