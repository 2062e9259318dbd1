"""The paths that only image networks reach: Winograd's convolution, and a clip that its max pool applies."""

import numpy as np
import pytest

from faultsim import FaultList, Label, Output, Simulator, make_faults
from faultsim.engines.native import engine, screening
from faultsim.engines.native.engine import NativeEngine
from faultsim.engines.native.lowering import lower
from faultsim.graph import GraphBuilder, Port
from tests.support.random_networks import as_model, random_faults


def image_network(seed):
    rng = np.random.default_rng(seed)
    b = GraphBuilder()
    shape = (8, *rng.integers(10, 14, 2).tolist())
    (x,) = b.inputs([Port("x", shape, "float32")])
    for layer, outputs in enumerate([9, 17, 8]):
        weight = np.float32(rng.normal(0, 0.15, (outputs, b.shape(x)[0], 3, 3)))
        weight[rng.random(weight.shape[:2]) < 0.1] = 0
        pads = rng.integers(layer // 2, 3, 4).tolist()
        bias = b.param(f"b{layer}", np.float32(rng.normal(0, 0.3, outputs)))
        x = b.name(b.conv(x, b.param(f"w{layer}", weight), bias, pads=pads), f"z{layer}")
        x = b.name(b.unary(x, "clip", *[(0, np.inf), (-0.25, 1)][seed % 2]), f"h{layer}")
        if layer:
            x = b.name(b.pool(x, "max", (2, 2), strides=(layer, layer)), f"p{layer}")
    x = b.reshape(x, [b.tensors[x].size])
    weight = b.param("w", np.float32(rng.normal(0, 0.1, (4, b.shape(x)[0]))))
    model = as_model(b, b.name(b.dense(x, weight), "y"))
    assert sum("transformed" in step.fields for step in lower(model.graph).steps) == 3
    return model, np.float32(rng.uniform(-1, 1, (11, *shape)))


@pytest.mark.parametrize("seed", range(6))
def test_faulty_outputs_equal_plain_forward_passes(seed):
    model, patterns = image_network(seed)
    extremes = [
        (tensor, index, "stuck", value)
        for tensor in ("x", "z1", "h1")
        for index in ([None, 3, 4], [2, 0, 0])
        for value in (np.nan, np.inf, -np.inf, -1e30, 1e4)
    ]
    faults = FaultList.join([random_faults(model, seed, 60), FaultList.of(model, extremes)])
    ours, theirs = (
        Simulator(model, threads=1, device=one).responses(patterns, faults) for one in (None, "cpu")
    )
    steady = np.isfinite(theirs).all(axis=-1)
    np.testing.assert_array_equal(np.isfinite(ours).all(axis=-1), steady)
    scale = 1 + np.abs(theirs[steady]).max(axis=-1, keepdims=True)
    assert (np.abs(ours[steady] - theirs[steady]) <= 1e-3 * scale).all()


@pytest.mark.parametrize("seed", range(6))
def test_no_bit_depends_on_the_other_lanes(seed):
    model, patterns = image_network(seed)
    patterns[4] = 0
    patterns[5] *= 1e3
    faults = FaultList.join([random_faults(model, seed, 60, wild=wild) for wild in (False, True)])
    simulator = Simulator(model, threads=2)
    whole = simulator.responses(patterns, faults)
    for some in ([0], [4], [7, 5, 4]):
        np.testing.assert_array_equal(simulator.responses(patterns[some], faults), whole[:, some])
    for observe in (Label(), Output(guard=0)):
        matrix = simulator.detect(patterns, faults, observe=observe)
        assert simulator.detect(patterns, faults, observe=observe, drop=1) == matrix.keep_first(1)


@pytest.mark.parametrize("seed", range(4))
def test_screening_changes_no_cell(seed, monkeypatch):
    monkeypatch.setattr(screening, "_WORK_RATIO", 0)
    model, patterns = image_network(seed)
    faults = random_faults(model, seed, 400, wild=True)
    screened, unscreened = (NativeEngine(model.graph, 1, screen=screen) for screen in (True, False))
    for label, threshold in [(True, 0.0), (False, 1e-6), (False, 0.1)]:
        arguments = (patterns[:2], faults, label, threshold, lambda done, total: None)
        assert screened.detect(*arguments) == unscreened.detect(*arguments)


@pytest.mark.parametrize("hollow", [False, True])
def test_a_change_reaches_only_the_outputs_that_have_a_weight_on_it(hollow):
    rng = np.random.default_rng(0)
    b = GraphBuilder()
    (x,) = b.inputs([Port("x", (8, 7, 7), "float32")])
    weight = np.float32(rng.uniform(0.5, 1, (8, 8, 3, 3)))
    weight[..., 1, 1] *= not hollow
    model = as_model(b, b.conv(x, b.param("w", weight), pads=[1] * 4))
    simulator = Simulator(model, threads=1)
    patterns = np.float32(rng.random((1, 8, 7, 7)))
    found = simulator.responses(patterns, FaultList.of(model, [("x", [None, 3, 4], "stuck", 999)]))
    expected = np.zeros((7, 7), bool)
    expected[2:5, 3:6] = True
    expected[3, 4] = not hollow
    assert ((found[0] != simulator.good_responses(patterns)).reshape(8, 7, 7) == expected).all()


@pytest.mark.parametrize("seed", range(2))
def test_a_plain_pass_repeats_the_good_bits_where_a_weight_is_not_excited(seed):
    model, patterns = image_network(seed)
    patterns[:, 2] = 0
    patterns *= 1.6e4  # the first layer's sums are then too large for differences
    faults = FaultList.of(model, [("w0", [3, 2, row, 1], "stuck", 7.0) for row in range(3)])
    simulator = Simulator(model, threads=1)
    assert np.abs(simulator.activations(patterns, ["z0"])["z0"]).max() > 2**14
    assert (simulator.responses(patterns, faults) == simulator.good_responses(patterns)).all()


@pytest.mark.parametrize(
    ("tensor", "index", "huge", "size"),
    [("b", (2,), -1e9, 1), ("b", (2,), np.inf, 1), ("w", (2, 5, 1, 1), 1e4, 1e4)],
)
def test_a_fault_that_removes_a_huge_term_leaves_none_of_its_rounding(tensor, index, huge, size):
    rng = np.random.default_rng(0)
    params = {"w": np.float32(rng.normal(0, 0.2, (8, 8, 3, 3))), "b": np.float32(rng.normal(0, 1, 8))}
    params["w"][:, 5] *= 1 / size
    params[tensor][index] = huge
    b = GraphBuilder()
    (x,) = b.inputs([Port("x", (8, 6, 6), "float32")])
    model = as_model(b, b.conv(x, b.param("w", params["w"]), b.param("b", params["b"]), pads=[1] * 4))
    patterns = np.float32(rng.random((2, 8, 6, 6)))
    patterns[:, 5] *= size
    faults = FaultList.of(model, [(tensor, index, "stuck", 0)])
    ours, theirs = (Simulator(model, device=one).responses(patterns, faults) for one in (None, "cpu"))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_tiny_faulty_bias_is_still_there_for_a_huge_weight():
    rng = np.random.default_rng(0)
    b = GraphBuilder()
    (x,) = b.inputs([Port("x", (8, 4, 4), "float32")])
    weight = b.param("w", np.float32(rng.normal(0, 0.2, (8, 8, 3, 3))))
    x = b.conv(x, weight, b.param("b", np.ones(8, np.float32)), pads=[1] * 4)
    model = as_model(b, b.dense(b.reshape(x, [128]), b.param("v", np.zeros((1, 128), np.float32))))
    faults = FaultList.of(model, [[("b", [0], "stuck", 1e-20), ("v", [0, 5], "stuck", 1e30)]])
    found = Simulator(model).responses(np.zeros((1, 8, 4, 4), np.float32), faults)
    np.testing.assert_allclose(found.item(), 1e10, rtol=1e-6)


@pytest.mark.parametrize("seed", range(2))
def test_probing_pairs_changes_no_bit(seed, monkeypatch):
    monkeypatch.setattr(engine, "_PROBE_COST", 0)
    monkeypatch.setattr(engine, "_PROBES_IN_A_PASS", 8)
    model, patterns = image_network(seed)
    faults = make_faults(model, "activation-bits", sample=300)
    simulator = Simulator(model, threads=2)
    every = np.arange(len(faults))
    inputs = every % len(patterns)
    paired = simulator.responses(patterns[inputs], faults, paired=True)
    np.testing.assert_array_equal(paired, simulator.responses(patterns, faults)[every, inputs])
