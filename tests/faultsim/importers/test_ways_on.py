"""A model that is sound, but that we cannot read, is refused with what to do."""

import pytest
import torch

import faultsim
from tests.faultsim.importers.test_tokens import onnx_model
from tests.support.keras_files import keras2_file, layer, sequential
from tests.support.onnx_files import node

X = {"x": ("float32", ["n", 1, 4, 4])}
CACHE = {"past_key_values.0.key": ("float32", ["n", 2, "past", 4])}
SHRINK = node("Resize", "x   sizes", keep_aspect_ratio_policy="not_larger")


@pytest.mark.parametrize(
    ("step", "inputs", "way_on"),
    [
        (SHRINK, X, "must stretch to its sizes. Keep a tensor before that step"),
        (node("Softmax", "x", axis=0), X, "mixes patterns. Export the model to ONNX with a batch size of 1"),
        (node("IsNaN", "x"), X, "has the type bool: keep another"),
        (node("Relu", "x"), X | CACHE, "export the model without its cache"),
    ],
)
def test_onnx(step, inputs, way_on, tmp_path):
    with pytest.raises(faultsim.ModelError, match=way_on):
        onnx_model(tmp_path, [step], inputs, {"sizes": [1, 1, 2, 2]})


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    ("function", "way_on"),
    [
        (lambda x: x if x.sum() > 0 else -x, "use torch.where in place of a branch"),
        (lambda x: x[x > -9], "a mask as an index .* use torch.where"),
        (lambda x: x.topk(2).values, "topk. Give the part of the model before that step"),
        (lambda x: x.gather(1, x.max(1, keepdim=True).indices), "use argmax"),
    ],
)
def test_torch(function, way_on):
    with pytest.raises(faultsim.ModelError, match=way_on):
        faultsim.load_model(Function(function), example_input=(4,))


def test_keras(tmp_path):
    own = layer("Dense", "own", batch_input_shape=[None, 4]) | {"module": "my_layers"}
    (tmp_path / "m.h5").write_bytes(keras2_file(sequential(own), {"own": {}}))
    with pytest.raises(faultsim.ModelError, match=r"custom code.* or its export to ONNX or TFLite"):
        faultsim.load_model(tmp_path / "m.h5")
