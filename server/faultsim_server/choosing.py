"""Chooses stored patterns for a budget or a coverage target.

A stored matrix comes from a full simulation of its set, so the coverage of any part of the set is exact.
"""

import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from atpg.compaction import covers
from atpg.compaction.requirements import Requirements, device_bytes
from atpg.patterns.pattern_set import PatternSet
from faultsim.base.arrays import Array
from faultsim.detection.matrix import DetectionMatrix
from faultsim.errors import InputError
from faultsim.remote.errors import ConflictError
from faultsim_proto.v1 import pattern_sets_pb2 as pb
from faultsim_server.storage.pattern_sets import PatternSets

_COVER_SECONDS = 5.0
_SLACK = 1e-12
_BYTES_PER_CHOICE = 2**16


@dataclass(frozen=True, eq=False)
class Choice:
    """positions: those of `patterns` in the stored set, or none when they are all of it in its own order."""

    source: pb.PatternSet
    patterns: PatternSet
    coverage: pb.Coverage
    positions: Sequence[int] = ()

    def size(self) -> int:
        return _BYTES_PER_CHOICE + self.patterns.inputs.nbytes + self.patterns.expected.nbytes


def comparable(records: Sequence[pb.PatternSet]) -> list[pb.PatternSet]:
    """The sets with the faults and the conditions of the last, newest first."""
    newest = records[-1]
    return [
        r for r in reversed(records) if (r.fault_list, r.conditions) == (newest.fault_list, newest.conditions)
    ]


def choose(
    sets: PatternSets, records: Sequence[pb.PatternSet], wanted: Requirements, check: Callable[[], None]
) -> Choice:
    """With a coverage target, the fewest patterns that reach it. Else the most faults within the budget."""
    best, nearest, too_small = None, None, ""
    for record in records:
        check()
        patterns = sets.patterns(record)
        try:
            limit = wanted.most_patterns(patterns) or len(patterns)
        except InputError as error:
            too_small = str(error)
            continue
        choice = Choice(record, patterns, record.coverage)
        if limit < len(patterns) or wanted.min_coverage is not None:
            choice = _cut(choice, sets.matrix(record), limit, wanted.min_coverage, check)
        nearest = max(nearest or 0.0, choice.coverage.test_coverage)
        if choice.coverage.test_coverage >= (wanted.min_coverage or 0.0) - _SLACK:
            best = min(best or choice, choice, key=lambda choice: _cost(choice.coverage, wanted))
    if nearest is None:
        raise ConflictError(f"no stored set fits the budget: {too_small}")
    if best is None:
        budget = " within the budget" * bool(wanted.max_patterns or wanted.max_bytes)
        target = f"a test coverage of {wanted.min_coverage:g}{budget}"
        raise ConflictError(f"no stored set reaches {target}: the best is {nearest:.6g}")
    return best


def _cost(coverage: pb.Coverage, wanted: Requirements) -> tuple[int, int]:
    size, missed = coverage.patterns, -coverage.detected
    return (missed, size) if wanted.min_coverage is None else (size, missed)


def _cut(
    whole: Choice, matrix: DetectionMatrix, limit: int, target: float | None, check: Callable[[], None]
) -> Choice:
    def coverage(picks: Array) -> pb.Coverage:
        total, detected = whole.coverage, int(matrix.select(picks).detected().sum())
        testable = total.faults - total.untestable
        return pb.Coverage(
            patterns=len(picks),
            size_bytes=device_bytes(whole.patterns, len(picks)),
            faults=total.faults,
            detected=detected,
            untestable=total.untestable,
            fault_coverage=detected / total.faults,
            test_coverage=detected / testable if testable else 1.0,
        )

    def best_of(size: int) -> Array:
        check()
        return cover if size >= len(cover) else covers.best_subset(matrix, size, start=cover)

    cover = covers.exact_cover(matrix, time_limit=_COVER_SECONDS, progress=lambda done, total: check())[0]
    sizes = range(1, min(limit, len(cover)))
    size = limit
    if target is not None:
        size = 1 + bisect.bisect_left(
            sizes, target - _SLACK, key=lambda n: coverage(best_of(n)).test_coverage
        )
    picks = best_of(size) if len(cover) else np.arange(min(len(whole.patterns), 1))
    if np.array_equal(picks, np.arange(len(whole.patterns))):
        return whole
    return Choice(whole.source, whole.patterns[picks], coverage(picks), picks.tolist())
