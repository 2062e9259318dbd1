"""Gradients in pieces and through folded layers, against the plain pass over the whole batch."""

import numpy as np
import pytest
import torch

from faultsim import Simulator
from faultsim.engines.tensor import engine, linearizing
from tests.support.random_networks import float_network, integer_network, random_faults


def linearized(model, patterns, faults=None, threads=1, leak=0.1):
    simulator = Simulator(model, threads=threads, device="cpu")
    values, pullback = simulator.linearize(patterns, [model.scores], faults=faults, leak=leak)
    scores = values[model.scores]
    return scores, pullback({model.scores: np.random.default_rng(1).standard_normal(scores.shape)})


def assert_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3 * np.abs(theirs).max() + 1e-6)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("faulty", [False, True])
def test_a_folded_layer_computes_what_its_two_operators_do(seed, faulty, monkeypatch):
    model, patterns = integer_network(seed)
    patterns = patterns[:6].astype(np.float32)
    faults = random_faults(model, seed, len(patterns)) if faulty else None
    folded = linearized(model, patterns, faults)
    monkeypatch.setattr(engine, "folded_layers", lambda graph, params: {})
    assert_close(folded, linearized(model, patterns, faults))


@pytest.mark.parametrize("network", [float_network, integer_network])
def test_pieces_give_the_same_bits_for_any_threads_and_memory(network, monkeypatch):
    model, patterns = network(3)
    patterns = patterns[:7].astype(np.float32)
    faults = random_faults(model, 0, len(patterns))
    before = torch.get_num_threads()
    whole = linearized(model, patterns, faults)
    monkeypatch.setattr(engine, "_PIECE_ELEMENTS", 2 * model.graph.activation_elements)
    in_pieces = linearized(model, patterns, faults)
    assert_close(in_pieces, whole)
    threaded = linearized(model, patterns, faults, threads=3)
    monkeypatch.setattr(linearizing, "_KEPT_ELEMENTS", 1)
    recomputed = linearized(model, patterns, faults, threads=3)
    for found in (threaded, recomputed):
        for ours, theirs in zip(found, in_pieces, strict=True):
            np.testing.assert_array_equal(ours, theirs)
    assert torch.get_num_threads() == before


def test_torch_gets_one_thread_whatever_the_simulator_has(monkeypatch):
    model, patterns = float_network(3)
    seen = set()
    forward = engine.TensorEngine._forward

    def watched(*arguments, **options):
        seen.add(torch.get_num_threads())
        return forward(*arguments, **options)

    monkeypatch.setattr(engine.TensorEngine, "_forward", watched)
    monkeypatch.setattr(engine, "_PIECE_ELEMENTS", 1)
    linearized(model, patterns[:4], threads=2)
    Simulator(model, threads=2, device="cpu").rounded_responses(patterns[:4], "float16")
    assert seen == {1}
