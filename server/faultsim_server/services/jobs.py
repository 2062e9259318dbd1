"""The Jobs service of jobs.proto."""

import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np
from google.protobuf.empty_pb2 import Empty

from faultsim.base import limits
from faultsim.base.arrays import Array
from faultsim.errors import InputError
from faultsim.faults.fault_list import FaultList
from faultsim.model import ModelInfo
from faultsim.remote.errors import ConflictError
from faultsim.remote.wire import faults as wire
from faultsim.remote.wire.detection import encode_matrix, encode_observation
from faultsim.remote.wire.models import deployment_id
from faultsim.remote.wire.tensors import byte_size, is_complete
from faultsim_proto.v1 import jobs_pb2 as pb
from faultsim_proto.v1.common_pb2 import MatrixShard
from faultsim_proto.v1.pattern_sets_pb2 import FileChunk
from faultsim_server.backend import Backend
from faultsim_server.jobs.atpg_run import check_run
from faultsim_server.jobs.head_start import LEAST_BYTES, HeadStart
from faultsim_server.jobs.inputs import input_digest, write_input
from faultsim_server.jobs.program_run import check_program
from faultsim_server.jobs.running import AtHand
from faultsim_server.jobs.shards import JOIN_CELLS, ShardFiles, Work
from faultsim_server.jobs.vulnerability_run import settings_of
from faultsim_server.services import requests
from faultsim_server.services.requests import BYTES_PER_ROW, Request, checked_name
from faultsim_server.storage import site_names
from faultsim_server.storage.digests import short_digest
from faultsim_server.transport.call import Call

_RESULTS = {"campaign": "matrix", "vulnerability_run": "files"}
_OF_A_PROGRAM = {"request_id", "display_name", "program_run", "hardware", "fault_file", "more_data"}


class Jobs:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._queue = backend.jobs
        self._table = backend.store.jobs

    def SubmitJob(self, messages: Iterator[pb.SubmitJobRequest], call: Call) -> pb.Job:
        backend = self._backend
        request = Request(messages, call, self._backend)
        first = request.first
        if first.HasField("program_run"):
            return self._submit_program(request)
        model = backend.deployments.info(request.first.model)
        if (kind := first.WhichOneof("work")) is None:
            raise InputError(
                "a job is a campaign, an atpg_run, a program_run or a vulnerability_run: set one of them"
            )
        if first.HasField("hardware") or first.HasField("fault_file"):
            raise InputError("only a program brings its hardware: submit other jobs for a Deployment")
        if kind != "vulnerability_run" and (first.HasField("labels") or first.HasField("clip_patterns")):
            raise InputError("labels and inputs for clips are for a vulnerability run")
        job = _new_job(first, kind)
        job.model = model.id
        job.deployment = deployment_id(model)
        job.pattern_count = request.pattern_count(first.patterns)
        request.reserve(BYTES_PER_ROW * sum(map(request.row_count, (first.faults, first.holdout))))
        with ExitStack() as stack:
            faults: FaultList | None
            early = None
            if job.HasField("campaign"):
                faults, arrays, early = self._read_campaign(request, job, model, stack)
            elif job.HasField("vulnerability_run"):
                faults, arrays = _read_vulnerability(request, model)
            else:
                faults, arrays = _read_run(request, model)
                check_run(job.atpg_run, model, faults, arrays)
            if faults is not None:
                job.fault_list = wire.list_id(wire.to_columns(faults), model)
                job.fault_count = len(faults)
            folder = stack.enter_context(backend.store.staging())
            hashing = stack.enter_context(ThreadPoolExecutor(1, "digest")).submit(input_digest, job, arrays)
            write_input(folder, arrays)
            if first.HasField("holdout"):
                site_names.write(folder, model.sites)
            job.input_digest = hashing.result()
            if known := self._queue.repeated(job):
                return known
            if faults is not None:
                backend.fault_lists.add(faults, model)
            return self._queue.submit(job, folder, AtHand(arrays, early.finish() if early else []))

    def GetJob(self, request: pb.GetJobRequest, call: Call) -> pb.Job:
        return self._queue.get(request.id)

    def ListJobs(self, request: pb.ListJobsRequest, call: Call) -> pb.ListJobsResponse:
        jobs, token = requests.page(self._table, request, self._backend)
        return pb.ListJobsResponse(jobs=map(self._queue.fresh, jobs), next_page_token=token)

    def WatchJob(self, request: pb.WatchJobRequest, call: Call) -> Iterator[pb.Job]:
        return self._queue.watch(request.id, call.check)

    def CancelJob(self, request: pb.CancelJobRequest, call: Call) -> pb.Job:
        return self._queue.cancel(request.id)

    def FetchJobMatrix(self, request: pb.FetchJobMatrixRequest, call: Call) -> Iterator[MatrixShard]:
        job = self._succeeded(request.id, "campaign")
        call.reserve(min(max(job.pattern_count, 8) * job.fault_count, JOIN_CELLS))
        shards = ShardFiles(self._table.files(job.id))
        for start, matrix in shards.joined(job.pattern_count, job.fault_count, job.campaign.drop or None):
            yield from encode_matrix(matrix, start)

    def FetchJobFile(self, request: pb.FetchJobFileRequest, call: Call) -> Iterator[FileChunk]:
        job = self._succeeded(request.id, "vulnerability_run")
        return requests.file_chunks(self._table, job, request.name)

    def DeleteJob(self, request: pb.DeleteJobRequest, call: Call) -> Empty:
        self._queue.delete(request.id)
        return Empty()

    def _succeeded(self, id: str, kind: str) -> pb.Job:
        job = self._table.get(id)
        if not job.HasField(kind):
            made = _RESULTS.get(str(job.WhichOneof("work")), "pattern set")
            raise ConflictError(f"the job {job.id} is no {kind.replace('_', ' ')}: fetch its {made}")
        if job.state != pb.Job.SUCCEEDED:
            state = pb.Job.State.Name(job.state).lower()
            raise ConflictError(f"the job {job.id} has no {_RESULTS[kind]}: it is {state}")
        return job

    def _submit_program(self, request: Request[pb.SubmitJobRequest]) -> pb.Job:
        first = request.first
        stated = {field.name for field, _ in first.ListFields()}
        if "hardware" not in stated or stated - _OF_A_PROGRAM:
            raise InputError("a program takes the hardware, and no model, patterns or faults")
        limits.check(byte_size(first.hardware), limits.HARDWARE_BYTES, "bytes of hardware")
        job = _new_job(first, "program_run")
        request.reserve()
        arrays = {"hardware": request.tensor(first.hardware)}
        if first.HasField("fault_file"):
            arrays["fault_file"] = request.tensor(first.fault_file)
        check_program(job.program_run, arrays)
        job.input_digest = input_digest(job, arrays)
        with self._backend.store.staging() as folder:
            write_input(folder, arrays)
            return self._queue.submit(job, folder, AtHand(arrays, []))

    def _read_campaign(
        self, request: Request[pb.SubmitJobRequest], job: pb.Job, model: ModelInfo, stack: ExitStack
    ) -> tuple[FaultList, dict[str, Array], HeadStart | None]:
        first = request.first
        backend = self._backend
        early = None
        if any(map(first.HasField, ("start", "holdout", "strata"))):
            raise InputError("a set to top up, fresh faults and strata are for an ATPG run")
        drop = requests.drop_of(job.campaign)
        observe = requests.observation_of(job.campaign.observation, model)
        job.campaign.observation.CopyFrom(encode_observation(observe))
        faults = request.faults_of_any_length(first.faults, model) if is_complete(first.faults) else None
        if faults is not None and not drop and self._queue.idle and byte_size(first.patterns) >= LEAST_BYTES:
            load = partial(backend.deployments.load, job.deployment or job.model)
            early = HeadStart(load, Work(np.zeros(0), faults, observe, None))
            stack.callback(early.finish, 0)
        patterns = request.patterns(first.patterns, model, early.hear if early else None)
        faults = request.faults_of_any_length(first.faults, model) if faults is None else faults
        cells = len(patterns) * len(faults)
        limits.check(cells, backend.limits.matrix_cells, "cells in a job's matrix on this server")
        return faults, {"patterns": patterns}, early


