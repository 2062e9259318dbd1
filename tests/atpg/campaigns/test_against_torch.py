"""Each campaign's counts, against a plain loop that edits a torch copy of the network."""

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from torch.nn import functional

import atpg
import faultsim
from tests.support.fault_sites import DATA, MODEL, spelled
from tests.support.service import on_devices
from tests.support.transformers import TextClassifier, as_tensors, tokens

WEIGHTS = {
    one.name: onnx.numpy_helper.to_array(one) for one in onnx.load_from_string(MODEL.source).graph.initializer
}
SIMULATOR = faultsim.Simulator(MODEL, threads=1)


def forward(inputs, rows=(), ranges=None):
    """Every tensor, with the bits of `rows` flipped. A clip comes after the fault."""
    seen = {}

    def stored(name, values):
        values = np.asarray(values).copy()
        for tensor, index, _, bit in rows:
            if tensor == name:
                values.view(np.uint32)[(..., *map(int, index.split()))] ^= np.uint32(1 << int(bit))
        seen[name] = values
        result = torch.from_numpy(values)
        return result.clamp(*ranges[name]) if name in (ranges or {}) else result

    w = {name: stored(name, values) for name, values in WEIGHTS.items()}
    x = stored("act1", functional.conv2d(torch.tensor(inputs), w["conv1.weight"], w["conv1.bias"]).relu())
    x = stored("act2", functional.linear(x.flatten(1), w["fc1.weight"], w["fc1.bias"]).tanh())
    stored("y", functional.linear(x, w["fc2.weight"], w["fc2.bias"]))
    return seen


GOOD = forward(DATA)["y"]
LABELS = np.where(np.arange(len(DATA)) < 4, (GOOD.argmax(1) + 1) % 4, GOOD.argmax(1))


def relabelled(good, faulty):
    return (faulty.argmax(-1) != good.argmax(-1)) | ~np.isfinite(faulty).all(-1)


def test_transient_faults_each_meet_one_input():
    result = atpg.vulnerability(SIMULATOR, DATA, transient=True, margin=0.2, bits=[22, 29, 30, 31])
    pairs = list(zip(spelled(result.draws.faults), result.draws.paired_with, strict=True))
    expected = [relabelled(GOOD[n], forward(DATA[[n]], rows)["y"][0]) for rows, n in pairs]
    assert any(expected) and result.counts["plain"]["changed_label"].tolist() == expected
    assert len({(*rows, n) for rows, n in pairs}) == len(pairs)
    assert result.draws.weights.sum() == pytest.approx((36 + 5) * 4 * len(DATA))
    assert set(result.table["per"]) == {"inference"}


@pytest.mark.parametrize("preset", ["weight-bits", "activation-bits"])
def test_clipping_follows_the_fault_and_lets_nan_pass(preset):
    faults = faultsim.make_faults(MODEL, preset, bits=[29, 30], sample=80)
    faults = faultsim.FaultList.join([faults, faultsim.FaultList.of(MODEL, [("act2", [0], "stuck", np.nan)])])
    result = atpg.vulnerability(SIMULATOR, DATA, faults=faults, clip=DATA[:10])
    seen = forward(DATA[:10])
    ranges = {name: (seen[name].min(), seen[name].max()) for name in ("act1", "act2")}
    assert np.allclose(list(result.subject.ranges.values()), list(ranges.values()))
    for network, own in {"plain": None, "clipped": ranges}.items():
        good = forward(DATA, ranges=own)["y"]
        expected = [relabelled(good, forward(DATA, rows, own)["y"]).sum() for rows in spelled(faults)[:-1]]
        assert result.counts[network]["changed_label"].tolist() == [*expected, len(DATA)]
    assert result.counts["clipped"]["not_finite"].iloc[-1] == len(DATA)
    assert result.saved_by_clipping("changed_label")["value"] > 0


def test_a_transformers_pairs_are_clipped_as_torch_clamps_them():
    torch.manual_seed(0)
    module = TextClassifier().eval()
    model = faultsim.load_model(module, example_input=tokens(1))
    gelus = [site.name for site in faultsim.presets.neuron_sites(model) if site.role != "matmul"]
    layers = [f"blocks.{number}.feed.0.weight" for number in range(2)]
    options = {"layers": layers, "bits": [30], "clip": tokens(2, seed=1), "clip_layers": gelus}
    result = atpg.vulnerability(model, tokens(50), effort=1e-6, **options)

    def relabels(rows, number):
        inputs = {name: values[[number]] for name, values in as_tensors(tokens(50)).items()}
        ((tensor, index, _, bit),) = rows
        weight = module.get_parameter(tensor).detach().clone()
        weight.view(torch.int32)[tuple(map(int, index.split()))] ^= 1 << int(bit)
        faulty = torch.func.functional_call(module, {tensor: weight}, (), inputs)
        return relabelled(module(**inputs).detach().numpy(), faulty.detach().numpy()).item()

    pairs = list(zip(spelled(result.draws.faults), result.draws.paired_with, strict=True))
    plain = [relabels(*pair) for pair in pairs]
    for block, ends in zip(module.blocks, result.subject.ranges.values(), strict=True):
        block.feed[1].register_forward_hook(lambda _, __, values, ends=ends: values.clamp(*ends))
    clipped = [relabels(*pair) for pair in pairs]
    assert sum(clipped) < sum(plain)
    assert [counts["changed_label"].tolist() for counts in result.counts.values()] == [plain, clipped]


