"""Random patterns: the paper's first baseline."""

from collections.abc import Iterator

from atpg.generators.bench import Bench
from faultsim.base.arrays import Array


def propose(bench: Bench) -> Iterator[Array]:
    """Uniform noise. Where a count is asked for, spares follow to replace the fragile patterns."""
    count = bench.affordable(0, 1000)
    for _ in range(4 if bench.count else 1):
        for part in bench.batches(count):
            bench.budget.step("random patterns", part.start, count)
            yield bench.noise(part.stop - part.start)
