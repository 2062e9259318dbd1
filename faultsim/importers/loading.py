"""Opens a model: picks the importer for its format, and wraps the graph as a `Model`."""

import importlib
import os
from pathlib import Path
from typing import Any

from faultsim import limits
from faultsim.errors import ModelError
from faultsim.model import Model

# Each format's module and its function from bytes to a graph. They are imported only when needed.
READERS = {
    "onnx": ("faultsim.importers.onnx", "read"),
    "tflite": ("faultsim.importers.tflite", "read"),
    "keras": ("faultsim.importers.keras", "read"),
    "nnet": ("faultsim.importers.nnet", "read"),
    "graph": ("faultsim.graph.archive", "from_bytes"),
}
# The first suffix of a format is the one that we write.
SUFFIXES = {
    ".onnx": "onnx",
    ".tflite": "tflite",
    ".h5": "keras",
    ".hdf5": "keras",
    ".keras": "keras",
    ".nnet": "nnet",
    ".graph": "graph",
}


def load_model(
    source: Any, *, example_input: Any = None, weights: Any = None, output: str | int | None = None
) -> Model:
    """Load a model file."""
    path = Path(os.fspath(source))
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    return load_bytes(data, SUFFIXES.get(path.suffix.lower(), "onnx"), name=path.stem)


def load_bytes(data: bytes, format: str, *, name: str) -> Model:
    """Load a model from the bytes of its file. Nothing is run or unpickled, and no other file is opened."""
    if format not in READERS:
        raise ModelError(f"unknown model format {format!r}: the formats are {', '.join(READERS)}")
    limits.check(len(data), limits.MODEL_BYTES, "bytes in the model")
    module, function = READERS[format]
    graph = getattr(importlib.import_module(module), function)(data)
    return Model.from_graph(graph, source=data, format=format, name=name)


def suffix_of(format: str) -> str:
    """The suffix, such as ".onnx", under which `load_model` opens a `Model.source` of this format."""
    return next(suffix for suffix, known in SUFFIXES.items() if known == format)
