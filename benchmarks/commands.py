"""Every command, and the Python and remote calls, each beside the loop over ONNX Runtime that it stands for.

The networks are a small classifier, a larger detector and, for the accelerator's commands, an int8 ResNet. No
other benchmark uses them. CPU time is counted, the server's too. A row's inferences are what a user's loop
would run: one for each input and fault, where a search stands for trying every image on every fault. The loop
pays nothing for injecting a fault. Beside a command it also starts Python and opens the model. The ratio is
the loop's time over ours. Rows are sorted by the gap, the seconds that we lose.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import atpg
import faultsim
from benchmarks.command_jobs import NETWORKS, Job

Count = Callable[[Job], int]
Work = Callable[[], object]

_OPEN_MODEL = "import sys, onnxruntime; onnxruntime.InferenceSession(sys.argv[1])"
_LOOK_UPS = 100  # of calls that are too short to time alone
_CRITERIA = "nc:0.5,kmnc:10,tknc:3,nbc,snac"


def _none(job: Job) -> int:
    return 0


def _images(job: Job) -> int:
    return len(job.data)


def _images_and_training(job: Job) -> int:
    return len(job.data) + len(job.train)


def _images_by_flips(job: Job) -> int:
    return len(job.data) * (len(job.flips) + 1)


def _images_by_stuck(job: Job) -> int:
    return len(job.data) * (len(job.stuck) + 1)


def _patterns(job: Job) -> int:
    return len(job.patterns)


def _patterns_by_stuck(job: Job) -> int:
    return len(job.patterns) * (len(job.stuck) + 1)


class Row(NamedTuple):
    """prepare: does what is not timed, and gives the work. is_command: it runs as a process of its own."""

    name: str
    prepare: Callable[[Job], Work]
    inferences: Count
    networks: tuple[str, ...]
    is_command: bool


def _command(
    name: str, arguments: str, inferences: Count = _none, networks: tuple[str, ...] = ("small", "large")
) -> Row:
    """name: the command's words, and after a comma what sets the row apart."""
    command, _, detail = name.partition(", ")
    server = " --server {address}" if command.startswith("remote") else ""

    def prepare(job: Job) -> Work:
        words = shlex.split(f"{command} {arguments}{server}".format_map(job))
        settings = {"NUMBA_CACHE_DIR": str(job.new)} if detail == "first after an install" else {}
        return partial(_run_command, words, settings)

    return Row(f"atpg {name}", prepare, inferences, networks, is_command=True)


def _run_command(words: list[str], settings: dict[str, str]) -> None:
    command = [sys.executable, "-m", "atpg", *words]
    ended = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    if ended.returncode not in (0, 1):  # 1 is a faulty device
        raise SystemExit(
            f"atpg {shlex.join(words)} ended with the status {ended.returncode}:\n{ended.stderr}"
        )


def _call(name: str, call: Callable[[Job], object], inferences: Count = _none) -> Row:
    def prepare(job: Job) -> Work:
        call(job)  # imports, kernels, and the attributes of the job that it reads
        return partial(call, job)

    return Row(name, prepare, inferences, ("small", "large"), is_command=False)


def _simulator_calls(name: str, simulator_of: Callable[[Job], Any]) -> list[Row]:
    def one_at_a_time(job: Job) -> None:
        for number in range(_LOOK_UPS):
            simulator_of(job).detect(job.data[:1], job.flips[number % len(job.flips)])

    def paired(job: Job) -> None:
        faults = job.flips[np.arange(len(job.data)) % len(job.flips)]
        simulator_of(job).responses(job.data, faults, paired=True)

    def activations(job: Job) -> None:
        simulator_of(job).activations(job.data, [job.model.scores])

    def gradients(job: Job) -> None:
        values, pullback = simulator_of(job).linearize(job.data, [job.model.scores])
        pullback(values)

    def prove(job: Job) -> None:
        low = np.zeros_like(job.data[0])
        simulator_of(job).prove(job.stuck, low, low + 1, time_limit=10 * job.effort)

    def responses(job: Job) -> None:
        simulator_of(job).responses(job.data[:2], job.flips)

    return [
        _call(f"{name}.outputs", lambda job: simulator_of(job).outputs(job.data), _images),
        _call(f"{name}.activations", activations, _images),
        _call(f"{name}.detect", lambda job: simulator_of(job).detect(job.data, job.flips), _images_by_flips),
        _call(f"{name}.detect, {_LOOK_UPS} calls of one pair", one_at_a_time, lambda job: 2 * _LOOK_UPS),
        _call(f"{name}.responses", responses, lambda job: 2 * len(job.flips)),
        _call(f"{name}.responses, paired", paired, _images),
        _call(f"{name}.linearize", gradients, lambda job: 3 * len(job.data)),  # the way back costs two
        _call(f"{name}.prove", prove, _images_by_stuck),
    ]


