"""The actions of `atpg remote` that fetch pattern sets and other results."""

import json
import re
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import faultsim
from atpg.cli.common import options
from atpg.cli.common.server_options import RemoteArguments
from atpg.cli.main import DONE, NOT_MET
from atpg.cli.remote.listing import as_json, test_coverage_in_words
from atpg.compaction.requirements import GOALS
from atpg.flow.declaring import Options, option
from atpg.flow.option_values import byte_count, coverage_fraction, whole_number
from atpg.pages.numbers import count_of, percent
from atpg.patterns import record
from atpg.patterns.remote import from_server
from atpg.patterns.wire import decode_checks
from atpg.report.scan_report import scan_conditions, scan_warnings
from atpg.report.terminal import named_lines
from atpg.results import run_folder
from atpg.results.fetched import ORIGIN
from atpg.results.wire import decode_coverage
from faultsim.detection.observation import Exact, Label, Output
from faultsim.hardware.toml_file import read_hardware
from faultsim.io.files import write_file
from faultsim.io.saving import save_file
from faultsim.loading import load_bytes
from faultsim.model import ModelInfo
from faultsim.remote.client import Client
from faultsim.remote.pattern_sets import FetchedSet
from faultsim.remote.wire.models import encode_model
from faultsim.remote.wire.pattern_sets import terms_in_words
from faultsim.runtimes import RUNTIMES
from faultsim_proto.v1.pattern_sets_pb2 import Coverage


class Fetch(RemoteArguments):
    kind: str = option("what to fetch", choices=("set", "job", "fault-list", "model"), positional=True)
    id: str = option(
        "as `atpg remote list` shows it; a model's name works too", metavar="ID", positional=True
    )
    out: str = option("the folder to write; a job is waited for", metavar="DIR", path=True, required=True)


class _Filters(Options, heading="choose only among the sets with"):
    fault_list: str = option("this fault list", default="", metavar="ID")
    observe: str | None = option("this observation", choices=(Label.name, Output.name, Exact.name))
    arithmetic: str = option("this arithmetic, such as float16", default="")
    runtime: str | None = option(f"this runtime: {', '.join(RUNTIMES)}", metavar="NAME", choices=RUNTIMES)
    hardware: str = option(
        "this hardware: its description, or its id",
        default="",
        metavar="H.toml",
        path=True,
        or_name="[0-9a-f]+",
    )


class Request(_Filters, RemoteArguments):
    model: str = option("its id or its name on the server", metavar="MODEL", positional=True)
    out: str = option(
        "the folder to write; `atpg export` needs no more", metavar="DIR", path=True, required=True
    )
    max_patterns: int | None = option("deliver no more than this", metavar="N", parse=whole_number(1))
    max_bytes: int | None = option("the same, in a device's memory", metavar="N", parse=byte_count)
    min_coverage: float | None = option(
        "the fewest patterns with this test coverage", metavar="C", parse=coverage_fraction
    )
    min_fault_coverage: float | None = option(
        "the same, for fault coverage", metavar="C", parse=coverage_fraction
    )
    min_network_coverage: float | None = option(
        "the same, for network coverage", metavar="C", parse=coverage_fraction
    )


def fetch(args: Fetch, client: Client) -> int:
    out = Path(args.out)
    run_folder.check_writable(out)
    if args.kind == "job":
        return fetch_job(client, args.id, out)
    if args.kind == "set":
        _fetch_set(client, args.id, out)
        return DONE
    if args.kind == "model":
        description = as_json(encode_model(client.models.describe(args.id)))
        description["model"] = as_json(client.models.get(args.id))
        save_file(path := out / "model.json", json.dumps(description, indent=2) + "\n")
    else:
        faultsim.write_faults(path := out / "fault-list.csv", client.fault_lists.fetch(args.id))
    print(f"Wrote {path}.")
    return DONE


def fetch_job(client: Client, id: str, out: Path, repeat: str | None = None) -> int:
    """repeat: the project file that submits the run again."""
    is_study = client.jobs.get(id).HasField("vulnerability_run")
    with options.progress_bars(estimating=is_study) as show:
        job = client.jobs.wait(
            id,
            watch=lambda job: show(
                job.progress.stage or "waiting", job.progress.done, job.progress.total or 1
            ),
        )
    if is_study:
        print(client.jobs.save(job, out), f"Report: {out / 'vulnerability.html'}", sep="\n")
        return DONE
    if not job.HasField("campaign"):
        return DONE if _fetch_set(client, job.pattern_set, out, repeat)["requirement_met"] else NOT_MET
    matrix = client.jobs.matrix(job)
    faults = client.fault_lists.fetch(job.fault_list)
    columns = {"detections": matrix.counts(), "first_pattern": matrix.first_detections()}
    writers: dict[str, run_folder.Writer] = {
        run_folder.MATRIX: matrix.save,
        run_folder.FAULTS: partial(faultsim.write_faults, faults=faults, columns=columns),
    }
    detected = int(matrix.detected().sum())
    summary = {"patterns": job.pattern_count, "faults": job.fault_count, "detected": detected, "job": job.id}
    _write(client.models.describe(job.deployment or job.model), out, summary, writers)
    print(
        f"{count_of(job.pattern_count, 'pattern')} detect {detected:,} of {job.fault_count:,} faults: {out}"
    )
    return DONE


