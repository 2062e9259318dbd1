"""Every command and every `save` against the one rule of faultsim/io/saving.py."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import atpg
import faultsim
from atpg.cli.main import main
from atpg.results.run_folder import RunFolder
from atpg.structural import Profile
from tests.atpg.test_scan_lists import ARRAY
from tests.support.array_networks import two_layer_file
from tests.support.service import upload_by_name
from tests.support.small_mlp import SmallMlp

NETS = {"a": SmallMlp(seed=31), "b": SmallMlp(seed=32)}
QUICK = "--criteria none --no-compare --proof-time 0"
GIVEN = "@.onnx --patterns @.npy --faults @.csv"

# @ stands for the network. Each line is followed by --out.
FOLDERS = [
    f"run @.onnx --faults @.csv --method random --count 8 {QUICK}",
    "generate @.onnx --faults @.csv --method random --count 8",
    f"compact {GIVEN} {QUICK}",
    f"grade {GIVEN} {QUICK}",
    f"simulate {GIVEN}",
    "program @.toml --proof-time 0 --onnx",
    "verify @-run --runtime onnxruntime --drop",
    "compare @-run @-run",
    "vulnerability @.onnx --data @.npy --faults @.csv",
    "coverage @.onnx --test @.npy --criteria nc:0 --reduce nc:0",
    "safety @-run --data @.npy --proof-time 0",
    "export @-run --format c",
    "export @-run --format onnx",
    "export @-array --format verilog",
    "merge @-array",
    "run @-int8.onnx --hardware @-array.npz --faults scan.flt --method random --count 8 --observe output "
    + QUICK,
    "remote fetch set SET SERVER",
    "remote request lost-@ --max-patterns 2 SERVER",
    "remote campaign lost-@ --patterns @.npy --faults @.csv --request-id lost-@ SERVER",
    "remote vulnerability lost-@ --data @.npy --faults @.csv --request-id harm-@ SERVER",
]
FILES = [
    "faults @.onnx --preset weight-bits --sample 5 --seed NUMBER --out out/file",
    "diagnose @-run --responses @-labels.npy --top NUMBER --json out/file",
    "coverage @.onnx --train @.npy --test @.npy --criteria nbc --out measured --save-profile out/file",
    "remote check @-fetched --responses @-labels.npy --top NUMBER --json out/file SERVER",
    "remote fetch model lost-@ --out out SERVER",
    "remote fetch fault-list LIST --out out SERVER",
]


def save_array_run(folder, name):
    """Each name has a network and an array of its own."""
    size = 2 + list(NETS).index(name)
    (folder / f"{name}-int8.onnx").write_bytes(two_layer_file(size))
    (folder / f"{name}-array.npz").write_bytes(replace(ARRAY, columns=size).to_bytes())
    (folder / "scan.flt").write_text(
        f"sa1 NC npu/pe_0_1/{ARRAY.mac.pin_names[-2]}\nsa1 NC npu/pe_0_1/mac/U9/Y"
    )
    model = faultsim.load_model(folder / f"{name}-int8.onnx", hardware=folder / f"{name}-array.npz")
    faults = faultsim.read_faults(folder / "scan.flt", model)
    options = {"observe": faultsim.Output(), "criteria": (), "compare": False, "proof_time": 0}
    atpg.grade(model, np.ones((1, 4)), faults=faults, **options).save(folder / f"{name}-array")


@pytest.fixture(scope="module")
def home(tmp_path_factory, client):
    """Each network's files, its run and its stored set."""
    folder = tmp_path_factory.mktemp("writers")
    stored = {}
    for name, net in NETS.items():
        model = faultsim.load_model(net.save(folder / f"{name}.onnx"))
        rows = 1 + len(stored)
        (folder / f"{name}.toml").write_text(
            f'[array]\nrows = {rows}\ncolumns = 2\ndataflow = "weight-stationary"\n'
        )
        inputs = net.data[net.leads(net.data) > 0.1][:4]
        np.save(folder / f"{name}.npy", inputs)
        np.save(folder / f"{name}-labels.npy", np.where(net.scores(inputs).argmax(axis=1) == 0, 1, 0))
        faultsim.write_faults(folder / f"{name}.csv", faults := net.stuck_at(model))
        result = atpg.grade(model, inputs, faults=faults, criteria=(), compare=False, proof_time=0)
        result.save(folder / f"{name}-run")
        save_array_run(folder, name)
        client.models.rename(upload_by_name(client, model), f"lost-{name}")
        stored[name] = client.pattern_sets.store(model, inputs, faults=faults, criteria=(), proof_time=0)
    yield folder, stored
    for record in stored.values():
        client.models.delete(record.model, force=True)


@pytest.fixture
def run(home, server, tmp_path, monkeypatch):
    folder, stored = home
    for path in folder.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)

    def command(line, name):
        words = {"@": name, "SET": stored[name].id, "LIST": stored[name].fault_list}
        words |= {"SERVER": f"--server {server.address}", "NUMBER": "1" if name == "a" else "2"}
        for mark, word in words.items():
            line = line.replace(mark, word)
        return main(line.split())

    return command


