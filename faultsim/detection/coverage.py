"""Fault coverage and test coverage. Every figure that is shown or stored comes from here."""

from dataclasses import dataclass

_ROUNDING = 1e-12


@dataclass(frozen=True)
class FaultCounts:
    """Of a list's faults: all of them, those that a set detects, and those that are proved untestable."""

    faults: int
    detected: int
    untestable: int = 0

    @property
    def undetected(self) -> int:
        return self.faults - self.detected - self.untestable

    @property
    def fault_coverage(self) -> float:
        return self.detected / self.faults

    @property
    def test_coverage(self) -> float:
        testable = self.faults - self.untestable
        return self.detected / testable if testable else 1.0

    def reaches(self, test_coverage: float | None) -> bool:
        """Whether a target is met. A set that detects nothing meets none above 0."""
        return not test_coverage or (self.detected > 0 and self.test_coverage >= test_coverage - _ROUNDING)