@pytest.mark.parametrize("transient", [False, True])
def test_accuracy_is_that_of_the_saved_flips(tmp_path, transient):
    rates = [1e-9, "0.2%"]
    result = atpg.sweep_error_rates(SIMULATOR, DATA, rates, labels=LABELS, trials=12, transient=transient)
    result.save(tmp_path)
    path = tmp_path / "error-rate-faults.csv"
    listed = pd.read_csv(path).drop_duplicates("fault").to_dict("records")
    outputs = np.repeat(GOOD[None], 12, axis=0)
    for rows, row in zip(spelled(faultsim.read_faults(path, MODEL)), listed, strict=True):
        inputs = [row["input"]] if transient else slice(None)
        outputs[row["trial"], inputs] = forward(DATA[inputs], rows)["y"]
    right = (outputs.argmax(2) == LABELS) & np.isfinite(outputs).all(2)
    trials = pd.read_csv(tmp_path / "error-rate-trials.csv")
    assert trials["correct"].tolist() == [16] * 12 + right.sum(1).tolist()
    low, high = result.table.to_dict("records")
    assert (low["mean_flips"], low["accuracy"]) == (0, 0.8) and low["accuracy_low"] > 0.7999
    assert high["accuracy_low"] < high["accuracy"] == right.mean() < 0.8
    assert high["changed_label"] == relabelled(GOOD, outputs).mean()


def test_the_number_of_flips_is_binomial():
    flips = atpg.sweep_error_rates(SIMULATOR, DATA[:1], [1e-4], trials=3000).trials["flips"]
    assert (flips.mean(), flips.var()) == pytest.approx((0.7264, 0.7264), rel=0.1)
    assert (flips == 0).mean() == pytest.approx(np.exp(-0.7264), abs=0.03)


def test_a_judge_is_counted_beside_the_outcomes():
    def judge(good, faulty):
        return faulty[0] > good[0] + 0.1

    faults = faultsim.make_faults(MODEL, "weight-bits", bits=[23, 31], sample=60)
    counts = atpg.vulnerability(SIMULATOR, DATA, faults=faults, judge=judge).counts["plain"]
    expected = [judge(GOOD.T, forward(DATA, rows)["y"].T).sum() for rows in spelled(faults)]
    assert any(expected) and counts.pop("dangerous").tolist() == expected
    assert counts.equals(atpg.vulnerability(SIMULATOR, DATA, faults=faults).counts["plain"])


@pytest.mark.parametrize("transient", [False, True])
def test_a_server_gives_the_same_tables_and_the_judge_runs_here(client, transient):
    options = {"transient": transient, "clip": True, "judge": lambda good, faulty: faulty[0] > good[0] + 0.1}
    simulators = SIMULATOR, client.simulator(MODEL)
    here, there = (atpg.vulnerability(one, DATA, margin=0.2, **options) for one in simulators)
    assert here.table.equals(there.table)
    here, there = (
        atpg.sweep_error_rates(one, DATA, [1e-3], labels=LABELS, trials=5, **options) for one in simulators
    )
    assert here.table.equals(there.table)


@pytest.mark.parametrize("device", ["micro", "wide"])
def test_an_integer_network_is_clipped_in_its_stored_values(client, device):
    work = on_devices()[device]
    inputs = work.patterns[:8]
    (site,) = faultsim.presets.neuron_sites(work.model)[-1:]
    simulator = faultsim.Simulator(work.model)
    top = simulator.activations(inputs // 8, [site.name])[site.name].max()
    rows = [(site.name, [0], "stuck", value) for value in (127, top)]
    faults = faultsim.FaultList.join([faultsim.FaultList.of(work.model, rows), work.faults[::40]])
    result = atpg.vulnerability(simulator, inputs, faults=faults, clip=inputs // 8)
    clipped = result.subject.networks["clipped"].simulator.responses(inputs, faults[:2])
    assert (
        top < 127
        and np.array_equal(*clipped)
        and not np.array_equal(*simulator.responses(inputs, faults[:2]))
    )
    by_name = client.simulator(
        client.models.upload(work.model).id, runtime=work.model.runtime, hardware=work.model.hardware
    )
    stored = client.models.list()
    assert atpg.vulnerability(by_name, inputs, faults=faults, clip=inputs // 8).table.equals(result.table)
    assert np.array_equal(by_name.clipped(result.subject.ranges).responses(inputs, faults[:2]), clipped)
    assert client.models.list() == stored
    output = work.model.graph.output
    for ranges in {site.name: (0, 300)}, {site.name: (1, 0)}, {"absent": (0, 1)}, {output: (0, 1)}:
        with pytest.raises(faultsim.InputError, match="clip"):
            by_name.clipped(ranges).good_responses(inputs)
