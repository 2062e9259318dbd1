"""The jobs on a server: simulation campaigns, whole ATPG runs, test programs and vulnerability runs."""

import json
import math
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from faultsim.base.arrays import Array
from faultsim.detection import observation
from faultsim.detection.matrix import DetectionMatrix
from faultsim.detection.observation import Observation
from faultsim.errors import InputError
from faultsim.faults.fault_list import FaultList
from faultsim.faults.sampling import Sample
from faultsim.hardware.description import Hardware
from faultsim.hardware.reading.sources import read_file
from faultsim.hardware.toml_file import read_hardware
from faultsim.io.files import PathLike, write_file
from faultsim.io.saving import CAMPAIGN_INDEX, saving_folder
from faultsim.io.text import as_share
from faultsim.model import ModelInfo, Patterns
from faultsim.remote.collection import Collection, Named, id_of
from faultsim.remote.connection import Connection
from faultsim.remote.errors import ServerError
from faultsim.remote.faults import Faults, put_faults
from faultsim.remote.models import Models
from faultsim.remote.wire.detection import MatrixReader, encode_observation
from faultsim.remote.wire.models import request_name
from faultsim.remote.wire.pattern_sets import SendableSet, SendableSpace, encode_criteria, encode_space
from faultsim.remote.wire.reasons import error_for
from faultsim.remote.wire.tensors import Outgoing
from faultsim_proto.v1 import jobs_pb2 as pb
from faultsim_proto.v1.common_pb2 import MatrixShard, Reason
from faultsim_proto.v1.jobs_pb2_grpc import JobsStub
from faultsim_proto.v1.pattern_sets_pb2 import FileChunk

ENDED = (pb.Job.SUCCEEDED, pb.Job.FAILED, pb.Job.CANCELLED)
PRINTED = "vulnerability.txt"
"""The file of a vulnerability run that has what the command prints."""


