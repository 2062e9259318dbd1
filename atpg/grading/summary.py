"""The content of summary.json. These types are plain dicts at run time: the manual describes them."""

from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

from atpg.compaction.methods import SelectionFacts
from atpg.compaction.requirements import GOALS, FaultCoverage
from atpg.grading.beside_scan import ScanEntry
from faultsim.faults.intervals import Share
from faultsim.hardware.description import Hardware
from faultsim.hardware.products import OffArray

FORMAT_VERSION = 2


class Curve(TypedDict):
    """The first `patterns[n]` patterns detect `detected[n]` faults."""

    patterns: list[int]
    detected: list[int]


class SetEntry(FaultCoverage, SelectionFacts):
    name: str
    patterns: int
    by_layer: dict[str, FaultCoverage]
    by_kind: dict[str, FaultCoverage]
    curve: Curve
    structural: dict[str, Any]


class Interval(TypedDict):
    """The fault coverage of a population, from `faults` fresh ones."""

    faults: int
    detected: int
    population: int | None
    fault_coverage: float
    low: float
    high: float


class Estimate(Interval):
    test_coverage: Share
    network_coverage: Share
    confidence: float
    by_layer: dict[str, Interval]
    by_kind: NotRequired[dict[str, dict[str, Share]]]


class OutputView(TypedDict):
    observe: dict[str, Any]
    faults: NotRequired[int]
    detected: int
    fault_coverage: float


class ProgramCoverage(FaultCoverage):
    """Of a preset's whole list or, with `sample_of`, of a sample. random: that of random operands."""

    sample_of: int | None
    random: FaultCoverage


class ProgramEntry(TypedDict):
    """beyond_reach: the faults of each PE that show only on sums which `max_cycles` are too few to reach."""

    groups: int
    weight_bytes: int
    max_cycles: int
    beyond_reach: int
    coverage: dict[str, ProgramCoverage]


class HardwareEntry(TypedDict):
    """words, netlist: what the array and its PE's Verilog are called. An earlier release stored neither.

    tied: whether some inputs of the PE are tied, on which the proofs for its pins may rest.
    """

    id: str
    rows: int
    columns: int
    dataflow: str
    off_array: NotRequired[list[dict[str, str]]]
    words: NotRequired[str]
    netlist: NotRequired[str | None]
    tied: NotRequired[bool]
    file: NotRequired[str]


class ModelEntry(TypedDict):
    name: str
    id: str
    format: str
    file: NotRequired[str | None]


class CommonSummary(FaultCoverage):
    """The keys that every run has."""

    format_version: int
    patterns: int
    bytes: int
    cycles: int | None
    max_patterns: int | None
    max_bytes: int | None
    include_code: bool
    inference_time: float | None
    cpu_share: float | None
    max_test_time: float | None
    test_time: float | None
    min_coverage: float | None
    min_fault_coverage: float | None
    min_network_coverage: float | None
    requirement_met: bool
    stopped: str | None
    proofs_cut_short: bool
    not_simulated: int
    withdrawn_proofs: int
    detected_by_nonfinite_only: int
    aliased: int
    detections: int
    detected_enough: int
    drop: int | None
    fragile_patterns: list[int]
    wrong_responses: list[int]
    false_fails: dict[str, list[int]]
    warnings: list[str]
    model: ModelEntry
    fault_list: str
    covers: str
    layers_left_out: list[str]
    observe: dict[str, Any]
    input_space: dict[str, Any] | None
    arithmetic: str
    stay_in_range: bool
    simulated_runtime: str | None
    runtimes: list[str]
    brink: NotRequired[bool]
    seed: int
    command: str
    estimate: Estimate | None
    by_output: OutputView | None
    by_exact: OutputView | None
    structural: dict[str, Any]
    delivered: str
    sets: list[SetEntry]
    comparison: list[SetEntry]


class Summary(CommonSummary):
    hardware: NotRequired[HardwareEntry]
    scan: NotRequired[ScanEntry]
    program: NotRequired[ProgramEntry]
    texts: NotRequired[list[str | None]]


def hardware_entry(hardware: Hardware, off_array: Sequence[OffArray] = ()) -> HardwareEntry:
    netlist = None
    if hardware.mac and (names := hardware.mac.names):
        netlist = names.module + (f" ({', '.join(names.files)})" if names.files else "")
    return HardwareEntry(
        id=hardware.id,
        rows=hardware.rows,
        columns=hardware.columns,
        dataflow=hardware.dataflow,
        off_array=[layer._asdict() for layer in off_array],
        words=str(hardware),
        netlist=netlist,
        tied=hardware.mac is not None and hardware.mac.has_ties,
    )


def leading_coverages(summary: Mapping[str, Any]) -> dict[str, Share]:
    """The three coverages that a run stands on. For a sample, they are those of fresh faults."""
    if estimate := summary.get("estimate"):
        of_all = Share(value=estimate["fault_coverage"], low=estimate["low"], high=estimate["high"])
        return {name: of_all if name == "fault_coverage" else estimate[name] for name in GOALS}
    return {name: Share(value=summary[name], low=summary[name], high=summary[name]) for name in GOALS}


def judged_coverages(summary: Mapping[str, Any]) -> dict[str, float]:
    """What a requirement is judged on: for a sample, the low end of each interval."""
    return {name: share["low"] for name, share in leading_coverages(summary).items()}
