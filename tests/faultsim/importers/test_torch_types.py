"""The type of each site of a torch module, and the way on for a quantised module."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.nn import functional as F

import faultsim
from tests.support.torch_models import Net

pytestmark = pytest.mark.filterwarnings("ignore")

FUNCTIONS = {
    "where": lambda x: torch.where(x > 0, x, 0.5),
    "choice": lambda x: torch.where(x > 0, 1.0, -1.0),
    "fill": lambda x: x.masked_fill(x > 0, 2),
    "gate": lambda x: (x > 0) * 0.5,
    "scalar": lambda x: x * torch.tensor(2.0, dtype=torch.float64),
    "wider": lambda x: x + torch.ones(6, dtype=torch.float64),
    "halves": lambda x: x.half() + x.bfloat16(),
    "narrow_sum": lambda x: x.sum(1, dtype=torch.bfloat16),
    "wide_softmax": lambda x: x.softmax(1, dtype=torch.float32),
    "joined": lambda x: torch.cat([x.double(), x], 1),
    "resized": lambda x: F.interpolate(x[None].transpose(0, 1), scale_factor=1.5, mode="bilinear"),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "waves": lambda x: x.sin() + x.cos(),
    "spread": lambda x: x.std(1) + x.logsumexp(1) + x.norm(dim=1),
    "bounded": lambda x: x.clamp(min=torch.zeros(6)).ceil(),
}


def members():
    modules = [
        *(nn.Threshold(0.1, 2.0), nn.Hardshrink(), nn.Softshrink(), nn.CELU(), nn.LogSigmoid(), nn.Mish()),
        *(nn.PReLU(), nn.RReLU(), nn.Softplus(2), nn.Softsign(), nn.Tanhshrink(), nn.GLU(), nn.Softmin(1)),
        *(nn.BatchNorm1d(4, affine=False), nn.LayerNorm(6), nn.RMSNorm(6), nn.GroupNorm(2, 4)),
        *(nn.Linear(6, 2), nn.ConvTranspose1d(4, 2, 2), nn.AdaptiveAvgPool1d(4), nn.ConstantPad1d(1, 0.5)),
    ]
    functions = {name: Net(lambda _, x, fn=fn: fn(x)) for name, fn in FUNCTIONS.items()}
    return {type(one).__name__: one for one in modules} | functions


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_each_site_has_the_type_that_torch_gives_it(dtype):
    parts = members()
    net = Net(lambda m, x: {f"out_{name}": getattr(m, name)(x) for name in parts}, **parts).to(dtype).eval()
    x = torch.rand(2, 4, 6, dtype=dtype)
    model = faultsim.load_model(net, example_input=x)
    expected = {name: str(part(x).dtype).removeprefix("torch.") for name, part in parts.items()}
    assert {name: model.site(name).dtype for name in parts} == expected


def test_autocast_shows_in_the_sites():
    def forward(m, x):
        with torch.autocast("cpu", torch.bfloat16):
            return m.fc(x)

    model = faultsim.load_model(Net(forward, fc=nn.Linear(4, 3)), example_input=(4,))
    assert (model.site("fc.weight").dtype, model.site("fc").dtype) == ("float32", "bfloat16")


def prepared(x, *, training=False):
    layers = nn.Conv2d(1, 3, 3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 3)
    net = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub()).train(training)
    net.qconfig = quantization.default_qat_qconfig if training else quantization.default_qconfig
    net = (quantization.prepare_qat if training else quantization.prepare)(net)
    net(x)
    return net.eval()


@pytest.mark.parametrize("training", [False, True])
def test_a_quantised_module_is_refused_with_an_export_that_works(training, tmp_path):
    x = torch.rand(8, 1, 4, 4, generator=torch.Generator().manual_seed(0))
    net = prepared(x, training=training)
    if training:
        with pytest.raises(faultsim.ModelError, match=r"quantization\.convert, export it with torch\.onnx"):
            faultsim.load_model(net, example_input=x)
    net = quantization.convert(net)
    with pytest.raises(faultsim.ModelError, match=r"quantised: export it with torch\.onnx.*dynamo=False"):
        faultsim.load_model(net, example_input=x)
    torch.onnx.export(net, (x[:1],), tmp_path / "model.onnx", dynamo=False)
    model = faultsim.load_model(tmp_path / "model.onnx")
    found = faultsim.Simulator(model, threads=1).outputs(x)
    np.testing.assert_allclose(found, net(x), atol=1.01 * model.output_step)
    assert [site.dtype for site in model.sites.values() if site.role == "kernel"] == ["int8", "int8"]


def test_dynamic_quantisation_is_told_to_become_static():
    net = quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 3)))
    with pytest.raises(faultsim.ModelError, match="quantise it statically"):
        faultsim.load_model(net, example_input=(4,))


def test_quantised_weights_name_the_export_too(tmp_path):
    torch.save(quantization.convert(prepared(torch.rand(2, 1, 4, 4))).state_dict(), tmp_path / "net.pt")
    with pytest.raises(faultsim.ModelError, match=r"holds quantised weights: .* torch\.onnx\.export"):
        faultsim.load_model("torch.nn:Identity", weights=tmp_path / "net.pt", example_input=(4,))
