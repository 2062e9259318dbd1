"""TFLite files. Integer operators follow the kernels of the runtime that the device uses."""

import numpy as np
import tflite

from faultsim.graph import Graph
from faultsim.importers import outputs
from faultsim.importers.malformed import refusing
from faultsim.importers.tflite.flatbuffer import parse
from faultsim.importers.tflite.network import STATEFUL, lower


def read(data: bytes, runtime: str) -> tuple[Graph, bool]:
    """The graph as `runtime` computes it, and whether that is so bit for bit."""
    with refusing("the TFLite file"):
        return lower(parse(data), runtime)


def keeps_state(data: bytes) -> bool:
    """Whether a runtime carries something over from one call to the next. We start each pattern afresh."""
    return any(operator.kind in STATEFUL for graph in parse(data) for operator in graph.operators)


def with_one_output(data: bytes, output: str | int) -> bytes:
    """The file with one of its outputs. It stays a TFLite file, so that every runtime still runs it."""
    with refusing("the TFLite file"):
        position = outputs.position([tensor.name for tensor in parse(data)[0].outputs], output)
        edited = bytearray(data)
        table = tflite.Model.GetRootAs(edited).Subgraphs(0)._tab
        vector = np.frombuffer(edited, "<i4", position + 2, table.Vector(table.Offset(8)) - 4)
        vector[:2] = 1, vector[1 + position]  # its length, and its first entry
        return bytes(edited)
