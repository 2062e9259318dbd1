"""Keras .h5 and .keras files, read with h5py alone. Nothing in them is ever run."""

from faultsim.graph import Graph
from faultsim.importers.keras.container import open_model
from faultsim.importers.keras.network import lower
from faultsim.importers.malformed import refusing


def read(data: bytes) -> Graph:
    with refusing("the Keras file"), open_model(data) as saved:
        return lower(saved)
