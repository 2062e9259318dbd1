"""What the service costs: `python -m benchmarks.service [overhead] [clients] [cancel] [--threads N]`.

overhead: campaigns of 5 seconds or more, locally and through a server. The target is 10% more at most.
clients: 32 clients at once, whose answers are checked, and the server's peak memory.
cancel: the time from a cancel until the server is idle. The target is 2 seconds.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import faultsim
from benchmarks.common import load_data, reference
from benchmarks.server_process import ServerProcess
from faultsim.arrays import Array
from faultsim.remote.client import Client
from faultsim.simulator import available_cores

Campaign = tuple[faultsim.Model, Array, faultsim.FaultList]

# The network, the preset, how many of its faults to draw, and the most patterns.
CAMPAIGNS = (
    ("lenet5", "stuck-at", None, 60_000),
    ("lenet5", "weight-bits", 1_000_000, 10_000),
    ("resnet20", "stuck-at", 500, 10_000),
)
SECONDS, REPEATS = 6.0, 3
CLIENTS, ROUNDS, MEMORY = 32, 3, "512M"


def campaign(network: str, preset: str, sample: int | None, patterns: int) -> Campaign:
    model = faultsim.load_model(reference() / "models" / "bench" / f"{network}.onnx")
    images = load_data(network, "train" if patterns > 10_000 else "test", patterns)[0]
    return model, images.reshape(-1, *model.input_shape), faultsim.make_faults(model, preset, sample=sample)


@contextmanager
def serving(threads: int, *options: object) -> Iterator[ServerProcess]:
    with tempfile.TemporaryDirectory() as store, ServerProcess(Path(store), *options, threads=threads) as one:
        yield one


def as_job(client: Client, model: faultsim.Model, *work: object) -> faultsim.DetectionMatrix:
    return client.jobs.matrix(client.jobs.wait(client.jobs.submit_campaign(model, *work)))


def overhead(threads: int) -> None:
    """Remote times run from the first byte of the patterns and faults to the last byte of the matrix."""
    with serving(threads) as plain, serving(threads, "--dask-workers", threads) as cluster:
        for network, preset, *sizes in CAMPAIGNS:
            model, images, faults = campaign(network, preset, *sizes)
            ways = {
                "local": faultsim.Simulator(model, threads=threads).detect,
                "call": plain.connect().simulator(model).detect,
                "job": partial(as_job, plain.connect(), model),
                "job on Dask": partial(as_job, cluster.connect(), model),
            }
            for detect in ways.values():
                detect(images[:64], faults[:2000])
            images = _enough(images, lambda some, ways=ways, faults=faults: ways["local"](some, faults))
            seconds, matrices = dict.fromkeys(ways, np.inf), {}
            for name, detect in [*ways.items()] * REPEATS:
                started = time.perf_counter()
                matrices[name] = detect(images, faults)
                seconds[name] = min(seconds[name], time.perf_counter() - started)
            print(f"{network}, {len(faults):,} of {preset}, {len(images):,} patterns")
            for name, taken in seconds.items():
                equal = matrices[name] == matrices["local"]
                more = taken / seconds["local"] - 1
                print(
                    f"  {name:12} {taken:6.2f} s  {more:+6.1%}  {'equal' if equal else 'DIFFERENT'}",
                    flush=True,
                )


def _enough(images: Array, work: Callable[[Array], object]) -> Array:
    """As many images as keep `work` busy for about SECONDS."""
    count = 16
    while True:
        started = time.perf_counter()
        work(images[:count])
        taken = time.perf_counter() - started
        if taken > 0.9 * SECONDS or count >= len(images):
            return images[:count]
        count = 32 * int(np.ceil(count * min(SECONDS / taken, 8) / 32))


def clients(threads: int) -> None:
    """Each sends 4.7 MB of its own patterns at a time, to one of two models."""
    work = [campaign(network, "weight-bits", 2000, 10_000) for network in ("lenet5", "mlp-relu")]
    whole = [faultsim.Simulator(model).detect(images, faults).to_numpy() for model, images, faults in work]

    def right(address: str, number: int) -> int:
        (model, images, faults), rng = work[number % 2], np.random.default_rng(number)
        with faultsim.connect(address) as client:
            picks = (rng.choice(len(images), 1500) for _ in range(ROUNDS))
            detect = client.simulator(model).detect
            return sum(
                np.array_equal(detect(images[some], faults).to_numpy(), whole[number % 2][some])
                for some in picks
            )

    with serving(threads, "--memory", MEMORY) as server, ThreadPoolExecutor(CLIENTS) as pool:
        for number in range(2):
            right(server.address, number)
        process = server.family()[0]
        idle, started = process.memory_info().rss, time.perf_counter()
        running, peak = [pool.submit(right, server.address, number) for number in range(CLIENTS)], idle
        while wait(running, 0.05).not_done:
            peak = max(peak, process.memory_info().rss)
        answers = sum(one.result() for one in running)
        print(
            f"{CLIENTS} clients: {answers} of {CLIENTS * ROUNDS} answers right in "
            f"{time.perf_counter() - started:.1f} s. With --memory {MEMORY}, the server went from "
            f"{idle >> 20} MiB to a peak of {peak >> 20} MiB."
        )


def cancel(threads: int) -> None:
    model, images, faults = campaign("resnet20", "stuck-at", None, 10_000)
    for name, options in {"campaign": (), "campaign on Dask": ("--dask-workers", threads), "run": ()}.items():
        with serving(threads, *options) as server:
            jobs = server.connect().jobs
            job = jobs.submit_run(model) if name == "run" else jobs.submit_campaign(model, images, faults)
            time.sleep(10)
            started, used = time.perf_counter(), -np.inf
            jobs.cancel(job)
            # Idle is less than a fifth of one core, over a quarter of a second.
            while (now := server.cpu_seconds()) - used > 0.05:
                used, taken = now, time.perf_counter() - started
                time.sleep(0.25)
            print(f"A cancelled {name} frees the cores in {taken:.2f} s.", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (overhead, clients, cancel)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all three")
    parser.add_argument("--threads", type=int, default=available_cores(), help="default: every core")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    for name in args.parts or parts:
        parts[name](args.threads)


if __name__ == "__main__":
    main()
