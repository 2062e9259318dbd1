"""Our own threads over fixed pieces of a batch, in place of torch's inside each operator.

torch's threads wait for one another after every operator, and spin while they do. On a busy machine that
takes several times as long as one thread would. The order of its sums also depends on their number.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from typing import TypeVar

import torch

Piece = TypeVar("Piece")
Result = TypeVar("Result")


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Within it, torch has so many threads for the calls of this one."""
    before = torch.get_num_threads()
    if before == count:  # setting it makes torch forget the kernels that it has chosen
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def even_pieces(count: int, most: int) -> list[slice]:
    """The fewest runs of up to `most` that make up `count`, as equal as they can be."""
    pieces = -(-count // most)
    return [slice(*ends) for ends in pairwise(count * n // max(pieces, 1) for n in range(pieces + 1))]


def on_threads(work: Callable[[Piece], Result], pieces: Sequence[Piece], threads: int) -> list[Result]:
    """The result for each piece, in order."""

    def alone(piece: Piece) -> Result:
        with torch_threads(1):
            return work(piece)

    with torch_threads(1):
        if min(threads, len(pieces)) < 2:
            return [work(piece) for piece in pieces]
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(alone, pieces))