def _new_job(request: pb.SubmitJobRequest, kind: str) -> pb.Job:
    return pb.Job(
        id=short_digest(checked_name(request.request_id, "a request id") or uuid.uuid4().hex),
        request_id=request.request_id,
        display_name=checked_name(request.display_name),
        **{kind: getattr(request, kind)},
    )


def _read_vulnerability(
    request: Request[pb.SubmitJobRequest], model: ModelInfo
) -> tuple[FaultList | None, dict[str, Array]]:
    """It refuses at once what would otherwise fail only when the job's turn came."""
    first = request.first
    if first.HasField("start") or first.HasField("holdout") or not first.HasField("patterns"):
        raise InputError("a vulnerability run takes inputs, and no set to top up or fresh faults")
    faults, arrays = _read_run(request, model)
    if first.HasField("labels"):
        arrays["labels"] = request.tensor(first.labels)
    if first.HasField("clip_patterns"):
        arrays["clip_patterns"] = request.patterns(first.clip_patterns, model)
    settings_of(first.vulnerability_run, faults, arrays).check(model, arrays["patterns"])
    return faults, arrays


def _read_run(
    request: Request[pb.SubmitJobRequest], model: ModelInfo
) -> tuple[FaultList | None, dict[str, Array]]:
    first = request.first
    arrays = {}
    if first.HasField("patterns"):
        arrays["patterns"] = request.patterns(first.patterns, model)
    faults = request.faults_of_any_length(first.faults, model) if first.HasField("faults") else None
    if first.HasField("start"):
        arrays["start"] = request.patterns(first.start, model)
    if first.HasField("holdout"):
        columns = wire.to_columns(request.faults(first.holdout, model))
        arrays |= {f"holdout.{name}": column for name, column in columns.items()}
    if first.HasField("strata"):
        arrays |= {
            "strata": request.tensor(first.strata),
            "stratum_sizes": request.tensor(first.stratum_sizes),
        }
    return faults, arrays
