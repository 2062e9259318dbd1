"""How routines are compiled and cached."""

import ast
import importlib
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from faultsim.engines.simd import cache, processor
from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.declaring import inlined
from faultsim.engines.simd.machine import doubles

KERNEL = """
from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.machine import longs
from factor import FACTOR

@Routine
def scale(cell: int) -> None:
    longs(cell)[0] *= FACTOR
"""
SCRIPT = """
import sys
import numpy
from kernel import scale
cell = numpy.array([7])
scale(cell.ctypes.data)
print(cell[0], "numba" in sys.modules)
"""


def test_a_cached_routine_needs_no_numba_and_follows_its_sources(tmp_path):
    def run():
        settings = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, "-c", SCRIPT]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | settings, text=True).split()

    (tmp_path / "kernel.py").write_text(KERNEL)
    (tmp_path / "factor.py").write_text("FACTOR = 2")
    assert run() == ["14", "True"]
    assert run() == ["14", "False"]
    (tmp_path / "factor.py").write_text("FACTOR = 3")
    assert run() == ["21", "True"]


def test_the_key_follows_the_processor(monkeypatch):
    key_of = cache.fingerprint.__wrapped__
    folder = Path(__file__).parent
    keys = {key_of(folder)}
    monkeypatch.setattr(processor, "NAME", "another")
    keys.add(key_of(folder))
    monkeypatch.setattr(processor, "FEATURES", ["+another"])
    keys.add(key_of(folder))
    assert len(keys) == 3


def test_a_damaged_or_renamed_file_is_not_taken(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    cache.write("one", b"code")
    assert cache.read("one") == b"code"
    (file,) = tmp_path.iterdir()
    file.with_stem("other").write_bytes(file.read_bytes())
    assert cache.read("other") is None
    file.write_bytes(file.read_bytes()[:-1])
    assert cache.read("one") is None


@inlined
def _at_least(x, floor=0.5):
    return max(x, floor)


def _extremes(cells: int) -> None:
    x = doubles(cells)
    x[2] = min(x[0], x[1], 4)
    x[3] = _at_least(x[0])
    x[4] = _at_least(floor=x[1], x=x[0])


def test_a_routine_runs_where_nothing_can_be_cached_and_compares_as_python_does(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "file" / "cache"))
    routine = Routine(_extremes)
    for a, b in [(1, 2), (9, 5), (-3, -4), (math.nan, 1), (1, math.nan)]:
        cells = np.array([a, b, 0, 0, 0], float)
        routine(cells.ctypes.data)
        np.testing.assert_array_equal(cells[2:], [min(a, b, 4), max(a, 0.5), max(a, b)])


@pytest.mark.parametrize("engine", ["native", "systolic"])
def test_the_key_covers_every_module_that_kernels_import(engine):
    folder = Path(importlib.import_module(f"faultsim.engines.{engine}.kernels").__file__).parent
    imported = set()
    for file in folder.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("faultsim"):
                module = importlib.import_module(node.module)
                for name in node.names:
                    is_package = hasattr(module, "__path__")
                    source = importlib.import_module(f"{node.module}.{name.name}") if is_package else module
                    imported.add(Path(source.__file__))
    only_types = {Path(importlib.import_module("faultsim.base.arrays").__file__)}
    assert imported - only_types <= set(cache.sources(folder))
