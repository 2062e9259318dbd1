"""The actions of `atpg remote` that give the server models, pattern sets and jobs."""

import shlex
import sys
import warnings
from pathlib import Path

from atpg.cli.common import options, run_options
from atpg.cli.common.campaign_options import CampaignOptions, check_campaign, read_campaign
from atpg.cli.common.data_options import DataOptions, read_inputs
from atpg.cli.common.options import ModelOptions, ObservationOptions
from atpg.cli.common.run_options import Holdout, ProgramFaults, ScanType, StageInputs, Start
from atpg.cli.common.server_options import RemoteArguments
from atpg.cli.main import DONE
from atpg.cli.project_file import config
from atpg.cli.remote.fetching import coverage_in_words, fetch_job
from atpg.cli.remote.listing import state_of
from atpg.flow.declaring import option, switch
from atpg.flow.option_groups import (
    Budgets,
    Compaction,
    Device,
    Dropping,
    Generation,
    Goals,
    Programming,
    ProofTime,
    Report,
)
from atpg.patterns.pattern_set import PatternSet
from atpg.results.fetched import hardware_file, name_on_server
from atpg.results.run_folder import REPEAT, RunFolder, check_writable
from faultsim.faults.csv_file import read_faults
from faultsim.loading import is_model_source
from faultsim.model import ModelInfo
from faultsim.remote.client import Client
from faultsim.remote.wire.models import deployment_id
from faultsim_proto.v1.jobs_pb2 import Job


class Upload(ModelOptions, RemoteArguments):
    name: str | None = option("what to call it (default: the file's name)")


class Rename(RemoteArguments):
    model: str = option("its id or its name on the server", metavar="MODEL", positional=True)
    name: str = option("its new name", metavar="NAME", positional=True)


class Store(DataOptions, RemoteArguments):
    folder: str = option(
        "the --out folder of run, demo, compact or grade", metavar="DIR", positional=True, path=True
    )
    name: str = option("what to call the set", default="")
    data: str | None = option(
        "real inputs, for the structural criteria that need them", metavar="PATH", path=True
    )
    proof_time: float | None = option("for proving faults untestable (default: 10)", metavar="SECONDS")
    allow_false_fails: bool = switch("store a set that a good runtime is known to fail")


class _JobArguments(RemoteArguments):
    out: str | None = option("wait for the job, and save its result here", metavar="DIR", path=True)
    name: str = option("what to call the job, and any set that it makes", default="")
    request_id: str | None = option(
        "with the same text and input, a repeat finds the first job", metavar="TEXT"
    )


class Submit(
    StageInputs,
    _JobArguments,
    Goals,
    Budgets,
    Generation,
    Start,
    Device,
    Compaction,
    Holdout,
    Report,
    ProofTime,
):
    """Those of `atpg run`."""


class Program(Programming, ProgramFaults, _JobArguments):
    hardware: str = option("the accelerator's description", metavar="H.toml", positional=True, path=True)


class Campaign(ModelOptions, _JobArguments, ScanType, Dropping, ObservationOptions, DataOptions):
    patterns: str = option("a pattern set, or a file of inputs", metavar="PATH", path=True, required=True)
    faults: str = option("the fault list", metavar="F.csv", path=True, required=True)


class Vulnerability(CampaignOptions, ModelOptions, _JobArguments):
    """Those of `atpg vulnerability`."""


class Cancel(RemoteArguments):
    id: str = option("the job's id", metavar="JOB", positional=True)


def upload(args: Upload, client: Client) -> int:
    model = options.open_model(args)
    with warnings.catch_warnings(action="ignore"):  # the lines below say it
        record = client.models.upload(model, name=args.name)
    print(f"The server holds it as {record.display_name!r}.", file=sys.stderr)
    if record.display_name == f"{(wanted := args.name or model.name)}@{model.id[:8]}":
        move = shlex.join(["atpg", "remote", "rename", model.id[:12], wanted])
        print(f"{wanted!r} still means an earlier model. To move the name here: {move}", file=sys.stderr)
    if deployment := deployment_id(client.models.open(model)):
        print(f"With this runtime and hardware, call it {deployment}.", file=sys.stderr)
    print("Its id:", file=sys.stderr)
    print(record.id)
    return DONE


def rename(args: Rename, client: Client) -> int:
    record = client.models.rename(args.model, args.name)
    print(f"The model {record.id[:12]} is now {record.display_name!r}.")
    return DONE


def store(args: Store, client: Client) -> int:
    folder = RunFolder(args.folder)
    patterns = folder.patterns()
    if folder.has_model():
        model = client.models.open(folder.model())
    else:
        model = client.models.open(
            name_on_server(folder), runtime=patterns.runtime, hardware=hardware_file(folder)
        )
    data = read_inputs(args, args.data, model) if args.data else None
    record = client.pattern_sets.store(
        model,
        patterns,
        faults=folder.faults(model),
        data=data,
        proof_time=args.proof_time,
        name=args.name,
        allow_false_fails=args.allow_false_fails,
    )
    print(f"Stored {coverage_in_words(record.coverage)}, with the id:", file=sys.stderr)
    print(record.id)
    return DONE


def submit(args: Submit, client: Client) -> int:
    model = _model(args, client)
    arguments = run_options.keywords(args, model)
    job = client.jobs.submit_run(model, request_id=args.request_id, name=args.name, **arguments)
    return _follow(args, client, job)


def program(args: Program, client: Client) -> int:
    if args.out:
        check_writable(args.out)
    stated = {name: getattr(args, name) for name in (*Programming.declared(), *ProgramFaults.declared())}
    job = client.jobs.submit_program(args.hardware, request_id=args.request_id, name=args.name, **stated)
    return _follow(args, client, job)


def campaign(args: Campaign, client: Client) -> int:
    model = _model(args, client)
    patterns = run_options.read_patterns(args, args.patterns, model)
    inputs, stored = (
        (patterns.inputs, patterns.observe) if isinstance(patterns, PatternSet) else (patterns, None)
    )
    job = client.jobs.submit_campaign(
        model,
        inputs,
        read_faults(args.faults, model, fault_type=args.fault_type),
        observe=options.stated_observation(args, model, stored),
        drop=args.drop,
        request_id=args.request_id,
        name=args.name,
    )
    return _follow(args, client, job)


def vulnerability(args: Vulnerability, client: Client) -> int:
    check_campaign(args)
    model = _model(args, client)
    inputs, stated = read_campaign(args, model)
    job = client.jobs.submit_vulnerability(
        model, inputs, request_id=args.request_id, name=args.name, **stated
    )
    return _follow(args, client, job)


def cancel(args: Cancel, client: Client) -> int:
    print(f"The job's state: {state_of(client.jobs.cancel(args.id))}.")
    return DONE


def _model(args: Submit | Campaign | Vulnerability, client: Client) -> ModelInfo:
    if args.out:
        check_writable(args.out)
    if is_model_source(args.model):
        return client.models.open(options.open_model(args))
    return options.served_model(args, client)


def _follow(args: _JobArguments, client: Client, job: Job) -> int:
    print("The job goes on if this command ends. Its id:", file=sys.stderr)
    print(job.id, flush=True)
    if not args.out:
        return DONE
    return fetch_job(client, job.id, Path(args.out), config.repeating(args.stated, args.out, REPEAT))
