"""Coverage within a few hundred bytes of flash: python -m benchmarks.small_sets [--wake-words FILE]

Each row is one `atpg run` on the complete stuck-at list, report included. Its set is then exported as C, and
verified. CPU time is the command's, start to end. Beside it stand the inferences that LiteRT or ONNX Runtime
makes in that time on one thread. Exit status 1 if a target is missed.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import atpg
import faultsim
from atpg.patterns.tiling import Tiling
from benchmarks.common import as_int8, load_data, reference
from faultsim.base.arrays import Array
from faultsim.runtimes import OnnxRuntime


class Case(NamedTuple):
    """file: under the reference models. None for MLPerf Tiny's visual wake words, which a flag gives."""

    file: str | None
    budget: int
    flags: str = ""
    runtime: str | None = "tflite-micro"
    with_data: bool = False
    coverage: float = 0.0
    seconds: float = math.inf


_RESNET8 = "wild/mlperf_resnet8_int8.tflite"
_PERSON = "wild/tflm_person_detect.tflite"
CASES = {
    "resnet8": Case(_RESNET8, 1024, with_data=True, coverage=1.0, seconds=60),
    "resnet8-no-data": Case(_RESNET8, 1024, coverage=1.0, seconds=60),
    "resnet8-any": Case(_RESNET8, 1024, runtime=None, with_data=True),
    "wake-words": Case(None, 1024, "--observe exact", coverage=0.982, seconds=120),
    "person-exact": Case(_PERSON, 512, "--observe exact", coverage=0.998),
    "person-label": Case(_PERSON, 4096),
    "kws": Case("wild/mlperf_kws_int8.tflite", 1024),
    "ad01": Case("wild/mlperf_ad01_int8.tflite", 512, "--observe exact"),
    "lenet5": Case("bench/lenet5.onnx", 1024, "--input-range 0 1", runtime=None),
}
_COLUMNS = ("Case", "Faults", "Test coverage", "Bytes", "CPU time", "Inferences", "Target", "Met", "Tiles")
_TIMED_INFERENCES = 200


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES)
    parser.add_argument("--wake-words", type=Path, help="MLPerf Tiny's vww_96_int8.tflite")
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    names = args.cases or [name for name, case in CASES.items() if case.file or args.wake_words]
    if "wake-words" in names and not args.wake_words:
        parser.error("the case wake-words needs its file: give --wake-words")
    print("|", " | ".join(_COLUMNS), "|")
    print("|---|--:|--:|--:|--:|--:|---|---|---|")
    met = []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            met.append(_measure(name, args, Path(folder)))
    return 0 if all(met) else 1


def _measure(name: str, args: argparse.Namespace, folder: Path) -> bool:
    case = CASES[name]
    file = reference() / "models" / case.file if case.file else args.wake_words
    simulator = faultsim.Simulator(faultsim.load_model(file, runtime=case.runtime))
    seconds = _command_seconds(case, file, args, folder)
    summary = json.loads((folder / "run" / "summary.json").read_text())
    patterns = atpg.PatternSet.load(folder / "run")
    size = atpg.export(simulator, patterns, folder / "c", format="c")["table_bytes"]
    coverage = summary["test_coverage"]
    sound = size <= case.budget and atpg.verify(simulator, patterns).passed
    met = sound and coverage >= case.coverage and seconds <= case.seconds

    targets = [f"{case.budget:,} bytes"]
    if case.coverage:
        targets.append(f"{case.coverage:.1%}")
    if case.seconds < math.inf:
        targets.append(f"{case.seconds:.0f} s")
    tiles = [
        f"{'x'.join(map(str, one.periods))} zoom {max(one.zooms)}" for one in map(Tiling.of, patterns.inputs)
    ]
    inferences = seconds / _inference_seconds(file, patterns.inputs[:1])
    cells = [name, f"{summary['faults']:,}", f"{coverage:.2%}", f"{size:,}", f"{seconds:.0f} s"]
    cells += [f"{inferences:,.0f}", ", ".join(targets), "yes" if met else "no", ", ".join(tiles)]
    print("|", " | ".join(cells), "|", flush=True)
    return bool(met)


def _command_seconds(case: Case, file: Path, args: argparse.Namespace, folder: Path) -> float:
    """The CPU time of the case's run, which it leaves in the folder."""
    words = ["run", str(file), "--out", str(folder / "run"), "--max-bytes", str(case.budget)]
    words += [*case.flags.split(), "--effort", str(args.effort), "--seed", str(args.seed)]
    if case.runtime:
        words += ["--runtime", case.runtime]
    if args.threads:
        words += ["--threads", str(args.threads)]
    if case.with_data:
        np.save(folder / "data.npy", as_int8(load_data("resnet8", "train", 1000)[0]))
        words += ["--data", str(folder / "data.npy")]
    before = os.times()
    subprocess.run([sys.executable, "-m", "atpg", *words], check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def _inference_seconds(file: Path, pattern: Array) -> float:
    infer: Callable[[], object]
    if file.suffix == ".onnx":
        infer = partial(OnnxRuntime(file.read_bytes()).run, [pattern])
    else:
        from ai_edge_litert.interpreter import Interpreter

        try:
            interpreter = Interpreter(str(file), num_threads=1)
        except ValueError:  # it refuses some files of TFLite Micro's
            return math.nan
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], pattern)
        infer = interpreter.invoke
    infer()
    start = time.process_time()
    for _ in range(_TIMED_INFERENCES):
        infer()
    return (time.process_time() - start) / _TIMED_INFERENCES


if __name__ == "__main__":
    sys.exit(main())
