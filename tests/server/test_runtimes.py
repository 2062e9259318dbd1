"""A set keeps its runtimes, its input space and its verification record on the way through a server."""

import json
from dataclasses import replace

import numpy as np
import pytest

import atpg
import faultsim
from atpg.cli.main import main
from atpg.patterns.record import Check
from faultsim.loading import load_bytes
from faultsim.remote.errors import NotFoundError
from tests.support import devices
from tests.support.small_mlp import SmallMlp

NET = SmallMlp(seed=21)
QUICK = {"criteria": (), "proof_time": 0}
PASSED = Check("board:run", "the board", deviation=0.0, date="2026-01-02T03:04:05Z")
FAILED = replace(PASSED, false_fails={1: "label 2, not 0"})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return NET.load(tmp_path_factory.mktemp("runtimes"))


@pytest.fixture(scope="module")
def patterns(model):
    channels = [atpg.InputSpace(-1.0, 1.0, 9), atpg.InputSpace(0.0, 2.0, 5)]
    space = atpg.InputSpace.of_channels(channels, 3)
    inputs = np.round(NET.data * 2) / 2
    firm = inputs[NET.leads(inputs) > 0.1][:6]
    return atpg.PatternSet.from_inputs(faultsim.Simulator(model, threads=1), firm, space=space)


def test_the_space_of_each_channel_and_the_record_come_back(client, model, patterns):
    stored = client.pattern_sets.store(model, replace(patterns, verification=(PASSED,)), **QUICK)
    back = atpg.from_server(client.pattern_sets.fetch(stored))
    assert back.to_bytes() == patterns.to_bytes() and PASSED in back.verification
    assert not stored.conditions.input_space.levels
    assert PASSED in atpg.from_server(client.pattern_sets.request(model, max_patterns=1)).verification
    client.pattern_sets.delete(stored)


def test_a_known_false_fail_is_stored_only_with_the_flag_and_never_chosen(
    server, client, model, patterns, capsys
):
    failing = replace(patterns, verification=(FAILED,))
    for _ in range(2):  # the second time, the server holds it already
        with pytest.raises(faultsim.InputError, match=r"1 false fail on the board.*--allow-false-fails"):
            client.pattern_sets.store(model, failing, **QUICK)
        stored = client.pattern_sets.store(model, failing, allow_false_fails=True, **QUICK)
    assert FAILED in atpg.from_server(client.pattern_sets.fetch(stored)).verification
    with pytest.raises(NotFoundError, match="without a known false fail"):
        client.pattern_sets.request(model)
    assert main(["remote", "list", "sets", "--model", model.id, "--server", server.address]) == 0
    assert "FALSE FAILS" in capsys.readouterr().out
    client.pattern_sets.delete(stored)


def test_a_run_for_a_runtime_is_the_same_wherever_it_runs(server, client, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    source = devices.quantised_mlp(devices.weights(seed=21))
    (tmp_path / "net.tflite").write_bytes(source)
    name = client.models.upload(load_bytes(source, "tflite", name="net")).id
    options = "--runtime tflite-micro --observe exact --method random --count 16 --criteria none --no-compare"
    there = f"--server {server.address}"
    for line in (
        f"run net.tflite {options} --threads 1 --out local",
        f"run {name} {options} {there} --out by-name",
        f"remote submit {name} {options} {there} --out job",
        f"grade {name} --patterns local --criteria none --no-compare {there} --out graded",
        f"remote store by-name {there}",
        f"remote request {name} --runtime tflite-micro --min-coverage 0.1 {there} --out part",
        "export part --format c --out firmware",
    ):
        assert main(line.split()) == 0, line
    local = atpg.PatternSet.load("local")
    assert local.runtimes == atpg.PatternSet.load("part").runtimes == ("tflite-micro",)
    for folder in "by-name", "job", "graded":
        assert atpg.PatternSet.load(folder).to_bytes() == local.to_bytes(), folder
    assert main(["verify", "part"]) == 2
    assert "--deployed FILE --runtime tflite-micro" in capsys.readouterr().err
    for folder in "part", "job":
        assert main(f"verify {folder} --deployed net.tflite --runtime tflite-micro".split()) == 0
    manifest = json.loads((tmp_path / "firmware" / "manifest.json").read_text())
    assert [(one["runtime"], one["passed"]) for one in manifest["verification"]] == [("tflite-micro", True)]
    assert {one.runtime for one in client.pattern_sets.list(model=name)} == {"tflite-micro"}
