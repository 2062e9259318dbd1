"""The options of a run that are plain values. Each is a keyword, a flag and a key of the project file.

The service finds it by its name too, so a new one needs a line here and a field of `AtpgRun` in jobs.proto.
"""

from collections.abc import Sequence

from atpg.compaction.methods import METHODS, NO_COMPACTION
from atpg.flow.declaring import Options, option, switch
from atpg.flow.option_values import (
    byte_count,
    count_or_share,
    coverage_fraction,
    criteria_list,
    duration,
    positive_number,
    share,
    whole_number,
)
from atpg.patterns.conditions import FLOATS
from faultsim.base import limits
from faultsim.presets import HARDWARE_KINDS, PRESETS


class Seed(Options):
    seed: int = option("of every random choice (default: 0)", default=0, metavar="S", parse=whole_number(0))


class FaultChoice(Options, heading="faults"):
    preset: list[str] | None = option(
        f"in place of --faults, one or more of {', '.join(PRESETS)} "
        "(default: stuck-at, or mac-gates with --hardware)",
        metavar="NAME",
        choices=PRESETS,
    )
    whole_list: bool = switch(
        f"grade every fault of presets, and not a sample of a slow list or of more than {limits.LONG_LIST:,}"
    )


class InputGrid(Options, heading="inputs that the tester can apply"):
    input_range: tuple[float, float] | None = option(
        "default: an integer input's own range, else the data's, else 0 1", metavar=("LOW", "HIGH")
    )
    input_levels: int | None = option(
        "the size of the grid: 256 for 8 bits", metavar="N", parse=whole_number(2)
    )


class CoverageGoals(Options, heading="goals"):
    min_coverage: float | None = option(
        "exit 1 below this test coverage: 0.99 or 99%", metavar="C", parse=coverage_fraction
    )
    min_fault_coverage: float | None = option(
        "the same, of all the listed faults", metavar="C", parse=coverage_fraction
    )
    min_network_coverage: float | None = option(
        "the same, without the accelerator's faults that this network leaves unused",
        metavar="C",
        parse=coverage_fraction,
    )


class Goals(CoverageGoals, heading="goals"):
    detections: int = option(
        "the patterns wanted for each fault", default=1, metavar="N", parse=whole_number(1)
    )
    inference_time: float | None = option(
        "of one inference on the device, such as 40ms", metavar="T", parse=duration
    )
    cpu_share: float | None = option(
        "of the device's processor that the test gets, such as 5% (default: all)", metavar="S", parse=share
    )


class Budgets(Options, heading="goals"):
    max_patterns: int | None = option("deliver no more than this", metavar="N", parse=whole_number(1))
    max_bytes: int | None = option(
        "the flash for the self-test's tables, such as 512 or 16K: patterns are made to fit",
        metavar="N",
        parse=byte_count,
    )
    include_code: bool = switch("count its code in --max-bytes too")
    max_test_time: float | None = option(
        "the longest that a full test may take on the device", metavar="T", parse=duration
    )


class Generation(Options, heading="generation"):
    method: str = option(
        "auto (the default), near-tie, sensitive, paper, evolution, data, fgsm or random", default="auto"
    )
    effort: float = option("scales the search (default: 1)", default=1.0, metavar="E", parse=positive_number)
    count: int | None = option(
        "the candidates to make, by a method other than auto", metavar="N", parse=whole_number(1)
    )
    time_limit: float | None = option(
        "deliver the best set found by about then", metavar="SECONDS", parse=positive_number
    )
    dangerous_first: bool = switch(
        "give the room first to the faults that change a label on --data, and to others like them"
    )
    danger_tolerance: float | None = option(
        "with it, a fault is dangerous when an output is off by more than this", metavar="T"
    )
    multiple: float | None = option(
        "aim at multiple faults of so many stuck neurons (3, or 10%), and grade 1,000 fresh ones",
        metavar="SIZE",
        parse=count_or_share,
    )


class Device(Options, heading="the device"):
    arithmetic: str | None = option("what it computes in; widens the guard to match", choices=FLOATS)
    stay_in_range: bool = switch("keep every layer inside the range that it has on --data")
    brink: bool = switch(
        "allow label patterns that rest on the roundings of --runtime: they detect more faults in an "
        "accelerator, and a good device that rounds in any other way fails them"
    )


class Compaction(Options, heading="compaction"):
    compaction: str = option(
        "how the delivered set is chosen (default: exact, which looks for the smallest subset)",
        default="exact",
        choices=(*METHODS, NO_COMPACTION),
    )
    repair: bool = switch("add no patterns for the faults that k-means loses", default=True)


class Report(Options, heading="report"):
    criteria: Sequence[str] | None = option(
        "structural criteria, such as nc:0.5,nbc, or none", metavar="LIST", commas=True, parse=criteria_list
    )
    compare: bool = switch("grade this set alone, which is quicker", default=True)


class ProofTime(Options, heading="proofs"):
    proof_time: float | None = option(
        "the work for proofs, counted in units of about a second, so that it repeats "
        "(default: 10, more after a long search, and 600 for an accelerator)",
        metavar="SECONDS",
    )


class Dropping(Options):
    drop: int | None = option(
        "stop simulating a fault once N patterns detect it", metavar="N", parse=whole_number(1)
    )


class Programming(CoverageGoals, ProofTime, Seed, heading="the program"):
    """Those of `atpg program`. The service has them in `ProgramRun`."""

    preset: list[str] | None = option(
        f"the faults to aim at and to list: one or more of {', '.join(HARDWARE_KINDS)} (default: mac-gates, "
        "or pe-registers without a netlist). Registers and the buffer are always tested",
        metavar="NAME",
        choices=tuple(HARDWARE_KINDS),
    )
    max_cycles: int | None = option(
        "the most operations of one PE (default: 8192, or 16384 with mac-transitions)",
        metavar="N",
        parse=whole_number(1),
    )
    effort: float = option("scales the search (default: 1)", default=1.0, metavar="E", parse=positive_number)
    time_limit: float | None = option(
        "deliver the best program found by about then", metavar="SECONDS", parse=positive_number
    )
    whole_list: bool = switch(
        f"write every fault to faults.csv, even of more than {limits.LONG_LIST:,}, and not a sample of them"
    )