def request(args: Request, client: Client) -> int:
    run_folder.check_writable(args.out)
    names = "max_patterns", "max_bytes", *GOALS.values(), "fault_list", "observe", "arithmetic"
    is_id = re.fullmatch("[0-9a-f]*", args.hardware) and not Path(args.hardware).is_file()
    hardware = args.hardware if is_id else read_hardware(args.hardware).id
    delivery = client.pattern_sets.request(
        args.model,
        runtime=args.runtime or "",
        hardware=hardware,
        **{name: getattr(args, name) for name in names},
    )
    summary = decode_coverage(delivery.coverage)
    summary["terms"] = delivery.terms
    patterns = from_server(delivery)
    writers: dict[str, run_folder.Writer] = {run_folder.PATTERNS: patterns.save}
    if checks := patterns.verification:
        writers[run_folder.VERIFICATION] = partial(
            write_file, content=record.to_json(checks, patterns.sha256)
        )
    _write_set(client, delivery, Path(args.out), summary, writers)
    if delivery.other_terms:
        print("The model has sets on other terms too, which --fault-list and the other filters choose:")
    for other in delivery.other_terms:
        print(f"   {test_coverage_in_words(other.coverage)} on {terms_in_words(other)}")
    return DONE


def coverage_in_words(coverage: Coverage) -> str:
    size = f"{count_of(coverage.patterns, 'pattern')} in {coverage.size_bytes:,} bytes"
    detected = f"{coverage.detected:,} of {coverage.faults:,} faults detected"
    if coverage.HasField("estimate"):
        return f"{size}, with a test coverage of {test_coverage_in_words(coverage)}"
    return f"{size}, with {detected} and {percent(coverage.test_coverage)} test coverage"


def _fetch_set(client: Client, id: str, out: Path, repeat: str | None = None) -> dict[str, Any]:
    """Gives its summary."""
    fetched = client.pattern_sets.fetch(id)
    save = partial(client.pattern_sets.fetch_file, fetched.source)
    with tempfile.TemporaryDirectory() as scratch:
        save(run_folder.SUMMARY, Path(scratch) / run_folder.SUMMARY)
        summary = run_folder.RunFolder(scratch).summary()
    names = (name for name in fetched.source.files if name != run_folder.SUMMARY and name == Path(name).name)
    writers: dict[str, run_folder.Writer] = {name: partial(save, name) for name in names}
    if repeat:
        writers[run_folder.REPEAT] = partial(write_file, content=repeat)
    _write_set(client, fetched, out, summary, writers)
    if scan := summary.get("scan"):
        print(
            *(f"Warning: {text}" for text in scan_warnings(scan)),
            named_lines(scan_conditions(scan)),
            sep="\n",
        )
    return summary


def _write_set(
    client: Client,
    fetched: FetchedSet,
    out: Path,
    summary: dict[str, Any],
    writers: Mapping[str, run_folder.Writer],
) -> None:
    """With all that an export needs."""
    source = fetched.source
    responses = client.pattern_sets.good_responses(fetched)
    writers = {**writers, run_folder.GOOD_RESPONSES: responses.save}
    origin = {"id": source.id, "deployment": source.deployment, "positions": list(fetched.positions)}
    model = responses.model
    if run_folder.PROGRAM in source.files:
        writers[run_folder.PROGRAM] = partial(client.pattern_sets.fetch_file, source, run_folder.PROGRAM)
        if model.hardware:  # then the folder is a whole run's. A reader does not get the hardware.
            with tempfile.TemporaryDirectory() as scratch:
                writers.pop(run_folder.PROGRAM)(path := Path(scratch, run_folder.PROGRAM))
                model = load_bytes(path.read_bytes(), model.format, name=model.name, hardware=model.hardware)
    _write(model, out, summary | {ORIGIN: origin}, writers)
    print(f"{coverage_in_words(fetched.coverage)}: {out}")
    print(f"That is on {fetched.terms}.")
    if checks := decode_checks(fetched.verification):
        print(record.in_words(checks))


def _write(
    model: ModelInfo, out: Path, summary: dict[str, Any], writers: Mapping[str, run_folder.Writer]
) -> None:
    known = {"name": model.name, "id": model.id, "format": model.format}
    whole = {"format_version": run_folder.FORMAT_VERSION, **summary, "model": known}
    run_folder.write_folder(out, whole, writers, model=model)
