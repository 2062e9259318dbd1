"""The generated stubs are those of the .proto files."""

import subprocess
import sys
from pathlib import Path

import pytest

PROTO = Path(__file__).parents[2] / "proto"


def test_the_stubs_are_up_to_date(tmp_path):
    pytest.importorskip("grpc_tools")
    subprocess.run([sys.executable, PROTO / "generate.py", tmp_path], check=True)
    fresh, kept = (
        {path.name: path.read_bytes() for path in root.glob("faultsim_proto/v1/*_pb2*")}
        for root in (tmp_path, PROTO)
    )
    assert fresh and [name for name in fresh | kept if fresh.get(name) != kept.get(name)] == []
