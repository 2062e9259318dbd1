"""ONNX files that score a token at each position, and models with a mask beside an image."""

import json
from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch

import atpg
import faultsim
from atpg.cli.main import main
from atpg.patterns.pattern_set import PatternSet
from atpg.patterns.tokenizing import text_port
from faultsim.loading import by_next_token
from tests.faultsim.importers.test_tokens import onnx_model
from tests.support.onnx_files import node

QUICK = "--effort 0.05 --proof-time 0.05 --max-patterns 2 --criteria none --no-compare"


def scorer(folder, *, reads_ahead):
    rng = np.random.default_rng(0)
    nodes = [
        node("Gather", "words input_ids", "vectors"),
        node("CumSum", "vectors one", "context", reverse=int(reads_ahead)),
        node("Tanh", "context", "act"),
        node("MatMul", "act head", "logits"),
    ]
    weights = {"words": rng.normal(size=(12, 6)).astype("f"), "head": rng.normal(size=(6, 12)).astype("f")}
    return onnx_model(folder, nodes, {"input_ids": ("int64", ["n", 5])}, weights | {"one": 1}, ("logits",))


def test_a_language_models_label_is_its_next_token(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert scorer(tmp_path, reads_ahead=False).output_shape == (5, 12)
    assert main(f"run m.onnx {QUICK} --out run".split()) == 0
    patterns = PatternSet.load("run")
    (logits,) = onnxruntime.InferenceSession("m.onnx").run(None, {"input_ids": patterns.inputs})
    np.testing.assert_array_equal(patterns.expected, logits[:, -1].argmax(axis=1))
    assert main(["verify", "run"]) == 0
    assert main(["export", "run", "--format", "bin", "--out", "files"]) == 0
    assert faultsim.load_model("files/model.onnx").output_shape == (12,)


@pytest.mark.parametrize(("reads_ahead", "flags"), [(True, []), (False, ["--output", "logits"])])
def test_other_scores_stay_whole(reads_ahead, flags, tmp_path, capsys):
    scorer(tmp_path, reads_ahead=reads_ahead)
    assert main(["inspect", str(tmp_path / "m.onnx"), "--json", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["outputs"][0]["shape"] == [5, 12]


def test_a_module_is_not_cut_and_a_campaign_says_so():
    module = torch.nn.Sequential(torch.nn.Embedding(12, 6), torch.nn.Linear(6, 12)).eval()
    tokens = torch.arange(10).reshape(2, 5)
    load = partial(faultsim.load_model, module, example_input=tokens)
    model = by_next_token(load)
    assert model.output_shape == (5, 12)
    printed = str(atpg.vulnerability(model, tokens.numpy(), margin=0.4))
    assert "This language model scores every position, so it has no label" in " ".join(printed.split())
    with pytest.raises(faultsim.InputError, match="Only ONNX files are cut"):
        load(output="next-token")


def masked_image(folder, name):
    rng = np.random.default_rng(0)
    nodes = [
        node("Cast", name, "shown", to=1),
        node("Gather", "places camera", "place"),
        node("Add", "pixels place", "placed"),
        node("Mul", "placed shown", "kept"),
        node("MatMul", "kept w", "sums"),
        node("Relu", "sums", "act"),
        node("MatMul", "act v"),
    ]
    weights = {
        key: rng.normal(size=(rows, 6)).astype("f") for key, rows in [("w", 6), ("v", 6), ("places", 4)]
    }
    inputs = {"pixels": ("float32", ["n", 6]), name: ("int64", ["n", 6]), "camera": ("int64", ["n"])}
    return onnx_model(folder, nodes, inputs, weights)


@pytest.mark.parametrize(
    ("name", "in_data", "expected"),
    [
        ("pixel_mask", None, [1] * 6),
        ("pixel_mask", [[1, 1, 0, 0, 0, 0], [1, 1, 1, 1, 1, 0]], [1, 1, 1, 1, 1, 0]),
        ("key_padding_mask", [[0, 0, 1, 1, 1, 1], [0, 0, 0, 0, 0, 1]], [0, 0, 0, 0, 0, 1]),
    ],
)
def test_a_mask_beside_an_image_stays_a_valid_one(name, in_data, expected, tmp_path):
    model = masked_image(tmp_path, name)
    assert text_port(model) is None
    data = in_data and {"pixels": np.eye(2, 6), name: np.array(in_data), "camera": np.array([0, 3])}
    made = atpg.run(model, data=data, effort=0.05, criteria=(), proof_time=0.05, compare=False)
    masks = model.split_inputs(made.patterns.inputs)[name].tolist()
    assert masks
    assert all(mask == expected for mask in masks)
