"""The default flow."""

from collections.abc import Iterator
from dataclasses import replace

from atpg.generators import near_tie, starts
from atpg.generators.bench import Bench
from faultsim.arrays import Array


def propose(bench: Bench) -> Iterator[Array]:
    yield starts.varied(bench, 32)
    if bench.by_label:
        yield from near_tie.propose(replace(bench, count=32))
