"""Gathers what a job needs from the store, and runs it."""

from dataclasses import dataclass

from atpg.results import run_folder
from faultsim.base.arrays import Array
from faultsim.model import ModelInfo
from faultsim.remote.wire.detection import decode_observation
from faultsim_proto.v1.jobs_pb2 import Job
from faultsim_proto.v1.models_pb2 import DeployModelRequest, UploadModelRequest
from faultsim_server.base.isolation import run_isolated
from faultsim_server.jobs.atpg_run import IsolatedRun
from faultsim_server.jobs.campaign import run_campaign
from faultsim_server.jobs.inputs import read_input
from faultsim_server.jobs.program_run import IsolatedProgram
from faultsim_server.jobs.running import RunningJob
from faultsim_server.jobs.shards import Work
from faultsim_server.jobs.vulnerability_run import IsolatedVulnerability
from faultsim_server.jobs.workers import Workers
from faultsim_server.settings import Settings
from faultsim_server.storage import site_names
from faultsim_server.storage.deployments import Deployments
from faultsim_server.storage.digests import short_digest
from faultsim_server.storage.fault_lists import FaultLists
from faultsim_server.storage.files import covered_files, sync_folder
from faultsim_server.storage.models import Models
from faultsim_server.storage.pattern_sets import PatternSets
from faultsim_server.storage.store import Store


@dataclass(frozen=True)
class Runner:
    store: Store
    models: Models
    deployments: Deployments
    lists: FaultLists
    sets: PatternSets
    workers: Workers
    settings: Settings

    def run(self, job: RunningJob) -> Job:
        """The fields of its record that name what it has made."""
        if job.record.HasField("atpg_run"):
            return Job(pattern_set=self._make_set(job))
        if job.record.HasField("program_run"):
            return Job(pattern_set=self._make_program(job))
        if job.record.HasField("vulnerability_run"):
            return Job(files=self._study_vulnerability(job))
        record = job.record
        simulator = self.deployments.load(record.deployment or record.model).simulator
        patterns = _input(job, simulator.model)["patterns"]
        faults = self.lists.load(record.fault_list, simulator.model)
        campaign = record.campaign
        work = Work(patterns, faults, decode_observation(campaign.observation), campaign.drop or None)
        run_campaign(job, simulator, work, self.workers, self.settings.shard_seconds)
        return Job()

    def _study_vulnerability(self, job: RunningJob) -> list[str]:
        record = job.record
        name = record.deployment or record.model
        model = self.deployments.info(name)
        with self.store.staging() as out:
            work = IsolatedVulnerability(
                record.vulnerability_run,
                self.deployments.packed(name),
                self.lists.load(record.fault_list, model) if record.fault_list else None,
                _input(job, model),
                {"Seed": str(record.vulnerability_run.seed), "Job": record.id},
                out,
                self.deployments.threads,
            )
            run_isolated(work, job.check, lambda progress: job.report(*progress))
            names = sorted(path.name for path in covered_files(out))
            for file in names:
                job.check()
                job.files.write(file, (out / file).read_bytes())
        sync_folder(job.files.folder)
        job.report("done", 1, 1)
        return names

    def _make_set(self, job: RunningJob) -> str:
        record = job.record
        store = self.store
        # The id is the job's own, so a crash just after the set was stored does not make a second one.
        id = short_digest(record.id, record.input_digest)
        if store.pattern_sets.sound(id) is None:
            name = record.deployment or record.model
            packed = self.deployments.packed(name)
            model = self.deployments.info(name)
            faults = self.lists.load(record.fault_list, model) if record.fault_list else None
            with store.staging() as out:
                work = IsolatedRun(
                    record.atpg_run, packed, faults, _input(job, model), out, self.deployments.threads
                )
                run_isolated(work, job.check, lambda progress: job.report(*progress))
                job.check()
                self.sets.add(id, model, record.display_name, out)
        job.report("done", 1, 1)
        return id

    def _make_program(self, job: RunningJob) -> str:
        record = job.record
        id = short_digest(record.id, record.input_digest)
        if self.store.pattern_sets.sound(id) is None:
            arrays = read_input(record, job.files)
            with self.store.staging() as out:
                work = IsolatedProgram(record.program_run, arrays, out, self.deployments.threads)
                run_isolated(work, job.check, lambda progress: job.report(*progress))
                source = (out / run_folder.PROGRAM).read_bytes()
                name = record.display_name or "program"
                header = UploadModelRequest(format="tflite", display_name=name, size_bytes=len(source))
                stored = self.models.add(header, [source], job.check)
                array = (out / run_folder.HARDWARE).read_bytes()
                deployment = self.deployments.add(DeployModelRequest(model=stored.id), array)
                job.check()
                self.sets.add(id, self.deployments.info(deployment.id), record.display_name, out)
        job.report("done", 1, 1)
        return id


def _input(job: RunningJob, model: ModelInfo) -> dict[str, Array]:
    arrays = dict(job.at_hand.arrays if job.at_hand else read_input(job.record, job.files))
    if "holdout.site" in arrays:
        names = job.files.read(site_names.FILE)
        arrays["holdout.site"] = site_names.renumbered(arrays["holdout.site"], names, model)
    return arrays
