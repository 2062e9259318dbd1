"""Our simulator beside the usual ways to inject faults, on one thread each.

Ours builds the whole matrix. The others get a few seconds for faults drawn at random from the same list,
and their cells must equal ours. Each method runs in a process of its own, for its peak memory.
"""

import argparse
import importlib.util
import time
from typing import NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import faultsim
from benchmarks.common import in_own_process, load_data, reference
from faultsim.base.arrays import Array

GUARD = 0.01
ROUNDING = 1e-4  # cells this close to the guard may differ


class Row(NamedTuple):
    """flips: how many weight bits are drawn, or 0 for the stuck-at list. target: over the forward passes."""

    network: str
    patterns: int
    flips: int
    target: int

    def load(self) -> tuple[faultsim.Model, Array, faultsim.FaultList]:
        model = faultsim.load_model(reference() / "models" / "bench" / f"{self.network}.onnx")
        if self.flips:
            faults = faultsim.make_faults(model, "weight-bits", sample=self.flips)
        else:
            faults = faultsim.read_faults(reference() / "faults" / f"{self.network}.stuck.csv", model)
        return model, load_data(self.network, "test", self.patterns)[0], faults


ROWS = [
    Row("mlp-relu", 2000, 0, 20),
    Row("lenet5", 256, 0, 100),
    Row("lenet5", 256, 20_000, 2000),
    Row("cnn-relu", 64, 0, 15),
    Row("cnn-relu", 64, 5000, 200),
    Row("resnet20", 32, 0, 6),
    Row("resnet20", 32, 2000, 12),
]


def ours(row: Row, seconds: float) -> tuple[float, Array]:
    """Pairs per second, and the matrix [pattern, fault]."""
    model, patterns, faults = row.load()
    simulator, observe = faultsim.Simulator(model, threads=1), faultsim.Label(guard=GUARD)
    simulator.detect(patterns, faults[:1], observe=observe)
    start, repeats = time.process_time(), 0
    while time.process_time() - start < seconds or not repeats:
        matrix, repeats = simulator.detect(patterns, faults, observe=observe), repeats + 1
    return repeats * len(patterns) * len(faults) / (time.process_time() - start), matrix.to_numpy()


def theirs(row: Row, method: str, seconds: float, matrix: Array) -> tuple[float, int, int]:
    """Pairs per second, the cells compared with ours, and those that differ."""
    import torch

    from benchmarks import plain_torch

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    _, patterns, faults = row.load()
    network = plain_torch.Network(reference() / "models" / "bench" / f"{row.network}.onnx")
    x = torch.from_numpy(patterns)
    good, run = network(x), getattr(plain_torch, method)(network, x)
    spent, cells, different = 0.0, 0, 0
    for turn, number in enumerate(np.random.default_rng(0).permutation(len(faults))):
        site, offset, stars, _, value = faults.rows[number].tolist()
        index = np.unravel_index(offset, faults.sites[site].shape)
        entries = tuple(slice(None) if stars >> axis & 1 else int(at) for axis, at in enumerate(index))
        start = time.process_time()
        faulty = run(plain_torch.Fault(faults.sites[site].name, entries, value))
        if turn:  # the first is the warm-up
            spent, cells = spent + time.process_time() - start, cells + len(x)
            margins = plain_torch.margins(good, faulty, GUARD)
            different += (((margins >= 0) != matrix[:, number]) & (np.abs(margins) > ROUNDING)).sum()
        if spent > seconds:
            break
    return cells / spent, cells, different


def dense_share(network: str) -> float:
    """Our rate of multiply-adds under faults that change everything, over the best on large matrices."""
    import torch

    torch.set_num_threads(1)
    square, times = torch.rand(1536, 1536), []
    with threadpool_limits(1):
        for matrix in (square, square.numpy()) * 5:  # their BLAS libraries favour different processors
            start = time.process_time()
            matrix @ matrix
            times.append(time.process_time() - start)
    model, patterns, _ = Row(network, 64, 0, 0).load()
    graph, simulator = model.graph, faultsim.Simulator(model, threads=1)
    products = sum(
        graph.tensors[node.output].size * np.prod(node.params["weight"].shape[1:])
        for node in graph.nodes
        if "weight" in node.params
    )
    faults = faultsim.FaultList.of(model, [(graph.input, [None] * 3, "flip", bit) for bit in range(3, 23)])
    simulator.responses(patterns, faults[:1])
    start = time.process_time()
    simulator.responses(patterns, faults)
    rate = (len(faults) + 1) * len(patterns) * products / (time.process_time() - start)
    return rate / (len(square) ** 3 / min(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", help="default: all")
    parser.add_argument("--seconds", type=float, default=3, help="for each method on each row")
    args = parser.parse_args()
    methods = ["forward_passes", "resumed", *(["pytorchfi"] if importlib.util.find_spec("pytorchfi") else [])]
    lines, wrong = [], 0
    for row in (row for row in ROWS if row.network in args.networks or not args.networks):
        (rate, matrix), memory = in_own_process(ours, row, args.seconds)
        line = {"network": row.network, "faults": "flips" if row.flips else "stuck-at", "target": row.target}
        line |= {"our pairs/s": round(rate), "our MB": memory}
        for method in methods:
            (other, cells, different), memory = in_own_process(theirs, row, method, args.seconds, matrix)
            line |= {f"over {method}": round(rate / other, 1), f"{method} MB": memory}
            print(
                f"{row.network} {line['faults']}, {method}: {different} of {cells:,} cells differ from ours"
            )
            wrong += different
        lines.append(line)
    print(pd.DataFrame(lines).to_string(index=False))
    for network in ("cnn-relu", "resnet20"):
        share = in_own_process(dense_share, network)[0]
        print(f"{network}: {share:.0%} of the matrix-multiply rate, with every layer changed in full")
    raise SystemExit(1 if wrong else 0)


if __name__ == "__main__":
    main()
