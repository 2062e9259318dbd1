"""The default flow of `atpg run` against its targets: python -m benchmarks.generation [ROW ...]

Each run is the whole command, report included, in a fresh process. With --against, a checkout of commit
47094f5 runs the same command just before it. Exit status 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import faultsim
from benchmarks.common import as_int8, load_data, reference
from faultsim.runtimes import LiteRT, OnnxRuntime, Runtime

HERE = Path(__file__).resolve().parents[1]
IMAGES = 2000
_WARM_UP = ("--method", "random", "--count", "2", "--no-compare")
_COLUMNS = (
    *("Row", "Seed", "Detected + untestable", "Test coverage (target)", "Patterns (most)"),
    *("Fault coverage by output", "False fails", "Seconds", "CPU seconds", "Peak MB"),
)
_AGAINST = ("The release detects", "Share of its time (most)", "Share of its CPU time")


@dataclass(frozen=True)
class Row:
    """A model file, the options of its run, and its targets.

    images: the network whose data it takes. share: the most of the release's time that it may take.
    as_released: options that ask for what was the release's default.
    """

    model: str
    options: tuple[str, ...] = ()
    faults: str | None = None
    images: str | None = None
    coverage: float | None = None
    patterns: int | None = None
    share: float | None = None
    as_released: tuple[str, ...] = ()


def _stuck_at(network: str, coverage: float, patterns: int, share: float | None = None) -> Row:
    options = ("--guard", "0.01", "--input-range", "0", "1", "--input-levels", "256")
    return Row(f"bench/{network}.onnx", options, f"{network}.stuck.csv", network, coverage, patterns, share)


_RESNET8 = "wild/mlperf_resnet8_int8.tflite"
_LITERT = ("--runtime", "litert")
ROWS = {
    "mlp-sigmoid": _stuck_at("mlp-sigmoid", 1.0, 2),
    "mlp-tanh": _stuck_at("mlp-tanh", 1.0, 2),
    "mlp-relu": _stuck_at("mlp-relu", 1.0, 3),
    "mlp-relu6": _stuck_at("mlp-relu6", 0.99, 3),
    "lenet5": _stuck_at("lenet5", 0.995, 12, 0.5),
    "cnn-relu": _stuck_at("cnn-relu", 0.99, 12, 0.5),
    "cnn-relu6": _stuck_at("cnn-relu6", 0.99, 12),
    "resnet20": _stuck_at("resnet20", 0.995, 8, 0.5),
    # All 10,000 test images together detect 35.1% of these weight bit flips, with no guard.
    "resnet20-published": Row(
        "bench/resnet20.onnx",
        ("--guard", "0.001", "--input-range", "0", "1", "--input-levels", "256", "--max-patterns", "100"),
        "resnet20.published.csv",
        "resnet20",
        0.3515,
        100,
        1 / 3,
    ),
    "resnet8-int8": Row(_RESNET8, (), None, "resnet8", 0.99, 16, 0.5, _LITERT),
    "resnet8-int8-any-runtime": Row(_RESNET8, images="resnet8", coverage=0.97, patterns=16),
    "kws-int8": Row("wild/mlperf_kws_int8.tflite", as_released=_LITERT),
    "ad01-int8": Row("wild/mlperf_ad01_int8.tflite", as_released=_LITERT),
}


def measure(row: Row, options: list[str], with_data: bool, checkout: Path = HERE) -> dict[str, Any]:
    """The summary of a run by the code in `checkout`, with its times, its memory and its false fails."""
    path = reference().resolve() / "models" / row.model
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        data = Path(scratch, "data.npy")
        words = ["run", str(path), *row.options, *options, "--out", str(out)]
        if checkout == HERE:
            words += row.as_released
        if row.faults:
            words += ["--faults", str(reference().resolve() / "faults" / row.faults)]
        if with_data and row.images:
            images = load_data(row.images, "train", IMAGES)[0]
            np.save(data, images if path.suffix == ".onnx" else as_int8(images))
            words += ["--data", str(data)]
        used = _command(checkout, words)
        summary = json.loads((out / "summary.json").read_text())
        return {**summary, **used, "false_fails": _false_fails(path, out / "patterns.npz")}


def _command(checkout: Path, words: list[str]) -> dict[str, float]:
    """Run `atpg`, and give its seconds on the clock and on the processor, and its peak memory in MB."""
    folders = os.pathsep.join(str(checkout / part) for part in ("", "proto", "server"))
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "atpg", *words],
            env=os.environ | {"PYTHONPATH": folders},
            stdout=log,
            stderr=log,
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{log.read()}atpg {' '.join(words)} ended with status {process.returncode}")
    return {
        "wall": time.perf_counter() - started,
        "cpu": usage.ru_utime + usage.ru_stime,
        "memory": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6,
    }


def _false_fails(model: Path, patterns: Path) -> int:
    """How many patterns the good network fails on ONNX Runtime, or on LiteRT's reference kernels."""
    runtime: Runtime = OnnxRuntime(model) if model.suffix == ".onnx" else LiteRT(model.read_bytes())
    with np.load(patterns) as stored:
        inputs = stored["inputs"]
        expected = stored["expected"]
    (outputs,) = runtime.run([inputs]).values()
    if faultsim.load_model(model).classifier:
        return int((outputs.argmax(axis=1) != expected).sum())
    return int((outputs != expected.reshape(outputs.shape)).any(axis=1).sum())


