"""Runs a function in a process of its own, which can be stopped at once and cannot take the server down."""

import multiprocessing
import os
import pickle
import signal
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from faultsim.errors import InputError
from faultsim_server.base import logs

T = TypeVar("T")
Report = Callable[[Any], None]

_CHECK_SECONDS = 0.1


class ProcessDied(Exception):
    """The process ended with no answer: it crashed, or was killed for its memory."""


def run_isolated(work: Callable[[Report], T], check: Callable[[], None], hear: Report | None = None) -> T:
    """`work` is given a function whose arguments reach `hear`. An exception from `check` kills it."""
    context = multiprocessing.get_context("spawn")  # a fork would copy the locks of gRPC and OpenMP
    ours, theirs = context.Pipe(duplex=False)
    # As bytes, which the child takes before its slow imports. Until then `start` cannot be stopped.
    process = context.Process(target=_child, args=(pickle.dumps(work), theirs), daemon=True)
    with ours:
        with theirs:
            process.start()
        try:
            while True:
                check()
                if not ours.poll(_CHECK_SECONDS):
                    continue
                try:
                    kind, value = ours.recv()
                except (EOFError, OSError):
                    raise ProcessDied from None
                if kind == "result":
                    return value
                if kind == "error":
                    raise value
                if hear:
                    hear(value)
        finally:
            process.kill()
            process.join()


def _child(work: bytes, pipe: Connection) -> None:
    logs.configure("warning")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server, which then stops us
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    lock = threading.Lock()

    def send(kind: str, value: object) -> None:
        with lock:
            pipe.send((kind, value))

    try:
        send("result", pickle.loads(work)(lambda value: send("report", value)))
    except (InputError, MemoryError) as error:
        send("error", error if isinstance(error, InputError) else MemoryError())
    except Exception:
        send("error", RuntimeError(traceback.format_exc()))


def _leave_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        wait([parent.sentinel])
        os._exit(1)
