"""Each fault's status, and coverage by layer and by fault kind."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from atpg.grading.graded_set import GradedSet
from faultsim.base.arrays import Array
from faultsim.detection.matrix import DetectionMatrix
from faultsim.faults.describe import describe, fault_table
from faultsim.faults.fault_list import FaultList

DETECTED, UNTESTABLE, UNDETECTED = STATUSES = ("detected", "untestable", "undetected")


class Ledger:
    """A fault list in groups, with its proofs. Every set is graded against the same one."""

    def __init__(self, faults: FaultList, untestable: Mapping[int, str]) -> None:
        self._faults, self._reasons = faults, untestable
        self._table = fault_table(faults)
        self._proved = np.zeros(len(faults), bool)
        self._proved[list(untestable)] = True
        order = {name: place for place, name in enumerate(site.name for site in faults.sites)}
        layers = sorted(self._table["layer"].unique(), key=lambda name: order.get(name, len(order)))
        self._groups = {
            "layer": pd.Categorical(self._table["layer"], layers),
            "kind": pd.Categorical(self._table["kind"]),
        }

    def grade(self, graded: GradedSet) -> dict[str, Any]:
        """The set's entry in summary.json."""
        if (both := graded.detected & self._proved).any():
            position = int(both.argmax())
            raise RuntimeError(
                f"{describe(self._faults, position)} was proved untestable ({self._reasons[position]}), and "
                f"pattern {graded.first[position]} of the set {graded.name!r} detects it"
            )
        flags = pd.DataFrame({"faults": True, DETECTED: graded.detected, UNTESTABLE: self._proved})
        groups = {
            f"by_{by}": {
                str(name): _coverage(counts)
                for name, counts in flags.groupby(labels, observed=True).sum().iterrows()
            }
            for by, labels in self._groups.items()
        }
        totals = {"name": graded.name, "patterns": len(graded.inputs), **_coverage(flags.sum())}
        return {**totals, **graded.facts, **groups, "curve": graded.curve()}

    def statuses(self, matrix: DetectionMatrix) -> pd.DataFrame:
        """`fault_table`, with each fault's status under the set that has this matrix."""
        reasons: Array = np.full(len(self._proved), "", object)
        reasons[list(self._reasons)] = list(self._reasons.values())
        codes = np.where(matrix.detected(), 0, np.where(self._proved, 1, 2))
        return self._table.assign(
            status=np.array(STATUSES, object)[codes],
            reason=reasons,
            detections=matrix.counts(),
            first_pattern=matrix.first_detections(),
            nonfinite_only=matrix.nonfinite_only().astype(np.uint8),
        )


def _coverage(counts: "pd.Series[int]") -> dict[str, Any]:
    faults, detected, untestable = (int(counts[name]) for name in ("faults", DETECTED, UNTESTABLE))
    return {
        "faults": faults,
        DETECTED: detected,
        UNTESTABLE: untestable,
        UNDETECTED: faults - detected - untestable,
        "fault_coverage": detected / faults,
        "test_coverage": detected / (faults - untestable) if faults > untestable else 1.0,
    }
