"""A whole ATPG run. It has a process of its own, as its solvers cannot be stopped in any other way."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import atpg
from atpg.requirements import Requirements
from faultsim import observation
from faultsim.arrays import Array
from faultsim.errors import InputError
from faultsim.model import ModelInfo
from faultsim.remote.wire.detection import decode_observation
from faultsim.simulator import Simulator
from faultsim_proto.v1.jobs_pb2 import AtpgRun
from faultsim_proto.v1.models_pb2 import Model
from faultsim_server import fault_lists, model_files
from faultsim_server.isolation import Report
from faultsim_server.jobs.inputs import read_input
from faultsim_server.pattern_sets import write_result

_REPORT_SECONDS = 0.1


def run_options(run: AtpgRun, model: ModelInfo) -> dict[str, Any]:
    """The fields that are set, as `atpg.run` takes them."""
    options = {field.name: value for field, value in run.ListFields()}
    if "observation" in options:
        options["observe"] = decode_observation(options.pop("observation"), classifier=model.classifier)
    if "criteria" in options:
        options["criteria"] = list(run.criteria.names)
    if "input_range" in options:
        if len(run.input_range) != 2:
            raise InputError(f"an input range has 2 ends, not {len(run.input_range)}")
        options["input_range"] = tuple(run.input_range)
    return options


def check_options(run: AtpgRun, model: ModelInfo, data: Array | None) -> None:
    """Refuse at once what would otherwise fail only when the job's turn came."""
    from atpg import arithmetic, generators
    from atpg.compaction.methods import check_method
    from atpg.grading.structure import check_criteria
    from atpg.job import checked_data

    option = run_options(run, model).get
    Requirements(*map(option, ("max_patterns", "max_bytes", "min_coverage", "time_limit")))
    observation.resolve(option("observe"), model)
    data = checked_data(model, data)
    atpg.InputSpace.for_model(
        model, data=data, input_range=option("input_range"), levels=option("input_levels")
    )
    arithmetic.resolve(model, option("arithmetic"))
    check_criteria(model, option("criteria"), profiled=data is not None)
    if run.HasField("compaction"):
        check_method(run.compaction)
    if run.HasField("method") and run.method not in generators.METHODS:
        raise InputError(f"the method must be one of {', '.join(generators.METHODS)}, not {run.method!r}")


@dataclass(frozen=True)
class IsolatedRun:
    """Reads the store's folders, and writes its result into `out`. It reports (stage, done, total)."""

    run: AtpgRun
    model: Model
    model_folder: Path
    list_folder: Path | None
    job_folder: Path
    out: Path
    threads: int

    def __call__(self, report: Report) -> None:
        model = model_files.open_model(self.model_folder, self.model.format, self.model.display_name)
        shown, due = "", 0.0

        def progress(stage: str, done: int, total: int) -> None:
            nonlocal shown, due
            if stage != shown or time.monotonic() > due:
                shown, due = stage, time.monotonic() + _REPORT_SECONDS
                report((stage, done, total))

        result = atpg.run(
            Simulator(model, threads=self.threads),
            data=read_input(self.job_folder),
            faults=fault_lists.read_list(self.list_folder, model) if self.list_folder else None,
            progress=progress,
            **run_options(self.run, model),
        )
        progress("writing the report", 0, 1)
        write_result(self.out, result)
