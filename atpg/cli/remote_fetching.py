"""The actions of `atpg remote` that a tester needs: fetching results, and checking a device."""

import argparse
import json
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import faultsim
from atpg.cli import options
from atpg.cli.main import DONE, NOT_MET
from atpg.cli.options import whole_number
from atpg.cli.remote_listing import add_one, as_json
from atpg.cli.run_options import coverage_fraction
from atpg.pages.numbers import count_of, percent
from atpg.patterns.checking import Checker
from atpg.patterns.remote import from_server
from atpg.results import run_folder
from faultsim.detection.observation import Exact, Label, Output
from faultsim.errors import InputError
from faultsim.faults.describe import describe
from faultsim.io.files import write_file
from faultsim.remote.client import Client
from faultsim.remote.wire.faults import decode_faults
from faultsim.remote.wire.models import encode_model
from faultsim.remote.wire.pattern_sets import terms_in_words
from faultsim_proto.v1.pattern_sets_pb2 import Coverage

_ORIGIN = "stored_set"  # the entry of summary.json that says where a folder's patterns are on the server
_LINES_SHOWN = 8


def add_fetch(parser: argparse.ArgumentParser) -> None:
    add_one(parser, ("set", "job", "fault-list", "model"))
    parser.add_argument(
        "--out", required=True, metavar="DIR", help="the folder to write; a job is waited for"
    )


def add_request(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="its id or its name on the server")
    add("--out", required=True, metavar="DIR", help="the folder for patterns.npz and summary.json")
    add("--max-patterns", type=whole_number(1), metavar="N", help="deliver no more than this")
    add("--max-bytes", type=whole_number(1), metavar="N", help="the same, in a device's memory")
    add(
        "--min-coverage",
        type=coverage_fraction,
        metavar="C",
        help="the fewest patterns with this test coverage",
    )
    add = parser.add_argument_group("choose only among the sets with").add_argument
    add("--fault-list", default="", metavar="ID", help="this fault list")
    add("--observe", choices=[Label.name, Output.name, Exact.name], help="this observation")
    add("--arithmetic", default="", help="this arithmetic, such as float16")


