"""The options of the commands that start from a run's folder."""

from typing import TYPE_CHECKING

from atpg.cli.common import options
from atpg.cli.common.data_options import DataOptions, read_inputs
from atpg.cli.common.options import SimulatorOptions
from atpg.cli.common.run_options import Delivering
from atpg.flow.declaring import option
from atpg.flow.option_groups import Seed
from atpg.progress import StageProgress
from atpg.results import fetched
from atpg.results.run_folder import FAULTS, RunFolder, check_writable
from faultsim.errors import InputError
from faultsim.faults.fault_list import FaultList
from faultsim.faults.sampling import Sample, read_sample
from faultsim.interface import BaseSimulator
from faultsim.model import ModelInfo

if TYPE_CHECKING:
    from atpg.flow.preparing import Plan


class FolderOptions(SimulatorOptions):
    folder: str = option(
        "the --out folder of run, demo, compact or grade", metavar="DIR", positional=True, path=True
    )


class NewSetOptions(Seed, DataOptions, FolderOptions, Delivering):
    """Of a command that may write a changed set."""

    data: str | None = option("real inputs for new patterns to start from", metavar="FILE", path=True)


def open_folder(args: FolderOptions) -> tuple[RunFolder, BaseSimulator]:
    """The folder, and the simulator of the model in it or, with --server, of that model on the server.

    Where no server will simulate, the good responses that came with a fetched set stand in.
    """
    folder = RunFolder(args.folder)
    if not folder.has_model():
        client = options.client_for(args) if args.server else None
        if (client is None or not client.may_simulate) and (recorded := fetched.recorded_responses(folder)):
            return folder, recorded
        if client:
            name = fetched.name_on_server(folder)
            runtime = folder.patterns().runtime
            return folder, client.simulator(name, runtime=runtime, hardware=fetched.hardware_file(folder))
    return folder, options.simulator_for(args, folder.model())


def read_list(folder: RunFolder, model: ModelInfo, path: str | None) -> FaultList | Sample:
    """The faults of this file, or else the folder's own."""
    if path:
        faults, sample = read_sample(path, model)
        return sample or faults
    if not (folder.path / FAULTS).exists() and fetched.ORIGIN in folder.summary():
        raise InputError(
            f"{folder.path} came from a server without its fault list: `atpg remote check` diagnoses a "
            "device there, and `atpg remote fetch set` gets the whole set with its list"
        )
    return folder.faults_or_sample(model)


def check_new_folder(args: NewSetOptions, flag: str) -> None:
    if not args.out:
        raise InputError(f"{flag} writes a new set: give its folder with --out")
    check_writable(args.out)


def open_plan(
    args: NewSetOptions,
    folder: RunFolder,
    simulator: BaseSimulator,
    progress: StageProgress,
    faults: str | None = None,
    *,
    goals: bool = False,
) -> "Plan":
    """What it takes to change the folder's set. faults: a file, in place of the folder's list."""
    from atpg.flow.regrading import reopen

    data = read_inputs(args, args.data, simulator.model) if args.data else None
    listed = read_list(folder, simulator.model, faults)
    return reopen(
        folder,
        simulator,
        goals=goals,
        processor=args.processor,
        faults=listed,
        data=data,
        seed=args.seed,
        progress=progress,
    )
