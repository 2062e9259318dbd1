from pathlib import Path

import numpy as np
import pytest

from faultsim import Model, ModelError, Simulator
from faultsim.graph import archive
from tests.support.random_networks import float_network, integer_network

SAMPLES = Path(__file__).parents[1] / "fixtures" / "graph-v1"


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("network", [float_network, integer_network])
def test_a_graph_survives_its_archive(network, seed):
    model, _ = network(seed)
    assert archive.to_bytes(archive.from_bytes(model.source)) == model.source


@pytest.mark.parametrize("name", ["float", "integer"])
def test_the_samples_of_version_1_open_and_give_their_outputs(name):
    source = (SAMPLES / f"{name}.npz").read_bytes()
    model = Model.from_graph(archive.from_bytes(source), source=source, format="graph", name=name)
    with np.load(SAMPLES / "responses.npz") as saved:
        outputs = Simulator(model).outputs(saved[f"{name}_inputs"])
        np.testing.assert_allclose(outputs, saved[f"{name}_outputs"], atol=1e-5)


def test_a_truncated_archive_is_refused():
    with pytest.raises(ModelError, match="cannot read"):
        archive.from_bytes((SAMPLES / "float.npz").read_bytes()[:-100])
