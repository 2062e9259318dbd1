"""Fresh faults for a list that is a sample: a set flatters itself on the faults that it was made for."""

from dataclasses import dataclass, field, replace

import numpy as np

from faultsim.base.arrays import Array
from faultsim.faults.fault_list import ENDLESS, FaultList
from faultsim.faults.population import choose
from faultsim.faults.represented import represented
from faultsim.faults.sampling import Sample
from faultsim.model import ModelInfo


@dataclass(frozen=True, eq=False)
class Fresh:
    """A random sample that takes the place of some of the run's faults in every estimate.

    replaced: bool [fault of the run]. weights: float [fresh fault], how many faults each stands for.
    thinned: they are a plain sample of those that were drawn, and so have no strata.
    """

    faults: FaultList
    weights: Array = field(repr=False)
    replaced: Array = field(repr=False)
    thinned: bool = False


def standing_for_all(faults: FaultList, listed: int) -> Fresh:
    """Independent faults from a population of unknown size, in place of all the `listed` ones."""
    return Fresh(faults, np.full(len(faults), float(ENDLESS)), np.ones(listed, bool))


def draw(
    listed: FaultList | Sample, model: ModelInfo, groups: Array, size: int | None, seed: int
) -> Fresh | None:
    """None for a complete list. groups: int [fault], the parts of the list that get figures of their own.

    size: the fresh faults for each group. By default as many as the run had, and in its strata if it has any.
    """
    if size == 0:
        return None
    if isinstance(listed, Sample) and size is None:
        weights = listed.weights
        thin = weights > 1
        return Fresh(listed.redraw(seed).faults[thin], weights[thin], thin) if thin.any() else None
    faults = listed.faults if isinstance(listed, Sample) else listed
    # A stream of its own: with the seed alone it would draw the very sample of `atpg faults` again.
    rng = np.random.default_rng([seed, 2])
    if faults.sample_of == ENDLESS:
        return standing_for_all(_moved(faults, rng), len(faults))
    drawn = not isinstance(listed, Sample) and bool(faults.sample_of)
    replaced = np.zeros(len(groups), bool)
    parts = []
    shares = []
    for group in np.unique(groups).tolist():
        mine = np.flatnonzero(groups == group)
        stands, population = represented(faults[mine], model, drawn=drawn)
        if stands.any():
            replaced[mine[stands]] = True
            rows = population.rows(choose(population.size, size or int(stands.sum()), rng))
            parts.append(FaultList.from_rows(model, rows))
            shares.append(np.full(len(rows), population.size / len(rows)))
    return Fresh(FaultList.join(parts), np.concatenate(shares), replaced) if parts else None


def _moved(faults: FaultList, rng: np.random.Generator) -> FaultList:
    """Multiple faults at new places. A fault's rows in one tensor move together, so that none meet."""
    rows = faults.rows.copy()
    owners = faults.owners()
    for number in np.unique(rows["site"]).tolist():
        mine = np.flatnonzero(rows["site"] == number)
        shape = faults.sites[number].shape or (1,)
        index = np.array(np.unravel_index(rows["offset"][mine], shape))
        steps = rng.integers(shape, size=(len(faults), len(shape)))[owners[mine]].T
        whole_axes = rows["stars"][mine] >> np.arange(len(shape))[:, None] & 1
        rows["offset"][mine] = np.ravel_multi_index(
            tuple(np.where(whole_axes, 0, index + steps)), shape, "wrap"
        )
    return replace(faults, rows=rows)
