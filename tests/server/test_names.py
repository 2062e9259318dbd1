"""A model's name means one model, whatever else is uploaded, until it is moved."""

import pytest

from tests.support.small_mlp import SmallMlp


def test_a_name_stays_with_its_model_until_it_is_moved(client, tmp_path):
    old, new = (SmallMlp(seed=seed).load(tmp_path) for seed in (11, 12))
    client.models.upload(old, name="keyword")
    with pytest.warns(UserWarning, match="'keyword' still means an earlier model"):
        pinned = client.models.upload(new, name="keyword").display_name
    assert pinned == f"keyword@{new.id[:8]}"
    assert [client.simulator(name).model.id for name in ("keyword", pinned)] == [old.id, new.id]

    client.models.rename(pinned, "keyword")
    earlier = f"keyword@{old.id[:8]}"
    found = [client.simulator(name).model for name in ("keyword", pinned, earlier)]
    assert [(one.id, one.name) for one in found] == [(new.id, "keyword")] * 2 + [(old.id, earlier)]
    assert client.models.upload(old, name="keyword").display_name == earlier
