"""The engine for large networks, made to run small ones. Plain forward passes are its check."""

import numpy as np
import pytest
import torch
from torch import nn

import faultsim
from faultsim import DetectionMatrix, Exact, Output, Simulator
from faultsim.engines import choice
from faultsim.engines.tensor.resuming import keeping, layers, network
from faultsim.loading import load_bytes
from tests.support.onnx_files import node, onnx_file
from tests.support.random_networks import float_network, integer_network, random_faults
from tests.support.transformers import TextClassifier, tokens


@pytest.fixture(autouse=True)
def _every_network_is_large(monkeypatch):
    monkeypatch.setattr(choice, "_FLOAT_ELEMENTS", 0)
    monkeypatch.setattr(choice, "_QUANTISED_ELEMENTS", 0)


def assert_like_plain_passes(model, patterns, faults):
    ours = Simulator(model, threads=1).responses(patterns, faults)
    theirs = Simulator(model, threads=1, device="cpu").responses(patterns, faults)
    steady = np.isfinite(theirs).all(axis=-1)
    np.testing.assert_array_equal(np.isfinite(ours).all(axis=-1), steady)
    scale = 1 + np.abs(theirs[steady]).max(axis=-1, keepdims=True)
    assert (np.abs(ours[steady] - theirs[steady]) <= 1e-3 * scale).all()


@pytest.mark.parametrize("seed", range(40))
def test_faulty_outputs_equal_plain_forward_passes(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(layers, "_PACKED_ELEMENTS", 0)
    if seed % 3:
        monkeypatch.setattr(keeping, "_ALL_KEPT_ELEMENTS", 0)
    model, patterns = float_network(seed)
    assert_like_plain_passes(model, patterns[:2], random_faults(model, seed, 30))


@pytest.mark.parametrize("seed", range(4))
def test_integer_networks_agree_bit_for_bit(seed):
    model, patterns = integer_network(seed)
    faults = random_faults(model, seed, 40)
    ours, theirs = (Simulator(model, threads=2, device=device) for device in (None, "cpu"))
    np.testing.assert_array_equal(
        ours.responses(patterns[:3], faults), theirs.responses(patterns[:3], faults)
    )
    assert ours.detect(patterns[:3], faults, observe=Exact()) == theirs.detect(
        patterns[:3], faults, observe=Exact()
    )


@pytest.mark.parametrize("all_kept", [True, False])
def test_faults_in_a_transformer_of_which_one_token_is_read(all_kept, monkeypatch):
    monkeypatch.setattr(layers, "_PACKED_ELEMENTS", 0)
    monkeypatch.setattr(keeping, "_ALL_KEPT_ELEMENTS", 2**25 if all_kept else 0)
    torch.manual_seed(0)
    model = faultsim.load_model(TextClassifier(), example_input=tokens(1))
    assert network.Network(model.graph).observed
    assert_like_plain_passes(model, tokens(2), random_faults(model, 0, 300))


@pytest.mark.parametrize("seed", range(4))
def test_no_result_depends_on_threads_shards_or_neighbours(seed, monkeypatch):
    monkeypatch.setattr(layers, "_PACKED_ELEMENTS", 0)
    model, patterns = float_network(seed)
    patterns = patterns[:9]
    faults = random_faults(model, seed, 20, wild=True)
    observe = Output(guard=0)
    one = Simulator(model, threads=1)
    many = Simulator(model, threads=3)
    whole = one.detect(patterns, faults, observe=observe)
    shards = [many.detect(patterns, faults[start : start + 7], observe=observe) for start in range(0, 20, 7)]
    assert DetectionMatrix.join_faults(shards) == whole
    assert many.detect(patterns, faults, observe=observe, drop=2) == whole.keep_first(2)
    paired = many.responses(patterns, faults[:9], paired=True)
    np.testing.assert_array_equal(paired, one.responses(patterns, faults[:9])[range(9), range(9)])
    some = [8, 3]
    np.testing.assert_array_equal(
        many.responses(patterns[some], faults), one.responses(patterns, faults)[:, some]
    )


def test_an_exception_from_the_progress_stops_the_threads():
    model, patterns = float_network(0)

    def interrupt(done, total):
        raise KeyboardInterrupt

    threads = torch.get_num_threads()
    with pytest.raises(KeyboardInterrupt):
        Simulator(model, threads=2).detect(patterns, random_faults(model, 0, 40), progress=interrupt)
    assert torch.get_num_threads() == threads


def test_nan_is_replaced_after_the_fault_has_spread():
    nodes = [node("MatMul", "x w", "sums"), node("Log", "sums", "logs"), node("IsNaN", "logs", "bad")]
    nodes.append(node("Where", "bad fill logs"))
    model = load_bytes(onnx_file(nodes, [1, 3], {"w": np.eye(3), "fill": 7.0}), "onnx", name="logs")
    assert len(network.Network(model.graph).stretches[-1].numbers) == 8
    fault = faultsim.FaultList.of(model, [[("x", [0], "stuck", -1), ("x", [1], "stuck", 0)]])
    np.testing.assert_allclose(
        Simulator(model).outputs([[2, 3, np.e]], fault=fault), [[7, -np.inf, 1]], rtol=1e-6
    )


@pytest.mark.parametrize("preset", ["stuck-at", "weight-bits"])
@pytest.mark.parametrize("groups", [1, 4])
def test_one_channel_or_one_weight_of_wide_layers(preset, groups):
    torch.manual_seed(0)
    wide = [nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, (3, 2), (1, 2), (2, 0), 2, groups)]
    wide += [nn.ReLU(), nn.Conv2d(32, 8, 1), nn.Flatten(2), nn.LazyLinear(128), nn.GELU(), nn.Linear(128, 40)]
    module = nn.Sequential(*wide, nn.GELU("tanh"))
    x = torch.randn(2, 3, 9, 12)
    module(x)
    model = faultsim.load_model(module.eval(), example_input=x[:1])
    assert_like_plain_passes(model, x.numpy(), faultsim.make_faults(model, preset, sample=200))


