"""Keras .h5, .keras and .json files, read with h5py alone. Nothing in them is ever run."""

from typing import Any

import ml_dtypes  # noqa: F401 (it gives numpy the name "bfloat16", which lowering uses)

from faultsim.graph import Graph
from faultsim.graph.builder import require
from faultsim.importers import examples
from faultsim.importers.keras.container import join, open_model, pack, unpack
from faultsim.importers.keras.network import declared_ports, lower
from faultsim.importers.malformed import refusing


def read(data: bytes) -> Graph:
    with refusing("the Keras file"), open_model(data) as saved:
        return lower(saved)


def with_weights(architecture: bytes, weights: bytes) -> bytes:
    """One file for `read`, from an architecture in JSON and the file of its weights."""
    with refusing("the file of weights"):
        return join(architecture, weights)


def with_input_shapes(data: bytes, example: Any) -> bytes:
    """The file with the sizes that it leaves free taken from `example`. Any other stays as it is."""
    with refusing("the Keras file"):
        config, facts, weights = unpack(data)
        ports = declared_ports(config)
    if all(None not in port.shape for port in ports):
        return data
    names = [port.name for port in ports]
    shapes = examples.shapes(example, names)
    examples.require_one_each(shapes, names)
    for port, shape in zip(ports, shapes, strict=True):
        fits = len(shape) == len(port.shape) and all(
            a in (None, b) for a, b in zip(port.shape, shape, strict=True)
        )
        require(fits, f"the input {port.name!r} has the shape {port.shape}, not {shape}")
    return pack(config, facts | {"input_shapes": [[int(n) for n in shape] for shape in shapes]}, weights)
