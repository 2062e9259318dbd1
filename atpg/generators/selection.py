"""Selection from the user's data: real inputs as candidates, for a cover to choose from."""

from collections.abc import Iterator

from atpg.generators.bench import Bench
from faultsim.base.arrays import Array
from faultsim.errors import InputError


def propose(bench: Bench) -> Iterator[Array]:
    """The inputs in random order, as many as are asked for or can be afforded."""
    if bench.problem.data is None:
        raise InputError("the method 'data' chooses among real inputs: give some data")
    yield from bench.real_batches("real inputs", bench.affordable(0, 10_000))
