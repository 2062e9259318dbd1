"""What `run`, `generate`, `compact` and `grade` give back."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from atpg.grading.tables import Ledger
from atpg.patterns.pattern_set import PatternSet
from atpg.results import run_folder
from faultsim.detection.matrix import DetectionMatrix
from faultsim.faults.csv_file import write_faults
from faultsim.faults.fault_list import FaultList
from faultsim.faults.sampling import Sample
from faultsim.io.files import PathLike, write_file
from faultsim.model import ModelInfo

if TYPE_CHECKING:
    from atpg.structural import Coverage


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A pattern set, with a true statement of what it detects. Printing it gives the terminal's tables.

    matrix: of `patterns` and `faults`, from a simulation of the set as it is delivered.
    untestable: the reason for each fault that is proved untestable, by its position in `faults`.
    summary: the content of summary.json.
    structural: the structural coverage of `patterns`, if it was measured.
    """

    model: ModelInfo
    patterns: PatternSet
    faults: FaultList
    matrix: DetectionMatrix
    untestable: Mapping[int, str]
    summary: dict[str, Any]
    structural: "Coverage | None" = None
    _sample: Sample | None = field(default=None)

    def __repr__(self) -> str:
        return "Result({patterns:,} patterns detect {detected:,} of {faults:,} faults)".format_map(
            self.summary
        )

    def __str__(self) -> str:
        from atpg.report.terminal import terminal_text

        return terminal_text(self.summary)

    def fault_table(self) -> pd.DataFrame:
        """A row for each fault: its id, layer, tensor, kind, bit, status and the columns that explain it."""
        return Ledger(self.faults, self.untestable).statuses(self.matrix)

    def save(self, folder: PathLike) -> None:
        """Write patterns.npz, faults.csv, summary.json, report.html and the rest, all or nothing."""
        run_folder.write_folder(folder, self.summary, file_writers(self), model=self.model)


def file_writers(result: Result, *, report: bool = True) -> dict[str, run_folder.Writer]:
    """What writes each file of the result, by its name. summary.json and the model are the folder's own."""
    table = result.fault_table()

    def write_statuses(path: Path) -> None:
        own = {str(name): table[name].to_numpy() for name in table.columns.drop(["fault", "tensor", "bit"])}
        strata = result._sample.columns() if result._sample else {}
        write_faults(path, result.faults, columns={"status": own["status"], **own, **strata})

    def write_report(path: Path) -> None:
        from atpg.report.run_report import run_report

        write_file(path, run_report(result, table))

    writers: dict[str, run_folder.Writer] = {
        run_folder.PATTERNS: result.patterns.save,
        run_folder.MATRIX: result.matrix.save,
        run_folder.FAULTS: write_statuses,
    }
    if report:
        writers[run_folder.REPORT] = write_report
    if result.structural:
        text = json.dumps(result.structural.to_dict(), indent=2) + "\n"
        writers[run_folder.COVERAGE] = lambda path: write_file(path, text)
    return writers
