"""`atpg verify`: a pattern set on an independent runtime."""

import sys
from typing import TYPE_CHECKING

from atpg.cli.common import options
from atpg.cli.common.folder_options import NewSetOptions, check_new_folder, open_folder, open_plan
from atpg.cli.main import DONE, NOT_MET
from atpg.flow.declaring import option, switch
from atpg.flow.option_values import positive_number
from atpg.pages.numbers import count_of
from faultsim.errors import InputError
from faultsim.runtimes import RUNTIMES

if TYPE_CHECKING:
    from atpg.results.run_folder import RunFolder
    from atpg.verification import Verification
    from faultsim.interface import BaseSimulator


class Arguments(NewSetOptions):
    runtime: str | None = option(
        f"{', '.join(RUNTIMES)}, or package.module:function (default: all that the set is for)",
        metavar="NAME",
    )
    deployed: str | None = option(
        "an ONNX or TFLite file to run in the model's place", metavar="FILE", path=True
    )
    drop: bool = switch("write the set without its false fails, regraded", rivals="mending")
    replace: bool = switch("also generate patterns for what they detected", rivals="mending")
    out: str | None = option(
        "the folder for the set that --drop or --replace writes", metavar="DIR2", path=True
    )
    effort: float = option("scales the search of --replace", default=1.0, metavar="E", parse=positive_number)


def run(args: Arguments) -> int:
    from atpg.results.recording import record_checks
    from atpg.verification import verify

    mends = args.drop or args.replace
    if args.out and not mends:
        raise InputError("--out is for the set that --drop or --replace writes")
    folder, simulator = open_folder(args)
    if mends:
        check_new_folder(args, "--drop" if args.drop else "--replace")
    options.allow_user_code(args.runtime)
    patterns = folder.patterns()
    found = verify(simulator, patterns, runtime=args.runtime, deployed=args.deployed)
    for number, reason in found.false_fails.items():
        print(f"false fail: pattern {number}: {reason}")
    for check in found.checks:
        fails = len(check.false_fails)
        verdict = f"FAIL: {count_of(fails, 'false fail')}" if fails else "PASS: no false fail"
        print(line := f"{verdict} in {count_of(len(patterns), 'pattern')} on {check.name}.")
        if not mends:
            reasons = [f"pattern {number}: {reason}" for number, reason in check.false_fails.items()]
            args.requirements.check(
                f"no false fail on {check.runtime}", not fails, "\n".join([line, *reasons])
            )
        if check.deviation is not None:
            print(f"Its outputs differ from the simulator's by at most {check.deviation:.3g}.")
    for name, reason in found.skipped.items():
        print(f"Not tried on {name}: {reason}.")
        args.requirements.skip(f"no false fail on {name}", reason)
    try:
        record_checks(folder, found.checks)
    except OSError as error:
        print(f"The record could not be kept in {folder.path}: {error.strerror}.", file=sys.stderr)
    if mends:
        return _mend(args, folder, simulator, found)
    if not found.passed:
        print("Every good device that computes in that way would be rejected: use --drop or --replace.")
    return DONE if found.passed else NOT_MET


def _mend(args: Arguments, folder: "RunFolder", simulator: "BaseSimulator", found: "Verification") -> int:
    from atpg.cli.common.run_options import finish
    from atpg.flow.regrading import keep_texts
    from atpg.verification.mending import mend

    with options.progress_bars() as progress:
        plan = open_plan(args, folder, simulator, progress, goals=True)
        mended = mend(plan, folder.patterns(), found, replace=args.replace, effort=args.effort)
    if mended is None:
        print("No pattern passes, so nothing was written: make the set from the deployed model.")
        return NOT_MET
    keep_texts(mended.result, folder)
    print(f"Dropped {count_of(len(found.false_fails), 'pattern')} and added {mended.added}.\n")
    return finish(args, mended.result)
