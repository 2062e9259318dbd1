"""Properties of the numba engine, on random graphs. The torch engine is its independent check."""

import numpy as np
import pytest

import faultsim
from faultsim import DetectionMatrix, Exact, Label, Output, Simulator
from faultsim.engines.native import screening
from faultsim.engines.native.engine import NativeEngine
from tests.support.random_networks import float_network, integer_network, random_faults, table_network


@pytest.mark.parametrize("seed", range(40))
def test_faulty_outputs_equal_plain_forward_passes(seed):
    model, patterns = float_network(seed)
    faults = random_faults(model, seed, 40)
    fast = Simulator(model, threads=2)
    plain = Simulator(model, threads=1, device="cpu")
    np.testing.assert_allclose(fast.outputs(patterns), plain.outputs(patterns), rtol=1e-4, atol=2e-5)
    ours = fast.responses(patterns, faults)
    theirs = plain.responses(patterns, faults)
    steady = np.isfinite(theirs).all(axis=-1)
    np.testing.assert_array_equal(np.isfinite(ours).all(axis=-1), steady)
    scale = 1 + np.abs(theirs[steady]).max(axis=-1, keepdims=True)
    assert (np.abs(ours[steady] - theirs[steady]) <= 1e-3 * scale).all()


@pytest.mark.parametrize("seed", range(25))
def test_matrices_equal_the_torch_engines_under_extreme_faults(seed):
    model, patterns = float_network(seed, bounded=True)
    faults = random_faults(model, seed, 60, wild=True)
    for observe in (Label(), Output(tolerance=0.05)):
        ours, theirs = (
            Simulator(model, threads=1, device=device).detect(patterns, faults, observe=observe).to_numpy()
            for device in (None, "cpu")
        )
        # Next to 1e38, the order of a sum decides what overflows and what is absorbed.
        assert (ours != theirs).mean() < 0.02


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("network", [integer_network, table_network])
def test_integer_networks_agree_bit_for_bit(network, seed):
    model, patterns = network(seed)
    faults = random_faults(model, seed, 50)
    fast = Simulator(model, threads=2)
    plain = Simulator(model, threads=1, device="cpu")
    np.testing.assert_array_equal(fast.outputs(patterns), plain.outputs(patterns))
    np.testing.assert_array_equal(fast.responses(patterns, faults), plain.responses(patterns, faults))
    for observe in (Label(), Output(guard=1), Exact()):
        assert fast.detect(patterns, faults, observe=observe) == plain.detect(
            patterns, faults, observe=observe
        )


@pytest.mark.parametrize("seed", range(60))
def test_screening_changes_no_cell(seed, monkeypatch):
    # With spectral norms, or without.
    monkeypatch.setattr(screening, "_WORK_RATIO", 0 if seed % 3 else np.inf)
    model, patterns = float_network(seed, bounded=seed % 4 > 0)
    patterns *= np.float32(10.0) ** np.random.default_rng(seed).choice(
        [0, 0, 0, -20, 3, 30], len(patterns)
    ).reshape(-1, *[1] * (patterns.ndim - 1))
    faults = faultsim.FaultList.join([random_faults(model, seed, 150, wild=wild) for wild in (False, True)])
    screened, unscreened = (NativeEngine(model.graph, 1, screen=screen) for screen in (True, False))
    for label, threshold in [(True, 0.0), (True, 0.01), (False, 1e-6), (False, 0.01), (False, 3.0)]:
        # One pattern alone is screened most often, as no other lane can hold it back.
        for some in (patterns, patterns[:1], patterns[1:2]):
            arguments = (some, faults, label, threshold, lambda done, total: None)
            assert screened.detect(*arguments) == unscreened.detect(*arguments)


@pytest.mark.parametrize("seed", range(20))
def test_no_result_depends_on_threads_shards_or_neighbours(seed):
    model, patterns = float_network(seed)
    patterns[3] *= 1e20
    faults = random_faults(model, seed, 60, wild=True)
    observe = Output(guard=0)
    one = Simulator(model, threads=1)
    many = Simulator(model, threads=5)
    whole = one.detect(patterns, faults, observe=observe)
    shards = [many.detect(patterns, faults[start : start + 7], observe=observe) for start in range(0, 60, 7)]
    assert DetectionMatrix.join_faults(shards) == whole
    for some in ([20], [17, 3, 2, 5], list(range(1, 12))):
        assert many.detect(patterns[some], faults, observe=observe) == whole.select(some)
        np.testing.assert_array_equal(
            many.responses(patterns[some], faults), one.responses(patterns, faults)[:, some]
        )


@pytest.mark.parametrize("seed", range(8))
def test_dropping_and_sorted_patterns_leave_the_cells_of_the_whole_matrix(seed):
    model, patterns = (integer_network if seed > 5 else float_network)(seed)
    patterns = np.concatenate([patterns, patterns[::-1, ::-1], patterns[..., ::-1]])
    faults = faultsim.FaultList.join(
        [random_faults(model, seed, 40), faultsim.make_faults(model, "weight-bits", sample=1200)]
    )
    simulator = Simulator(model, threads=2)
    for observe in (Label(), Output(guard=1 if seed > 5 else 0.01)):
        whole = simulator.detect(patterns, faults, observe=observe)
        shards = [simulator.detect(patterns, faults[at : at + 620], observe=observe) for at in (0, 620)]
        assert DetectionMatrix.join_faults(shards) == whole
        for drop in (1, 3, 9):
            assert simulator.detect(patterns, faults, observe=observe, drop=drop) == whole.keep_first(drop)


@pytest.mark.parametrize("network", [float_network, integer_network])
def test_a_call_does_not_depend_on_the_calls_before_it(network):
    model, patterns = network(3)
    faults = random_faults(model, 3, 24, wild=True)
    expected = Simulator(model, threads=1).responses(patterns, faults)
    matrix = Simulator(model, threads=1).detect(patterns, faults, observe=Output(guard=0)).to_numpy()
    simulator = Simulator(model, threads=1)
    given = patterns[:2].copy()
    for fault in range(len(faults)):
        chosen = [fault // 6, 5]
        given[:] = patterns[chosen]  # the same array, with other values now and then
        one = faults[fault : fault + 1]
        np.testing.assert_array_equal(simulator.responses(given, one)[0], expected[fault, chosen])
        if fault % 3 == 0:
            simulator.outputs(patterns[7:9])
        found = simulator.detect(given, one, observe=Output(guard=0)).to_numpy()
        np.testing.assert_array_equal(found[:, 0], matrix[chosen, fault])
