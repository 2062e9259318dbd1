"""The budgets that a delivered set must keep, and the coverage that it should reach."""

import math
import time
from dataclasses import dataclass, field

from atpg.pattern_set import PatternSet
from faultsim.errors import InputError

_SEARCH_SHARE = 0.8  # of a time limit. The rest is for compaction and grading.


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
        most, each = self.max_patterns, pattern_bytes(like)
        if self.max_bytes is not None:
            if self.max_bytes < each:
                raise InputError(f"one pattern takes {each:,} bytes, so none fits in {self.max_bytes:,}")
            most = min(self.max_bytes // each, most or self.max_bytes)
        if most is not None and most < already:
            raise InputError(f"the set to top up has {already} patterns, and the budget allows only {most}")
        return most


def pattern_bytes(patterns: PatternSet) -> int:
    """What one pattern takes on a device, with its expected response."""
    return sum(math.prod(part.shape[1:]) * part.itemsize for part in (patterns.inputs, patterns.expected))
