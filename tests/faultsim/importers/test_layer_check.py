"""A deep quantised network is checked against its runtime one layer at a time."""

from dataclasses import replace

import numpy as np
import pytest

import faultsim
from faultsim.loading import load_bytes, self_check
from faultsim.loading.layer_check import first_difference
from faultsim.runtimes import OnnxRuntime, open_runtime
from tests.support.onnx_files import node, onnx_file
from tests.support.tflite_files import small_classifier


def sensitive_network():
    """Half of the sums lie on a tie, which floats break at random, and each layer doubles a difference."""
    rng = np.random.default_rng(0)
    constants = {"step": 0.01, "half": 0.5, "zero": np.int8(0)}
    nodes = [node("QuantizeLinear", "x step zero", "q0")]
    for n in range(16):
        constants[f"w{n}"] = rng.integers(-1, 2, (48, 48)).astype(np.int8)
        nodes += [
            node("DequantizeLinear", f"q{n} step zero", f"a{n}"),
            node("DequantizeLinear", f"w{n} half zero", f"b{n}"),
            node("MatMul", f"a{n} b{n}", f"c{n}"),
            node("QuantizeLinear", f"c{n} step zero", f"q{n + 1}"),
        ]
    return onnx_file([*nodes, node("DequantizeLinear", "q16 step zero")], ["N", 48], constants)


def misread(model, name):
    weight = model.graph.weights[name]
    weights = {**model.graph.weights, name: replace(weight, values=weight.values[::-1].copy())}
    return replace(model, graph=replace(model.graph, weights=weights))


def test_rounding_alone_does_not_refuse_a_deep_network(tmp_path):
    (tmp_path / "net.onnx").write_bytes(sensitive_network())
    model = faultsim.load_model(tmp_path / "net.onnx")
    assert model.import_check == "ONNX Runtime"
    runtime = OnnxRuntime(model.source, optimize=False)
    with pytest.raises(faultsim.ModelError, match="its outputs differ"):
        self_check.check(model, lambda inputs: list(runtime.run(inputs).values()), runtime.name)


def test_a_misread_layer_is_named():
    model = load_bytes(sensitive_network(), "onnx", name="net")
    with pytest.raises(faultsim.ModelError, match="the values of 'q8' differ from those of ONNX Runtime"):
        self_check.check_file(misread(model, "w7"))


def test_the_layers_of_a_tflite_file_are_compared_in_its_own_layout():
    model = load_bytes(small_classifier("int8").to_bytes(), "tflite", name="net")
    patterns = np.random.default_rng(0).integers(-128, 128, (4, *model.input_shape)).astype(np.int8)
    (outputs,) = open_runtime("litert", model.source).run([patterns]).values()

    def differing(model):
        return first_difference(model, patterns, outputs, lambda source: open_runtime("litert", source))

    assert differing(model) is None
    assert differing(misread(model, "logits.w")).tensor == "logits"


def test_a_misread_layer_is_caught_though_it_hardly_moves_the_outputs():
    rng = np.random.default_rng(0)
    constants = {"step": 0.05, "small": 0.002, "zero": np.int8(0), "offset": 40.0}
    constants["w"] = rng.integers(-127, 128, (16, 16)).astype(np.int8)
    nodes = [
        node("QuantizeLinear", "x step zero", "q0"),
        node("DequantizeLinear", "q0 step zero", "a"),
        node("DequantizeLinear", "w small zero", "b"),
        node("MatMul", "a b", "c"),
        node("QuantizeLinear", "c step zero", "q1"),
        node("DequantizeLinear", "q1 step zero", "d"),
        node("Add", "d offset"),
    ]
    model = load_bytes(onnx_file(nodes, ["N", 16], constants), "onnx", name="net")
    self_check.check_file(model)
    with pytest.raises(faultsim.ModelError, match="the values of 'q1' differ"):
        self_check.check_file(misread(model, "w"))


def test_two_steps_do_not_hide_a_misread_layer_of_two_bits():
    rng = np.random.default_rng(0)
    constants = {"step": 0.5, "zero": np.int8(0), "low": np.int8(-1), "high": np.int8(1)}
    constants["w"] = rng.integers(-3, 4, (16, 16)).astype(np.int8)
    nodes = [
        node("DequantizeLinear", "w step zero", "b"),
        node("MatMul", "x b", "c"),
        node("QuantizeLinear", "c step zero", "wide"),
        node("Clip", "wide low high", "narrow"),
        node("DequantizeLinear", "narrow step zero"),
    ]
    model = load_bytes(onnx_file(nodes, ["N", 16], constants), "onnx", name="net")
    self_check.check_file(model)
    with pytest.raises(faultsim.ModelError, match="failed its own check"):
        self_check.check_file(misread(model, "w"))
