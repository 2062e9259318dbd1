"""`atpg compact`: the fewest of some patterns that detect what they all do."""

import argparse

import atpg
from atpg.cli import run_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    run_options.add_common_options(parser, patterns=True)
    run_options.add_goal_options(parser, budgets=True)
    run_options.add_compaction_options(parser)
    run_options.add_report_options(parser)
    run_options.add_access_options(parser)


def run(args: argparse.Namespace) -> int:
    return run_options.finish(args, run_options.run_stage(args, atpg.compact))
