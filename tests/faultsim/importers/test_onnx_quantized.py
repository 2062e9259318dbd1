"""Files with QuantizeLinear and DequantizeLinear, against ONNX Runtime."""

import types

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import quantization
from torch import nn

import faultsim
from faultsim.importers.loading import load_bytes
from tests.support.onnx_files import node, one_fault_per_site, onnx_file, runtime_responses, with_fault
from tests.support.torch_models import Net, export

PATTERNS = np.random.default_rng(0).normal(size=(16, 2, 6, 6)).astype(np.float32)


def branched():
    def forward(m, x):
        x = m.stem(x).relu()
        x = x + nn.functional.relu6(m.depthwise(x))
        x = torch.cat([m.most(x), m.mean(x * x.sigmoid())], 1)
        return m.out(m.rows(x.flatten(2)).relu().flatten(1))

    torch.manual_seed(0)
    layers = {"stem": nn.Conv2d(2, 4, 3), "depthwise": nn.Conv2d(4, 4, 3, padding=1, groups=4)}
    pools = {"most": nn.MaxPool2d(2), "mean": nn.AvgPool2d(2)}
    return Net(forward, **layers, **pools, rows=nn.Linear(4, 3), out=nn.Linear(24, 5)).eval()


def steps_apart(model, found, expected):
    return np.rint(abs(found - expected) / model.output_step).max()


@pytest.mark.parametrize(("per_channel", "activations"), [(True, "QInt8"), (False, "QUInt8")])
def test_the_runtimes_own_quantiser_gives_files_that_match_within_a_step(per_channel, activations, tmp_path):
    source = export(branched(), (torch.tensor(PATTERNS),), tmp_path / "float.onnx", dynamo=False)
    batches = iter([{"x0": PATTERNS}])
    quantization.quantize_static(
        source,
        tmp_path / "int8.onnx",
        types.SimpleNamespace(get_next=lambda: next(batches, None)),
        per_channel=per_channel,
        activation_type=quantization.QuantType[activations],
    )
    model = faultsim.load_model(tmp_path / "int8.onnx")
    simulator = faultsim.Simulator(model, threads=1)
    for optimize in (False, True):
        expected = runtime_responses(model.source, model, PATTERNS, optimize=optimize)
        assert steps_apart(model, simulator.outputs(PATTERNS), expected) <= 1

    assert model.site("stem.weight_quantized").dtype == "int8"
    assert model.site("stem.bias_quantized").dtype == "int32"
    assert sum(node.op == "requantize" for node in model.graph.nodes) >= 3
    faults = one_fault_per_site(model)
    found = simulator.responses(PATTERNS[:4], faultsim.FaultList.of(model, faults))
    for (tensor, index, _, value), ours in zip(faults, found, strict=True):
        expected = runtime_responses(with_fault(model, tensor, index, value), model, PATTERNS[:4])
        assert steps_apart(model, ours, expected) <= 1, tensor


def test_a_worked_layer_with_float_weights_that_the_file_quantises():
    """Inputs 2 and -1 are 4 and -2 steps. The weights round to 3 and 1, so the sum is 10 steps of 0.125."""
    nodes = [
        node("QuantizeLinear", "x half zero", "xq"),
        node("DequantizeLinear", "xq half zero", "xd"),
        node("QuantizeLinear", "w quarter zero", "wq"),
        node("DequantizeLinear", "wq quarter zero", "wd"),
        node("MatMul", "xd wd", "sum"),
        node("QuantizeLinear", "sum half zero", "yq"),
        node("DequantizeLinear", "yq half zero"),
    ]
    constants = {"w": [[0.7], [0.3]], "half": 0.5, "quarter": 0.25, "zero": np.int8(0)}
    model = load_bytes(onnx_file(nodes, ["N", 2], constants), "onnx", name="net")
    assert {name: site.dtype for name, site in model.sites.items() if name not in "xy"} == dict.fromkeys(
        ["xq", "wq", "yq"], "int8"
    )
    simulator = faultsim.Simulator(model)
    assert simulator.outputs([[2, -1]]).item() == 1.0  # 2.5 steps round to the even 2
    sign_flip = faultsim.FaultList.of(model, [("wq", (0, 0), "flip", 7)])
    assert simulator.responses([[2, -1]], sign_flip).item() == -63.0  # (4 * -125 - 2) / 4 rounds to -126


def test_the_quantised_resnet_matches_within_a_step_with_and_without_flipped_bits(reference):
    model = faultsim.load_model(reference / "models/wild/cifar_resnet_2b_qdq.onnx")
    images = np.load(reference / "data/cifar10.npz")["x_test"][:100] / 255
    patterns = ((images - [0.4914, 0.4822, 0.4465]) / [0.2471, 0.2435, 0.2616]).transpose(0, 3, 1, 2)
    patterns, simulator = patterns.astype(np.float32), faultsim.Simulator(model, threads=1)
    expected = runtime_responses(model.source, model, patterns, optimize=True)
    assert steps_apart(model, simulator.outputs(patterns), expected) <= 1

    stored = {one.name: one for one in onnx.load_from_string(model.source).graph.initializer}
    for site in (site for site in model.sites.values() if site.role == "kernel"):
        index = (1,) * len(site.shape) if min(site.shape) > 1 else (0,) * len(site.shape)
        flipped = onnx.numpy_helper.to_array(stored[site.name])[index] ^ np.int8(64)
        source = with_fault(model, site.name, index, flipped)
        (found,) = simulator.responses(
            patterns[:8], faultsim.FaultList.of(model, [(site.name, index, "flip", 6)])
        )
        assert steps_apart(model, found, runtime_responses(source, model, patterns[:8], optimize=True)) <= 1
