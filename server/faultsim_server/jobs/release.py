"""Which release a process runs. Two that differ may give different verdicts, with no error."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path

import faultsim
import faultsim_server


@cache
def release() -> str:
    """With a hash of the source, as builds between releases share a version number."""
    source = hashlib.sha256()
    for package in faultsim, faultsim_server:
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            source.update(path.read_text(encoding="utf-8").encode())
    python = ".".join(map(str, sys.version_info[:2]))
    return f"dnn-atpg {version('dnn-atpg')} (source {source.hexdigest()[:12]}) on Python {python}"


def release_probe() -> Callable[[], str]:
    """A function that gives the release wherever it runs.

    It is nested, so Dask sends its code and not its name, which a process of another release may lack.
    """

    def probe() -> str:
        try:
            from faultsim_server.jobs.release import release
        except ImportError:
            return "an earlier dnn-atpg, or none"
        return release()

    return probe
