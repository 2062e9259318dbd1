"""The flow for large networks, made to take small ones. Plain torch and whole matrices are its check."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import atpg
import faultsim
from atpg.devices import guard
from atpg.devices.runners import Runner
from atpg.flow import pacing
from atpg.generators.base import budget, problem
from atpg.generators.generation import generate
from atpg.generators.methods import auto
from atpg.generators.steering import effects, many_faults
from atpg.grading import population
from atpg.patterns.conditions import Conditions
from tests.support import devices

PLAIN = {"input_range": (0, 1), "input_levels": 256, "criteria": (), "compare": False}


@pytest.fixture(autouse=True)
def _every_network_is_large(monkeypatch):
    monkeypatch.setattr(budget, "_LARGE", 0)
    monkeypatch.setattr(problem, "_MATRIX_WORK", 0)
    monkeypatch.setattr(auto, "_LARGE_WORK", 0)
    monkeypatch.setattr(many_faults, "_STEPS", (20, 20))


@pytest.fixture(scope="module")
def network():
    """Its second layer's channels seldom fire."""
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 24, 3), nn.ReLU(), nn.Flatten(), nn.Linear(384, 12)]
    network = nn.Sequential(*layers).eval().requires_grad_(False)
    network[0].weight *= 4
    network[2].weight *= 4
    inner = network[:3](torch.rand(64, 3, 8, 8))
    network[2].bias -= inner.amax(dim=(0, 2, 3))
    return network


@pytest.fixture(scope="module")
def simulator(network):
    return faultsim.Simulator(faultsim.load_model(network, example_input=torch.zeros(1, 3, 8, 8)), threads=1)


def assert_as_the_simulator_says(simulator, result, detections=1):
    whole = simulator.detect(result.patterns.inputs, result.faults, observe=result.patterns.observe)
    assert result.matrix == whole.keep_first(detections)