def _campaign_job(job: Job) -> None:
    job.client.jobs.matrix(job.client.jobs.wait(job.job_id))


_GIVEN = "{path} --patterns {data_file} --faults {flips_file} --out {new}"
_SEARCH = "{path} --data {data_file} --input-range 0 1 --effort {effort} --out {new}"
_PROGRAM = "{hardware} --preset pe-registers --effort {effort} --out {new}"
_CAMPAIGN = "{path} --data {data_file} --faults {flips_file} --out {new}"
_ARRAY = ("array",)
_SMALL = ("small",)

ROWS = [
    _command("--help", "", networks=_SMALL),
    _command("demo", "--out {new}", networks=_SMALL),
    _command("inspect", "{path}"),
    _command("faults", "{path} --preset weight-bits --out {new}.csv"),
    _command("simulate", _GIVEN, _images_by_flips),
    _command("simulate, first after an install", _GIVEN, _images_by_flips, _SMALL),
    _command("simulate, on a server", _GIVEN + " --server {address}", _images_by_flips),
    _command("grade", _GIVEN, _images_by_flips),
    _command("compact", _GIVEN, _images_by_flips),
    _command("generate", _SEARCH, _images_by_stuck),
    _command("run", _SEARCH, _images_by_stuck),
    _command("vulnerability", _CAMPAIGN, _images_by_flips),
    _command(
        "coverage",
        f"{{path}} --train {{train_file}} --test {{data_file}} --criteria {_CRITERIA} --out {{new}}",
        _images_and_training,
    ),
    _command("verify", "{run}", _patterns),
    _command("export", "{run} --format c --out {new}", _patterns),
    _command("diagnose", "{run} --responses {responses_file}", _patterns_by_stuck),
    _command("safety", "{run} --data {data_file} {danger} --out {new}", _images_by_stuck),
    _command("inject", "{run} --out {new}.onnx", _patterns),
    _command("compare", "{other_run} {run} --out {new}"),
    _command("program", _PROGRAM, networks=_ARRAY),
    _command("merge", "{array_runs} --out {new}", networks=_ARRAY),
    _command("remote info", "", networks=_SMALL),
    _command("remote list", "sets --model {model_id}", networks=_SMALL),
    _command("remote show", "set {set_id}", networks=_SMALL),
    _command("remote rename", "{spare_model_id} renamed", networks=_SMALL),
    _command("remote delete", "model {spare_model_id}", networks=_SMALL),
    _command("remote cancel", "{job_id}", networks=_SMALL),
    _command("remote upload", "{new_model}"),
    _command("remote store", "{run}", _patterns_by_stuck),
    _command("remote fetch", "set {set_id} --out {new}"),
    _command("remote request", "{served_model_id} --max-patterns 2 --out {new}"),
    _command("remote check", "{fetched} --responses {responses_file}", _patterns_by_stuck),
    _command("remote submit", _SEARCH, _images_by_stuck, _SMALL),
    _command("remote campaign", _GIVEN, _images_by_flips),
    _command("remote vulnerability", _CAMPAIGN, _images_by_flips),
    _command("remote program", _PROGRAM, networks=_ARRAY),
    _call("load_model", lambda job: faultsim.load_model(job.path)),
    _call("make_faults", lambda job: faultsim.make_faults(job.model, "weight-bits")),
    _call("read_faults", lambda job: faultsim.read_faults(job.flips_file, job.model)),
    _call("write_faults", lambda job: faultsim.write_faults(job.new, job.flips)),
    *_simulator_calls("Simulator", lambda job: job.simulator),
    *_simulator_calls("remote simulator", lambda job: job.remote),
    _call("client.jobs, a campaign", _campaign_job, _images_by_flips),
    _call("client.pattern_sets.fetch", lambda job: job.client.pattern_sets.fetch(job.set_id)),
    _call(
        "client.pattern_sets.diagnose",
        lambda job: job.client.pattern_sets.diagnose(job.set_id, job.responses),
        _patterns_by_stuck,
    ),
    _call("Result.save", lambda job: job.result.save(job.new)),
    _call("PatternSet.load", lambda job: atpg.PatternSet.load(job.run)),
    _call("atpg.verify", lambda job: atpg.verify(job.simulator, job.patterns), _patterns),
    _call(
        "atpg.export", lambda job: atpg.export(job.simulator, job.patterns, job.new, format="c"), _patterns
    ),
    _call(
        "atpg.diagnose",
        lambda job: atpg.diagnose(job.simulator, job.patterns, job.stuck, job.responses),
        _patterns_by_stuck,
    ),
    _call(
        "atpg.structural.measure",
        lambda job: atpg.structural.measure(job.simulator, job.data, criteria=_CRITERIA, train=job.train),
        _images_and_training,
    ),
]


