"""Activations that are read at places that depend on the input, as in pooling by a text's last token."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn

import faultsim
from faultsim import FaultList, Simulator
from faultsim.runtimes import open_runtime
from tests.faultsim.importers.test_tokens import onnx_model
from tests.support.onnx_files import node, runtime_responses
from tests.support.tflite_files import RandomFile

TOKENS = np.array([[3, 8, 1, 0, 0], [8, 8, 2, 5, 4], [1, 2, 0, 0, 0]])


def last_place(tokens):
    return (tokens != 0).sum(1) - 1


def each(tokens):
    return torch.arange(tokens.shape[0])


POOLS = {
    "largest token": lambda x, tokens: x[each(tokens), tokens.to(torch.int).argmax(-1)],
    "last token": lambda x, tokens: x[each(tokens), last_place(tokens)],
    "from the end": lambda x, tokens: x[each(tokens), last_place(tokens) - 5],
    "gather": lambda x, tokens: x.gather(1, last_place(tokens)[:, None, None].expand(-1, 1, 4))[:, 0],
}


class Pooled(nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.words = nn.Embedding(9, 4)
        self.act = nn.Tanh()
        self.head = nn.Linear(4, 3)
        self.pool = POOLS[pool]

    def forward(self, tokens):
        return self.head(self.pool(self.act(self.words(tokens).cumsum(1)), tokens))


@pytest.mark.parametrize("pool", POOLS)
def test_a_fault_shows_only_in_the_token_that_is_read(pool):
    torch.manual_seed(0)
    module = Pooled(pool)
    model = faultsim.load_model(module, example_input=torch.tensor(TOKENS[:1]))
    assert model.classifier

    def spoil(_, inputs, output):
        output[:, 1, 2] = torch.inf

    module.act.register_forward_hook(spoil)
    with torch.no_grad():
        expected = module(torch.tensor(TOKENS)).numpy()
    assert 0 < np.isfinite(expected).all(axis=1).sum() < len(TOKENS)
    fault = FaultList.of(model, [[("act", [1, 2], "bit1", bit) for bit in range(23, 31)]])
    found = Simulator(model).outputs(TOKENS, fault=fault)
    np.testing.assert_array_equal(np.isfinite(found), np.isfinite(expected))
    np.testing.assert_allclose(found[np.isfinite(found)], expected[np.isfinite(expected)], atol=1e-5)


@pytest.mark.parametrize("pool", ["largest token", "last token", "gather"])
def test_an_export_with_a_free_batch_axis(pool, tmp_path):
    torch.manual_seed(0)
    module = Pooled(pool).eval()
    tokens = torch.tensor(TOKENS)
    with warnings.catch_warnings(action="ignore"):
        free = {"tokens": {0: "batch"}}
        torch.onnx.export(
            module, (tokens,), tmp_path / "m.onnx", dynamo=False, input_names=["tokens"], dynamic_axes=free
        )
    found = Simulator(faultsim.load_model(tmp_path / "m.onnx")).outputs(TOKENS)
    np.testing.assert_allclose(found, module(tokens).detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("reader", "places"),
    [
        (node("Gather", "x place", axis=1), [1]),
        (node("GatherND", "x place", batch_dims=1), ["n", 2, 1]),
        (node("GatherElements", "x place", axis=1), ["n", 2, 2]),
    ],
)
def test_a_place_that_is_an_input_has_a_range_and_gives_nan_outside_it(reader, places, tmp_path):
    model = onnx_model(tmp_path, [reader], {"x": ("float32", [places[0], 4, 3]), "place": ("int64", places)})
    assert model.inputs[1].levels == 4
    patterns = {"x": np.ones((1, 4, 3)), "place": np.ones((1, *places[1:]))}
    fault = FaultList.of(model, [("place", [None] * (len(places) - 1), "flip", 2)])
    assert np.isnan(Simulator(model).outputs(patterns, fault=fault)).all()


def test_reading_one_pattern_at_the_places_of_another_is_refused(tmp_path):
    inputs = {"x": ("float32", ["n", 4]), "place": ("int64", ["n"])}
    with pytest.raises(faultsim.InputError, match="mixes patterns"):
        onnx_model(tmp_path, [node("Gather", "x place", axis=1)], inputs)


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_sequences_of_several_lengths(kind, gates, tmp_path):
    rng = np.random.default_rng(0)
    layer = node(kind, "steps W R  lengths state", "all", hidden_size=2, direction="bidirectional")
    layer.output.append("last")
    nodes = [node("Transpose", "x", "steps", perm=[1, 0, 2]), layer]
    weights = {name: rng.normal(size=(2, 2 * gates, 2)).astype("f") for name in "WR"}
    inputs = {"x": ("float32", [1, 3, 2]), "lengths": ("int32", [1]), "state": ("float32", [2, 1, 2])}
    model = onnx_model(tmp_path, nodes, inputs, weights, ("all", "last"))
    assert model.inputs[1].levels == 4
    given = {"x": rng.normal(size=(4, 3, 2)), "lengths": np.arange(4), "state": rng.normal(size=(4, 2, 2))}
    patterns = model.check_patterns(given)
    found = Simulator(model).good_responses(patterns)
    np.testing.assert_allclose(found, runtime_responses(model.source, model, patterns), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_tflite_gather_of_an_activation(dtype, tmp_path):
    file = RandomFile(dtype)
    x = file.input((1, 5, 4), dtype, (0.05, 3) if dtype == "int8" else None, name="x")
    place = file.input((1,), "int32", name="place")
    file.operator("GATHER", [x, place], file.activation((4,), (0.05, 3)), "Gather", axis=1, batchDims=1)
    (tmp_path / "m.tflite").write_bytes(file.to_bytes())
    model = faultsim.load_model(tmp_path / "m.tflite")
    patterns = model.check_patterns({"x": np.arange(40).reshape(2, 5, 4) - 9, "place": np.array([4, 1])})
    (expected,) = (
        open_runtime("litert", model.source).run(list(model.split_inputs(patterns).values())).values()
    )
    np.testing.assert_array_equal(Simulator(model).good_responses(patterns), expected)


def test_the_argmax_of_a_module_is_its_label():
    class Labelled(nn.Linear):
        def forward(self, x):
            return super().forward(x).argmax(1)

    model = faultsim.load_model(Labelled(4, 3), example_input=(4,))
    assert (model.puts_out_label, model.score_count) == (True, 3)
