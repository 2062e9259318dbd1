from pathlib import Path

import numpy as np
import pytest

from atpg import structural
from atpg.structural import Profile
from faultsim import InputError
from faultsim.io.files import pack_archive
from tests.support.coverage_networks import (
    HAND_TEST,
    HAND_TRAIN,
    branched_network,
    hand_network,
    simulator_of,
)

FIXTURE = Path(__file__).parents[2] / "fixtures" / "profile-v1.npz"


@pytest.fixture(scope="module")
def hand():
    return simulator_of(hand_network())


def test_format_version_1_still_opens():
    profile = Profile.load(FIXTURE)
    assert (profile.convention, profile.inputs, list(profile.limits)) == ("default", 3, ["a", "b"])
    limits = profile.limits["b"]
    assert np.allclose([limits.low, limits.high, limits.change], [[0, 0], [4, 3], [8 / 3, 2]])


@pytest.mark.parametrize("convention", ["default", "dnncov"])
def test_a_saved_profile_gives_what_the_training_set_does(hand, tmp_path, convention):
    Profile.of(hand, HAND_TRAIN, convention=convention).save(tmp_path / "profile.npz")
    saved, fresh = (
        structural.measure(hand, HAND_TEST, criteria="all", convention=convention, **source).to_dict()
        for source in ({"profile": Profile.load(tmp_path / "profile.npz")}, {"train": HAND_TRAIN})
    )
    assert saved == fresh


def test_a_profile_of_something_else_is_refused(hand):
    profile = Profile.of(hand, HAND_TRAIN)
    with pytest.raises(InputError, match="made for the model"):
        structural.measure(simulator_of(branched_network(0)), np.zeros((1, 1, 4, 4)), profile=profile)
    with pytest.raises(InputError, match="lacks the layer 'y'"):
        structural.measure(hand, HAND_TEST, profile=profile, convention="dnncov")
    with pytest.raises(InputError, match="not both"):
        structural.measure(hand, HAND_TEST, profile=profile, train=HAND_TRAIN)
    ranges_only = structural.measure(hand, HAND_TEST, criteria="nbc", train=HAND_TRAIN).profile
    with pytest.raises(InputError, match="lacks the layer 'a'"):
        structural.measure(hand, HAND_TEST, criteria="vv", profile=ranges_only)


@pytest.mark.parametrize(
    "table", [None, np.zeros(3), np.zeros((2, 3)), np.full((3, 2), np.nan), np.array([["a"]] * 3)]
)
def test_a_damaged_profile_is_refused(table):
    header = {"model_id": "0", "convention": "default", "inputs": 1, "tensors": ["a"]}
    with pytest.raises(InputError, match="damaged"):
        Profile.load(pack_archive("coverage profile", 1, header, {} if table is None else {"layer0": table}))


def test_a_truncated_profile_is_refused():
    with pytest.raises(InputError, match="cannot read"):
        Profile.load(FIXTURE.read_bytes()[:300])