def test_infinity_passes_a_gelu_that_is_joined_to_its_product(monkeypatch):
    monkeypatch.setattr(layers, "_PACKED_ELEMENTS", 0)
    module = nn.Sequential(nn.Tanh(), nn.ReLU(), nn.Linear(2, 2), nn.GELU(), nn.Sigmoid())
    nn.init.ones_(module[2].weight)
    model = faultsim.load_model(module, example_input=torch.zeros(1, 2))
    fault = faultsim.FaultList.of(model, [("0", [None], "stuck", 3e38)])
    assert Simulator(model).outputs([[0, 0]], fault=fault).tolist() == [[1, 1]]


def test_the_scores_of_a_long_attention_are_computed_again(monkeypatch):
    monkeypatch.setattr(keeping, "_ALL_KEPT_ELEMENTS", 0)
    nodes = [node("Transpose", "x", "keys", perm=[0, 2, 1]), node("MatMul", "x keys", "scores")]
    nodes += [node("Softmax", "scores", "shares"), node("MatMul", "shares x")]
    model = load_bytes(onnx_file(nodes, [1, 16, 2], {}), "onnx", name="attention")
    assert "scores" not in keeping.kept_tensors(model.graph)
    patterns = np.random.default_rng(0).random((2, 16, 2), np.float32)
    assert_like_plain_passes(model, patterns, random_faults(model, 0, 30))


SPELLED_GELUS = {
    "erf": lambda x: x * (torch.erf(x / 2**0.5) + 1) * 0.5,
    "tanh": lambda x: 0.5 * x * (1 + torch.tanh(0.7978845608028654 * (x + 0.044715 * x**3))),
    "nearly": lambda x: x * (torch.erf(x / 1.4143) + 1) * 0.5,
}


@pytest.mark.parametrize("form", SPELLED_GELUS)
def test_a_spelled_gelu_joins_its_product_and_keeps_its_inner_sites(form, monkeypatch):
    monkeypatch.setattr(layers, "_PACKED_ELEMENTS", 1)

    class Gelu(nn.Module):
        def forward(self, x):
            return SPELLED_GELUS[form](x)

    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(6, 9), Gelu(), nn.Linear(9, 8), Gelu(), nn.Linear(8, 8), nn.Linear(8, 3))
    patterns = np.float32(np.random.default_rng(0).normal(size=(2, 5, 6)))
    model = faultsim.load_model(module.eval(), example_input=patterns[:1])
    stretches = network.Network(model.graph).stretches
    assert (len(stretches) == 1) == (form != "nearly")
    assert_like_plain_passes(model, patterns, random_faults(model, 0, 150))
