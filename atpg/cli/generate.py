"""`atpg generate`: every pattern that a method makes, with no compaction."""

import argparse

import atpg
from atpg.cli import job_options, options
from atpg.cli.run import add_generation_options, generation_arguments
from atpg.compaction.methods import NO_COMPACTION


def add_arguments(parser: argparse.ArgumentParser) -> None:
    job_options.add_job_options(parser, given=False)
    job_options.add_goal_options(parser, budgets=True)
    add_generation_options(parser)
    job_options.add_access_options(parser)


def run(args: argparse.Namespace) -> int:
    simulator = options.open_simulator(args)
    arguments = generation_arguments(args, simulator.model)
    with options.progress_bars() as progress:
        result = atpg.run(
            simulator, compaction=NO_COMPACTION, criteria=(), compare=False, progress=progress, **arguments
        )
    return job_options.finish(args, result)
