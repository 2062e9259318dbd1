"""Deals patterns, and then pairs of a pattern and a fault, out to threads."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from faultsim.base.arrays import Array, Progress
from faultsim.detection.matrix import DetectionMatrix
from faultsim.engines.interface import Dropping, NetworkEngine
from faultsim.engines.tensor.resuming.faulty_pass import FaultyPass
from faultsim.engines.tensor.resuming.network import GoodPass, Network
from faultsim.engines.tensor.resuming.placing import Placing
from faultsim.engines.tensor.threads import torch_threads
from faultsim.engines.verdicts import judge
from faultsim.faults.fault_list import FaultList
from faultsim.graph import Graph

_POLL_SECONDS = 0.1
_GOOD_PASS_FAULTS = 16  # with so many faults for each thread, one thread's good pass delays the others little

Visit = Callable[[int, int, GoodPass, FaultyPass], None]
"""Takes a pattern's position, a fault's position, and their two passes. Several threads call it."""


class ResumingEngine(NetworkEngine):
    """It holds one copy of the weights, and at most one pattern's activations for each thread."""

    def __init__(self, graph: Graph, threads: int) -> None:
        self._graph = graph
        self._threads = threads
        with _alone():
            self._network = Network(graph)

    def activations(self, patterns: Array, names: Sequence[str]) -> list[Array]:
        results = [np.empty((len(patterns), self._graph.tensors[name].size), np.float32) for name in names]

        def run(pattern: int) -> None:
            values = self._network.forward(patterns[pattern], set(names))
            for result, name in zip(results, names, strict=True):
                result[pattern] = _flat(values[name])

        self._share(len(patterns), run)
        return results

    def responses(self, patterns: Array, faults: FaultList, name: str) -> Array:
        result = np.empty((len(faults), len(patterns), self._graph.tensors[name].size), np.float32)

        def visit(pattern: int, fault: int, good: GoodPass, faulty: FaultyPass) -> None:
            result[fault, pattern] = _flat(faulty.whole(name))

        placing = Placing(self._network, faults)
        for start in range(0, len(patterns), self._threads):
            group = range(start, min(start + self._threads, len(patterns)))
            self._simulate(patterns, group, placing, np.arange(len(faults)), visit)
        return result

    def paired_responses(self, patterns: Array, pattern_of: Array, faults: FaultList, name: str) -> Array:
        """With enough patterns for the threads, each takes a pattern with all its faults."""
        used = np.unique(pattern_of)
        if len(used) < self._threads:
            return super().paired_responses(patterns, pattern_of, faults, name)
        result = np.empty((len(faults), self._graph.tensors[name].size), np.float32)
        placing = Placing(self._network, faults)

        def run(number: int) -> None:
            good = GoodPass(self._network, patterns[used[number]])
            for fault in np.flatnonzero(pattern_of == used[number]).tolist():
                result[fault] = _flat(FaultyPass(self._network, good, placing[fault]).whole(name))

        self._share(len(used), run)
        return result

    def _detect(
        self,
        patterns: Array,
        faults: FaultList,
        label: bool,
        threshold: float,
        progress: Progress,
        drop: int | None,
    ) -> DetectionMatrix:
        bits = np.zeros((2, len(faults), -(-len(patterns) // 8)), np.uint8)
        names = (self._graph.scores, self._graph.output)
        dropping = Dropping(len(faults), drop)
        placing = Placing(self._network, faults)
        total = len(patterns) * len(faults)
        lock = threading.Lock()  # the patterns of a group share their bytes

        def visit(pattern: int, fault: int, good: GoodPass, faulty: FaultyPass) -> None:
            if not faulty.changes:
                return
            good_values = {name: _flat(good[name])[None] for name in set(names)}
            values = {name: _flat(faulty.whole(name))[None, None] for name in set(names)}
            detected, nonfinite = judge(
                (good_values[names[0]], good_values[names[1]]),
                (values[names[0]], values[names[1]]),
                label=label,
                threshold=threshold,
            )
            with lock:
                bits[0, fault, pattern // 8] |= detected.item() << pattern % 8
                bits[1, fault, pattern // 8] |= nonfinite.item() << pattern % 8
                dropping.counts[fault] += detected.item()

        start = 0
        while start < len(patterns):
            live = np.flatnonzero(~dropping.dropped(np.arange(len(faults))))
            if not len(live):
                break
            singly = len(live) >= _GOOD_PASS_FAULTS * self._threads
            group = range(start, min(start + (1 if singly else self._threads), len(patterns)))
            before = total - len(live) * (len(patterns) - start)

            def report(done: int, before: int = before) -> None:
                progress(before + done, total)

            self._simulate(patterns, group, placing, live, visit, report)
            start = group.stop
        progress(total, total)
        return DetectionMatrix(len(patterns), bits[0], bits[1])

    def _simulate(
        self,
        patterns: Array,
        group: range,
        placing: Placing,
        chosen: Array,
        visit: Visit,
        report: Callable[[int], None] | None = None,
    ) -> None:
        """Each of the `chosen` faults on each pattern of a group, which has at most one for each thread."""
        if not len(chosen):
            return
        good: dict[int, GoodPass] = {}

        def run_good(number: int) -> None:
            good[group[number]] = GoodPass(self._network, patterns[group[number]])

        def run_faulty(number: int) -> None:
            pattern = group[number // len(chosen)]
            fault = int(chosen[number % len(chosen)])
            visit(pattern, fault, good[pattern], FaultyPass(self._network, good[pattern], placing[fault]))

        self._share(len(group), run_good)
        self._share(len(group) * len(chosen), run_faulty, report)

    def _share(
        self, count: int, work: Callable[[int], None], report: Callable[[int], None] | None = None
    ) -> None:
        """Call `work` with each number below `count`. Ctrl-C, or an exception from `report`, stops that."""
        if min(self._threads, count) <= 1:
            with _alone():
                for number in range(count):
                    work(number)
                    if report:
                        report(number + 1)
            return
        waiting = iter(range(count))
        stop = threading.Event()
        done = [0] * min(self._threads, count)

        def run(thread: int) -> None:
            with _alone():
                while not stop.is_set() and (number := next(waiting, None)) is not None:
                    work(number)
                    done[thread] += 1

        with _alone(), ThreadPoolExecutor(len(done)) as pool:
            try:
                running = {pool.submit(run, thread) for thread in range(len(done))}
                while running:
                    ended, running = wait(running, _POLL_SECONDS, FIRST_EXCEPTION)
                    for future in ended:
                        future.result()
                    if report:
                        report(sum(done))
            finally:
                stop.set()


@contextmanager
def _alone() -> Iterator[None]:
    """torch on this thread only, as the order of its sums depends on the number of its threads."""
    with torch_threads(1), torch.inference_mode():
        yield


def _flat(values: Tensor) -> Array:
    return values.reshape(-1).float().numpy()
