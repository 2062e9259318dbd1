"""What the code that runs a job sees of it."""

import threading
from collections.abc import Callable, Mapping

from faultsim.base.arrays import Array
from faultsim_proto.v1.common_pb2 import Progress
from faultsim_proto.v1.jobs_pb2 import Job
from faultsim_server.base.errors import Cancelled
from faultsim_server.storage.files import Files


class RunningJob:
    """record: replaced on each change, never edited, so that other threads can read it without a lock.

    arrays: its input, for a job that starts as it is submitted and so need not read that back.
    """

    def __init__(
        self,
        record: Job,
        files: Files,
        arrays: Mapping[str, Array] | None,
        changed: Callable[["RunningJob", bool], None],
    ) -> None:
        self.record, self.id, self.files, self.arrays, self._changed = (
            record,
            record.id,
            files,
            arrays,
            changed,
        )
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