def test_rare_channels_are_detected_as_plain_torch_sees_it(network, simulator):
    result = atpg.run(simulator, **PLAIN, effort=2)
    by_noise = simulator.detect(np.random.default_rng(0).random((200, 3, 8, 8), np.float32), result.faults)
    assert result.summary["fault_coverage"] > 0.9 > 0.7 > by_noise.detected().mean()
    x = torch.tensor(result.patterns.inputs)
    labels = network(x).argmax(dim=1, keepdim=True)
    for row, first in zip(result.faults.rows, result.matrix.first_detections(), strict=True):
        site = result.faults.sites[row["site"]]
        after = int(site.name) + 1
        values = network[:after](x)
        values[:, row["offset"] // (site.size // site.channels)] = float(row["value"])
        scores = network[after:](values)
        changed = np.flatnonzero(scores.amax(dim=1) - scores.gather(1, labels)[:, 0] >= 0.01)
        assert first == (changed[0] if len(changed) else -1)


def test_the_search_simulates_no_pair_twice_and_no_detected_fault_again(simulator, monkeypatch):
    pairs = Counter()
    found = set()
    detect = simulator.detect

    def counting(patterns, faults, **options):
        keys = [row.tobytes() for row in faults.rows]
        assert found.isdisjoint(keys)
        pairs.update((pattern.tobytes(), key) for pattern in patterns for key in keys)
        matrix = detect(patterns, faults, **options)
        found.update(key for key, detected in zip(keys, matrix.detected(), strict=True) if detected)
        return matrix

    monkeypatch.setattr(simulator, "detect", counting)
    monkeypatch.setattr(simulator, "responses", lambda *_, **__: pytest.fail("steering simulated a fault"))
    result = atpg.run(simulator, **PLAIN, max_patterns=2, proof_time=0)
    assert max(pairs.values()) == 1 and len(found) == result.summary["detected"]


@pytest.mark.parametrize("detections", [1, 2])
@pytest.mark.parametrize("method", ["greedy", "kmeans"])
def test_verdicts_that_are_taken_over_from_the_search_are_those_of_the_set(simulator, detections, method):
    options = {"method": "near-tie", "count": 12, "compaction": method, "detections": detections}
    assert_as_the_simulator_says(simulator, atpg.run(simulator, **PLAIN, **options), detections)


@pytest.mark.parametrize(
    "options",
    [
        {"observe": faultsim.Output()},
        {"preset": "weight-bits"},
        {"stay_in_range": True},
        {"max_bytes": 600},
        {"detections": 2, "max_bytes": 600},
        {"max_patterns": 2, "start": np.random.default_rng(1).integers(2, size=(1, 3, 8, 8)).astype("f")},
        {"compare": True, "criteria": None},
    ],
    ids=lambda options: next(iter(options)),
)
def test_other_options_hold(simulator, options, monkeypatch):
    monkeypatch.setattr(population, "_MOST_LARGE_WORK", 0)
    monkeypatch.setattr(population, "_LARGE_SAMPLE_SIZES", (100, 100))
    data = np.random.default_rng(0).random((32, 3, 8, 8), np.float32)
    result = atpg.run(simulator, data=data, effort=0.3, **PLAIN | options)
    assert result.summary["detected"] and not result.summary["fragile_patterns"]
    assert bool(result.summary["estimate"]) == ("preset" in options)
    assert_as_the_simulator_says(simulator, result, options.get("detections", 1))


@pytest.mark.parametrize(
    ("stage", "turn"), [("proving", 1), ("steering patterns", 150), ("simulating", 3), ("compacting", 1)]
)
def test_ctrl_c_leaves_true_verdicts(simulator, stage, turn):
    calls = Counter()

    def progress(text, done, total):
        calls[stage] += text.startswith(stage)
        if text.startswith(stage) and calls[stage] == turn:
            raise KeyboardInterrupt

    result = atpg.run(simulator, **PLAIN, max_patterns=4, progress=progress)
    assert result.summary["stopped"] == "interrupted" and result.summary["detected"]
    assert_as_the_simulator_says(simulator, result)


def test_a_server_gives_the_same_set_and_verdicts(simulator, client):
    here, there = (
        atpg.run(one, **PLAIN, max_patterns=2) for one in (simulator, client.simulator(simulator.model))
    )
    assert np.array_equal(here.patterns.inputs, there.patterns.inputs) and here.matrix == there.matrix


@pytest.fixture
def _time_for_ten_faults(monkeypatch):
    monkeypatch.setattr(pacing, "_LEAST_SAMPLE", 10)
    monkeypatch.setattr(pacing, "_seconds_for_a_fault", lambda problem: 1000.0)


@pytest.mark.usefixtures("_time_for_ten_faults")
def test_a_short_time_limit_brings_a_sample(simulator):
    result = atpg.run(simulator, **PLAIN, max_patterns=2, time_limit=1000)
    assert len(result.faults) < 20 and result.summary["estimate"]["population"] == 64
    assert "longer --time-limit" in result.summary["warnings"][0]
    assert_as_the_simulator_says(simulator, result)


@pytest.mark.usefixtures("_time_for_ten_faults")
def test_a_whole_list_is_graded_after_a_search_on_a_sample(simulator, monkeypatch):
    searched = []
    aims_of = effects.Aims.of
    monkeypatch.setattr(effects.Aims, "of", lambda search: searched.append(search) or aims_of(search))
    result = atpg.run(simulator, **PLAIN, max_patterns=2, time_limit=1000, whole_list=True)
    assert len(searched[0].problem.faults) == 10 and len(result.faults) == 64
    assert aims_of(searched[0]).weights.sum() > 50  # it aims at the rest of their tensors too
    assert_as_the_simulator_says(simulator, result)


def test_a_thinned_sample_states_no_size_of_a_layer(simulator):
    targets = population.Targets.of(simulator, None, None, 0, preset="weight-bits").redrawn(200, 0)

    def sizes(targets):
        statuses = (np.zeros(len(faults), np.uint8) for faults in (targets.faults, targets.fresh.faults))
        return [layer["population"] for layer in targets.estimate(*statuses)["by_layer"].values()]

    assert sum(sizes(targets)) == targets.population.size
    assert set(sizes(targets.with_fresh(np.arange(0, len(targets.fresh.faults), 7)))) == {None}


def test_ties_are_closed_again_for_the_class_that_a_runtime_prefers(simulator):
    offsets = np.linspace(0, 0.3, 12)
    device = Runner("shifted", lambda patterns: simulator.scores(patterns) + offsets, "shifted")
    conditions = Conditions(faultsim.Label(guard=0.01), devices.GRID).for_model(simulator.model)
    admitting = problem.Problem(
        simulator,
        population.Targets.of(simulator, None, None, 0).faults,
        conditions,
        admit=guard.admission(simulator, conditions, None, runners=[device]),
    )
    told = replace(admitting, relabel=guard.relabelling(simulator, conditions.observe, [device]))
    without, found = (generate(one, max_patterns=2) for one in (admitting, told))
    scores = simulator.scores(found.inputs)
    assert np.array_equal(device.respond(found.inputs).argmax(axis=1), scores.argmax(axis=1))
    assert ((scores.max(axis=1, keepdims=True) - scores < 0.05).sum(axis=1) >= 5).all()
    assert found.matrix.detected().sum() > without.matrix.detected().sum()


def test_an_int8_network_gets_patterns_that_pass_on_litert():
    source = devices.quantised_mlp(devices.weights())
    result = atpg.run(devices.simulator_of(source, "tflite"), criteria=(), compare=False)
    assert result.summary["test_coverage"] == 1
    labels = devices.litert_device(source)(result.patterns.inputs).argmax(axis=1)
    assert np.array_equal(labels, result.patterns.expected)


def test_the_user_hears_what_a_measured_guard_costs():
    simulator = devices.simulator_of(devices.quantised_mlp(devices.weights()), "tflite")
    options = {"method": "random", "count": 4, "criteria": (), "compare": False, "proof_time": 0}

    def shifted(x):
        return (simulator.outputs(x).astype(int) + np.array([0, 3, -3, 0])).clip(-128, 127)

    assert "For more coverage" in atpg.run(simulator, runtime=shifted, **options).summary["warnings"][0]
    assert not atpg.run(simulator, runtime="litert", **options).summary["warnings"]


def test_stuck_values_that_overflow_or_are_all_different(simulator, monkeypatch):
    monkeypatch.setattr(effects, "_MOST_AIMS", 1000)
    values = [3e38, -3e38, *np.linspace(1, 2, 20)]
    faults = faultsim.FaultList.of(simulator.model, [("3", [0, 1, 2], "stuck", value) for value in values])
    result = atpg.run(simulator, faults=faults, **PLAIN)
    assert result.summary["fault_coverage"] == 1
    assert_as_the_simulator_says(simulator, result)
