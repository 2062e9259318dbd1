"""A changed byte in the store never changes an answer: it is named, and sending the thing again mends it."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks.server_process import ServerProcess
from faultsim.remote.errors import DamagedError
from tests.support.service import change_byte, endless, until
from tests.support.small_mlp import SmallMlp

NET = SmallMlp()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """On the version 1 sample, whose killed campaign has a damaged shard."""
    sample = Path(__file__).parents[1] / "fixtures" / "store-v1"
    store = Path(shutil.copytree(sample, tmp_path_factory.mktemp("damage") / "store"))
    change_byte(next(store.glob("jobs/*/shard-*")))
    with ServerProcess(store) as process:
        yield process
        assert not process.events("failure")


@pytest.fixture(scope="module")
def client(server):
    return server.connect()


def test_a_damaged_shard_is_simulated_again_and_never_handed_out(server, client):
    job = client.jobs.wait(client.jobs.list()[0])
    assert np.array_equal(client.jobs.matrix(job).to_numpy(), NET.detects(NET.data))
    assert server.metric("faultsim_damage_total") and server.events("damage")[0]["part"].startswith("shard")
    change_byte(next(server.store.glob(f"jobs/{job.id}/shard-*")))
    with pytest.raises(DamagedError, match=r"shard.*submit it again"):
        client.jobs.matrix(job)


def test_a_queued_job_with_a_changed_byte_fails(server, client):
    work = endless()
    first = client.jobs.submit_campaign(work.model, work.patterns, work.faults)
    until(lambda: server.metric("faultsim_jobs_running"))
    queued = [
        client.jobs.submit_campaign(work.model, work.patterns[:9], work.faults[:9]),
        client.jobs.submit_run(work.model, data=work.patterns[:9]),
    ]
    for job in queued:
        change_byte(server.store / "jobs" / job.id / "patterns.npy")
    client.jobs.cancel(first)
    for job in queued:
        with pytest.raises(DamagedError, match=f"input of the job {job.id} does not match its hash"):
            client.jobs.wait(job)


def test_a_damaged_model_and_list_are_repaired_by_sending_them_again(server, client, tmp_path):
    model = SmallMlp(seed=5).load(tmp_path)
    record = client.models.upload(model, name="five")
    change_byte(source := server.store / "models" / model.id / "source")
    with pytest.raises(DamagedError, match="upload the model again"):
        client.simulator("five")
    assert client.models.upload(model) == record and source.read_bytes() == model.source

    listed = client.fault_lists.register(model, NET.stuck_at(model))
    for path in list((server.store / "fault_lists" / listed.id).iterdir()):
        path.unlink()
        with pytest.raises(DamagedError, match="register the list again"):
            client.fault_lists.fetch(listed)
        assert client.fault_lists.register(model, NET.stuck_at(model)) == listed
        assert np.array_equal(client.fault_lists.fetch(listed).rows, NET.stuck_at(model).rows)


def test_no_damaged_file_of_a_set_is_delivered(server, client, tmp_path):
    (stored,) = client.pattern_sets.list(model="small")
    for name in stored.files:
        change_byte(path := server.store / "pattern_sets" / stored.id / name)
        with pytest.raises(DamagedError, match=f"{name} of the pattern set"):
            client.pattern_sets.fetch_file(stored, name, tmp_path / name)
        if name.endswith(".npz"):
            with pytest.raises(DamagedError, match=name):
                client.pattern_sets.request("small", max_patterns=2)
        change_byte(path)
    assert not list(tmp_path.iterdir()) and len(client.pattern_sets.request("small", max_patterns=2)) == 2
