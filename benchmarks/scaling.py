"""How the simulator grows with threads, faults and patterns."""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np

import faultsim
from benchmarks.common import in_own_process
from benchmarks.simulation import ROWS, Row


def best_time(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def two_threads(row: Row) -> float:
    """The speed of two threads over that of one, whose matrices must be equal. They take turns for 10 s."""
    model, patterns, faults = row.load()
    one, two = (faultsim.Simulator(model, threads=threads) for threads in (1, 2))
    if one.detect(patterns, faults) != two.detect(patterns, faults):
        raise SystemExit(f"{row.network}: the matrix depends on the number of threads")
    times = list[list[float]]()
    start = time.perf_counter()
    while len(times) < 2 or time.perf_counter() - start < 10:
        times.append([best_time(partial(each.detect, patterns, faults), 2) for each in (one, two)])
    return float(np.divide(*np.min(times, axis=0)))


def all_weight_bits() -> tuple[int, int, float]:
    """LeNet-5's weight bits, those that 256 images detect, and the seconds from file to matrix."""
    start = time.perf_counter()
    model, patterns, _ = Row("lenet5", 256, 0, 0).load()
    faults = faultsim.make_faults(model, "weight-bits")
    matrix = faultsim.Simulator(model, threads=2).detect(patterns, faults)
    return len(faults), matrix.detected().sum(), time.perf_counter() - start


def growth(patterns: int, flips: int) -> tuple[float, float, float]:
    """On LeNet-5: the seconds, the MB of the matrix, and the most MB allocated beside it."""
    model, images, faults = Row("lenet5", patterns, flips, 0).load()
    simulator = faultsim.Simulator(model, threads=2)
    seconds = best_time(lambda: simulator.detect(images, faults), 2)
    tracemalloc.start()
    matrix = simulator.detect(images, faults)
    result = matrix.bits.nbytes + matrix.nonfinite.nbytes
    peak = tracemalloc.get_traced_memory()[1]
    return seconds, result / 1e6, (peak - result) / 1e6


def main() -> None:
    for row in (row for row in ROWS if row.patterns >= 32):
        print(f"{row}: two threads give {in_own_process(two_threads, row)[0]:.2f}x")
    (bits, detected, seconds), memory = in_own_process(all_weight_bits)
    print(f"lenet5, all {bits:,} weight bits, 256 patterns: {detected:,} found, {seconds:.1f} s, {memory} MB")
    for patterns, flips in [(256, 190_000), (256, 1_900_000), (2560, 190_000)]:
        seconds, result, working = in_own_process(growth, patterns, flips)[0]
        sizes = f"a matrix of {result:.0f} MB and {working:.0f} MB beside it"
        print(f"lenet5, {flips:,} flips, {patterns:,} patterns: {seconds:.2f} s, {sizes}")


if __name__ == "__main__":
    main()
