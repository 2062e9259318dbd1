"""Samples that keep to the allowed work, against the truth from every fault on every input."""

from functools import cache

import numpy as np
import pytest

import atpg
import faultsim
from atpg.campaigns import outcomes
from tests.support.fault_sites import DATA, MODEL

SIMULATOR = faultsim.Simulator(MODEL, threads=1)
LABELS = np.where(np.arange(len(DATA)) < 5, 0, SIMULATOR.outputs(DATA).argmax(1))
POOLED = 1e-6
WIDENED = 1e-5


@cache
def truth():
    return by_group(atpg.vulnerability(SIMULATOR, DATA, labels=LABELS, margin=1e-6))


def by_group(result):
    return result.table.query("per == 'inference'").set_index(["by", "group"])


@pytest.mark.parametrize(("effort", "draws"), [(POOLED, range(100, 384)), (WIDENED, range(576, 3000))])
def test_a_thin_sample_is_unbiased_and_its_intervals_hold(effort, draws):
    results = [atpg.vulnerability(SIMULATOR, DATA, labels=LABELS, effort=effort, seed=n) for n in range(12)]
    assert all(len(one.draws.faults) in draws and one.draws.paired for one in results)
    tables = list(map(by_group, results))
    for outcome in "changed_label", "changed_output", "accuracy":
        true = truth()[outcome]
        held = [true.between(one[f"{outcome}_low"] - 1e-9, one[f"{outcome}_high"] + 1e-9) for one in tables]
        assert np.mean(held) > 0.95
        overall = [one.loc[("all", "all"), outcome] for one in tables]
        assert abs(np.mean(overall) - true["all", "all"]) < np.std(overall)
    assert all(one["population"].equals(truth()["population"]) for one in tables)


@pytest.mark.parametrize("margin", [0.02, 0.1])
def test_a_stated_margin_is_kept_whatever_the_work(margin):
    overall = by_group(atpg.vulnerability(SIMULATOR, DATA, margin=margin, effort=1e-9)).loc["all", "all"]
    assert overall["changed_output_high"] - overall["changed_output_low"] <= 2 * margin


def test_a_layer_that_a_listed_sample_misses_is_shown_and_no_other_is_called_the_worst():
    lists = (faultsim.make_faults(MODEL, "weight-bits", bits=[30], sample=8, seed=n) for n in range(100))
    faults = next(one for one in lists if len(np.unique(one.rows["site"])) == 2)
    result = atpg.vulnerability(SIMULATOR, DATA, faults=faults)
    (missed,) = result.rows("layer").query("faults == 0").to_dict("records")
    assert (missed["changed_label_low"], missed["changed_label_high"]) == (0, 1)
    text = " ".join(str(result).split())
    assert f"1 layer ({missed['group']})" in text and "which of 3 layers" in text
    narrowed = faultsim.make_faults(MODEL, "weight-bits", layers=["fc1.weight"], bits=[30], sample=8)
    assert len(atpg.vulnerability(SIMULATOR, DATA, faults=narrowed).rows("layer")) == 1


@pytest.mark.parametrize("transient", [False, True])
def test_trials_of_one_input_estimate_the_same_shares(transient):
    def sweep(**options):
        rates = [0, 3e-4, 3e-2]
        return atpg.sweep_error_rates(SIMULATOR, DATA, rates, labels=LABELS, transient=transient, **options)

    whole = sweep(trials=500, effort=1e-9)
    single = sweep(effort=3e-5)
    assert single.sweep.single and not whole.sweep.single and not sweep().sweep.single
    assert single.trials["struck"].max() == 1 and "runs one of 20 inputs" in " ".join(str(single).split())
    for outcome in "accuracy", "changed_label":
        ends = single.table[f"{outcome}_low"], single.table[f"{outcome}_high"]
        assert whole.table[outcome].between(*ends).all()
        assert single.table[outcome].tolist() == pytest.approx(whole.table[outcome].tolist(), abs=0.1)
    assert single.table["accuracy"][0] == single.table["fault_free_accuracy"][0]


@pytest.mark.parametrize("transient", [False, True])
def test_large_outputs_are_held_for_a_few_inputs_at_a_time(monkeypatch, transient):
    def table():
        return atpg.vulnerability(SIMULATOR, DATA, labels=LABELS, margin=0.3, transient=transient).table

    def good_responses(patterns):
        asked.append(len(patterns))
        return faultsim.Simulator.good_responses(SIMULATOR, patterns)

    expected = table()
    asked = []
    monkeypatch.setattr(outcomes, "_OUTPUT_VALUES_AT_ONCE", 8 * MODEL.score_count)
    monkeypatch.setattr(SIMULATOR, "good_responses", good_responses)
    assert table().equals(expected) and max(asked) <= 8


def test_python_takes_shares_and_single_names_as_the_command_line_does():
    spelled = atpg.vulnerability(SIMULATOR, DATA, margin="10%", confidence="90%", effects="bit1")
    plain = atpg.vulnerability(SIMULATOR, DATA, margin=0.1, confidence=0.9, effects=["bit1"])
    assert spelled.table.equals(plain.table)
    result = atpg.grade(SIMULATOR, DATA[:1], min_coverage="99.9%", criteria=(), proof_time=0)
    assert (
        result.summary
        == atpg.grade(SIMULATOR, DATA[:1], min_coverage=0.999, criteria=(), proof_time=0).summary
    )
