"""Routines: the kernels that Python, and other routines, call by address.

Each is compiled by itself, when a model first needs it. Calling it by name would have LLVM optimise it again
inside every caller, which takes minutes. One that is in the cache is loaded without importing numba.
"""

import ctypes
import inspect
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from faultsim.engines.simd import cache
from faultsim.engines.simd.processor import target_machine

_SYMBOL = "routine"
_LOADING = threading.Lock()


class Routine:
    """A C function of records and integers, as its annotations say. Python calls it without the GIL."""

    def __init__(self, function: Callable[..., Any]) -> None:
        file = Path(inspect.getfile(function))
        # Taken at import, so that it is of the sources that this process runs, whatever replaces them later.
        self._key = f"{file.stem}.{function.__name__}-{cache.fingerprint(file.parent)}"
        self._function = function
        self._engine: llvm.ExecutionEngine | None = None  # it owns the memory that the code is in
        self._address = 0

    @property
    def address(self) -> int:
        with _LOADING:
            if not self._address:
                self._load(cache.read(self._key) or self._compile())
        return self._address

    def __call__(self, *arguments: int) -> None:
        ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(arguments))(self.address)(*arguments)

    def _compile(self) -> bytes:
        from faultsim.engines.simd.translation import object_code

        code = object_code(self._function, _SYMBOL)
        cache.write(self._key, code)
        return code

    def _load(self, code: bytes) -> None:
        self._engine = engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        self._address = engine.get_function_address(_SYMBOL)