class Jobs(Collection[pb.Job]):
    """Submitting again with the same `request_id` gives the same job, so a script can be rerun."""

    def __init__(self, connection: Connection, models: Models) -> None:
        super().__init__(connection, JobsStub(connection.channel), pb, "Job")
        self._models = models

    def submit_campaign(
        self,
        model: Named,
        patterns: Patterns,
        faults: Faults,
        *,
        observe: Observation | None = None,
        drop: int | None = None,
        request_id: str | None = None,
        name: str = "",
    ) -> pb.Job:
        """`Simulator.detect`, as a job. `matrix` gives its result."""
        info = self._models.open(model)
        campaign = pb.Campaign(observation=encode_observation(observation.resolve(observe, info)), drop=drop)
        header = pb.SubmitJobRequest(request_id=request_id, display_name=name, campaign=campaign)
        return self._connection.call(self._stub.SubmitJob, _request(header, info, patterns, faults))

    def submit_run(
        self,
        model: Named,
        *,
        data: Patterns | None = None,
        faults: Faults | Sample | None = None,
        holdout: Faults | None = None,
        observe: Observation | None = None,
        start: SendableSet | Patterns | None = None,
        input_space: SendableSpace | None = None,
        runtime: str | None = None,
        criteria: Sequence[str] | None = None,
        request_id: str | None = None,
        name: str = "",
        **options: Any,
    ) -> pb.Job:
        """`atpg.run`, as a job, with its defaults for None. The finished job names the set that it stored.

        options: the others of `atpg.run`, which are the fields of the same name in the message AtpgRun.
        """
        _check_keywords("submit_run", options, pb.AtpgRun)
        if runtime is not None and (not isinstance(runtime, str) or ":" in runtime):
            raise InputError("a server runs no function of yours: use `atpg run --server` with that runtime")
        info = self._models.open(model, runtime=runtime)
        sample = faults if isinstance(faults, Sample) else None
        listed = faults.faults if isinstance(faults, Sample) else faults
        start_conditions = None
        if isinstance(start, SendableSet):
            plain = start.for_server()
            start = plain.inputs
            start_conditions = plain.conditions if plain.model_id == info.id else None
        run = pb.AtpgRun(
            observation=encode_observation(observe) if observe else None,
            criteria=encode_criteria(criteria),
            start_conditions=start_conditions,
            input_space=encode_space(input_space),
            sample_of=listed.sample_of if isinstance(listed, FaultList) else None,
            confidence=sample.confidence if sample else None,
            **options,
        )
        header = pb.SubmitJobRequest(request_id=request_id, display_name=name, atpg_run=run)
        request = _request(header, info, data, listed)
        if start is not None:
            request.put(header.start, info.check_patterns(start))
        if holdout is not None:
            put_faults(request, header.holdout, holdout, info)
        if sample:
            _put_strata(request, sample)
        return self._connection.call(self._stub.SubmitJob, request)

    def submit_program(
        self,
        hardware: Hardware | PathLike,
        *,
        faults: PathLike | bytes | None = None,
        request_id: str | None = None,
        name: str = "",
        **options: Any,
    ) -> pb.Job:
        """`atpg.program`, as a job. The finished job names the set that it stored, and that names its model.

        faults: the file of a list to aim at. Send a long list of a scan tool as gzip.
        options: the others of `atpg.program`, which are the fields of the message ProgramRun.
        """
        _check_keywords("submit_program", options, pb.ProgramRun)
        if isinstance(options.get("preset"), str):
            options["preset"] = [options["preset"]]
        described = hardware if isinstance(hardware, Hardware) else read_hardware(hardware)
        header = pb.SubmitJobRequest(
            request_id=request_id or str(uuid.uuid4()),
            display_name=name,
            program_run=pb.ProgramRun(**options),
        )
        request = Outgoing(header)
        request.put(header.hardware, np.frombuffer(described.to_bytes(), np.uint8))
        if faults is not None:
            content = faults if isinstance(faults, bytes) else read_file(Path(faults))
            request.put(header.fault_file, np.frombuffer(content, np.uint8))
        return self._connection.call(self._stub.SubmitJob, request)

    def submit_vulnerability(
        self,
        model: Named,
        data: Patterns,
        *,
        error_rates: Sequence[float | str] | float | str | None = None,
        faults: Faults | Sample | None = None,
        labels: Array | Sequence[int] | None = None,
        clip: bool | Patterns = False,
        judge: object = None,
        request_id: str | None = None,
        name: str = "",
        **options: Any,
    ) -> pb.Job:
        """`atpg.vulnerability` or, with `error_rates`, `atpg.sweep_error_rates`, as a job. See `save`.

        judge: only `atpg.Boxes`, as a server runs no code of yours.
        options: the others of those two, which are the fields of the message VulnerabilityRun.
        """
        _check_keywords("submit_vulnerability", options, pb.VulnerabilityRun)
        for listed_option in "preset", "layers", "effects", "clip_layers":
            if isinstance(options.get(listed_option), str):
                options[listed_option] = [options[listed_option]]
        for share in "margin", "confidence":
            if isinstance(options.get(share), str):
                options[share] = as_share(options[share])
        for choice in "layers", "bits", "effects", "values", "clip_layers":
            if options.get(choice) is not None and not len(options[choice]):  # a message takes that for unset
                raise InputError(f"`{choice}` is empty: name at least one, or leave it out")
        if isinstance(error_rates, float | int | str):
            error_rates = [error_rates]
        if error_rates is not None and not len(error_rates):
            raise InputError("a sweep needs at least one bit error rate")
        run = pb.VulnerabilityRun(
            error_rates=[] if error_rates is None else map(as_share, error_rates),
            clip=clip is not False,
            boxes=None if judge is None else _encode_judge(judge),
            **options,
        )
        listed = faults.faults if isinstance(faults, Sample) else faults
        if isinstance(listed, FaultList) and listed.sample_of:
            run.sample_of = listed.sample_of
        if isinstance(faults, Sample):
            run.confidence = options.get("confidence") or faults.confidence
        info = self._models.open(model)
        header = pb.SubmitJobRequest(request_id=request_id, display_name=name, vulnerability_run=run)
        request = _request(header, info, data, listed)
        if isinstance(faults, Sample):
            _put_strata(request, faults)
        if labels is not None:
            request.put(header.labels, np.asarray(labels))
        if not isinstance(clip, bool):
            request.put(header.clip_patterns, info.check_patterns(clip))
        return self._connection.call(self._stub.SubmitJob, request)

    def wait(
        self, job: Named, *, watch: Callable[[pb.Job], None] | None = None, timeout: float | None = None
    ) -> pb.Job:
        """The job once it has succeeded. One that failed raises what the local call would have.

        `watch` is called with each change. Giving up, or raising from `watch`, leaves the job running.
        """
        end = time.monotonic() + (math.inf if timeout is None else timeout)

        def follow(updates: Iterator[pb.Job]) -> pb.Job:
            latest = pb.Job()
            for latest in updates:
                if watch:
                    watch(latest)
            return latest

        request = pb.WatchJobRequest(id=id_of(job))
        latest = pb.Job()
        while latest.state not in ENDED:
            left = end - time.monotonic()
            latest = self._connection.stream(
                self._stub.WatchJob, request, follow, deadline=left, outages=math.inf
            )
        if latest.state == pb.Job.CANCELLED:
            raise ServerError(f"the job {latest.id} was cancelled", "CANCELLED")
        if latest.state == pb.Job.FAILED:
            reason = Reason.Name(latest.error_reason)
            failure = ServerError(f"the job {latest.id} failed: {latest.error_message}", "INTERNAL")
            raise error_for(reason, latest.error_message, self._connection.address) or failure
        return latest

    def cancel(self, job: Named) -> pb.Job:
        return self._look_up("CancelJob", {"id": id_of(job)})

    def matrix(self, job: Named) -> DetectionMatrix:
        """The result of a campaign that has succeeded."""
        record = self.get(job)
        matrix = DetectionMatrix.empty(record.pattern_count, record.fault_count)

        def read(shards: Iterator[MatrixShard]) -> None:
            reader = MatrixReader(matrix)
            for shard in shards:
                reader.add(shard)
            reader.check_whole()

        self._connection.stream(self._stub.FetchJobMatrix, pb.FetchJobMatrixRequest(id=record.id), read)
        return matrix

    def save(self, job: Named, folder: PathLike) -> str:
        """Write the folder of a vulnerability run that has succeeded, and give what the command prints."""

        def read(name: str) -> bytes:
            request = pb.FetchJobFileRequest(id=id_of(job), name=name)
            return self._connection.stream(self._stub.FetchJobFile, request, _joined_chunks)

        index = json.loads(read(CAMPAIGN_INDEX.name))
        with saving_folder(folder, CAMPAIGN_INDEX) as output:
            for name in index.pop("files"):
                write_file(output.staged / Path(name).name, read(name))
            output.commit(index)
        return read(PRINTED).decode()


