"""Which searches a budget in bytes gets."""

import numpy as np
import pytest
import torch

import atpg
import faultsim
from atpg.generators.base.problem import Candidates
from atpg.generators.search import phases
from atpg.generators.tiles import rounds
from faultsim import DetectionMatrix

QUICK = {"effort": 0.03, "compare": False, "criteria": (), "input_range": (0, 1)}


@pytest.fixture(scope="module")
def model():
    """Two of its eight channels never fire."""
    torch.manual_seed(0)
    nn = torch.nn
    layers = [nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3)]
    layers[0].bias.data[:2] = -100
    layers[-1].bias.data[:] = 0
    return faultsim.load_model(nn.Sequential(*layers), example_input=(3, 20, 20))


@pytest.fixture
def searches(monkeypatch):
    """The problem, the options and the candidates of every round."""
    seen = []
    generate = rounds.generate

    def watched(problem, **options):
        seen.append((problem, options, generate(problem, **options)))
        return seen[-1][-1]

    monkeypatch.setattr(rounds, "generate", watched)
    return seen


def test_no_round_aims_at_faults_that_bounds_prove_untestable(model, searches):
    summary = atpg.run(model, max_bytes=600, **QUICK).summary
    assert summary["untestable"] >= 2
    assert len(searches[0][0].faults) == summary["faults"] - summary["untestable"]
    searches.clear()
    atpg.run(model, max_bytes=600, proof_time=0, **QUICK)
    assert len(searches[0][0].faults) == summary["faults"]


def test_nor_does_a_search_for_whole_patterns_and_ctrl_c_keeps_those_proofs(model, monkeypatch):
    aimed = []

    def interrupted(search, **options):
        aimed.append(len(search.problem.faults))
        raise KeyboardInterrupt

    monkeypatch.setattr(phases, "best_set", interrupted)
    summary = atpg.run(model, **QUICK).summary
    assert summary["untestable"] >= 2 and aimed == [summary["faults"] - summary["untestable"]]


@pytest.mark.parametrize("stated", [(0, 1), None])
def test_the_first_proofs_rest_only_on_a_stated_range(model, stated):
    data = np.linspace(0, 1, 2400, dtype=np.float32).reshape(2, 3, 20, 20)
    options = QUICK | {"input_range": stated, "method": "random", "count": 2}
    assert bool(atpg.run(model, data=data, max_bytes=2000, **options).summary["untestable"]) == bool(stated)


def test_spares_detect_what_the_best_set_leaves_out(model, searches):
    result = atpg.run(model, max_bytes=300, max_patterns=1, **QUICK)
    _, options, found = searches[0]
    assert options["max_patterns"] == len(result.patterns) == 1
    assert found.matrix.detected().sum() > found.matrix.to_numpy().sum(axis=1).max()


def test_after_a_size_that_brings_nothing_only_larger_ones_are_tried(model, monkeypatch):
    sizes = []

    def in_vain(problem, **options):
        shape = problem.simulator.model.input_shape
        sizes.append(np.prod(shape))
        none = DetectionMatrix.from_numpy(np.zeros((0, len(problem.faults)), bool))
        return Candidates(np.zeros((0, *shape), np.float32), none)

    monkeypatch.setattr(rounds, "generate", in_vain)
    atpg.run(model, max_bytes=600, **QUICK)
    assert len(sizes) >= 3 and sizes == sorted(set(sizes))


def test_the_tiles_are_the_same_for_any_threads(model):
    one, three = (atpg.run(faultsim.Simulator(model, threads=n), max_bytes=400, **QUICK) for n in (1, 3))
    np.testing.assert_array_equal(one.patterns.inputs, three.patterns.inputs)
