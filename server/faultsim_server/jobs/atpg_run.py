"""A whole ATPG run. It has a process of its own, as its solvers cannot be stopped in any other way."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import atpg
from atpg.patterns.wire import decode_conditions, decode_space
from atpg.progress import StageProgress
from faultsim.base.arrays import Array
from faultsim.errors import InputError
from faultsim.faults.fault_list import FaultList
from faultsim.faults.sampling import Sample
from faultsim.model import ModelInfo
from faultsim.remote.wire.detection import decode_observation
from faultsim.remote.wire.faults import from_columns
from faultsim.simulator import Simulator
from faultsim_proto.v1.jobs_pb2 import AtpgRun
from faultsim_server.base.isolation import Report
from faultsim_server.storage.model_files import PackedModel
from faultsim_server.storage.pattern_sets import write_result

_REPORT_SECONDS = 0.1
_CONFIDENCE = 0.95


def run_options(
    run: AtpgRun, model: ModelInfo, faults: FaultList | None, arrays: Mapping[str, Array]
) -> dict[str, Any]:
    """The fields that are set and the job's input, as `atpg.run` takes them."""
    options = {field.name: value for field, value in run.ListFields()}
    options.pop("start_conditions", None)
    options["faults"] = stated_faults(
        faults, options.pop("sample_of", None), options.pop("confidence", None), arrays
    )
    options |= {"data": arrays.get("patterns"), "start": arrays.get("start")}
    if holdout := {name.partition(".")[2]: arrays[name] for name in arrays if name.startswith("holdout.")}:
        options["holdout"] = from_columns(holdout, model)
    if "observation" in options:
        options["observe"] = decode_observation(options.pop("observation"), classifier=model.classifier)
    if "criteria" in options:
        options["criteria"] = list(run.criteria.names)
    if "input_space" in options:
        options["input_space"] = decode_space(run.input_space)
    if "preset" in options:
        options["preset"] = list(run.preset)
    if "input_range" in options:
        options["input_range"] = tuple(run.input_range)
    return options


def check_run(run: AtpgRun, model: ModelInfo, faults: FaultList | None, arrays: Mapping[str, Array]) -> None:
    """Refuse at once what would otherwise fail only when the job's turn came."""
    from atpg.flow.options import RunOptions
    from atpg.flow.preparing import check_options

    check_options(model, RunOptions(**run_options(run, model, faults, arrays)))


def stated_faults(
    faults: FaultList | None, sample_of: int | None, confidence: float | None, arrays: Mapping[str, Array]
) -> FaultList | Sample | None:
    """A job's list, as the sample that the request says it is."""
    if sample_of and faults is not None:
        if sample_of < len(faults):
            raise InputError(f"{len(faults):,} faults are no sample of {sample_of:,}")
        faults = replace(faults[:], sample_of=sample_of)
    if "strata" not in arrays:
        return faults
    stated = _CONFIDENCE if confidence is None else confidence
    return _sample(faults, arrays["strata"], arrays["stratum_sizes"], stated)


def _sample(faults: FaultList | None, strata: Array, sizes: Array, confidence: float) -> Sample:
    if faults is None or strata.shape != (len(faults),) or len(faults.rows) != len(faults):
        raise InputError("a sample needs a list of single faults, and a stratum for each")
    numbers, counts = np.unique(strata, return_counts=True)
    whole = strata.dtype == sizes.dtype == np.int64 and np.array_equal(numbers, np.arange(sizes.size))
    if not (whole and sizes.ndim == 1 and (counts <= sizes).all() and 0 < confidence < 1):
        raise InputError("the sample's strata, their sizes or its confidence do not fit its faults")
    return Sample(faults, strata, sizes, confidence)


def thinned(report: Report) -> StageProgress:
    """Reports each new stage, and otherwise a few times a second."""
    shown = ""
    due = 0.0

    def progress(stage: str, done: int, total: int) -> None:
        nonlocal shown, due
        if stage != shown or time.monotonic() > due:
            shown = stage
            due = time.monotonic() + _REPORT_SECONDS
            report((stage, done, total))

    return progress


@dataclass(frozen=True)
class IsolatedRun:
    """Writes its result into `out`. It reports (stage, done, total)."""

    run: AtpgRun
    model: PackedModel
    faults: FaultList | None
    arrays: Mapping[str, Array]
    out: Path
    threads: int

    def __call__(self, report: Report) -> None:
        model = self.model.open()
        progress = thinned(report)
        simulator = Simulator(model, threads=self.threads)
        options = run_options(self.run, model, self.faults, self.arrays)
        if options["start"] is not None and self.run.HasField("start_conditions"):
            conditions = decode_conditions(self.run.start_conditions, classifier=model.classifier)
            options["start"] = atpg.PatternSet.under(conditions, simulator, options["start"])
        result = atpg.run(simulator, progress=progress, **options)
        progress("writing the report", 0, 1)
        write_result(self.out, result)
