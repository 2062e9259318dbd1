"""Gathers what a job needs from the store, and runs it."""

from dataclasses import dataclass

from faultsim.remote.wire.detection import decode_observation
from faultsim_server.base.isolation import run_isolated
from faultsim_server.jobs.atpg_run import IsolatedRun
from faultsim_server.jobs.campaign import run_campaign
from faultsim_server.jobs.inputs import read_input
from faultsim_server.jobs.running import RunningJob
from faultsim_server.jobs.shards import Work
from faultsim_server.jobs.workers import Workers
from faultsim_server.settings import Settings
from faultsim_server.storage.digests import short_digest
from faultsim_server.storage.fault_lists import FaultLists
from faultsim_server.storage.models import Models
from faultsim_server.storage.pattern_sets import PatternSets
from faultsim_server.storage.store import Store


@dataclass(frozen=True)
class Runner:
    store: Store
    models: Models
    lists: FaultLists
    sets: PatternSets
    workers: Workers
    settings: Settings

    def run(self, job: RunningJob) -> str:
        """The id of the pattern set that it made, if it made one."""
        if job.record.HasField("atpg_run"):
            return self._make_set(job)
        record, simulator = job.record, self.models.load(job.record.model).simulator
        with self.store.jobs.reading(job.id) as folder:
            patterns = simulator.model.check_patterns(read_input(folder)["patterns"])
        faults, campaign = self.lists.load(record.fault_list, simulator.model), record.campaign
        work = Work(patterns, faults, decode_observation(campaign.observation), campaign.drop or None)
        run_campaign(job, simulator, work, self.workers, self.settings.shard_seconds)
        return ""

    def _make_set(self, job: RunningJob) -> str:
        record, store = job.record, self.store
        # The id is the job's own, so a crash just after the set was stored does not make a second one.
        id = short_digest(record.id, record.input_digest)
        if store.pattern_sets.find(id) is None:
            model = store.models.get(record.model)
            listed = store.fault_lists.folder(record.fault_list) if record.fault_list else None
            with store.staging() as out:
                folders = store.models.folder(model.id), listed, job.folder, out
                work = IsolatedRun(record.atpg_run, model, *folders, self.models.threads)
                run_isolated(work, job.check, lambda progress: job.report(*progress))
                job.check()
                self.sets.add(id, model.id, record.display_name, out)
        job.report("done", 1, 1)
        return id
