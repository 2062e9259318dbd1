"""Near-tie patterns: the next classes sit just outside the guard, so any disturbance changes the label."""

from collections.abc import Iterator

import numpy as np

from atpg.generators import starts, ties
from atpg.generators.bench import Bench
from faultsim.base.arrays import Array
from faultsim.errors import InputError


def propose(bench: Bench) -> Iterator[Array]:
    """Varied starts, each moved to a tie of its top class with the next 2, 5 or 9."""
    if not bench.by_label and not bench.model.classifier:
        raise InputError("the method 'near-tie' needs a classifier: use 'auto' for a regression")
    count = bench.affordable(120, 256)
    for part in bench.batches(count):
        bench.budget.step("near ties", part.start, count)
        patterns = starts.varied(bench, part.stop - part.start)
        rivals = np.resize([9, 9, 5, 9, 2], len(patterns))
        yield ties.close(bench, patterns, bench.scores(patterns).argmax(axis=1), rivals, steps=12)
