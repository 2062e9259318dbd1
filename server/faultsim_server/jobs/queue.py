"""The job queue. Its state is in the store, so it goes on after a restart."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from faultsim.base import limits
from faultsim.remote.errors import ConflictError, NotFoundError, RequestIdError
from faultsim.remote.jobs import ENDED
from faultsim_proto.v1.common_pb2 import SERVER_FAILED
from faultsim_proto.v1.jobs_pb2 import Job
from faultsim_server.base import logs, metrics
from faultsim_server.base.errors import Busy, Cancelled, Damaged, explain
from faultsim_server.base.isolation import ProcessDied
from faultsim_server.jobs.running import AtHand, RunningJob
from faultsim_server.jobs.workers import WorkersLost
from faultsim_server.storage.store import Store

_MOST_ATTEMPTS = 5  # or a job that brings the server down would do so at every start
_RETRY_SECONDS = 2.0
_WATCH_SECONDS = 0.25
_STOP_SECONDS = 10.0


class JobQueue:
    """Runs jobs one at a time, as each uses every core. `run` gives the fields that name a result."""

    def __init__(self, store: Store, run: Callable[[RunningJob], Job], most_queued: int) -> None:
        self._table = store.jobs
        self._run = run
        self._most_queued = most_queued
        self._changed = threading.Condition()
        self._closing = threading.Event()
        self._current: RunningJob | None = None
        self._at_hand: dict[str, AtHand] = {}
        self._thread = threading.Thread(target=self._work, name="jobs", daemon=True)
        for job in self._table.where(state="RUNNING"):
            job.state = Job.QUEUED
            self._table.update(job)
        self._waiting = self._table.ids(state="QUEUED")
        metrics.JOBS_QUEUED.set_function(lambda: len(self._waiting))
        metrics.JOBS_RUNNING.set_function(lambda: self._current is not None)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """The running job goes back to the queue."""
        with self._changed:
            self._closing.set()
            if self._current:
                self._current.stop.set()
            self._changed.notify_all()
        if self._thread.is_alive():
            self._thread.join(_STOP_SECONDS)

    @property
    def busy(self) -> bool:
        return self._thread.is_alive()

    @property
    def idle(self) -> bool:
        return not (self._waiting or self._current)

    def repeated(self, job: Job) -> Job | None:
        """The job that this request has made before. If there is none, there must be room for it."""
        if (known := self._table.find(job.id)) is None:
            limits.check(len(self._waiting) + 1, self._most_queued, "queued jobs")
            return None
        if known.input_digest != job.input_digest:
            raise RequestIdError(
                f"the request id {job.request_id!r} belongs to the job {job.id}, of other input"
            )
        return self.fresh(known)

    def submit(self, job: Job, files: Path, at_hand: AtHand) -> Job:
        job.state = Job.QUEUED
        with self._changed:
            if known := self.repeated(job):
                return known
            self._waiting.append(self._table.add(job, files).id)
            if self._waiting == [job.id] and not self._current:
                self._at_hand = {job.id: at_hand}
            self._changed.notify_all()
        logs.event("job queued", {"job": job.id, "model": job.model})
        return job

    def get(self, id: str) -> Job:
        return self.fresh(self._table.get(id))

    def fresh(self, stored: Job) -> Job:
        """With the progress that is not worth a write to the disk."""
        current = self._current
        return (
            current.record if current and current.id == stored.id and stored.state == Job.RUNNING else stored
        )

    def watch(self, id: str, check: Callable[[], None]) -> Iterator[Job]:
        """Changes of state come at once, and progress a few times a second."""
        shown = Job()
        while shown.state not in ENDED:
            check()
            if self._closing.is_set():
                raise Busy("it is stopping, and the job goes on when it is back")
            with self._changed:
                if (job := self.get(id)).state == shown.state:
                    self._changed.wait(_WATCH_SECONDS)
                    job = self.get(id)
            if job != shown:
                yield (shown := job)

    def cancel(self, id: str) -> Job:
        with self._changed:
            if (job := _copy(self.get(id))).state not in ENDED:
                self._end(job, Job.CANCELLED)
                self._at_hand.pop(id, None)
                if id in self._waiting:
                    self._waiting.remove(id)
                if self._current and self._current.id == id:
                    self._current.stop.set()
        return job

    def delete(self, id: str) -> None:
        def settled() -> bool:
            # Asked again after each wait, in which the job may be deleted and its request id used anew.
            with suppress(Damaged):
                if self._table.get(id).state not in ENDED:
                    raise ConflictError(f"the job {id} has not ended: cancel it first")
            # A job that was just cancelled may still be writing its last shard.
            return not self._current or self._current.id != id

        with self._changed:
            if not self._changed.wait_for(settled, _STOP_SECONDS):
                raise Busy(f"the job {id} is still stopping: try again")
            self._table.delete(id)

    def _work(self) -> None:
        while not self._closing.is_set():
            try:
                if job := self._next():
                    self._attempt(job)
            except Exception as error:  # the store has failed, as on a full disk
                logs.event("the job queue is held up", level=logging.ERROR, error=error)
                self._closing.wait(_RETRY_SECONDS)

    def _next(self) -> RunningJob | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing.is_set())
            if self._closing.is_set():
                return None
            at_hand = self._at_hand
            self._at_hand = {}
            try:
                job = self._table.get(self._waiting[0])
            except (Damaged, NotFoundError):  # whoever asks for it is told so
                del self._waiting[0]
                return None
            if job.attempts >= _MOST_ATTEMPTS:
                job.error_reason = SERVER_FAILED
                job.error_message = (
                    f"it was cut short {job.attempts} times in a row, as by a crash or a lost cluster"
                )
                self._end(job, Job.FAILED)
            else:
                job.state = Job.RUNNING
                job.attempts = job.attempts + 1
                self._table.update(job)
                self._current = RunningJob(
                    job, self._table.files(job.id), at_hand.get(job.id), self._save_progress
                )
                self._changed.notify_all()
                logs.event("job started", {"job": job.id, "saved_shards": job.saved_shards})
            del self._waiting[0]
            return self._current

    def _attempt(self, running: RunningJob) -> None:
        outcome = Job()
        interrupted = False
        try:
            outcome = self._run(running)
            outcome.state = Job.SUCCEEDED
        except Cancelled:
            outcome.state = Job.QUEUED
        except (ProcessDied, WorkersLost) as error:
            outcome.state = Job.QUEUED
            interrupted = True
            logs.event("job interrupted", {"job": running.id}, level=logging.WARNING, error=error)
        except Exception as error:
            outcome.state = Job.FAILED
            (_, outcome.error_reason, outcome.error_message) = explain(error)
        with self._changed:
            self._current = None
            self._changed.notify_all()
            if not self._is_running(running):
                return
            self._waiting.insert(0, running.id)  # it runs again, unless its outcome gets written
            job = _copy(running.record)
            job.MergeFrom(outcome)
            if job.state == Job.QUEUED:
                job.attempts = job.attempts if interrupted else 0
                self._table.update(job)
            else:
                self._end(job, job.state)
                del self._waiting[0]
        if interrupted:
            self._closing.wait(_RETRY_SECONDS)

    def _save_progress(self, running: RunningJob, lasting: bool) -> None:
        if lasting:
            with self._changed:
                if self._is_running(running):
                    self._table.update(running.record)

    def _is_running(self, running: RunningJob) -> bool:
        """False once it has been cancelled."""
        stored = self._table.find(running.id)
        return stored is not None and stored.state == Job.RUNNING

    def _end(self, job: Job, state: Job.State) -> None:
        job.state = state
        job.end_time.GetCurrentTime()
        self._table.update(job)
        self._changed.notify_all()
        metrics.JOBS_ENDED.labels(Job.State.Name(state)).inc()
        logs.event("job ended", {"job": job.id, "state": Job.State.Name(state), "message": job.error_message})


def _copy(job: Job) -> Job:
    return Job.FromString(job.SerializeToString())
