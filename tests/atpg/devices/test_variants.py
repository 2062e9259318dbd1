"""One runtime computes in several ways: by the processor, and by its release. A set must pass on them all."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from onnx import helper

import atpg
import faultsim
from atpg.cli.main import main
from atpg.devices.runtimes import stand_ins
from atpg.flow.runtime_choice import scarcity_warnings
from atpg.generators.base import budget
from atpg.patterns.conditions import Conditions
from atpg.patterns.record import Check
from faultsim.hardware.dataflows import WEIGHT_STATIONARY
from faultsim.hardware.description import Hardware
from faultsim.loading import load_bytes
from faultsim.runtimes import OnnxRuntime, onnx
from tests.support import devices
from tests.support.onnx_files import node, onnx_file
from tests.support.tflite_files import TfliteFile

GRADING = {"criteria": (), "compare": False, "proof_time": 0}
RNG = np.random.default_rng(0)
WEIGHTS = RNG.integers(-127, 128, (4, 12), np.int8)
STEPS = {"one": np.float32(1), "step": np.float32(512), "middle": np.uint8(128), "none": np.int8(0)}


def saturated_sums(terms, weights):
    """For [..., term] and [output, term]: neighbours are added in 16 bits, as `vpmaddubsw` does."""
    products = terms[..., None, :].astype(int) * weights
    products = np.pad(products, [(0, 0)] * (products.ndim - 1) + [(0, weights.shape[1] % 2)])
    return (products[..., 0::2] + products[..., 1::2]).clip(-(2**15), 2**15 - 1).sum(axis=-1)


def stored(sums):
    return (np.rint(sums / 512) + 128).clip(0, 255)


def dense_file():
    """In the QDQ form, which a default session fuses."""
    nodes = [
        node("DequantizeLinear", "x one low", "real"),
        node("DequantizeLinear", "w one none", "kernel"),
        node("Gemm", "real kernel", "sums", transB=1),
        node("QuantizeLinear", "sums step middle"),
    ]
    return onnx_file(nodes, ["N", 12], STEPS | {"w": WEIGHTS, "low": np.uint8(0)}, dtype=np.uint8)


def outputs(runtime, inputs):
    return next(iter(runtime.run([inputs]).values()))


def test_a_fused_dense_layer_is_given_with_both_kinds_of_sum():
    inputs = RNG.integers(0, 256, (40, 12), np.uint8)
    runtime = OnnxRuntime(dense_file())
    assert np.array_equal(outputs(runtime, inputs), stored(inputs.astype(int) @ WEIGHTS.T))
    assert np.array_equal(outputs(runtime.saturating(), inputs), stored(saturated_sums(inputs, WEIGHTS)))
    assert not np.array_equal(outputs(runtime, inputs), outputs(runtime.saturating(), inputs))
    assert OnnxRuntime(dense_file(), optimize=False).saturating() is None


def test_a_convolution_pairs_its_channels_and_pads_with_the_zero_point():
    kernel = RNG.integers(-127, 128, (4, 3, 3), np.int8)
    nodes = [node("QLinearConv", "x one high w one none step middle", pads=[1, 1], group=2)]
    source = onnx_file(nodes, ["N", 6, 5], STEPS | {"w": kernel, "high": np.uint8(200)}, dtype=np.uint8)
    inputs = RNG.integers(100, 256, (8, 6, 5), np.uint8)
    padded = np.pad(inputs, [(0, 0), (0, 0), (1, 1)], constant_values=200)
    wanted = np.zeros((8, 4, 5))
    for channel, position in np.ndindex(4, 5):
        window = padded[:, channel // 2 * 3 :][:, :3, position : position + 3]
        sums = saturated_sums(window.swapaxes(1, 2).reshape(8, 9), kernel[channel].T.reshape(1, 9))
        wanted[:, channel, position] = stored(sums[:, 0] - 200 * kernel[channel].sum())
    assert np.array_equal(outputs(OnnxRuntime(source).saturating(), inputs), wanted.reshape(8, -1))


def test_exact_sums_on_a_processor_that_saturates_come_from_unsigned_weights(monkeypatch):
    monkeypatch.setattr(onnx, "processor_saturates", lambda: True)
    inputs = RNG.integers(0, 256, (8, 12), np.uint8)
    assert np.array_equal(outputs(OnnxRuntime(dense_file()), inputs), stored(inputs.astype(int) @ WEIGHTS.T))


@pytest.mark.parametrize("observe", [faultsim.Label(), faultsim.Output(), faultsim.Exact()])
def test_a_set_for_onnx_runtime_passes_where_sums_saturate(observe):
    model = load_bytes(dense_file(), "onnx", name="dense")
    result = atpg.run(model, observe=observe, method="random", count=64, compaction="none", **GRADING)
    patterns = result.patterns
    found = stored(saturated_sums(patterns.inputs, WEIGHTS))
    assert patterns.runtimes == ("onnxruntime",) and len(patterns) > 5 and not result.summary["warnings"]
    if isinstance(observe, faultsim.Label):
        assert np.array_equal(found.argmax(axis=1), patterns.expected)
    else:
        assert np.abs(found - patterns.expected).max() <= patterns.tolerance


@pytest.mark.parametrize("observe", [faultsim.Output(), faultsim.Output(guard=2), faultsim.Exact()])
def test_the_user_hears_what_saturation_costs(observe):
    model = load_bytes(dense_file(), "onnx", name="dense")
    options = {"input_range": (240, 255), "method": "random", "count": 8, **GRADING}
    warnings = atpg.run(model, observe=observe, **options).summary["warnings"]
    assert any("saturate on most inputs" in one and "reduce_range" in one for one in warnings)


def test_a_large_network_hears_of_it_from_few_probes(monkeypatch):
    monkeypatch.setattr(budget, "_LARGE", 0)
    simulator = devices.simulator_of(dense_file())
    conditions = Conditions(faultsim.Exact(), atpg.InputSpace(240, 255, 16))
    runner = stand_ins(simulator.model, ["onnxruntime"])[0][0]
    saturating = runner.variants[0]
    tried = []
    counting = replace(saturating, respond=lambda x: tried.append(len(x)) or saturating.respond(x))
    assert scarcity_warnings(simulator, conditions, None, 0, [replace(runner, variants=(counting,))])
    assert tried == [8]


def test_verify_finds_a_pattern_that_saturates():
    simulator = devices.simulator_of(dense_file())
    inputs = np.uint8([[1] * 12, [255] * 12])
    found = atpg.verify(simulator, atpg.PatternSet.from_inputs(simulator, inputs, observe=faultsim.Exact()))
    assert list(found.false_fails) == [1] and "on x86 without VNNI" in found.false_fails[1]


def test_an_earlier_releases_pass_does_not_export_a_pattern_that_saturates(tmp_path):
    simulator = devices.simulator_of(dense_file())
    inputs = np.uint8([[1] * 12, [255] * 12])
    made = atpg.PatternSet.from_inputs(simulator, inputs, observe=faultsim.Exact())
    passed = Check("onnxruntime", "ONNX Runtime")
    patterns = replace(made, runtimes=("onnxruntime",), verification=(passed,))
    with pytest.raises(faultsim.InputError, match="1 false fail on ONNX Runtime"):
        atpg.export(simulator, patterns, tmp_path, format="c")
    assert atpg.export(simulator, patterns[:1], tmp_path, format="c")["patterns"] == 1


def test_an_accelerators_set_avoids_saturation_only_for_a_stated_runtime():
    nodes = [
        node("QuantizeLinear", "x one low", "bytes"),
        node("DequantizeLinear", "bytes one low", "real"),
        node("DequantizeLinear", "w one none", "kernel"),
        node("Gemm", "real kernel", "sums", transB=1),
        node("QuantizeLinear", "sums step none", "steps"),
        node("DequantizeLinear", "steps step none"),
    ]
    source = onnx_file(nodes, ["N", 12], STEPS | {"w": WEIGHTS, "low": np.int8(-128)})
    options = {"method": "random", "count": 32, "compaction": "none", **GRADING}

    def made(runtime):
        hardware = Hardware(2, 2, WEIGHT_STATIONARY)
        model = load_bytes(source, "onnx", name="dense", runtime=runtime, hardware=hardware)
        result = atpg.run(model, observe=faultsim.Exact(), input_range=(0, 255), input_levels=256, **options)
        patterns = result.patterns
        found = atpg.verify(faultsim.Simulator(model), patterns)
        assert len(patterns) and found.passed
        assert str(found.checks[0]).endswith("where its sums do not saturate") == (runtime is None)
        saturated = 512 * (stored(saturated_sums(patterns.inputs, WEIGHTS)) - 128)
        return patterns.runtimes, np.array_equal(saturated, patterns.expected)

    assert made("onnxruntime") == (("onnxruntime",), True)
    assert made(None) == ((), False)


def test_a_set_claims_no_runtime_whose_saturation_cannot_be_tried(monkeypatch):
    monkeypatch.setattr(onnx, "processor_saturates", lambda: False)
    gates = RNG.integers(-127, 128, (1, 4, 16), np.int8)
    inputs = ["x", "w", "r", "", "", "", "", "", "scale", "zero", "scale", "zero"]
    nodes = [helper.make_node("DynamicQuantizeLSTM", inputs, ["y"], domain="com.microsoft", hidden_size=4)]
    constants = {"w": gates, "r": gates[:, ::-1], "scale": np.float32([0.01]), "zero": np.int8([0])}
    model = load_bytes(onnx_file(nodes, [2, "N", 4], constants), "onnx", name="lstm")
    faults = faultsim.make_faults(model, "weight-bits", sample=8)
    summary = atpg.run(model, faults=faults, method="random", count=4, **GRADING).summary
    assert summary["runtimes"] == []
    assert any("DynamicQuantizeLSTM can saturate" in warning for warning in summary["warnings"])


def test_the_reference_set_that_a_default_session_fails_is_found_out(reference):
    case = reference / "cases" / "onnx-default-session-false-fails"
    simulator = faultsim.Simulator(faultsim.load_model(case / "model.onnx"))
    patterns = atpg.PatternSet.from_inputs(simulator, np.load(case / "right.npz")["inputs"])
    assert len(atpg.verify(simulator, patterns).false_fails) == 1


def test_telemetry_is_off_before_the_library_starts():
    program = (
        "import os, sys\n"
        "from faultsim.runtimes.onnx import library\n"
        "seen = []\n"
        "def watch(event, args):\n"
        "    if event == 'import' and args[0].startswith('onnxruntime'):\n"
        "        seen.append(os.environ.get('ORT_DISABLE_TELEMETRY'))\n"
        "sys.addaudithook(watch)\n"
        "library()\n"
        "assert set(seen) == {'1'}, seen\n"
    )
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


# With these scales, the product in float32 is just the output's scale over 2, and in float64 it is more.
# Half of a negative odd number is then rounded up by the one, and down by the other.
FIRST = np.float32(0.1)
SECOND = np.float32(0.3)


def halving_file():
    file = TfliteFile()
    x = file.input((1, 2), "int8", (float(FIRST), 0), "x")
    weights = file.constant(np.int8([[1, 0], [0, 1]]), (float(SECOND), 0), "w")
    output = file.tensor((1, 2), "int8", (float(FIRST * SECOND * 2), 0), "y")
    file.operator("FULLY_CONNECTED", [x, weights], output, "FullyConnected")
    return file.to_bytes()


def test_the_earlier_tflite_micro_rounds_the_product_of_the_scales():
    inputs = np.int8([[-1, 2], [4, -5]])
    found = {
        name: faultsim.Simulator(load_bytes(halving_file(), "tflite", name="", runtime=name)).outputs(inputs)
        for name in ("tflite-micro", "tflite-micro-earlier")
    }
    assert found["tflite-micro-earlier"].tolist() == [[0, 1], [2, -2]]
    assert found["tflite-micro"].tolist() == [[-1, 1], [2, -3]]


@pytest.mark.parametrize("observe", [faultsim.Exact(), faultsim.Output(guard=0), faultsim.Label(guard=1)])
def test_a_set_for_tflite_micro_passes_on_both_releases(observe):
    model = load_bytes(halving_file(), "tflite", name="halving", runtime="tflite-micro")
    inputs = np.int8([[2, 8], [-1, 0], [8, 4]])
    kept = atpg.compact(model, inputs, observe=observe, compaction="none", **GRADING).patterns
    assert kept.inputs.tolist() == [[2, 8], [8, 4]]
    graded = atpg.grade(model, inputs, observe=observe, **GRADING)
    assert graded.summary["false_fails"] == {"TFLite Micro": [1]}
    assert "up to August 2026" in graded.patterns.verification[0].false_fails[1]


def test_both_releases_are_tried_for_a_model_that_only_the_server_holds(server, client, tmp_path):
    name = client.models.upload(load_bytes(halving_file(), "tflite", name="halving")).id
    np.save(tmp_path / "x.npy", np.int8([[2, 8], [-1, 0]]))
    words = ["compact", name, "--patterns", tmp_path / "x.npy", "--runtime", "tflite-micro"]
    words += ["--observe", "exact", "--compaction", "none", "--criteria", "none", "--no-compare"]
    assert main([*map(str, words), "--server", server.address, "--out", str(tmp_path / "out")]) == 0
    assert atpg.PatternSet.load(tmp_path / "out").inputs.tolist() == [[2, 8]]