def best_seconds(job: Job, prepare: Callable[[Job], Work], repeats: int) -> float:
    """A turn that compiled a kernel is taken again."""
    times = list[float]()
    while len(times) < repeats:
        work = prepare(job)
        kernels = _cached_kernels()
        start = job.cpu_seconds()
        work()
        seconds = job.cpu_seconds() - start
        if _cached_kernels() == kernels:
            times.append(seconds)
    return min(times)


def _cached_kernels() -> int:
    folders = [Path(package.__path__[0]) for package in (atpg, faultsim)]
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        folders = [Path(chosen)]
    return sum(file.suffix in (".routine", ".nbc") for folder in folders for file in folder.rglob("*"))


def _script(job: Job) -> Work:
    return partial(
        subprocess.run, [sys.executable, "-c", _OPEN_MODEL, job.path], check=True, capture_output=True
    )


def measure(network: str, rows: list[Row], scale: float, repeats: int) -> list[dict[str, Any]]:
    lines = []
    with tempfile.TemporaryDirectory() as folder, Job(NETWORKS[network], Path(folder), scale) as job:
        script_seconds = best_seconds(job, _script, 3)
        for row in rows:
            ours = best_seconds(job, row.prepare, repeats)
            inferences = row.inferences(job)
            loop = inferences * job.inference_seconds + (script_seconds if row.is_command else 0)
            line = {"job": row.name, "network": network, "seconds": ours, "inferences": inferences}
            lines.append(line | {"loop": loop, "ratio": loop / ours if loop else np.nan, "gap": ours - loop})
            print(f"{row.name}, {network}: {ours:.2f} s", file=sys.stderr, flush=True)
    return lines


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="such as 'atpg run' or 'remote*' (default: all)")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--scale", type=float, default=1, help="of the images, the faults and the effort")
    parser.add_argument("--repeats", type=int, default=1, help="take the best of so many times")
    args = parser.parse_args(argv)
    chosen = [row for row in ROWS if any(fnmatchcase(row.name, name) for name in args.rows or ["*"])]
    lines = []
    for network in args.networks:
        if rows := [row for row in chosen if network in row.networks]:
            lines += measure(network, rows, args.scale, args.repeats)
    if not lines:
        parser.error(f"no row is chosen. The rows are: {'; '.join(row.name for row in ROWS)}")
    table = pd.DataFrame(lines).sort_values("gap", ascending=False)
    print(table.to_string(index=False, na_rep="", float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
