"""The budgets that a delivered set must keep, and the coverage that it should reach."""

import bisect
import math
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

from atpg.patterns.pattern_set import PatternSet
from faultsim.errors import InputError

_WORD, _CRC_TABLE = 4, 64  # bytes, as the C export has them
_ENDLESS = 2**40


class FaultCoverage(TypedDict):
    faults: int
    detected: int
    untestable: int
    undetected: int
    fault_coverage: float
    test_coverage: float


def coverage(faults: int, detected: int, untestable: int, *, of_none: float = 0.0) -> FaultCoverage:
    """Fault coverage is of all faults, and test coverage of those that are not proved untestable.

    of_none: the test coverage where all are. A whole list of such faults has tested nothing.
    """
    return {
        "faults": faults,
        "detected": detected,
        "untestable": untestable,
        "undetected": faults - detected - untestable,
        "fault_coverage": detected / faults,
        "test_coverage": detected / (faults - untestable) if faults > untestable else of_none,
    }


@dataclass(frozen=True)
class Requirements:
    """min_coverage: a test coverage, as a fraction."""

    max_patterns: int | None = None
    max_bytes: int | None = None
    min_coverage: float | None = None

    def __post_init__(self) -> None:
        limits = {"patterns": self.max_patterns, "bytes": self.max_bytes}
        for name, limit in limits.items():
            if limit is not None and not 0 < limit < math.inf:
                raise InputError(f"the limit on {name} must be above 0, not {limit}")
        if self.min_coverage is not None and not 0 <= self.min_coverage <= 1:
            raise InputError(f"the coverage to reach is a fraction from 0 to 1, not {self.min_coverage:g}")

    def met_by(self, test_coverage: float) -> bool:
        return self.min_coverage is None or test_coverage >= self.min_coverage - 1e-12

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
    elements, space = count * math.prod(like.inputs.shape[1:]), like.space
    inputs = elements * like.inputs.itemsize
    if space and space.levels and space.levels <= 256:  # a byte for each element, and the values of the bytes
        tables = max(len(space.channels), 1)
        inputs = min(inputs, elements + tables * space.levels * like.inputs.itemsize)
    response = math.prod(like.expected.shape[1:]) * (
        _WORD if like.expected.ndim == 1 else like.expected.itemsize
    )
    return inputs + count * (response + _WORD) + _CRC_TABLE if count else 0
