"""All that grading has found out about a pattern set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from atpg.grading.statuses import FaultStatuses
from atpg.grading.summary import Summary
from atpg.patterns.pattern_set import PatternSet
from faultsim.detection.matrix import DetectionMatrix
from faultsim.faults.fault_list import FaultList
from faultsim.faults.sampling import Sample
from faultsim.model import ModelInfo

if TYPE_CHECKING:
    from atpg.structural import Coverage
    from atpg.structural.drawing import DrawnSet


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """What reports are made from. `Result` describes the fields, and adds printing and saving."""

    model: ModelInfo
    patterns: PatternSet
    faults: FaultList
    matrix: DetectionMatrix
    untestable: Mapping[int, str]
    summary: Summary
    structural: "Coverage | None" = None
    _sample: Sample | None = None
    _drawn: Sequence["DrawnSet"] = ()  # every set whose structural coverage was measured, the delivered first

    def fault_table(self) -> pd.DataFrame:
        """A row for each fault: its id, layer, tensor, kind, bit, status and the columns that explain it."""
        return FaultStatuses(self.faults, self.untestable).table(self.matrix)
