"""`atpg vulnerability`'s campaigns from the command line: their files, labels and judges."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import atpg
import faultsim
from atpg.cli.main import main
from tests.support.fault_sites import DATA, MODEL, conv_file
from tests.support.onnx_files import node, onnx_file

LABELS = np.arange(len(DATA)) % 4
SWEEP = "--error-rates 1e-9 0.1% --trials 5"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.onnx").write_bytes(conv_file())
    np.save("data.npy", DATA)
    np.save("labels.npy", LABELS)


def campaign(words):
    return main(shlex.split(f"vulnerability net.onnx --data data.npy --threads 1 --out out {words}"))


def test_another_campaign_keeps_the_first_ones_files(capsys):
    assert campaign(f"{SWEEP} --labels labels.npy --clip") == 0
    assert "With clipping it is" in capsys.readouterr().out
    assert pd.read_csv("out/error-rates.csv")["network"].tolist() == ["plain"] * 2 + ["clipped"] * 2
    assert pd.read_csv("out/clip-ranges.csv")["tensor"].tolist() == ["act1", "act2"]
    assert campaign("--transient --margin 20% --labels labels.npy") == 0
    text = capsys.readouterr().out
    assert text.startswith("One transient") and "with one fault, and" in text
    assert pd.read_csv("out/vulnerability-faults.csv")["input"].between(0, len(DATA) - 1).all()
    plots = {"vulnerability-layers.png", "vulnerability-bits.png", "kept-1/error-rates.png"}
    assert {path.relative_to("out").as_posix() for path in Path("out").rglob("*.png")} == plots


def test_pairs_that_were_drawn_unevenly_are_not_counted_as_a_plain_list(capsys):
    assert campaign("--effort 1e-5") == 0
    pairs = pd.read_csv("out/vulnerability-faults.csv")
    assert pairs["weight"].max() > 2 * pairs["weight"].min()
    assert campaign("--faults out/vulnerability-faults.csv") == 2
    assert "remove its column 'weight'" in capsys.readouterr().err
    pairs.drop(columns="weight").to_csv("plain.csv", index=False)
    assert campaign("--faults plain.csv") == 0


def test_a_limit_leaves_the_inputs_for_the_clips_whole(capsys):
    assert campaign(f"{SWEEP} --limit 3 --clip-data data.npy") == 0
    assert "range seen on 20 other inputs" in " ".join(capsys.readouterr().out.split())
    act2 = faultsim.Simulator(MODEL).activations(DATA, ["act2"])["act2"]
    assert pd.read_csv("out/clip-ranges.csv")["high"][1] == pytest.approx(act2.max())


def test_a_thin_sample_says_what_it_leaves_open_and_how_to_get_more(capsys):
    assert campaign("--effort 1e-7 --labels labels.npy --clip") == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "thinner than usual" in text and "raise --effort" in text and "nan" not in text
    assert "input" in pd.read_csv("out/vulnerability-faults.csv")
    enough = text.partition("fewer inputs, or --effort ")[2].partition(".")[0]
    assert campaign(f"--effort {enough} --labels labels.npy --clip") == 0
    assert "Sample:" not in capsys.readouterr().out


def test_labels_are_read_as_users_keep_them():
    from atpg.data.labels import check_labels, load_labels

    np.savez("both.npz", x=DATA, y=LABELS)
    np.save("one-hot.npy", np.eye(4)[LABELS])
    pd.DataFrame({"x0": 0.5, "Label": LABELS}).to_csv("table.csv", sep=";")
    pd.Series(LABELS, name="digit").to_csv("series.csv")
    np.savetxt("plain.txt", LABELS, fmt="%d")
    for path in ("both.npz", "both.npz:y", "one-hot.npy", "table.csv", "series.csv", "plain.txt"):
        assert check_labels(load_labels(path, MODEL, 7), MODEL, 7).tolist() == LABELS[:7].tolist()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--trials 5", "give --error-rates too"),
        (f"{SWEEP} --margin 1%", "leave out --margin"),
        (f"{SWEEP} --labels short.npy", "20 inputs need one label each"),
        (f"{SWEEP} --labels from-one.npy", "are 0 to 3, and input 3 has the label 4"),
        (f"{SWEEP} --labels none.npy", "cannot read none.npy"),
        ("--judge boxes", "needs one output [object, 4]"),
        ("--box-score 0.9", "needs --judge boxes"),
        ("--clip-layers y", "no hidden activation to clip"),
    ],
)
def test_bad_input_is_refused_with_its_cause(capsys, words, message):
    np.save("short.npy", LABELS[:5])
    np.save("from-one.npy", LABELS + 1)
    assert campaign(words) == 2
    assert message in " ".join(capsys.readouterr().err.split()) and not Path("out").exists()


def detections(*objects):
    """DETR's outputs, for (class, centre's x) of each query. Class 2 is no object."""
    logits = 9.0 * np.eye(3)[[kind for kind, _ in objects]]
    boxes = np.array([[x, 0.5, 0.3, 0.3] for _, x in objects])
    return {"logits": logits, "pred_boxes": boxes, "last_hidden_state": np.zeros((len(objects), 4))}


@pytest.mark.parametrize(
    ("faulty", "dangerous"),
    [
        ([(1, 0.7), (2, 0.9), (0, 0.2)], False),  # other queries find them
        ([(0, 0.29), (1, 0.7), (2, 0.5)], False),  # the overlap is 21 / 39
        ([(0, 0.31), (1, 0.7), (2, 0.5)], True),  # 19 / 41
        ([(1, 0.2), (1, 0.7), (2, 0.5)], True),
        ([(2, 0.2), (1, 0.7), (2, 0.5)], True),
        ([(0, 0.2), (1, 0.7), (0, 0.5)], True),
    ],
)
def test_the_judge_of_boxes_pairs_the_objects_off(faulty, dangerous):
    assert atpg.Boxes()(detections((0, 0.2), (1, 0.7), (2, 0.5)), detections(*faulty)) == dangerous


def test_a_detectors_campaign_counts_lost_objects():
    good = detections((0, 0.2), (2, 0.7))
    nodes = [node("MatMul", "x classes", "logits"), node("MatMul", "x places", "boxes")]
    weights = {"classes": good["logits"], "places": good["pred_boxes"]}
    Path("net.onnx").write_bytes(onnx_file(nodes, ["N", 2, 2], weights, outputs=("logits", "boxes")))
    np.save("data.npy", np.eye(2, dtype=np.float32)[None])
    model = faultsim.load_model("net.onnx")
    rows = [
        ("classes", [0, 0], "flip", 31),
        ("places", [1, 0], "flip", 31),
        ("places", [0, 0], "stuck", 0.25),
    ]
    faultsim.write_faults("list.csv", faultsim.FaultList.of(model, rows))
    for words, dangerous in {"": [1, 0, 0], "--box-overlap 90%": [1, 0, 1]}.items():
        assert campaign(f"--faults list.csv --judge boxes {words}") == 0
        assert pd.read_csv("out/vulnerability-faults.csv")["dangerous"].tolist() == dangerous
