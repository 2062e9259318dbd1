"""Whole TFLite files: their sites, faults against the same change in the file, and refusals."""

import numpy as np
import pytest

import faultsim
from faultsim.importers.loading import load_bytes
from tests.support.mutation import count_refusals, damaged
from tests.support.tflite_files import check_weight_flips, small_classifier


def load(data):
    return load_bytes(data, "tflite", name="case")


def test_sites_have_the_names_layouts_and_types_of_the_file():
    model = load(small_classifier("int8").to_bytes())
    assert {name: (site.shape, site.dtype) for name, site in model.sites.items()} == {
        "image": ((6, 5, 2), "int8"),
        "conv.w": ((4, 3, 3, 2), "int8"),
        "conv.w.bias": ((4,), "int32"),
        "conv": ((6, 5, 4), "int8"),
        "flat": ((120,), "int8"),
        "logits.w": ((3, 120), "int8"),
        "logits.w.bias": ((3,), "int32"),
        "logits": ((3,), "int8"),
        "softmax": ((3,), "int8"),
    }
    assert (model.classifier, model.scores, model.site("conv").channels) == (True, "logits", 4)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_weight_fault_is_that_bit_flipped_in_the_file(dtype):
    file = small_classifier(dtype)
    assert check_weight_flips(load(file.to_bytes()), file.values((20, 6, 5, 2)), per_weight=12) > 12


def tensor(file, name):
    return next(one for one in file.graph.tensors if one.name == name)


def custom(file):
    code = file.model.operatorCodes[1]
    code.builtinCode, code.deprecatedBuiltinCode, code.customCode = 32, 32, "Mine"


def dynamic_range(file):
    file.graph.operators[0].inputs[1] = file.constant(np.ones((4, 3, 3, 2), np.int8), (0.1, 0))


REFUSED = {
    "not supported: custom 'Mine'": ("int8", custom),
    "not supported: COS": ("float32", lambda f: f.operator("COS", f.graph.outputs, f.tensor((1, 3)))),
    "GELU at 'g': .* in int8": (
        "int8",
        lambda f: f.operator("GELU", f.graph.outputs, f.activation([3], name="g")),
    ),
    "int8 weights on float32 activations": ("float32", dynamic_range),
    "'image' is int16": ("int8", lambda f: setattr(tensor(f, "image"), "type", 7)),
    "batch size of 1": ("int8", lambda f: setattr(tensor(f, "image"), "shape", [8, 6, 5, 2])),
    "the file says": ("int8", lambda f: setattr(tensor(f, "conv"), "shape", [1, 5, 6, 4])),
    "has 72 bytes, and needs 36": ("int8", lambda f: setattr(tensor(f, "conv.w"), "shape", [2, 3, 3, 2])),
    "unusable scales": ("int8", lambda f: setattr(tensor(f, "conv").quantization, "scale", [0.0])),
    "too many elements": ("int8", lambda f: setattr(tensor(f, "image"), "shape", [1, 10**5, 10**5, 2])),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(message):
    dtype, edit = REFUSED[message]
    file = small_classifier(dtype)
    edit(file)
    with pytest.raises(faultsim.InputError, match=message):
        load(file.to_bytes())


def test_a_file_that_is_cut_short_is_refused():
    data = small_classifier("int8").to_bytes()
    cuts = range(0, len(data) - 16, 29)
    assert count_refusals(load, (data[:size] for size in cuts)) == len(cuts)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_damaged_file_runs_or_is_refused(dtype, count=200):
    def run(data):
        model = load(data)
        faultsim.Simulator(model, threads=1).good_responses(np.zeros((1, *model.input_shape)))

    assert 0 < count_refusals(run, damaged(small_classifier(dtype).to_bytes(), count)) < count


def test_a_misread_file_fails_the_check_against_litert(tmp_path, monkeypatch):
    path = tmp_path / "model.tflite"
    path.write_bytes(small_classifier("int8").to_bytes())
    faultsim.load_model(path)
    monkeypatch.setattr("faultsim.importers.tflite.layers.same_pads", lambda *_: (0, 0, 2, 2))
    with pytest.raises(faultsim.ModelError, match="failed its own check"):
        faultsim.load_model(path)
