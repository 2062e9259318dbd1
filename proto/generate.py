"""Regenerates the Python stubs from the .proto files: `python proto/generate.py [FOLDER]`.

It needs the `dev` extra. The stubs refuse a grpcio or a protobuf that is older than their generator's, so
when the pin on grpcio-tools moves, raise the floors of those two in pyproject.toml with it.
"""

import sys
from importlib import resources
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parent


def generate(out: Path) -> int:
    sources = sorted((ROOT / "faultsim_proto").rglob("*.proto"))
    includes = [f"-I{ROOT}", f"-I{resources.files('grpc_tools') / '_proto'}"]
    services = [source for source in sources if "\nservice " in source.read_text()]
    messages = ["protoc", *includes, f"--python_out={out}", f"--pyi_out={out}", *map(str, sources)]
    stubs = ["protoc", *includes, f"--grpc_python_out={out}", *map(str, services)]
    return int(protoc.main(messages) or protoc.main(stubs))


if __name__ == "__main__":
    sys.exit(generate(Path(sys.argv[1]) if sys.argv[1:] else ROOT))
