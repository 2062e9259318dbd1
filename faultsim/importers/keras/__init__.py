"""Keras .h5, .keras and .json files, read with h5py alone. Nothing in them is ever run."""

from faultsim.graph import Graph
from faultsim.importers.keras.container import join, open_model
from faultsim.importers.keras.network import lower
from faultsim.importers.malformed import refusing


def read(data: bytes) -> Graph:
    with refusing("the Keras file"), open_model(data) as saved:
        return lower(saved)


def with_weights(architecture: bytes, weights: bytes) -> bytes:
    """One file for `read`, from an architecture in JSON and the file of its weights."""
    with refusing("the file of weights"):
        return join(architecture, weights)