def add_check(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", help="the --out folder of `atpg remote request` or `fetch`")
    add("--responses", required=True, metavar="FILE", help="the device's labels or outputs, as CSV or .npy")
    add("--top", type=whole_number(0), default=5, metavar="N", help="groups of suspects (default: 5)")
    add("--noise", type=float, metavar="D", help="how far its values may be off (default: half the guard)")
    add("--json", metavar="FILE", help="write the whole diagnosis to this file")


def fetch(args: argparse.Namespace, client: Client) -> int:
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
        write_file(path := out / "model.json", json.dumps(description, indent=2) + "\n")
    else:
        faultsim.write_faults(path := out / "fault-list.csv", client.fault_lists.fetch(args.id))
    print(f"Wrote {path}.")
    return DONE


def fetch_job(client: Client, id: str, out: Path) -> int:
    with options.progress_bars() as show:
        job = client.jobs.wait(
            id,
            watch=lambda job: show(
                job.progress.stage or "waiting", job.progress.done, job.progress.total or 1
            ),
        )
    if job.HasField("atpg_run"):
        return DONE if _fetch_set(client, job.pattern_set, out)["requirement_met"] else NOT_MET
    matrix, faults = client.jobs.matrix(job), client.fault_lists.fetch(job.fault_list)
    columns = {"detections": matrix.counts(), "first_pattern": matrix.first_detections()}
    writers: dict[str, run_folder.Writer] = {
        run_folder.MATRIX: matrix.save,
        run_folder.FAULTS: partial(faultsim.write_faults, faults=faults, columns=columns),
    }
    detected = int(matrix.detected().sum())
    summary = {"patterns": job.pattern_count, "faults": job.fault_count, "detected": detected, "job": job.id}
    _write(client, job.model, out, summary, writers)
    print(
        f"{count_of(job.pattern_count, 'pattern')} detect {detected:,} of {job.fault_count:,} faults: {out}"
    )
    return DONE


def request(args: argparse.Namespace, client: Client) -> int:
    run_folder.check_writable(args.out)
    names = "max_patterns", "max_bytes", "min_coverage", "fault_list", "observe", "arithmetic"
    delivery = client.pattern_sets.request(args.model, **{name: getattr(args, name) for name in names})
    summary = {field.name: getattr(delivery.coverage, field.name) for field in Coverage.DESCRIPTOR.fields}
    summary["bytes"] = summary.pop("size_bytes")
    summary["terms"] = delivery.terms
    summary[_ORIGIN] = {"id": delivery.source.id, "positions": list(delivery.positions)}
    _write(
        client, delivery.source.model, args.out, summary, {run_folder.PATTERNS: from_server(delivery).save}
    )
    print(f"{coverage_in_words(delivery.coverage)}: {args.out}")
    print(f"That is on {delivery.terms}.")
    if delivery.other_terms:
        print("The model has sets on other terms too, which --fault-list and the other filters choose:")
    for other in delivery.other_terms:
        print(f"   {percent(other.coverage.test_coverage)} on {terms_in_words(other)}")
    return DONE


def check(args: argparse.Namespace, client: Client) -> int:
    from atpg.diagnosis.responses import read_responses

    folder = run_folder.RunFolder(args.folder)
    patterns, origin = folder.patterns(), folder.summary().get(_ORIGIN)
    if not isinstance(origin, dict) or not {"id", "positions"} <= set(origin):
        raise InputError(f"{args.folder} did not come from a server: use `atpg diagnose` for it")
    model = client.models.describe(patterns.model_id)
    responses = read_responses(args.responses, Checker(patterns, model))
    found = client.pattern_sets.diagnose(
        origin["id"], responses, positions=origin["positions"], top=args.top, noise=args.noise
    )
    if args.json:
        write_file(args.json, json.dumps(as_json(found), indent=2) + "\n")
    if found.passed:
        print(f"PASS: all {len(patterns):,} patterns pass.")
        return DONE
    print(f"FAIL: {found.failing_count:,} of {len(patterns):,} patterns fail.")
    for number in sorted(found.failing)[:_LINES_SHOWN]:
        print(f"   pattern {number}: {found.failing[number]}")
    for rank, group in enumerate(found.suspects, 1):
        verdict = "all" if group.explains else f"only {group.matched} of"
        print(
            f"{rank}. Explains {verdict} {len(patterns)} responses: {count_of(group.fault_count, 'fault')}."
        )
        faults = decode_faults(group.faults[:_LINES_SHOWN], model)
        for position, id in enumerate(faults.ids):
            print(f"   fault {id}: {describe(faults, position)}")
    return NOT_MET


def coverage_in_words(coverage: Coverage) -> str:
    size = f"{count_of(coverage.patterns, 'pattern')} in {coverage.size_bytes:,} bytes"
    detected = f"{coverage.detected:,} of {coverage.faults:,} faults detected"
    return f"{size}, with {detected} and {percent(coverage.test_coverage)} test coverage"


def _fetch_set(client: Client, id: str, out: Path) -> dict[str, Any]:
    """Gives its summary."""
    record = client.pattern_sets.get(id)
    with tempfile.TemporaryDirectory() as scratch:
        client.pattern_sets.fetch_file(record, run_folder.SUMMARY, Path(scratch) / run_folder.SUMMARY)
        summary = run_folder.RunFolder(scratch).summary() | {_ORIGIN: {"id": record.id, "positions": []}}
    names = (name for name in record.files if name != run_folder.SUMMARY and name == Path(name).name)
    _write(
        client,
        record.model,
        out,
        summary,
        {name: partial(client.pattern_sets.fetch_file, record, name) for name in names},
    )
    print(f"{coverage_in_words(record.coverage)}: {out}")
    print(f"That is on {terms_in_words(record)}.")
    return summary


def _write(
    client: Client,
    model_id: str,
    out: Path,
    summary: dict[str, Any],
    writers: Mapping[str, run_folder.Writer],
) -> None:
    model = client.models.describe(model_id)
    known = {"name": model.name, "id": model.id, "format": model.format}
    whole = {"format_version": run_folder.FORMAT_VERSION, **summary, "model": known}
    for old, new in run_folder.write_folder(out, whole, writers, model=model).items():
        print(f"Kept the earlier {old} as {new.name}.")
