"""Limits, bad requests and load: each gets its status, and the server stays well."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

import faultsim
from benchmarks.server_process import ServerProcess
from faultsim.remote.errors import ConflictError, NotFoundError
from faultsim_proto.v1 import common_pb2, faults_pb2, jobs_pb2, models_pb2, simulation_pb2
from faultsim_proto.v1.common_pb2 import FLOAT32, Tensor
from faultsim_proto.v1.simulation_pb2_grpc import SimulationStub
from tests.support.onnx_files import node, onnx_file
from tests.support.service import channel_to, endless, large, raw_call, until
from tests.support.small_mlp import SmallMlp

NET = SmallMlp()
LIMITS = {
    "--max-model-bytes": "400K",
    "--max-tensor-elements": "1M",
    "--max-tensor-bytes": "1M",
    "--max-fault-rows": 20_000,
    "--max-queued-jobs": 1,
    "--max-calls": 8,
    "--model-cache": "2M",
}
ONE = Tensor(data_type=FLOAT32, shape=[1, 6], values=[0.5] * 6)
INVALID = "INVALID_ARGUMENT"
EXHAUSTED = "RESOURCE_EXHAUSTED"


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    options = (word for option in LIMITS.items() for word in option)
    with ServerProcess(tmp_path_factory.mktemp("tight"), *options) as server:
        yield server
        assert not server.events("failure")


@pytest.fixture(scope="module")
def model(tight, tmp_path_factory):
    model = NET.load(tmp_path_factory.mktemp("small"))
    tight.connect().models.upload(model, name="small")
    return model


@pytest.fixture(scope="module")
def channel(tight, model):
    with channel_to(tight.address) as opened:
        yield opened


def upload(data, format="onnx", **fields):
    fields = {"size_bytes": len(data), **fields}
    return "Models/UploadModel", models_pb2.UploadModelRequest(format=format, data=data, **fields)


def detect(patterns=ONE, **fields):
    return "Simulation/Detect", simulation_pb2.DetectRequest(model="small", patterns=patterns, **fields)


def one_fault(**row):
    return {"faults": [{"rows": [{"tensor": "act", "index": [0], "effect": "STUCK", **row}]}]}


def columns(site, rows=1):
    types = {"site": "INT32", "offset": "INT64", "whole_axes": "UINT8", "effect": "UINT8", "value": "FLOAT64"}
    values = {"site": site, "effect": 1}
    each = {
        name: Tensor(data_type=t, shape=[rows], values=[values.get(name, 0)]) for name, t in types.items()
    }
    return faults_pb2.Faults(columns=each)


def submit(**work):
    return "Jobs/SubmitJob", jobs_pb2.SubmitJobRequest(model="small", **work)


def with_side_file():
    model = onnx.load_from_string(onnx_file([node("MatMul", "x w")], ["n", 2], {"w": np.eye(2)}))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights.bin")
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("call", "status", "message"),
    [
        (upload(b"not a model"), INVALID, "ONNX"),
        (upload(pickle.dumps({}), "pt"), INVALID, "unknown model format"),
        (upload(pickle.dumps({}), "graph"), INVALID, "cannot read"),
        (upload(with_side_file()), INVALID, "file"),
        (upload(b"abc", size_bytes=2), INVALID, "should have 2 bytes"),
        (upload(b"abc", id="0" * 64), INVALID, "SHA-256"),
        (upload(b"", size_bytes=2**20), EXHAUSTED, "bytes in a model"),
        (upload(onnx_file([node("Relu", "x")], ["n", 4000, 4000])), EXHAUSTED, "activations in a pattern"),
        (("Simulation/Detect",), INVALID, "no message"),
        (("Models/GetModel", b"\xff\xff"), INVALID, "not a message of the type"),
        (("Models/GetModel", models_pb2.GetModelRequest(id="../x")), "NOT_FOUND", "no model '../x'"),
        (("Models/ListModels", models_pb2.ListModelsRequest(page_token="x")), INVALID, "page token"),
        (detect(Tensor(data_type=FLOAT32, shape=[2**30, 6])), EXHAUSTED, "bytes in a tensor"),
        (detect(Tensor(data_type=FLOAT32, shape=[-1, 6])), INVALID, "cannot have the shape"),
        (detect(Tensor(data_type=FLOAT32, shape=[2, 6], data=b"123")), INVALID, "needs 48 bytes, and 3 came"),
        (detect(Tensor(data_type=FLOAT32, shape=[2, 6])), INVALID, "needs 48 bytes, and 0 came"),
        (detect(None), INVALID, "a tensor is missing"),
        (detect(faults=one_fault(index=[8])), INVALID, "act"),
        (detect(faults=one_fault(tensor="akt")), INVALID, "Did you mean 'act'"),
        (detect(faults=one_fault(effect="FLIP", value=32)), INVALID, "bit"),
        (detect(faults=columns(site=99)), INVALID, "names no tensor"),
        (detect(faults=columns(site=0, rows=20_001)), EXHAUSTED, "rows in a fault list"),
        (detect(faults={"fault_list": "0" * 32}), "NOT_FOUND", "no fault list"),
        (detect(observation=common_pb2.Observation(guard=float("nan"))), INVALID, "guard"),
        (("Simulation/Pullback", simulation_pb2.PullbackRequest(tape="x")), "NOT_FOUND", "no such tape"),
        (submit(), INVALID, "a job is a campaign, an atpg_run,"),
        (submit(atpg_run={"method": "guess"}), INVALID, "guess"),
        (submit(atpg_run={"effort": -1}), INVALID, "effort must be a finite number above 0"),
        (submit(atpg_run={"effort": 0}), INVALID, "effort must be a finite number above 0"),
        (submit(atpg_run={"seed": -1}), INVALID, "seed must be 0 or more"),
        (submit(atpg_run={"detections": 0}), INVALID, "at least 1 detection"),
        (submit(atpg_run={"input_range": [0]}), INVALID, "2 ends"),
        (submit(atpg_run={"criteria": {"names": ["nbc"]}}), INVALID, "nbc"),
    ],
)
def test_a_bad_request_gets_its_status_and_its_cause(channel, call, status, message):
    code, text = raw_call(channel, f"/faultsim.v1.{call[0]}", *call[1:])
    assert code == status and message in text, text
    assert raw_call(channel, "/faultsim.v1.Simulation/Detect", detect(faults=one_fault())[1])[0] == "OK"


def test_refused_uploads_leave_no_files(tight, channel):
    raw_call(channel, "/faultsim.v1.Models/UploadModel", upload(b"abc", size_bytes=9)[1])
    assert not list((tight.store / "faultsim-scratch").iterdir())
    assert len(list((tight.store / "models").iterdir())) == len(tight.connect().models.list())


def test_the_client_splits_what_passes_the_tensor_limit_and_the_cache_stays_bounded(tight, model):
    work = large()
    client = tight.connect()
    remote = client.simulator(work.model)
    local = faultsim.Simulator(work.model, threads=1)
    loads = tight.metric("faultsim_model_loads_total")
    faults = work.faults[:5000]
    for _ in range(2):
        assert remote.detect(work.patterns, faults, drop=2) == local.detect(work.patterns, faults, drop=2)
        assert np.allclose(client.simulator(model).outputs(NET.data), NET.scores(NET.data), atol=1e-4)
    assert tight.metric("faultsim_model_loads_total") - loads == 4
    assert 0 < tight.metric("faultsim_cache_bytes", cache="models") <= 2 * 2**20
    with pytest.raises(faultsim.LimitError, match="rows in a fault list"):
        remote.detect(work.patterns[:1], work.faults)


def test_health_and_look_ups_answer_under_full_load(tight, channel, model):
    work = endless()
    client = tight.connect()
    listed = client.fault_lists.register(work.model, work.faults)
    jobs = [client.jobs.submit_campaign(work.model, work.patterns, listed)]
    until(lambda: tight.metric("faultsim_jobs_running"))
    jobs.append(client.jobs.submit_campaign(work.model, work.patterns, listed))
    with pytest.raises(faultsim.LimitError, match="queued jobs"):
        client.jobs.submit_campaign(work.model, work.patterns, listed)
    patterns = Tensor(data_type=FLOAT32, shape=work.patterns.shape, data=work.patterns.tobytes())
    request = simulation_pb2.DetectRequest(
        model=work.model.id, patterns=patterns, faults={"fault_list": listed.id}
    )
    calls = [SimulationStub(channel).Detect(iter([request])) for _ in range(4)]
    until(lambda: tight.metric("faultsim_calls_in_progress", lane="work") == 4)
    second = tight.enter_context(channel_to(tight.address))
    calls += [SimulationStub(second).Detect(iter([request])) for _ in range(2)]
    until(lambda: tight.metric("faultsim_calls_in_progress", lane="work") == 6)

    check = health_pb2_grpc.HealthStub(channel).Check(
        health_pb2.HealthCheckRequest(service="faultsim.v1.Jobs")
    )
    assert check.status == check.SERVING
    assert raw_call(channel, "/faultsim.v1.Simulation/Detect", request)[0] == "UNAVAILABLE"
    with pytest.raises(ConflictError, match="jobs that have not ended"):
        client.models.delete(work.model, force=True)
    with ThreadPoolExecutor(1) as pool:
        patient = pool.submit(tight.connect(retry_for=100).simulator(model).outputs, NET.data)
        until(lambda: tight.metric("faultsim_calls_total", method="Run", code="UNAVAILABLE"))
        assert all(call.cancel() for call in calls) and all(map(client.jobs.cancel, jobs[::-1]))
        assert np.allclose(patient.result(), NET.scores(NET.data), atol=1e-4)
    until(lambda: not tight.metric("faultsim_reserved_bytes") and not tight.metric("faultsim_jobs_running"))

    with pytest.raises(ConflictError, match="used by a job"):
        client.fault_lists.delete(listed)
    with pytest.raises(ConflictError, match="has jobs, fault lists"):
        client.models.delete(work.model)
    client.models.delete(work.model.id[:8], force=True)
    assert not client.jobs.list() and not list((tight.store / "jobs").iterdir())
    with pytest.raises(NotFoundError):
        client.simulator(work.model.id)


def test_concurrent_clients_each_get_their_own_answer(server, model):
    def right(number):
        inputs = np.roll(NET.data, number, axis=0)[: 40 + number]
        with faultsim.connect(server.address) as client:
            matrix = client.simulator(model).detect(inputs, NET.stuck_at(model))
        return np.array_equal(matrix.to_numpy(), NET.detects(inputs))

    with ThreadPoolExecutor(32) as pool:
        assert all(pool.map(right, range(32)))


def test_reflection_serves_the_api(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    assert {"faultsim.v1.PatternSets", "grpc.health.v1.Health"} < set(database.get_services())
    assert database.FindFileContainingSymbol("faultsim.v1.Jobs").name == "faultsim_proto/v1/jobs.proto"


def test_each_call_is_logged(tight, channel):
    raw_call(channel, "/faultsim.v1.Jobs/GetJob", jobs_pb2.GetJobRequest(id="a\nb"))
    (entry,) = until(lambda: [call for call in tight.events("call") if "a\\nb" in call.get("message", "")])
    assert (entry["method"], entry["code"], entry["role"]) == ("GetJob", "NOT_FOUND", "full")
