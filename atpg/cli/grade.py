"""`atpg grade`: what some patterns detect, with proofs, structural coverage and a report."""

import argparse

import atpg
from atpg.cli import run_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    run_options.add_common_options(parser, patterns=True)
    run_options.add_drop_option(parser)
    run_options.add_goal_options(parser, budgets=False)
    run_options.add_report_options(parser)
    run_options.add_access_options(parser)


def run(args: argparse.Namespace) -> int:
    return run_options.finish(args, run_options.run_stage(args, atpg.grade))
