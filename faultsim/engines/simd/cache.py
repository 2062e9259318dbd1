"""Keeps routines' machine code on disk, under a key of all that it depends on."""

import hashlib
import importlib.metadata
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import numpy as np
import platformdirs

from faultsim.engines.simd import processor
from faultsim.io.files import write_file

_PACKAGE = Path(__file__).parents[2]
_DIGEST_BYTES = hashlib.sha256().digest_size


def sources(kernels: Path) -> list[Path]:
    """All that a routine in this folder may call, or take a constant from."""
    files = [file for folder in (kernels, Path(__file__).parent) for file in sorted(folder.glob("*.py"))]
    return [*files, _PACKAGE / "engines" / "fixed_point.py", _PACKAGE / "graph" / "functions.py"]


@cache
def fingerprint(kernels: Path) -> str:
    versions = [sys.version, importlib.metadata.version("numba"), llvmlite.__version__, np.__version__]
    setting = [*versions, processor.TRIPLE, processor.NAME, *processor.FEATURES]
    digest = hashlib.sha256(repr(setting).encode())
    for file in sources(kernels):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:32]


def read(key: str) -> bytes | None:
    """None if no folder has it whole. The digest covers the key too, so a renamed file is not taken."""
    for path in _places(key):
        with suppress(OSError):
            stored = path.read_bytes()
            code = stored[_DIGEST_BYTES:]
            if stored[:_DIGEST_BYTES] == _digest(key, code):
                return code
    return None


def write(key: str, code: bytes) -> None:
    """To the first folder that takes it. If none does, the next process compiles it again."""
    for path in _places(key):
        with suppress(OSError):
            write_file(path, _digest(key, code) + code)
            return


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _places(key: str) -> Iterator[Path]:
    name = f"{key}.routine"
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen, name)
        return
    yield Path(__file__).with_name("__pycache__") / name
    with suppress(RuntimeError):  # the user has no home
        if (own := platformdirs.user_cache_path("dnn-atpg")).is_absolute():
            yield own / name
