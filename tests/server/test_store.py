"""The store on disk: one that version 1 wrote, and ones that a server must not touch."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import faultsim
from benchmarks.server_process import ServerProcess
from faultsim_proto.v1.models_pb2 import Model
from faultsim_server.storage.store import DATABASE, Store
from tests.support.small_mlp import SmallMlp

NET = SmallMlp()


@pytest.fixture
def saved(tmp_path):
    """SmallMlp with its stuck-at list, a variant, a set, and a campaign that was killed after one shard."""
    return Path(shutil.copytree(Path(__file__).parents[1] / "fixtures" / "store-v1", tmp_path / "store"))


def test_a_version_1_store_is_served_and_its_campaign_finished(saved):
    with ServerProcess(saved) as server:
        client = server.connect()
        (job,), (variant,) = client.jobs.list(), client.variants.list()
        assert np.array_equal(client.jobs.matrix(client.jobs.wait(job)).to_numpy(), NET.detects(NET.data))
        assert server.metric("faultsim_pairs_total") == 16 * (120 - 64)
        assert np.allclose(client.variants.outputs(variant, NET.data), NET.scores(NET.data, 2, 3), atol=1e-4)
        delivery = client.pattern_sets.request("small", max_patterns=2)
        assert delivery.coverage.detected == NET.detects(delivery.inputs).any(axis=0).sum() > 0
        assert client.pattern_sets.diagnose(delivery, NET.scores(delivery.inputs)).passed


def test_a_file_is_no_store(saved):
    with pytest.raises(faultsim.InputError, match="is a file"):
        Store(saved / DATABASE)


def test_a_newer_store_is_refused(saved):
    with closing(sqlite3.connect(saved / DATABASE)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(faultsim.InputError, match=r"schema version 2.*upgrade"):
        Store(saved)


@pytest.mark.parametrize("content", [b"", b"not a database"])
def test_files_outlast_the_loss_of_the_database(saved, content):
    (saved / DATABASE).write_bytes(content)
    with pytest.raises(faultsim.InputError, match=DATABASE):
        Store(saved)
    assert list(saved.glob("models/*/source"))


def test_only_the_remains_of_a_crash_are_swept_away(saved):
    for name in "a" * 64, "notes":
        (saved / "models" / name).mkdir()
    with Store(saved) as store:
        (model,) = store.models.page(0, "")[0]
    assert {path.name for path in (saved / "models").iterdir()} == {model.id, "notes"}


def test_pages_hold_every_record_once_in_order(tmp_path):
    with Store(tmp_path) as store:
        for id in "edcba":
            store.models.add(Model(id=id))
        first, token = store.models.page(3, "")
        store.models.delete("c")
        second, end = store.models.page(3, token)
    assert "".join(model.id for model in first + second) == "edcba" and not end
