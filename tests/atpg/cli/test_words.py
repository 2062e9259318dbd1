"""Odd words on the command line, and how much a command prints."""

import os
import subprocess

import pytest

from atpg.cli.main import build_parser
from atpg.cli.words import command_line

ODD = os.fsdecode(b"caf\xe9")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("word", ["-1e-3", "-1E+3", "-.5", "-5.", "-1_000", "-inf", "-Infinity", "-2"])
def test_a_negative_number_is_a_value_in_any_spelling(word):
    args = build_parser("run").parse_args(["run", "m", "--input-range", word, "1", "--out", "o"])
    assert args.input_range == [float(word), 1]
    args = build_parser("faults").parse_args(["faults", "m", "--values", "0", word, "--out", "o"])
    assert args.values == [0, float(word)]


def test_a_shell_reads_the_recorded_command_back():
    words = ["plain", "two words", "é", f"{ODD}1's\\n"]
    printed = subprocess.check_output(["bash", "-c", command_line(["printf", "%s|", *words]).encode()])
    assert printed == b"".join(os.fsencode(word) + b"|" for word in words)
