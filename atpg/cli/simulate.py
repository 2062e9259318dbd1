"""`atpg simulate`: the detection matrix and each fault's status, and nothing that takes longer."""

import argparse

import atpg
from atpg.cli import run_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    run_options.add_common_options(parser, patterns=True)
    run_options.add_drop_option(parser)
    run_options.add_access_options(parser)


def run(args: argparse.Namespace) -> int:
    result = run_options.run_stage(args, atpg.grade, proof_time=0.0, criteria=(), compare=False)
    return run_options.finish(args, result, report=False)