def missed(row: Row, found: dict[str, Any], released: dict[str, Any] | None) -> list[str]:
    """The targets that a run misses. Beside the release, it must detect no less in no more patterns."""
    holds = {
        "coverage": found["test_coverage"] >= (row.coverage or 0),
        "patterns": found["patterns"] <= (row.patterns or np.inf),
        "false fails": not found["false_fails"],
    }
    if released and row.share:
        holds["time"] = found["wall"] <= row.share * released["wall"]
        holds["the release's coverage"] = found["detected"] >= released["detected"]
        holds["the release's size"] = found["patterns"] <= released["patterns"]
    return [target for target, met in holds.items() if not met]


def line(name: str, seed: int, found: dict[str, Any], released: dict[str, Any] | None) -> str:
    row = ROWS[name]
    by_output = found["by_output"]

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
        *(f"{found[key]:.0f}" for key in ("wall", "cpu", "memory")),
    ]
    if released:
        cells += [
            "{detected:,} by {patterns} in {wall:.0f} s".format_map(released),
            beside(f"{found['wall'] / released['wall']:.2f}", row.share, ".2f"),
            f"{found['cpu'] / released['cpu']:.2f}",
        ]
    cells.append(f"MISSED: {', '.join(misses)}" if (misses := missed(row, found, released)) else "met")
    return f"| {' | '.join(map(str, cells))} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: all of {', '.join(ROWS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], metavar="S", help="default: 0 1 2")
    parser.add_argument("--no-data", action="store_true", help=f"do not give {IMAGES:,} training images")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--against", type=Path, metavar="FOLDER", help="a checkout of commit 47094f5")
    parser.add_argument("--cold", action="store_true", help="skip the short run that compiles the kernels")
    args = parser.parse_args()
    if unknown := set(args.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()!r}")
    if args.against and not (args.against / "atpg" / "__main__.py").is_file():
        parser.error(f"{args.against} is no checkout of this project")
    columns = _COLUMNS + (_AGAINST if args.against else ()) + ("Targets",)
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)
    checkouts = [args.against.resolve(), HERE] if args.against else [HERE]
    threads = ["--threads", str(args.threads)] if args.threads else []
    all_met = True
    for name in args.rows or ROWS:
        row = ROWS[name]
        for checkout in [] if args.cold else checkouts:
            measure(replace(row, faults=None), [*threads, *_WARM_UP], False, checkout)
        for seed in args.seeds:
            *others, found = (
                measure(row, [*threads, "--seed", str(seed)], not args.no_data, one) for one in checkouts
            )
            released = others[0] if others else None
            print(line(name, seed, found, released), flush=True)
            all_met &= not missed(row, found, released)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
