"""`atpg diagnose`: pass or fail for a device's responses, and the suspect faults."""

import json

import numpy as np

from atpg.cli.common import options
from atpg.cli.common.folder_options import NewSetOptions, check_new_folder, open_folder, open_plan, read_list
from atpg.cli.main import DONE, NOT_MET
from atpg.diagnosis import Diagnosis, diagnose
from atpg.diagnosis.responses import read_responses
from atpg.flow.declaring import option, switch
from atpg.flow.option_values import whole_number
from atpg.pages.numbers import count_of
from atpg.patterns.checking import Checker
from atpg.results.run_folder import RunFolder
from faultsim.errors import InputError
from faultsim.faults.describe import describe
from faultsim.faults.fault_list import FaultList
from faultsim.faults.sampling import Sample
from faultsim.interface import BaseSimulator
from faultsim.io.saving import save_file

_LINES_SHOWN = 8


class Arguments(NewSetOptions):
    responses: str = option(
        "the device's labels or outputs, as CSV or .npy", metavar="FILE", path=True, required=True
    )
    faults: str | None = option(
        "the faults to suspect (default: the set's list, and all of a large array's if it had a sample)",
        metavar="F.csv",
        path=True,
    )
    top: int = option("groups of suspects (default: 5)", default=5, metavar="N", parse=whole_number(1))
    noise: float | None = option(
        "how far the device's values may be off (default: half the guard)", metavar="D"
    )
    dictionary: str | None = option(
        "keep the fault dictionary here, and reuse it for later devices", metavar="FILE", path=True
    )
    json: str | None = option("write the whole diagnosis to this file", metavar="FILE", path=True)
    separate: bool = switch("add patterns that tell the suspects apart")
    out: str | None = option(
        "the folder for the longer set that --separate writes", metavar="DIR2", path=True
    )


def run(args: Arguments) -> int:
    if args.out and not args.separate:
        raise InputError("--out is for the set that --separate writes: use --json for the diagnosis")
    folder, simulator = open_folder(args)
    model = simulator.model
    patterns = folder.patterns()
    responses = read_responses(args.responses, Checker.of(simulator, patterns))
    if args.separate:
        check_new_folder(args, "--separate")
    listed = read_list(folder, model, args.faults)
    faults = listed.faults if isinstance(listed, Sample) else listed
    if args.faults:
        faults = faults[:]  # a part of a list is no sample, so these alone are suspected
    with options.progress_bar("ranking suspects") as progress:
        found = diagnose(
            simulator,
            patterns,
            faults,
            responses,
            top=args.top,
            noise=args.noise,
            dictionary=args.dictionary,
            progress=progress,
        )
    if args.json:
        save_file(args.json, json.dumps(found.to_dict(), indent=2) + "\n")
    if found.passed:
        print(f"PASS: no failure in {count_of(found.patterns, 'pattern')}.")
        return DONE
    print(f"FAIL: {count_of(len(found.failing), 'failure')} in {count_of(found.patterns, 'pattern')}.")
    _print_some([f"pattern {n}: {reason}" for n, reason in found.failing.items()], len(found.failing))
    for check in patterns.verification:
        if known := len(check.false_fails.keys() & found.failing.keys()):
            print(f"Warning: a good device also fails {known:,} of these patterns on {check.device}.")
    if columns := found.columns_text(model):
        print(columns)
    _print_suspects(found, found.faults or faults)
    if args.separate:
        _separate(args, folder, simulator, found)
    elif len(found.explaining) > 1:
        outputs = (
            "The device's outputs would say more than its labels. " if found.observed == "labels" else ""
        )
        print(f"\n{outputs}--separate looks for patterns that tell these faults apart.")
    return NOT_MET


def _print_suspects(found: Diagnosis, faults: FaultList) -> None:
    if found.explained:
        listed = count_of(len(faults), "listed fault")
        print(f"\n{len(found.explaining):,} of {listed} can explain these {found.observed}.")
        print(found.chance_text())
    else:
        print(
            f"\nNo listed fault explains these {found.observed}. The device may have another fault or "
            "several, or round more than the set allows (see --noise)."
        )
    if found.elements:
        print("Suspect processing elements (PEs), the likeliest first:")
        for one in found.elements:
            fit = "can explain them" if one.explains else "can come close"
            print(f"   row {one.row}, column {one.column}: {count_of(one.faults, 'fault')} {fit}")
    for rank, group in enumerate(found.groups, 1):
        heading = f"{rank}. Explains {group.matched:,} of {count_of(found.patterns, 'response')}"
        if group.difference is not None:
            heading += f", with outputs off by at most {group.difference:.3g}"
        size = len(group.positions)
        shown = faults[group.positions[:_LINES_SHOWN]]
        print(f"{heading}." + (f" These {size:,} faults cannot be told apart." if size > 1 else ""))
        _print_some([f"fault {id}: {describe(shown, n)}" for n, id in enumerate(shown.ids)], size)


def _print_some(lines: list[str], total: int) -> None:
    for line in lines[:_LINES_SHOWN]:
        print(f"   {line}")
    if total > _LINES_SHOWN:
        print(f"   and {total - _LINES_SHOWN:,} more")


def _separate(args: Arguments, folder: RunFolder, simulator: BaseSimulator, found: Diagnosis) -> None:
    from atpg.cli.common.run_options import finish
    from atpg.diagnosis.separation import separate
    from atpg.flow.regrading import keep_texts, regrade

    patterns = folder.patterns()
    with options.progress_bars() as progress:
        plan = open_plan(args, folder, simulator, progress, args.faults)
        new = separate(plan.problem, patterns, found, noise=args.noise)
        if not len(new.inputs):
            cause = (
                "No pattern was found that separates the suspects"
                if new.pairs
                else "There is nothing to separate"
            )
            print(f"\n{cause}, so no set was written.")
            return
        result = regrade(plan, np.concatenate([patterns.inputs, new.inputs]))
    keep_texts(result, folder)
    print(
        f"\nAdded {count_of(len(new.inputs), 'pattern')}. Of the pairs among {new.suspects} suspects, "
        f"{new.pairs:,} were open and {len(new.left):,} stay so. Apply the new set, and diagnose again.\n"
    )
    finish(args, result)