def files(folder="out"):
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def take_over(names):
    """Put the user's own text under these names."""
    for name in names:
        Path("out", name).write_text(f"my own {name}")
    return files()


def command_of(line):
    return "-".join(line.split()[:3]).replace("@", "a")


@pytest.mark.parametrize("line", FOLDERS, ids=command_of)
def test_a_command_replaces_its_own_result_and_nothing_else(run, line, caplog):
    line += " --out out"
    assert run(line, "a") == 0
    names = files().keys()
    assert run(line, "a") == 0
    first = files()
    assert first.keys() == names and not caplog.text

    assert run(line, "b") == 0
    assert files("out/kept-1") == first and "another job" in caplog.text

    theirs = take_over(name for name in names if Path("out", name).exists())
    status = run(line, "b")
    assert set(theirs.values()) <= set(files().values())
    if line.startswith("export"):
        assert status == 2 and files() == theirs
    else:
        assert status == 0 and "Kept the earlier" in caplog.text


@pytest.mark.parametrize("line", FILES, ids=command_of)
def test_a_command_keeps_the_file_that_is_in_its_way(run, line):
    if "-fetched" in line:
        assert run("remote fetch set SET --out @-fetched SERVER", "a") == 0
    assert run(line, "a") < 2 and run(line, "a") < 2
    (name,) = first = files()
    theirs = take_over([name])
    assert run(line, "a") < 2
    assert sorted(files().values()) == sorted([first[name], theirs[name]])


def test_every_save_keeps_the_file_that_is_in_its_way(run, home, client):
    model = faultsim.load_model("a.onnx")
    folder = RunFolder("a-run")
    stored = home[1]["a"]
    saves = {
        "patterns.npz": folder.patterns().save,
        "matrix.npz": folder.matrix().save,
        "faults.csv": lambda path: faultsim.write_faults(path, folder.faults(model)),
        "profile.npz": Profile.of(faultsim.Simulator(model, threads=1), np.load("a.npy")).save,
        "good.npz": client.pattern_sets.good_responses(client.pattern_sets.fetch(stored)).save,
        "report.html": lambda path: client.pattern_sets.fetch_file(stored, "report.html", path),
    }
    Path("out").mkdir()
    theirs = take_over(saves)
    for name, save in [*saves.items()] * 2:
        save(Path("out", name))
    assert {name.replace(".kept-1", ""): data for name, data in files().items() if "kept" in name} == theirs
    with pytest.raises(faultsim.InputError, match="a folder or a device"):
        folder.matrix().save("out")


def test_a_kept_run_still_opens_with_the_users_own_model(run):
    Path("out").mkdir()
    Path("out/model.onnx").write_bytes(Path("a.onnx").read_bytes())
    for name in "ab":
        model = faultsim.load_model(f"{name}.onnx")
        atpg.grade(model, np.load(f"{name}.npy"), criteria=(), compare=False, proof_time=0).save("out")
    for folder, name in ("out/kept-1", "a"), ("out", "b"):
        assert RunFolder(folder).model().source == Path(f"{name}.onnx").read_bytes()
    assert Path("out/model.onnx").read_bytes() == Path("a.onnx").read_bytes()


def test_another_command_keeps_the_run_of_the_same_model(run):
    assert run(f"compact {GIVEN} {QUICK} --out out", "a") == 0
    first = files()
    assert run(f"simulate {GIVEN} --out out", "a") == 0
    assert files("out/kept-1") == first


def test_a_result_that_is_read_as_an_input_stays(run):
    assert run("coverage @.onnx --test @.npy --criteria nc:0 --reduce nc:0 --out out", "a") == 0
    assert run("coverage @.onnx --test out/reduced.npy --criteria nc:0 --out out", "a") == 0
    assert "reduced.npy" in files()


def test_an_index_cannot_reach_out_of_its_folder(run):
    assert run(f"simulate {GIVEN} --out out", "a") == 0
    Path("mine.csv").write_bytes(files()["faults.csv"])
    summary = json.loads(files()["summary.json"])
    for name in "../mine.csv", os.path.abspath("mine.csv"):
        summary["files"][name] = summary["files"]["faults.csv"]
    Path("out/summary.json").write_text(json.dumps(summary))
    assert run(f"simulate {GIVEN} --out out", "a") == 0 and Path("mine.csv").exists()


@pytest.mark.parametrize(
    ("line", "name", "content"),
    [
        ("inject @-run --out", "faulty.onnx", "a good model"),
        ("inspect @.onnx --junit", "junit.xml", '<testsuites><testsuite name="pytest"/></testsuites>'),
    ],
)
def test_a_name_that_other_tools_rely_on_is_refused(run, line, name, content):
    assert run(f"{line} {name}", "a") == run(f"{line} {name}", "a") == 0
    Path(name).write_text(content)
    assert run(f"{line} {name}", "a") == 2 and Path(name).read_text() == content
