"""The default flow of `atpg run` against its targets: python -m benchmarks.generation [ROW ...]

Each run is the whole command, report included, in a fresh process. Exit status 1 if a target is missed.
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import faultsim
from atpg.cli.main import main as command
from benchmarks.common import as_int8, in_own_process, load_data, reference
from faultsim.runtimes import LiteRT, OnnxRuntime, Runtime

IMAGES = 2000


@dataclass(frozen=True)
class Row:
    """A model file, the options of its run, and its targets. images: the network whose data it takes."""

    model: str
    options: tuple[str, ...] = ()
    faults: str | None = None
    images: str | None = None
    coverage: float | None = None
    patterns: int | None = None
    seconds: float | None = None


def _stuck_at(network: str, coverage: float, patterns: int, seconds: float) -> Row:
    options = ("--guard", "0.01", "--input-range", "0", "1", "--input-levels", "256")
    return Row(f"bench/{network}.onnx", options, f"{network}.stuck.csv", network, coverage, patterns, seconds)


ROWS = {
    "mlp-sigmoid": _stuck_at("mlp-sigmoid", 1.0, 3, 30),
    "mlp-tanh": _stuck_at("mlp-tanh", 1.0, 3, 30),
    "mlp-relu": _stuck_at("mlp-relu", 0.99, 5, 30),
    "mlp-relu6": _stuck_at("mlp-relu6", 0.99, 5, 30),
    "lenet5": _stuck_at("lenet5", 0.99, 20, 120),
    "cnn-relu": _stuck_at("cnn-relu", 0.99, 12, 180),
    "cnn-relu6": _stuck_at("cnn-relu6", 0.99, 12, 180),
    "resnet20": _stuck_at("resnet20", 0.995, 8, 600),
    # All 10,000 test images together detect 35.1% of these weight bit flips, with no guard.
    "resnet20-published": Row(
        "bench/resnet20.onnx",
        ("--guard", "0.001", "--input-range", "0", "1", "--input-levels", "256", "--max-patterns", "100"),
        "resnet20.published.csv",
        "resnet20",
        0.3515,
        100,
    ),
    "resnet8-int8": Row("wild/mlperf_resnet8_int8.tflite", images="resnet8", coverage=0.99, patterns=16),
    "kws-int8": Row("wild/mlperf_kws_int8.tflite"),
    "ad01-int8": Row("wild/mlperf_ad01_int8.tflite"),
}


def measure(row: Row, seed: int, with_data: bool, threads: int | None) -> dict[str, Any]:
    """The run's summary, with its times and its false fails."""
    path = reference() / "models" / row.model
    with tempfile.TemporaryDirectory() as scratch:
        out, data = Path(scratch, "out"), Path(scratch, "data.npy")
        words = ["run", str(path), *row.options, "--seed", str(seed), "--out", str(out)]
        if row.faults:
            words += ["--faults", str(reference() / "faults" / row.faults)]
        if threads:
            words += ["--threads", str(threads)]
        if with_data and row.images:
            images = load_data(row.images, "train", IMAGES)[0]
            np.save(data, images if path.suffix == ".onnx" else as_int8(images))
            words += ["--data", str(data)]
        started = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            status = command(words)
        times = {"wall": time.perf_counter() - started, "cpu": time.process_time()}
        if status:
            raise SystemExit(f"atpg {' '.join(words)} ended with status {status}")
        summary = json.loads((out / "summary.json").read_text())
        return {**summary, **times, "false_fails": _false_fails(path, out / "patterns.npz")}


def _false_fails(model: Path, patterns: Path) -> int:
    """How many patterns the good network fails on ONNX Runtime, or on LiteRT's reference kernels."""
    runtime: Runtime = OnnxRuntime(model) if model.suffix == ".onnx" else LiteRT(model.read_bytes())
    with np.load(patterns) as stored:
        inputs, expected = stored["inputs"], stored["expected"]
    (outputs,) = runtime.run([inputs]).values()
    if faultsim.load_model(model).classifier:
        return int((outputs.argmax(axis=1) != expected).sum())
    return int((outputs != expected.reshape(outputs.shape)).any(axis=1).sum())


def met(row: Row, found: dict[str, Any]) -> bool:
    return (
        found["test_coverage"] >= (row.coverage or 0)
        and found["patterns"] <= (row.patterns or np.inf)
        and found["wall"] <= (row.seconds or np.inf)
        and not found["false_fails"]
    )


def line(name: str, seed: int, found: dict[str, Any], memory: int) -> str:
    row, by_output = ROWS[name], found["by_output"]

    def beside(text: str, target: float | None, form: str) -> str:
        return text if target is None else f"{text} ({target:{form}})"

    cells = [
        name,
        seed,
        "{detected:,} + {untestable:,} of {faults:,}".format_map(found),
        beside(f"{found['test_coverage']:.2%}", row.coverage, ".1%"),
        beside(str(found["patterns"]), row.patterns, "d"),
        f"{by_output['fault_coverage']:.2%}" if by_output else "",
        found["false_fails"],
        beside(f"{found['wall']:.0f}", row.seconds, "g"),
        f"{found['cpu']:.0f}",
        memory,
        "met" if met(row, found) else "MISSED",
    ]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: all of {', '.join(ROWS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], metavar="S")
    parser.add_argument("--no-data", action="store_true", help=f"do not give {IMAGES:,} training images")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    if unknown := set(args.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()!r}")
    print(
        "| Row | Seed | Detected + untestable | Test coverage (target) | Patterns (most) "
        "| Fault coverage by output | False fails | Seconds (most) | CPU seconds | Peak MB | Targets |"
    )
    print("|---" * 11 + "|", flush=True)
    all_met = True
    for name in args.rows or ROWS:
        for seed in args.seeds:
            found, memory = in_own_process(measure, ROWS[name], seed, not args.no_data, args.threads)
            print(line(name, seed, found, memory), flush=True)
            all_met &= met(ROWS[name], found)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
