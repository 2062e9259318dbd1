"""Merging must keep sets small. Verdicts are checked against the numpy twin."""

import numpy as np
import pytest

import atpg
from atpg.generators.base.budget import Budget
from atpg.generators.base.search import Search
from atpg.generators.search import broadening
from atpg.generators.search.shortlist import Shortlist
from atpg.generators.steering.excitation import Excitation
from tests.support.search_networks import Network

SATURATING = Network((128, 20, 20, 20, 10), "Tanh", gain=6)
PLAIN = {"input_range": (0, 1), "input_levels": 256, "criteria": (), "compare": False}


def search(net):
    return Search(net.problem(), Budget(net.simulator.model), np.random.default_rng(0))


@pytest.mark.parametrize("seed", range(3))
def test_a_network_that_saturates_needs_few_patterns_on_every_seed(seed):
    result = atpg.run(SATURATING.simulator, faults=SATURATING.faults, effort=0.3, seed=seed, **PLAIN)
    assert SATURATING.detects(result.patterns.inputs).any(axis=0).all()
    assert len(result.patterns) <= 3


def test_one_broad_pattern_detects_far_more_than_any_plain_input():
    shortlist = Shortlist(search(SATURATING), gradients=True)
    shortlist.try_out(SATURATING.data)
    shortlist.choose()
    with shortlist.search.budget.phase("merging patterns", 1.0):
        assert len(broadening.broaden(shortlist))
    broadest = SATURATING.detects(shortlist.trials.patterns).sum(axis=1).max()
    assert broadest > 1.2 * SATURATING.detects(SATURATING.data).sum(axis=1).max()


def test_only_neurons_near_a_stuck_value_are_pushed_and_away_from_it():
    net = Network((6, 4, 3), "Tanh")
    excitation = Excitation(search(net), net.data)
    sums = np.array([[-9, 0, 9, 0.2], [-9, 0, 9, 0.2], [0, 0, 0, 0]], np.float32)
    tensors = {"sum0": sums, "act0": np.tanh(sums)}
    pushes = excitation.push_into_range(tensors, np.arange(8), np.array([1.0, 0.0, 1.0]))
    assert np.sign(pushes["sum0"]).tolist() == [[1, 0, -1, 0], [0, 0, 0, 0], [0, 0, 0, 0]]


def test_a_neuron_that_never_fired_has_no_headroom():
    net = Network(rare=3)
    shortlist = Shortlist(search(net), gradients=True)
    shortlist.try_out(net.data)
    stuck_low = shortlist.headroom()[:24:2]
    assert not stuck_low[:3].any()
    assert (stuck_low[3:] > 1).all()
