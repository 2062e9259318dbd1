"""The `faultsim-server` command."""

import os
import signal
import sys
from collections.abc import Sequence

from faultsim.errors import InputError
from faultsim_server.base import logs
from faultsim_server.settings import parse

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def main(argv: Sequence[str] | None = None) -> int:
    settings = parse(argv)
    logs.configure(settings.log_level)
    # A signal may reach any thread. The wake-up pipe tells this one, and takes no lock.
    signalled, notify = os.pipe()
    os.set_blocking(notify, False)
    signal.set_wakeup_fd(notify)
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda number, frame: None)

    if settings.threads:  # for BLAS and torch, which are not loaded yet, here and in the processes of jobs
        os.environ["OMP_NUM_THREADS"] = str(settings.threads)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # gRPC's own lines are not JSON
    from faultsim_server.application import Application

    try:
        with Application(settings) as application:
            print(f"faultsim-server is listening on {application.address}", flush=True)
            logs.event("stopping", {"signal": signal.Signals(os.read(signalled, 1)[0]).name})
    except (InputError, OSError) as error:
        print(f"faultsim-server: error: {error}", file=sys.stderr)
        return 2
    logs.event("stopped")
    if application.busy:
        os._exit(0)  # a solver cannot be interrupted, and Python would wait for its thread
    return 0
