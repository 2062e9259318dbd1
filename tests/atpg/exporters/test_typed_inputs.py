"""Exports of a model whose inputs differ in type."""

import csv
import re
import shutil
import subprocess

import numpy as np
import pytest

import atpg
from atpg.patterns.pattern_set import PatternSet
from faultsim import Output, Simulator
from tests.faultsim.importers.test_tokens import onnx_model
from tests.support.onnx_files import node
from tests.support.self_tests import PASS, STRICTER, WARNINGS

INPUTS = {
    "ids": np.array([[0, 1, -7], [2**24, -(2**24), 30521]]),
    "mask": np.array([[True, False], [False, True]]),
    "gain": np.float32([[0.1], [-2.5]]),
}
FIRMWARE = """
#include <stdio.h>
#include "selftest.h"

#define SHOW(N) { \\
    selftest_input_##N##_t tensor[SELFTEST_INPUT_##N##_SIZE]; \\
    selftest_copy_input_##N(input, tensor); \\
    fwrite(tensor, sizeof tensor, 1, stdout); \\
    output[N] = (float)tensor[0]; }

static int infer(void *context, const selftest_input_t *input, selftest_output_t *output)
{
    (void)context;
    SHOW(0) SHOW(1)
#ifdef SELFTEST_INPUT_2_SIZE
    SHOW(2)
#endif
    return 0;
}

int main(void)
{
    static selftest_state_t state;
    return selftest_run(&state, infer, NULL);
}
"""


def exported(folder, format, names=tuple(INPUTS), **options):
    """Of a network that puts out the first element of each input."""
    nodes = [node("Cast", name, f"{name}_real", to=1) for name in names]
    nodes += [node("Gather", f"{name}_real first", f"{name}_first", axis=1) for name in names]
    nodes.append(node("Concat", " ".join(f"{name}_first" for name in names), axis=1))
    ports = {name: (INPUTS[name].dtype, ["n", INPUTS[name].shape[1]]) for name in names}
    model = onnx_model(folder, nodes, ports, {"first": [0]})
    simulator = Simulator(model, threads=1)
    inputs = model.check_patterns({name: INPUTS[name] for name in names})
    patterns = PatternSet.from_inputs(simulator, inputs, observe=Output())
    return atpg.export(simulator, patterns, folder / "out", format=format, **options)


def raw(names):
    return b"".join(INPUTS[name][pattern].tobytes() for pattern in range(2) for name in names)


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize("names", [("ids", "mask", "gain"), ("ids", "mask")])
def test_firmware_gets_each_input_in_its_own_type(names, tmp_path):
    exported(tmp_path, "c", names)
    out = tmp_path / "out"
    (out / "main.c").write_text(FIRMWARE)
    subprocess.run(["gcc", *WARNINGS, *STRICTER, "-c", "selftest.c"], cwd=out, check=True)
    subprocess.run(["gcc", *WARNINGS, "main.c", "selftest.o", "-o", "firmware"], cwd=out, check=True)
    done = subprocess.run([out / "firmware"], capture_output=True)
    assert (done.returncode, done.stdout) == (PASS, raw(names))


def test_each_input_has_a_table_in_its_own_type(tmp_path):
    exported(tmp_path, "csv")
    tables = [list(csv.reader((tmp_path / f"out/input_{n}.csv").read_text().splitlines())) for n in range(3)]
    assert tables[0][1:] == [["0", "1", "-7"], ["16777216", "-16777216", "30521"]]
    assert tables[1][1:] == [["1", "0"], ["0", "1"]]
    np.testing.assert_array_equal(np.float32(tables[2][1:]), INPUTS["gain"])


def test_a_tester_drives_each_input_in_its_own_type(tmp_path):
    pins = (
        "setting,value\nclock,CLK\nperiod,20 ns\nwrite,WR\ndata_in,DI[7..0]\ndata_out,DO[7..0]\nlatency,1\n"
    )
    (tmp_path / "pins.csv").write_text(pins)
    exported(tmp_path, "stil", pins=tmp_path / "pins.csv")
    state = {}
    driven = []
    for vector in re.findall(r"V \{(.*?)\}", (tmp_path / "out/patterns.stil").read_text()):
        state |= dict(re.findall(r'"?(\w+)"?=(\w+);', vector))
        if state.get("WR") == "1":
            driven.append(int(state["atpg_in"], 2))
    assert bytes(driven) == raw(INPUTS)
