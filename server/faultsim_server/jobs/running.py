"""What the code that runs a job sees of it."""

import threading
from collections.abc import Callable
from pathlib import Path

from faultsim_proto.v1.common_pb2 import Progress
from faultsim_proto.v1.jobs_pb2 import Job
from faultsim_server.base.errors import Cancelled


class RunningJob:
    """record: replaced on each change, never edited, so that other threads can read it without a lock."""

    def __init__(self, record: Job, folder: Path, changed: Callable[["RunningJob", bool], None]) -> None:
        self.record, self.id, self.folder, self._changed = record, record.id, folder, changed
        self.stop = threading.Event()

    def check(self) -> None:
        """Raise if the job is cancelled, or the server is stopping."""
        if self.stop.is_set():
            raise Cancelled

    def report(self, stage: str, done: int, total: int, *, saved_shards: int = 0) -> None:
        record = Job()
        record.CopyFrom(self.record)
        record.progress.CopyFrom(Progress(stage=stage, done=int(done), total=int(total)))
        if saved_more := saved_shards > record.saved_shards:
            record.saved_shards, record.attempts = saved_shards, 1
        self.record = record
        self._changed(self, saved_more)
