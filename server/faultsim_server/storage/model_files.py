"""A stored model's file. This module is light, as every upload starts a process that imports it."""

import resource
from contextlib import suppress
from pathlib import Path

from faultsim.base import limits
from faultsim.errors import LimitError
from faultsim.graph import Graph
from faultsim.importers.loading import load_bytes
from faultsim.model import Model
from faultsim.remote.wire.models import encode_model
from faultsim_server.base.isolation import Report

SOURCE, DESCRIPTION = "source", "description.pb"
COPIES = 6
"""How many times its own size a model may take while it is read."""
_READER_BYTES = 2**31


def open_model(folder: Path, format: str, name: str) -> Model:
    return load_bytes((folder / SOURCE).read_bytes(), format, name=name)


def inspect(
    folder: Path, format: str, name: str, most_bytes: int, most_elements: int, report: Report
) -> bytes:
    """An upload's ModelDescription. A small file can declare huge tensors, so this runs in isolation."""
    _cap_memory(_READER_BYTES + COPIES * most_bytes)
    try:
        model = open_model(folder, format, name)
    except MemoryError:
        raise LimitError("the model unpacks to more memory than this server allows") from None
    weights = {name: weight.values for name, weight in model.graph.weights.items()}
    for tensor, values in weights.items():
        limits.check(values.size, most_elements, f"elements in {tensor!r} for this server")
    limits.check(
        sum(values.nbytes for values in weights.values()), most_bytes, "bytes of weights for this server"
    )
    limits.check(activation_elements(model.graph), most_elements, "activations in a pattern for this server")
    return encode_model(model).SerializeToString()


def activation_elements(graph: Graph) -> int:
    return sum(tensor.size for tensor in graph.tensors.values())


def _cap_memory(more: int) -> None:
    """Let this process allocate only so many more bytes. It needs Linux, and a lower cap stays."""
    with suppress(OSError, ValueError):
        most = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize() + more
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))
