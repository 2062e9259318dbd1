"""Hands jobs to the kernels, on several threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from faultsim.base.arrays import Array, Progress
from faultsim.detection.matrix import DetectionMatrix
from faultsim.engines.native import events
from faultsim.engines.native.kernels import driver
from faultsim.engines.native.kernels.lanes import LANES, VECTOR_BYTES
from faultsim.engines.native.kernels.records import COUNTER_BYTES, JOB, Task
from faultsim.engines.native.lowering import lower
from faultsim.engines.native.screening import Checkpoints
from faultsim.engines.native.worker import Worker
from faultsim.faults.fault_list import FaultList
from faultsim.graph import Graph

_CHUNK_FAULTS = 2**17
_CHUNK_WORDS = 2**24  # of results, before they go into the matrix
_WORKERS_BYTES = 2**33  # fewer threads are used than would pass this
_POLL_SECONDS = 0.1


class NativeEngine:
    """`screen=False` turns the bounds off. That changes the time and never a result."""

    def __init__(self, graph: Graph, threads: int, *, screen: bool = True) -> None:
        self._graph, self._program, self._screen = graph, lower(graph), screen
        worker_bytes = sum(step.size for step in self._program.steps) * VECTOR_BYTES
        self._threads = max(min(threads, _WORKERS_BYTES // worker_bytes), 1)
        self._idle: list[Worker] = []
        self._checkpoints: dict[int, Checkpoints] = {}

    def activations(self, patterns: Array, names: Sequence[str]) -> list[Array]:
        """Good tensors [pattern, element], in the graph's layout."""
        results = [np.empty((len(patterns), self._graph.tensors[name].size), np.float32) for name in names]
        self._run(Task.activations, patterns, self._exports(names, results))
        return results

    def responses(self, patterns: Array, faults: FaultList, name: str) -> Array:
        result = np.empty((len(faults), len(patterns), self._graph.tensors[name].size), np.float32)
        for chunk in events.chunks(faults, max(_CHUNK_WORDS // max(result[:1].size, 1), 1)):
            distinct = events.compile_faults(self._graph, self._program, faults[chunk])
            part = np.empty((len(distinct.starts) - 1, *result.shape[1:]), np.float32)
            self._run(Task.responses, patterns, {**_fault_fields(distinct), **self._exports([name], [part])})
            result[chunk] = part[distinct.same_as]
        return result

    def detect(
        self, patterns: Array, faults: FaultList, label: bool, threshold: float, progress: Progress
    ) -> DetectionMatrix:
        blocks, width = -(-len(patterns) // LANES), -(-len(patterns) // 8)
        bits, total = np.zeros((2, len(faults), width), np.uint8), len(faults) * len(patterns)
        rule = {"threshold": threshold, "checkpoints": self._bounds(label)}
        for chunk in events.chunks(faults, min(max(_CHUNK_WORDS // max(blocks, 1), 1024), _CHUNK_FAULTS)):
            distinct = events.compile_faults(self._graph, self._program, faults[chunk])
            words = np.zeros((2, blocks, len(distinct.starts) - 1), "<u2")

            def report(share: float, chunk: slice = chunk) -> None:
                progress(int((chunk.start + share * (chunk.stop - chunk.start)) * len(patterns)), total)

            fields = {**_fault_fields(distinct), **rule, "results": words}
            self._run(Task.label if label else Task.output, patterns, fields, report)
            by_fault = np.ascontiguousarray(words.transpose(0, 2, 1)).take(distinct.same_as, axis=1)
            bits[:, chunk] = by_fault.view(np.uint8)[..., :width]
            report(1.0)
        return DetectionMatrix(len(patterns), bits[0], bits[1])

    def _bounds(self, label: bool) -> Array | int:
        if not self._screen:
            return 0
        observed = self._program.scores if label else self._program.output
        if observed not in self._checkpoints:
            self._checkpoints.setdefault(observed, Checkpoints(self._program, observed))
        return self._checkpoints[observed].records

    def _exports(self, names: Sequence[str], targets: Sequence[Array]) -> dict[str, Any]:
        pairs = [
            (self._program.places[name], one.ctypes.data) for name, one in zip(names, targets, strict=True)
        ]
        return {"exports": np.array(pairs, np.int64), "export_count": len(pairs)}

    def _run(
        self,
        task: Task,
        patterns: Array,
        fields: dict[str, Any],
        report: Callable[[float], None] = lambda share: None,
    ) -> None:
        """Run a job to its end. This thread only watches, so that Ctrl-C and `report` can stop it."""
        blocks, faults = -(-len(patterns) // LANES), fields.get("faults", 0)
        if not blocks:
            return
        counters = np.zeros((2 + blocks, COUNTER_BYTES // 8), np.int64)
        fields = {**fields, "patterns": np.ascontiguousarray(patterns, np.float32), "counters": counters}
        fields.update(
            task=task, pattern_count=len(patterns), blocks=blocks, batch=min(faults // 512 + 1, 256)
        )
        job = np.zeros(1, JOB)
        for name, value in fields.items():
            job[name] = value.ctypes.data if isinstance(value, np.ndarray) else value
        threads = min(self._threads, blocks * (faults // 4 + 1))
        with ThreadPoolExecutor(threads) as pool:
            try:
                running = [pool.submit(self._work, job) for _ in range(threads)]
                while wait(running, _POLL_SECONDS).not_done:
                    report(np.minimum(counters[2:, 0], faults).sum() / max(blocks * faults, 1))
            finally:
                counters[0] = 1
        for thread in running:
            thread.result()

    def _work(self, job: Array) -> None:
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = Worker(self._program)
        driver.work(worker.address, job.ctypes.data)
        if len(self._idle) < self._threads:
            self._idle.append(worker)


def _fault_fields(distinct: events.Events) -> dict[str, Any]:
    return {"events": distinct.events, "starts": distinct.starts, "faults": len(distinct.starts) - 1}
