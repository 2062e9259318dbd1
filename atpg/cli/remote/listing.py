"""The actions of `atpg remote` that list, show and delete."""

import json
from collections.abc import Callable
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message

from atpg.cli.common.server_options import RemoteArguments
from atpg.cli.main import DONE
from atpg.flow.declaring import option, switch
from atpg.pages.numbers import percent
from atpg.report.terminal import aligned
from faultsim.errors import InputError
from faultsim.remote.client import Client
from faultsim.remote.collection import Collection
from faultsim.remote.wire.pattern_sets import has_false_fails
from faultsim_proto.v1.pattern_sets_pb2 import Coverage, PatternSet
from faultsim_proto.v1.verdicts_pb2 import Verdict

KINDS = {
    "model": "models",
    "job": "jobs",
    "set": "pattern_sets",
    "fault-list": "fault_lists",
    "variant": "variants",
    "verdict": "verdicts",
}
"""The name of each kind on the command line, and in the client."""

_MODEL_DIGITS = 12
_WORK = {
    "campaign": "campaign",
    "atpg_run": "run",
    "program_run": "program",
    "vulnerability_run": "vulnerability",
}
_COLUMNS: dict[str, dict[str, Callable[[Any], object]]] = {
    "model": {"Format": lambda model: model.format, "Bytes": lambda model: model.size_bytes},
    "job": {
        "Work": lambda job: _WORK[job.WhichOneof("work")],
        "State": lambda job: state_of(job),
        "Set": lambda job: job.pattern_set,
    },
    "set": {
        "Patterns": lambda one: one.coverage.patterns,
        "Bytes": lambda one: one.coverage.size_bytes,
        "Faults": lambda one: one.coverage.faults,
        "Test coverage": lambda one: test_coverage_in_words(one.coverage),
        "Runtimes": lambda one: (
            " ".join(one.conditions.runtimes) + (" alone, on the brink" if one.conditions.brink else "")
        ),
        "Hardware": lambda one: one.hardware[:_MODEL_DIGITS],
        "Verified": lambda one: _verified(one),
    },
    "fault-list": {"Faults": lambda listed: listed.fault_count},
    "variant": {"Tensors": lambda one: " ".join(dict.fromkeys(row.tensor for row in one.fault.rows))},
    "verdict": {
        "Set": lambda one: one.pattern_set,
        "Verdict": lambda one: _outcome(one),
        "Patterns": lambda one: f"{one.pattern_count} of {one.set_pattern_count or '?'}",
        "Failing": lambda one: one.failing_count,
        "Author": lambda one: one.author or "not recorded",
    },
}


class List(RemoteArguments):
    kind: str = option("what to list", choices=[f"{kind}s" for kind in KINDS], positional=True)
    model: str | None = option("only this model's: its id or its name", metavar="MODEL")
    serial: str = option("for verdicts: only this device's", default="", metavar="TEXT")
    set: str = option("for verdicts: only those on this set", default="", metavar="ID")
    json: bool = switch("print every field, for a script")


class Show(RemoteArguments):
    kind: str = option("what it is", choices=KINDS, positional=True)
    id: str = option(
        "as `atpg remote list` shows it; a model's name works too", metavar="ID", positional=True
    )


class Delete(Show):
    force: bool = switch("for a model: delete all that belongs to it too")


def test_coverage_in_words(coverage: Coverage) -> str:
    if not coverage.HasField("estimate"):
        return percent(coverage.test_coverage)
    share = coverage.estimate.test_coverage
    return f"{percent(share.value)} on fresh faults ({percent(share.low)} to {percent(share.high)})"


def info(args: RemoteArguments, client: Client) -> int:
    print(json.dumps(as_json(client.info), indent=2))
    return DONE


def list_all(args: List, client: Client) -> int:
    kind = args.kind.removesuffix("s")
    if kind == "verdict":
        records: list[Any] = client.verdicts.list(model=args.model, serial=args.serial, pattern_set=args.set)
    elif args.serial or args.set:
        raise InputError("--serial and --set are for listing verdicts")
    else:
        records = _collection(client, kind).list(model=args.model)
    if args.json:
        print(json.dumps(list(map(as_json, records)), indent=2))
        return DONE
    columns: dict[str, Callable[[Any], object]] = {"Id": lambda one: one.id}
    if kind == "verdict":
        columns["Serial"] = lambda one: one.serial
    else:
        columns["Name"] = lambda one: one.display_name
    if kind == "model":
        columns["Id"] = lambda model: model.id[:_MODEL_DIGITS]
    else:
        columns["Model"] = lambda one: one.model[:_MODEL_DIGITS]
    columns |= {
        "Created (UTC)": lambda one: f"{one.create_time.ToDatetime():%Y-%m-%d %H:%M}",
        **_COLUMNS[kind],
    }
    rows = [[cell(record) for cell in columns.values()] for record in records]
    text = tuple(n for n, cell in enumerate(rows[0]) if isinstance(cell, str)) if rows else ()
    print(aligned((list(columns), rows), text) or f"There are no {args.kind.replace('-', ' ')}.")
    return DONE


def show(args: Show, client: Client) -> int:
    print(json.dumps(as_json(_collection(client, args.kind).get(args.id)), indent=2))
    return DONE


def delete(args: Delete, client: Client) -> int:
    if args.kind == "model":
        client.models.delete(args.id, force=args.force)
    elif args.force:
        raise InputError("--force is for deleting a model")
    else:
        _collection(client, args.kind).delete(args.id)
    print(f"Deleted the {args.kind.replace('-', ' ')} {args.id}.")
    return DONE


def state_of(job: Any) -> str:
    state = job.State.Name(job.state).lower()
    progress = job.progress
    if job.state == job.RUNNING and progress.total:
        return f"{state}: {progress.stage}, {percent(progress.done / progress.total)}"
    return state


def _verified(record: PatternSet) -> str:
    if has_false_fails(record):
        return "FALSE FAILS"
    return "yes" if record.verification else "no"


def _outcome(verdict: Verdict) -> str:
    if not verdict.passed:
        return "FAIL"
    return "PASS AFTER FAIL" if verdict.earlier_failures else "PASS"


def as_json(message: Message) -> dict[str, Any]:
    """protobuf's JSON form, which has 64-bit integers as strings."""
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


def _collection(client: Client, kind: str) -> Collection[Any]:
    return getattr(client, KINDS[kind])
