"""How many faults each one stands for, in a list that the user has drawn."""

from collections.abc import Callable

import numpy as np

from atpg.grading.fresh import Fresh
from faultsim.base.arrays import Array
from faultsim.faults.fault_list import ENDLESS, FaultList
from faultsim.faults.population import Population, place_count
from faultsim.faults.represented import kinds_of, represented
from faultsim.faults.sampling import Sample
from faultsim.model import ModelInfo

_CHANCE = 1e-6  # that a simple random sample is taken for an uneven one

Grouping = Callable[[FaultList], Array]


def from_holdout(holdout: FaultList | Sample, model: ModelInfo, groups: Array, group_of: Grouping) -> Fresh:
    """The user's own draw, for the groups that it has faults in. With no strata, it is even in each group."""
    faults = holdout.faults if isinstance(holdout, Sample) else holdout
    theirs = group_of(faults)
    if isinstance(holdout, Sample):
        weights = holdout.weights
    elif len(faults.rows) > len(faults):
        weights = np.full(len(faults), float(ENDLESS))
    else:
        weights = even_weights(faults, model, theirs)
    return Fresh(faults, weights, np.isin(groups, theirs))


def even_weights(faults: FaultList, model: ModelInfo, groups: Array) -> Array:
    """float [fault]: how many faults each stands for, where nothing says how they were drawn.

    A group is taken for a simple random sample if it could be one. If it favours some bits or tensors, as
    a list of the easy faults does, each of its faults stands only for that bit of that tensor.
    """
    weights = np.ones(len(faults))
    for group in np.unique(groups).tolist():
        mine = np.flatnonzero(groups == group)
        stands, population = represented(faults[mine], model)
        if stands.any():
            weights[mine[stands]] = _weights(faults[mine[stands]], population)
    return weights


def _weights(drawn: FaultList, population: Population) -> Array:
    from scipy.special import bdtrc  # the chance of more than so many successes

    kinds, which = kinds_of(drawn.rows)
    counts = np.bincount(which)
    sizes = np.array([place_count(drawn.sites[site], stars) for site, stars, _, _ in kinds])
    chances = bdtrc(counts - 1, len(drawn), sizes / population.size)
    if chances.min() * len(population.blocks) > _CHANCE:
        return np.full(len(drawn), max(population.size / len(drawn), 1))
    return np.asarray((sizes / counts)[which] * population.size / sizes.sum())
