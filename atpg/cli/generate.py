"""`atpg generate`: every pattern that a method makes, with no compaction."""

import argparse

import atpg
from atpg.cli import run_options
from atpg.cli.run import add_generation_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    run_options.add_common_options(parser, patterns=False)
    run_options.add_goal_options(parser, budgets=True)
    add_generation_options(parser)
    run_options.add_access_options(parser)


def run(args: argparse.Namespace) -> int:
    return run_options.finish(args, run_options.run_stage(args, atpg.generate))
