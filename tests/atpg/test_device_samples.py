"""Files that version 1 wrote: later releases must read them, and keep the meaning of their keys."""

import json
import shutil
from pathlib import Path

import pytest

import atpg
import faultsim
from atpg.diagnosis.responses import read_responses
from atpg.patterns.checking import Checker


@pytest.fixture
def saved(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "device-v1", tmp_path / "saved")
    simulator = faultsim.Simulator(faultsim.load_model(folder / "model.onnx"), threads=1)
    return folder, simulator, atpg.PatternSet.load(folder)


def test_the_dictionary_gives_the_saved_diagnosis(saved, monkeypatch):
    folder, simulator, patterns = saved
    faults = faultsim.read_faults(folder / "faults.csv", simulator.model)
    responses = read_responses(folder / "responses.csv", Checker.of(simulator, patterns))
    monkeypatch.setattr(simulator, "responses", None)
    found = atpg.diagnose(simulator, patterns, faults, responses, top=2, dictionary=folder / "dictionary.npz")
    assert found.groups[0].ids.tolist() == [5]
    assert_holds(found.to_dict(), folder / "diagnosis.json")


def test_an_export_is_made_again_and_can_be_replaced(saved):
    folder, simulator, patterns = saved
    manifest = atpg.export(simulator, patterns, folder / "again", format="bin")
    assert_holds(manifest | {"notes": []}, folder / "export" / "manifest.json")  # notes are free text
    assert atpg.export(simulator, patterns[:1], folder / "export", format="bin")["patterns"] == 1
    assert (folder / "export" / "expected.bin").stat().st_size == 4


def assert_holds(record, path):
    old = json.loads(path.read_text())
    assert {key: record[key] for key in old} == old
