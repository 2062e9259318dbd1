"""Marks the functions that routines call. It does not import numba, which a cached routine never needs."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


class OnFirstUse:
    """A module that is imported when one of its names is first read. Read them only inside functions."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._module), name)


types = OnFirstUse("numba.types")
cgutils = OnFirstUse("numba.core.cgutils")
numpy_support = OnFirstUse("numba.np.numpy_support")


@dataclass(frozen=True)
class Helper:
    function: Callable[..., Any]
    inlined: bool = False


@dataclass(frozen=True)
class Intrinsic:
    define: Callable[..., Any]


def helper(function: Callable[..., Any]) -> Any:
    """A function that routines call by name."""
    return Helper(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper that is small enough to belong inside its callers' loops."""
    return Helper(function, inlined=True)


def intrinsic(define: Callable[..., Any]) -> Any:
    """Like numba's: from the arguments' types, `define` gives a signature and a function that emits code."""
    return Intrinsic(define)
