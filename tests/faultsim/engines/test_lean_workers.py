"""The numba engine where blocks of 16 patterns would take too much memory."""

import tracemalloc

import numpy as np
import pytest

import faultsim
from faultsim import FaultList, Label, Output, Simulator
from faultsim.engines.native import launches, screening, spectra, tables
from faultsim.engines.native.lowering import lower
from faultsim.engines.native.worker import Worker, worker_bytes
from faultsim.graph import GraphBuilder, Port
from tests.support.random_networks import (
    as_model,
    float_network,
    integer_network,
    random_faults,
    table_network,
)


def with_room_for(blocks, model, monkeypatch):
    """A simulator of four threads, with memory for so many whole blocks."""
    for_passes, for_block = worker_bytes(lower(model.graph))
    with monkeypatch.context() as patch:
        patch.setattr(launches, "WORKING_BYTES", (blocks + 1) * (for_passes + for_block) - 1)
        return Simulator(model, threads=4)


def mixed_faults(model, seed):
    return FaultList.join([random_faults(model, seed, 60, wild=wild) for wild in (False, True)])


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("network", [float_network, integer_network])
def test_one_pattern_at_a_time_gives_the_bits_of_whole_blocks(network, seed, monkeypatch):
    model, patterns = network(seed)
    faults = mixed_faults(model, seed)
    roomy = Simulator(model, threads=1)
    lean = with_room_for(1, model, monkeypatch)
    np.testing.assert_array_equal(lean.responses(patterns, faults), roomy.responses(patterns, faults))
    for observe in (Label(), Output(guard=0)):
        whole = roomy.detect(patterns, faults, observe=observe)
        assert lean.detect(patterns, faults, observe=observe) == whole
        assert lean.detect(patterns, faults, observe=observe, drop=2) == whole.keep_first(2)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("network", [integer_network, table_network])
def test_integers_stay_exact_where_no_block_fits(network, seed, monkeypatch):
    model, patterns = network(seed)
    faults = random_faults(model, seed, 80)
    lean = with_room_for(0, model, monkeypatch)
    plain = Simulator(model, device="cpu")
    expected = plain.responses(patterns, faults)
    np.testing.assert_array_equal(lean.outputs(patterns), plain.outputs(patterns))
    np.testing.assert_array_equal(lean.responses(patterns, faults), expected)
    inputs = np.arange(len(faults)) % len(patterns)
    paired = lean.responses(patterns[inputs], faults, paired=True)
    np.testing.assert_array_equal(paired, expected[np.arange(len(faults)), inputs])
    for observe in (Label(), Output(guard=1)):
        assert lean.detect(patterns, faults, observe=observe) == plain.detect(
            patterns, faults, observe=observe
        )


@pytest.mark.parametrize("seed", range(6))
def test_floats_do_not_depend_on_the_batch_where_no_block_fits(seed, monkeypatch):
    model, patterns = float_network(seed)
    faults = mixed_faults(model, seed)
    lean = with_room_for(0, model, monkeypatch)
    whole = lean.responses(patterns, faults)
    for some in ([3], [9, 2, 4]):
        np.testing.assert_array_equal(lean.responses(patterns[some], faults[5:]), whole[5:, some])


def test_a_deep_network_does_not_cost_a_block_for_each_pattern(monkeypatch):
    rng = np.random.default_rng(0)
    b = GraphBuilder()
    (x,) = b.inputs([Port("x", (4, 64, 64), "float32")])
    for layer in range(40):
        x = b.conv(x, b.param(f"w{layer}", np.float32(rng.normal(0, 0.7, (4, 4, 1, 1)))))
        x = b.name(b.unary(x, "clip", 0, np.inf), f"h{layer}")
    model = as_model(b, b.name(b.pool(x, "mean", (64, 64)), "y"))
    patterns = np.float32(rng.random((3, 4, 64, 64)))
    faults = faultsim.make_faults(model, "weight-bits", sample=50)
    Simulator(model).detect(patterns, faults)  # so that kernels are loaded
    simulator = with_room_for(0, model, monkeypatch)
    tracemalloc.start()
    simulator.detect(patterns, faults)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    one_pattern = 4 * model.graph.activation_elements
    assert peak < 4 * 2.5 * one_pattern


def wide_layers(biased):
    rng = np.random.default_rng(0)
    b = GraphBuilder()
    (x,) = b.inputs([Port("x", (600,), "float32")])
    for layer, outputs in enumerate([901, 205]):
        weight = b.param(f"w{layer}", np.float32(rng.normal(0, 0.05, (outputs, b.shape(x)[0]))))
        bias = b.param(f"b{layer}", np.float32(rng.normal(0, 1, outputs))) if biased else None
        x = b.name(b.unary(b.dense(x, weight, bias), "clip", -1, np.inf), f"h{layer}")
    return as_model(b, x), np.float32(rng.random((3, 600)))


@pytest.mark.parametrize("biased", [False, True])
def test_patching_a_wide_layer_by_blocks_changes_no_bit(biased, monkeypatch):
    model, patterns = wide_layers(biased)
    patterns[1] *= 1e6  # which takes plain passes
    last = [[("x", [7], "stuck", 3), ("w0", [900, 599], "stuck", 2), ("w1", [204, 900], "flip", 30)]]
    faults = FaultList.join([mixed_faults(model, 0), FaultList.of(model, last)])
    monkeypatch.setattr(tables, "_MOST_COPIED", 0)
    by_blocks = Simulator(model, threads=1).responses(patterns, faults)
    monkeypatch.setattr(tables, "_MOST_COPIED", np.inf)
    np.testing.assert_array_equal(by_blocks, Simulator(model, threads=1).responses(patterns, faults))


def test_no_thread_holds_a_copy_of_a_wide_layers_weights():
    model, _ = wide_layers(biased=True)
    program = lower(model.graph)
    Worker(program, lean=False)  # so that kernels are loaded
    tracemalloc.start()
    Worker(program, lean=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.graph.weights["w0"].values.nbytes


def test_the_bounds_of_a_wide_layer_are_worked_out_in_pieces(monkeypatch):
    model, _ = wide_layers(biased=True)
    program = lower(model.graph)
    whole = screening.Checkpoints(program, program.output, spectral=False)
    monkeypatch.setattr(screening, "_WEIGHTS_AT_ONCE", 10_000)
    monkeypatch.setattr(spectra, "_MOST_WEIGHTS", 10_000)
    tracemalloc.start()
    in_pieces = screening.Checkpoints(program, program.output, spectral=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * model.graph.weights["w0"].values.nbytes
    # The first of the input's gains, which have been through both layers.
    np.testing.assert_allclose(in_pieces._arrays[-2][:, 0], whole._arrays[-2][:, 0], rtol=1e-6)


def test_progress_never_goes_back_and_can_cancel_between_the_two_launches(monkeypatch):
    model, patterns = float_network(0)
    faults = mixed_faults(model, 0)
    lean = with_room_for(1, model, monkeypatch)
    expected = lean.detect(patterns, faults)
    watch = launches._watch
    shares = iter([0.9, 0.1])

    def reporting(routine, workers, launch, fields, report):
        report(next(shares))
        watch(routine, workers, launch, fields, None)

    def cancel_in_the_second(done, total):
        seen.append(done)
        if len(seen) == 2:
            raise KeyboardInterrupt

    seen = []
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(launches, "_BRIEF_WORK", 0)
        patch.setattr(launches, "_watch", reporting)
        lean.detect(patterns, faults, progress=cancel_in_the_second)
    assert next(shares, None) is None
    assert 0 < seen[0] <= seen[1]
    assert lean.detect(patterns, faults) == expected
