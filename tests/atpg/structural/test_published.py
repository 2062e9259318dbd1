"""DNNCov's own networks. benchmarks/coverage.py checks LeNet-5's counts too."""

import numpy as np
import pytest

import faultsim
from atpg import structural
from atpg.structural.network import Network


def simulator_of(reference, name):
    return faultsim.Simulator(faultsim.load_model(reference / "models" / name))


def covered(result):
    return [row["covered"] for row in result.summary().values()]


@pytest.mark.parametrize(
    ("name", "neurons", "pairs"),
    [
        ("dnncov/lenet1.h5", 42, 208),
        ("dnncov/lenet5.h5", 258, 12_388),
        ("bench/lenet5.onnx", 258, 12_388),
        ("dnncov/resnet20.h5", 1194, 120_064),
        ("dnncov/KJ_TaxiNet.nnet", 34, 192),
    ],
)
def test_sizes(reference, name, neurons, pairs):
    network = Network.of(faultsim.load_model(reference / "models" / name), "dnncov")
    assert (network.neurons, network.neuron_pairs) == (neurons, pairs)


def test_lenet1_gives_the_published_table(reference):
    simulator = simulator_of(reference, "dnncov/lenet1.h5")
    with np.load(reference / "data" / "mnist.npz") as data:
        train, test = (data[key].astype(np.float32) / 255 for key in ("x_train", "x_test"))
    criteria = "kmnc:10,kmnc:1000,tknc:10,tknc:1000,nbc,snac,nc:0,nc:0.25,nc:0.5,nc:0.75"
    result = structural.measure(simulator, test, criteria=criteria, train=train, convention="dnncov")
    # Of 420,000 values, one lies within float32 rounding of the edge between two of the 1,000 sections.
    assert covered(result) == [399, pytest.approx(25_296, abs=1), 372, 420, 8, 4, 42, 26, 13, 10]
    layers = [layer.tensor for layer in result.network.counted]
    by_the_text = structural.measure(
        simulator, test, criteria="nbc,snac", profile=result.profile, layers=layers
    )
    assert [round(100 * row["coverage"], 2) for row in by_the_text.summary().values()] == [8.33, 7.14]
    result = structural.measure(simulator, test, criteria="mcdc", train=train[:10_000], convention="dnncov")
    assert [round(100 * row["coverage"], 2) for row in result.summary().values()] == [5.77, 63.46, 23.08, 100]


def test_one_network_in_three_files_has_the_same_neurons(reference):
    with np.load(reference / "data" / "cifar10.npz") as data:
        pixels = data["x_test"][:16].astype(np.float32)
    files = {"mlperf_resnet8.h5": 0, "mlperf_resnet8_float.tflite": 0, "mlperf_resnet8_int8.tflite": 128}
    keras, lite, int8 = (
        structural.measure(simulator_of(reference, f"wild/{name}"), pixels - shift, criteria="nc:0,tknc:3,ss")
        for name, shift in files.items()
    )
    assert covered(keras) == covered(lite)
    assert covered(int8)[:2] == pytest.approx(covered(keras)[:2], rel=0.1)
    assert [row["total"] for row in int8.summary().values()] == [240, 240, 11_008]
