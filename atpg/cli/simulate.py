"""`atpg simulate`: the detection matrix and each fault's status, and nothing that takes longer."""

import argparse

import atpg
from atpg.cli import job_options, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    job_options.add_job_options(parser, given=True)
    job_options.add_drop_option(parser)
    job_options.add_access_options(parser)


def run(args: argparse.Namespace) -> int:
    simulator = options.open_simulator(args)
    patterns = job_options.read_patterns(args, args.patterns, simulator.model)
    arguments = job_options.job_arguments(args, simulator.model, patterns)
    arguments |= {"drop": args.drop, "proof_time": 0.0, "criteria": (), "compare": False}
    with options.progress_bars() as progress:
        result = atpg.grade(simulator, patterns, progress=progress, **arguments)
    return job_options.finish(args, result, report=False)
