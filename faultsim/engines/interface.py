"""What every engine does, and the fault dropping that they share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from faultsim.base.arrays import Array, Progress
from faultsim.detection.matrix import DetectionMatrix
from faultsim.faults.fault_list import FaultList

WORKING_BYTES = 2**29
"""What an engine's threads may take in all, beside the weights and one pattern's activations for each."""

RoundEnd = Callable[[int, int, int], int]
"""The pattern before which a round ends, from its first pattern, its faults, and those of the round before.

Short rounds drop faults sooner, and long ones keep the lanes and threads full. So each engine has its own.
"""


class Engine(ABC):
    """Simulates faults. The simulator has checked the patterns and the faults."""

    @abstractmethod
    def responses(self, patterns: Array, faults: FaultList, name: str) -> Array:
        """float32 [fault, pattern, element]: the values of one tensor, in the graph's layout."""

    def paired_responses(self, patterns: Array, pattern_of: Array, faults: FaultList, name: str) -> Array:
        """float32 [fault, element]: the same for fault n on `patterns[pattern_of[n]]` alone."""
        order = np.argsort(pattern_of, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(pattern_of[order])) + 1)
        parts = [
            self.responses(patterns[pattern_of[group[:1]]], faults[group], name)[:, 0] for group in groups
        ]
        return np.asarray(np.concatenate(parts)[np.argsort(order)])

    def detect(
        self,
        patterns: Array,
        faults: FaultList,
        label: bool,
        threshold: float,
        progress: Progress,
        drop: int | None = None,
    ) -> DetectionMatrix:
        """With `drop`, each fault's first so many detections, however the rounds fell."""
        matrix = self._detect(patterns, faults, label, threshold, progress, drop)
        return matrix.keep_first(drop) if drop else matrix

    @abstractmethod
    def _detect(
        self,
        patterns: Array,
        faults: FaultList,
        label: bool,
        threshold: float,
        progress: Progress,
        drop: int | None,
    ) -> DetectionMatrix:
        """The detections in the rounds of a `Dropping`."""


class NetworkEngine(Engine):
    """One that runs any graph, and so gives the good network's values too."""

    @abstractmethod
    def activations(self, patterns: Array, names: Sequence[str]) -> list[Array]:
        """Good tensors [pattern, element], in the graph's layout."""


class Dropping:
    """Deals the patterns out in rounds, and leaves a fault out once it has `after` detections.

    counts: int64 [fault]. The engine adds a round's detections to it before it asks for the next round.
    """

    def __init__(self, faults: int, after: int | None) -> None:
        self._after = after
        self.counts = np.zeros(faults, np.int64)

    def dropped(self, faults: Array) -> Array:
        """bool, for each of these positions."""
        return self.counts[faults] >= self._after if self._after else np.zeros(len(faults), bool)

    def rounds(self, faults: Array, patterns: int, round_end: RoundEnd) -> Iterator[tuple[Array, int, int]]:
        """The places in `faults` of those to simulate, and the patterns' start and stop.

        Without dropping there is one round.
        """
        live = np.arange(len(faults))
        start = 0
        while start < patterns:
            before = len(live)
            live = live[~self.dropped(faults[live])]
            if not len(live):
                return
            stop = min(round_end(start, len(live), before), patterns) if self._after else patterns
            yield live, start, stop
            start = stop
