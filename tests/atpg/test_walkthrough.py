"""docs/device.md, from its first command to its last, on a small int8 file."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import devices

PAGE = Path(__file__).parents[2] / "docs" / "device.md"


@pytest.mark.skipif(not (shutil.which("gcc") and shutil.which("bash")), reason="needs gcc and bash")
def test_a_tflite_file_gets_a_passing_self_test_and_a_diagnosed_failure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    Path("model.tflite").write_bytes(devices.quantised_mlp(devices.weights()))
    np.save("data.npy", np.random.default_rng(0).integers(-128, 128, (100, devices.INPUTS), np.int8))
    names, printed = {}, ""
    for language, block in re.findall(r"^```(sh|python)\n(.*?)^```", PAGE.read_text("utf-8"), re.S | re.M):
        if language == "python":
            exec(block, names)
        else:
            brief = block.replace("atpg run ", "atpg run --effort 0.1 ")
            printed += subprocess.check_output(["bash", "-ec", brief], text=True)
    assert "PASS: no false fail" in printed and "PASS: no failure" in printed
    assert "self_test" in names and printed.endswith("exit status 1\n")
    assert re.search(
        r"can explain.*\nA match.*\n1\. .*(\n +fault .*)*\n +fault \d+: w2\[0 0\] bit 6 flipped", printed
    )
