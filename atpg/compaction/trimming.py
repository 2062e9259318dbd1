"""Cuts a finished set down to a budget or a coverage target, from its detection matrix alone."""

import bisect
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from atpg.compaction import covers
from faultsim.base.arrays import Array
from faultsim.detection.coverage import FaultCounts
from faultsim.detection.matrix import DetectionMatrix

_COVER_SECONDS = 5.0


class Trimmed(NamedTuple):
    """picks: the positions of the patterns that stay, in the order in which to apply them."""

    picks: Array
    counts: FaultCounts

    def cost(self, target: float | None) -> tuple[int, int]:
        """Lower is better: fewer patterns where there is a target, and else more faults."""
        size, missed = len(self.picks), -self.counts.detected
        return (missed, size) if target is None else (size, missed)


def trim(
    matrix: DetectionMatrix,
    untestable: int,
    *,
    limit: int,
    target: float | None = None,
    check: Callable[[], None] = lambda: None,
) -> Trimmed:
    """The fewest patterns that reach the test coverage `target`, or else the best `limit` of them.

    untestable: how many of the matrix's faults are proved so. check: raises to stop the search.
    """

    def best_of(size: int) -> Trimmed:
        check()
        picks = cover if size >= len(cover) else covers.best_subset(matrix, size, start=cover)
        detected = int(matrix.select(picks).detected().sum())
        return Trimmed(picks, FaultCounts(matrix.shape[1], detected, untestable))

    cover = covers.exact_cover(matrix, time_limit=_COVER_SECONDS, progress=lambda done, total: check())[0]
    if not len(cover):
        cover = np.arange(min(matrix.patterns, 1))
    if target is None:
        return best_of(limit)
    sizes = range(1, min(limit, len(cover)))
    return best_of(1 + bisect.bisect_left(sizes, True, key=lambda size: best_of(size).counts.reaches(target)))