def _joined_chunks(chunks: Iterator[FileChunk]) -> bytes:
    return b"".join(chunk.data for chunk in chunks)


def _check_keywords(method: str, options: Mapping[str, Any], message: Any) -> None:
    for unknown in options.keys() - message.DESCRIPTOR.fields_by_name.keys():
        raise TypeError(f"{method}() got an unexpected keyword argument {unknown!r}")


def _put_strata(request: Outgoing[pb.SubmitJobRequest], sample: Sample) -> None:
    request.put(request.first.strata, sample.strata.astype(np.int64))
    request.put(request.first.stratum_sizes, sample.sizes.astype(np.int64))


def _encode_judge(judge: Any) -> pb.VulnerabilityRun.Boxes:
    """By its class's name, as atpg lies above us. A subclass may judge otherwise, so it is the user's own."""
    if f"{type(judge).__module__}.{type(judge).__name__}" != "atpg.grading.boxes.Boxes":
        raise InputError(
            "a server runs no judge of yours: use `atpg vulnerability --server`, which judges here"
        )
    return pb.VulnerabilityRun.Boxes(**asdict(judge))


def _request(
    header: pb.SubmitJobRequest, model: ModelInfo, patterns: Patterns | None, faults: Faults | None
) -> Outgoing[pb.SubmitJobRequest]:
    header.model = request_name(model)
    header.request_id = header.request_id or str(uuid.uuid4())
    request = Outgoing(header)
    if patterns is not None:
        request.put(header.patterns, model.check_patterns(patterns))
    if faults is not None:
        put_faults(request, header.faults, faults, model)
    return request
