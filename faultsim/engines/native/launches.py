"""Runs a launch of the kernels, on several threads."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from faultsim.base.arrays import Array
from faultsim.engines.interface import WORKING_BYTES
from faultsim.engines.native.kernels import driver, pairs
from faultsim.engines.native.kernels.records import COUNTER_BYTES, LAUNCH, Task
from faultsim.engines.native.program import Program
from faultsim.engines.native.worker import Worker, worker_bytes
from faultsim.engines.simd.compiler import Routine
from faultsim.engines.simd.lanes import LANES

_POLL_SECONDS = 0.1
# In operations on vectors, were every pass a whole one: what is worth a thread, and what is soon over.
_THREAD_WORK = 2**22
_BRIEF_WORK = 2**32

Report = Callable[[float], None]


class Workers:
    """The memory of a program's threads, kept from one launch to the next.

    A block's good values take 64 bytes for each activation. Where that would leave most threads idle, lean
    workers take one pattern at a time, with 16 faults in the lanes. That changes no bit of a result.
    A fault that needs all the lanes to itself is left to a launch of whole blocks. If the network is so
    large that not even one block fits, such a fault, and every pair, is run afresh from the input.
    """

    def __init__(self, program: Program, threads: int) -> None:
        self._program = program
        self.pass_work = sum(step.work for step in program.steps)
        for_passes, for_block = worker_bytes(program)
        self._lean_threads = max(min(threads, WORKING_BYTES // for_passes), 1)
        self._block_threads = min(threads, WORKING_BYTES // (for_passes + for_block))
        self._short_of_memory = 2 * self._block_threads <= self._lean_threads
        self.threads_on_blocks = self._block_threads or self._lean_threads
        self._idle: list[Worker] = []
        self._lock = threading.Lock()

    def run(self, task: Task, order: Array, fields: dict[str, Any], report: Report | None = None) -> None:
        """`order` is the patterns' numbers, `fields` the rest of a `LAUNCH`, with arrays for addresses."""
        if not len(order):
            return
        fields = {**fields, "task": task, "order": order, "pattern_count": len(fields["patterns"])}
        if task == Task.activations:  # which keeps no good values
            self._launch(fields, _blocks(len(order), 0), report, lean=self._short_of_memory)
            return
        if self._short_of_memory and "active" in fields:
            postponed = np.zeros(len(fields["starts"]) - 1, np.int64)
            self._launch(fields | {"postponed": postponed}, np.arange(len(order) + 1), report, lean=True)
            fields["active"] = np.flatnonzero(postponed)
            if not len(fields["active"]):
                return
            report = report and partial(_as_finished, report)
        afresh = not self._block_threads
        bounds = _blocks(len(order), len(fields.get("active", ())))
        self._launch(fields | {"afresh": afresh}, bounds, report, lean=afresh)

    def _launch(self, fields: dict[str, Any], bounds: Array, report: Report | None, *, lean: bool) -> None:
        threads = self._lean_threads if lean else self._block_threads
        faults = len(fields.get("active", ()))
        blocks = len(bounds) - 1
        counters = np.zeros((2 + blocks, COUNTER_BYTES // 8), np.int64)
        batch = min(faults // (64 if threads == 1 else 512) + 1, 256)
        fields = {**fields, "bounds": bounds, "blocks": blocks, "faults": faults}
        fields.update(counters=counters, batch=batch)
        values = (fields.get(name, 0) for name in LAUNCH.names or ())
        launch = np.array(
            tuple(one.ctypes.data if isinstance(one, np.ndarray) else one for one in values), LAUNCH
        )
        routine = pairs.work if "queued" in fields else driver.work
        passes = blocks + (faults * len(fields["order"]) + len(fields.get("queued", ()))) // LANES
        work = passes * self.pass_work
        count = min(threads, blocks + passes // 4, work // _THREAD_WORK + 1)
        workers = [self._worker(lean) for _ in range(count)]
        # A user's loop often gives the same few patterns with fault after fault.
        keeps_block = count == blocks == 1 and not lean and fields["task"] != Task.activations
        block = fields["patterns"][fields["order"]].tobytes() if keeps_block else None
        for worker in workers:
            worker.expect(block)
        if count == 1 and work < _BRIEF_WORK:
            routine(workers[0].address, launch.ctypes.data)
        else:
            _watch(routine, workers, launch, fields, report)
        workers[0].has_run(block)
        with self._lock:
            self._idle += workers[: max(threads - len(self._idle), 0)]

    def _worker(self, lean: bool) -> Worker:
        with self._lock:
            self._idle = [worker for worker in self._idle if worker.lean == lean]
            if self._idle:
                return self._idle.pop()
        return Worker(self._program, lean=lean)


def _as_finished(report: Report, share: float) -> None:
    """Progress never goes back, and a report is still where a cancel is noticed."""
    report(1)


def _blocks(patterns: int, faults: int) -> Array:
    """Where each block starts, and where the last ends."""
    bounds = list(range(0, patterns, LANES))
    rest = patterns % LANES
    # 8 patterns take two faults at a time, and 5 or fewer take three: less work than one block of 13.
    if faults >= LANES and LANES // 2 < rest <= LANES // 2 + LANES // 3:
        bounds.append(bounds[-1] + LANES // 2)
    return np.array([*bounds, patterns], np.int64)


def _watch(
    routine: Routine,
    workers: list[Worker],
    launch: Array,
    fields: dict[str, Any],
    report: Report | None,
) -> None:
    """This thread only watches, so that Ctrl-C and `report` can stop the others."""
    counters = fields["counters"]
    faults = fields["faults"]
    started = []
    _ = routine.address  # compiled here, where an error reaches the caller

    def work(worker: Worker, kept_alive: object) -> None:
        routine(worker.address, launch.ctypes.data)

    try:
        for worker in workers:
            thread = threading.Thread(target=work, args=(worker, fields))
            thread.start()
            started.append(thread)
        for thread in started:
            thread.join(_POLL_SECONDS)
            while thread.is_alive():
                if report:
                    report(float(np.minimum(counters[2:, 0], faults).mean()) / max(faults, 1))
                thread.join(_POLL_SECONDS)
    finally:
        counters[0] = 1
        for thread in started:
            thread.join()
