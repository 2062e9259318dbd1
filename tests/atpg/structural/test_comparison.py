import pytest

from atpg import structural
from faultsim import InputError
from tests.support.coverage_networks import HAND_TEST, hand_network, simulator_of


def test_normalised_difference():
    simulator = simulator_of(hand_network())
    sets = {"base": HAND_TEST[:1], "all": HAND_TEST, "off": -abs(HAND_TEST), "three": HAND_TEST[2:3]}
    results = {name: structural.measure(simulator, x, criteria="nc:0,nc:9") for name, x in sets.items()}
    table = structural.compare(results)
    assert [row["covered"] for row in table["nc:0"].values()] == [2, 4, 0, 3]
    assert [row["normalised"] for row in table["nc:0"].values()] == pytest.approx([0, 0.5, -0.5, 0.25])
    assert [row["normalised"] for row in table["nc:9"].values()] == [0, 0, 0, 0]
    for other, message in (
        ({"criteria": "ss"}, "criteria"),
        ({"criteria": "nc:0,nc:9", "convention": "dnncov"}, "conventions"),
    ):
        with pytest.raises(InputError, match=f"different {message}"):
            structural.compare({**results, "other": structural.measure(simulator, HAND_TEST, **other)})
