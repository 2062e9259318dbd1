"""The budgets that a delivered set must keep, and the coverage that it should reach."""

import bisect
import math
import time
from dataclasses import dataclass, field
from functools import partial

from atpg.patterns.pattern_set import PatternSet
from faultsim.errors import InputError

_SEARCH_SHARE = 0.8  # of a time limit. The rest is for compaction and grading.
_WORD, _CRC_TABLE = 4, 64  # bytes, as the C export has them
_ENDLESS = 2**40


@dataclass(frozen=True)
class Requirements:
    """min_coverage: a test coverage, as a fraction. time_limit: seconds from when this object is made."""

    max_patterns: int | None = None
    max_bytes: int | None = None
    min_coverage: float | None = None
    time_limit: float | None = None
    started: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        limits = {"patterns": self.max_patterns, "bytes": self.max_bytes, "time": self.time_limit}
        for name, limit in limits.items():
            if limit is not None and not 0 < limit < math.inf:
                raise InputError(f"the limit on {name} must be above 0, not {limit}")
        if self.min_coverage is not None and not 0 <= self.min_coverage <= 1:
            raise InputError(f"the coverage to reach is a fraction from 0 to 1, not {self.min_coverage:g}")

    @property
    def deadline(self) -> float:
        return self.started + (self.time_limit or math.inf)

    @property
    def search_seconds(self) -> float | None:
        if self.time_limit is None:
            return None
        return max((self.deadline - time.monotonic()) * _SEARCH_SHARE, 1e-3)

    def most_patterns(self, like: PatternSet, *, already: int = 0) -> int | None:
        """How many patterns of this kind fit both budgets. A set that is topped up holds `already`."""
        most = self.max_patterns
        if self.max_bytes is not None:
            counts = range(1, min(most or _ENDLESS, _ENDLESS) + 1)
            most = bisect.bisect(counts, self.max_bytes, key=partial(device_bytes, like))
            if not most:
                raise InputError(
                    f"a set of one pattern takes {device_bytes(like, 1):,} bytes, "
                    f"and the budget is {self.max_bytes:,}"
                )
        if most is not None and most < already:
            raise InputError(f"the set to top up has {already} patterns, and the budget allows only {most}")
        return most


def device_bytes(like: PatternSet, count: int) -> int:
    """The most that `count` patterns of this kind take as firmware tables, with their responses and CRCs."""
    elements, levels = count * math.prod(like.inputs.shape[1:]), like.space and like.space.levels
    inputs = elements * like.inputs.itemsize
    if levels and levels <= 256:  # one byte for each element, and a table of the values that they stand for
        inputs = min(inputs, elements + levels * like.inputs.itemsize)
    response = math.prod(like.expected.shape[1:]) * (
        _WORD if like.expected.ndim == 1 else like.expected.itemsize
    )
    return inputs + count * (response + _WORD) + _CRC_TABLE if count else 0
