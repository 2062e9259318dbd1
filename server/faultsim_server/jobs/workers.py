"""Where shards run. By default that is here, on the simulator's own threads."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from faultsim.base.arrays import Array
from faultsim.simulator import Simulator
from faultsim_server.jobs.shards import Outcome, Work
from faultsim_server.jobs.tiles import Tile


class WorkersLost(Exception):
    """The cluster is out of reach. The job can go on from its saved shards when it is back."""


@dataclass(frozen=True)
class Crew:
    """The workers, ready for one campaign.

    slots: how many shards they can run side by side just now. threads: how many work on each.
    """

    submit: Callable[[Tile, Array | None], Future[Outcome]]
    slots: Callable[[], int]
    threads: int


class Workers(Protocol):
    def hire(self, simulator: Simulator, work: Work) -> AbstractContextManager[Crew]:
        """Leaving the block stops the shards that are still running."""


class ThreadWorkers:
    def __init__(self, threads: int) -> None:
        self._threads = threads

    @contextmanager
    def hire(self, simulator: Simulator, work: Work) -> Iterator[Crew]:
        stop = threading.Event()
        with ThreadPoolExecutor(1, "shard") as pool:
            try:
                yield Crew(
                    partial(pool.submit, partial(work.simulate, simulator, stop)), lambda: 1, self._threads
                )
            finally:
                stop.set()
