"""`atpg grade`: what some patterns detect, with proofs, structural coverage and a report."""

import argparse

import atpg
from atpg.cli import job_options, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    job_options.add_job_options(parser, given=True)
    job_options.add_drop_option(parser)
    job_options.add_goal_options(parser, budgets=False)
    job_options.add_report_options(parser, proofs=True)
    job_options.add_access_options(parser)


def run(args: argparse.Namespace) -> int:
    simulator = options.open_simulator(args)
    patterns = job_options.read_patterns(args, args.patterns, simulator.model)
    arguments = job_options.job_arguments(args, simulator.model, patterns) | job_options.goal_arguments(args)
    arguments |= job_options.report_arguments(args, simulator.model)
    with options.progress_bars() as progress:
        result = atpg.grade(simulator, patterns, drop=args.drop, progress=progress, **arguments)
    return job_options.finish(args, result)
