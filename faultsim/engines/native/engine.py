"""Turns each request into launches for the kernels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from faultsim.base.arrays import Array, Progress
from faultsim.detection.matrix import DetectionMatrix
from faultsim.detection.observation import labels_and_leads
from faultsim.engines.interface import Dropping, NetworkEngine
from faultsim.engines.native import events, queues
from faultsim.engines.native.kernels.records import Task
from faultsim.engines.native.launches import Workers
from faultsim.engines.native.lowering import lower
from faultsim.engines.native.screening import Screen
from faultsim.engines.simd.lanes import LANES
from faultsim.faults.fault_list import FaultList
from faultsim.graph import Graph

_CHUNK_FAULTS = 2**17
_CHUNK_WORDS = 2**24  # of results, before they go into the matrix
_SORTING_FAULTS = 1000  # with fewer, sorting the patterns costs more than it saves
_PROBES_IN_A_PASS = 512  # so the probes of a pack's 16 faults cost a few hundredths of it
_PROBE_COST = 2**13  # in operations on vectors, what a probe takes even if it multiplies nothing


class NativeEngine(NetworkEngine):
    """`screen=False` turns the bounds off. That changes the time and never a result."""

    def __init__(self, graph: Graph, threads: int, *, screen: bool = True) -> None:
        self._graph = graph
        self._program = lower(graph)
        self._workers = Workers(self._program, threads)
        observed = {Task.label: self._program.scores, Task.output: self._program.output} if screen else {}
        self._screens = {task: Screen(self._program, step) for task, step in observed.items()}
        self._latest: tuple[tuple[bytes, bytes], events.Events] | None = None

    def activations(self, patterns: Array, names: Sequence[str]) -> list[Array]:
        results = [np.empty((len(patterns), self._graph.tensors[name].size), np.float32) for name in names]
        fields = {"patterns": np.ascontiguousarray(patterns, np.float32), **self._exports(names, results)}
        self._workers.run(Task.activations, np.arange(len(patterns)), fields)
        return results

    def responses(self, patterns: Array, faults: FaultList, name: str) -> Array:
        result = np.empty((len(faults), len(patterns), self._graph.tensors[name].size), np.float32)
        patterns = np.ascontiguousarray(patterns, np.float32)
        for chunk in events.chunks(faults, max(_CHUNK_WORDS // max(result[:1].size, 1), 1)):
            fields, same_as = self._compiled(patterns, faults, chunk)
            part = np.empty((len(fields["active"]), *result.shape[1:]), np.float32)
            self._workers.run(
                Task.responses, np.arange(len(patterns)), fields | self._exports([name], [part])
            )
            result[chunk] = part[same_as]
        return result

    def paired_responses(self, patterns: Array, pattern_of: Array, faults: FaultList, name: str) -> Array:
        result = np.empty((len(faults), self._graph.tensors[name].size), np.float32)
        patterns = np.ascontiguousarray(patterns, np.float32)
        planes = np.array([step.plane for step in self._program.steps])
        threads = self._workers.threads_on_blocks
        probe_work = self._workers.pass_work // _PROBES_IN_A_PASS
        for chunk in events.chunks(faults, _CHUNK_FAULTS):
            distinct = events.compile_faults(self._graph, self._program, faults[chunk])
            fields = {"patterns": patterns, "events": distinct.events, "starts": distinct.starts}
            fields |= self._exports([name], [result[chunk]])
            postponed = np.zeros(len(distinct.same_as), np.int64)
            first_time = {"postponed": postponed, "probe_work": probe_work if probe_work > _PROBE_COST else 0}
            every = np.arange(len(postponed))
            order, dealt = queues.deal(every, pattern_of[chunk], distinct, threads, planes)
            self._workers.run(Task.responses, order, fields | dealt | first_time)
            if len(left := np.flatnonzero(postponed)):
                order, dealt = queues.deal(left, pattern_of[chunk], distinct, threads, planes)
                self._workers.run(Task.responses, order, fields | dealt)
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
        count = len(patterns)
        task = Task.label if label else Task.output
        patterns = np.ascontiguousarray(patterns, np.float32)
        width = -(-count // 8)
        bits = np.zeros((2, len(faults), width), np.uint8)
        screen = self._screens.get(task)
        for chunk in events.chunks(faults, min(max(2 * _CHUNK_WORDS // max(width, 1), 1024), _CHUNK_FAULTS)):
            fields, same_as = self._compiled(patterns, faults, chunk)
            rows = np.zeros((2, len(fields["active"]), width), np.uint8)
            fields.update(threshold=threshold, detections=rows[0], nonfinite=rows[1], row_bytes=width)

            def report(done: float, chunk: slice = chunk) -> None:
                progress(int(chunk.start * count + done * (chunk.stop - chunk.start)), len(faults) * count)

            distinct = fields["active"]
            dropping = Dropping(len(distinct), drop)
            if drop:
                fields["counts"] = dropping.counts
            for live, start, stop in dropping.rounds(distinct, count, partial(_round_end, count, drop or 0)):
                fields["active"] = live
                order = np.arange(start, stop)
                active = len(live)
                if screen:
                    passes = len(order) * active / LANES
                    fields["checkpoints"] = screen.checkpoints(passes * self._workers.pass_work)
                    if label and screen.bounded and len(order) > LANES and active >= _SORTING_FAULTS:
                        order = start + self._closest_first(patterns[start:stop])
                self._workers.run(task, order, fields, _between(report, start, stop))
            bits[:, chunk] = rows.take(same_as, axis=1)
            report(count)
        return DetectionMatrix(count, bits[0], bits[1])

    def _compiled(self, patterns: Array, faults: FaultList, chunk: slice) -> tuple[dict[str, Any], Array]:
        """The fields of a launch for a chunk's distinct faults, and which of those each fault is."""
        part = faults if chunk.stop - chunk.start == len(faults) else faults[chunk]
        # One list often meets batch after batch of patterns, and a few of those cost less than compiling it.
        key = (part.rows.tobytes(), part.starts.tobytes())
        latest = self._latest
        if latest is None or latest[0] != key:
            self._latest = latest = key, events.compile_faults(self._graph, self._program, part)
        distinct = latest[1]
        fields = {"patterns": patterns, "events": distinct.events, "starts": distinct.starts}
        return {**fields, "active": np.arange(len(distinct.starts) - 1)}, distinct.same_as

    def _closest_first(self, patterns: Array) -> Array:
        """A block is screened only as far as its closest call allows, so close calls share blocks."""
        with np.errstate(invalid="ignore", over="ignore"):
            return np.argsort(labels_and_leads(self.activations(patterns, [self._graph.scores])[0])[1])

    def _exports(self, names: Sequence[str], targets: Sequence[Array]) -> dict[str, Any]:
        pairs = [
            (self._program.places[name], one.ctypes.data) for name, one in zip(names, targets, strict=True)
        ]
        return {"exports": np.array(pairs, np.int64), "export_count": len(pairs)}


def _round_end(total: int, drop: int, start: int, live: int, before: int) -> int:
    """A round is as long as all before it. Those shorter than a block must drop a quarter of the faults."""
    if not start:
        short_rounds_pay = live >= 2 * LANES and 2 * drop <= LANES // 2
        stop = 2 ** drop.bit_length() if short_rounds_pay else LANES  # the first power of two above `drop`
    elif start >= LANES or 4 * live <= 3 * before:
        stop = 2 * start
    else:
        stop = start + LANES
    return total if total <= stop + stop // 2 else stop


def _between(report: Callable[[float], None], start: int, stop: int) -> Callable[[float], None]:
    return lambda share: report(start + share * (stop - start))
