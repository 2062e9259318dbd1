"""Opens the containers: an HDF5 file, a .keras archive, and an architecture in JSON with its weights."""

import io
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import h5py

from faultsim.base import limits
from faultsim.errors import ModelError
from faultsim.graph.builder import require
from faultsim.importers.keras.config import MODELS, Config, all_layers
from faultsim.importers.keras.keras1 import respell
from faultsim.importers.keras.store import Store, attribute, text
from faultsim.importers.keras.toolkits import refuse_toolkits

_CONFIG_BYTES = 2**26
_WEIGHTS = "model.weights.h5"
FORMAT_VERSION = 1  # of the archives that we make


@dataclass(frozen=True)
class Writer:
    """The Keras that wrote a file. The .keras archives of Keras 3 do not name their backend."""

    major: int
    minor: int
    backend: str | None

    def since(self, major: int, minor: int) -> bool:
        return (self.major, self.minor) >= (major, minor)


@dataclass(frozen=True)
class Saved:
    """`input_shapes` stands in for those of the configuration, where that leaves sizes free."""

    config: Config
    store: Store
    writer: Writer
    input_shapes: list[list[int]] | None


@contextmanager
def open_model(data: bytes) -> Iterator[Saved]:
    """The saved model, whose weights can be read for as long as the block lasts."""
    config, facts, weights = unpack(data)
    with h5py.File(io.BytesIO(weights)) as file:
        yield _saved(config, file, _facts(file) | facts)


def unpack(data: bytes) -> tuple[Config, dict[str, Any], bytes]:
    """The configuration, an archive's metadata, and the HDF5 file that has the weights."""
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            config = json.loads(_member(archive, "config.json", _CONFIG_BYTES))
            facts = json.loads(_member(archive, "metadata.json", _CONFIG_BYTES))
            ours = facts.get("format_version", FORMAT_VERSION)
            require(ours <= FORMAT_VERSION, f"the archive has format version {ours}: upgrade dnn-atpg")
            return config, facts, _member(archive, _WEIGHTS, limits.MODEL_BYTES)
    require(data.startswith(b"\x89HDF"), "the file is neither HDF5 nor a .keras archive")
    with h5py.File(io.BytesIO(data)) as file:
        require(
            "model_config" in file.attrs,
            "the file holds weights and no model: give its architecture in JSON as the model and this "
            "file as the weights (--weights), or save it with model.save()",
        )
        return json.loads(attribute(file, "model_config")), {}, data


def pack(config: Config, facts: dict[str, Any], weights: bytes) -> bytes:
    """The inverse of `unpack`. It always gives the same bytes, as a model is known by their hash."""
    facts = facts | {"format_version": FORMAT_VERSION}
    members = {"config.json": json.dumps(config).encode(), "metadata.json": json.dumps(facts).encode()}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {**members, _WEIGHTS: weights}.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system = 0
            archive.writestr(entry, content)
    return buffer.getvalue()


def join(architecture: bytes, weights: bytes) -> bytes:
    """One archive from an architecture in JSON and the file of its weights."""
    limits.check(len(architecture), _CONFIG_BYTES, "bytes in the architecture")
    try:
        config = json.loads(architecture)
        config = json.loads(config) if isinstance(config, str) else config  # json.dump(model.to_json())
    except ValueError as error:
        raise ModelError(f"the architecture is not JSON: {error}") from None
    require(
        isinstance(config, dict) and {"class_name", "config"} <= config.keys(),
        "the JSON is not a Keras architecture, as model.to_json() writes it",
    )
    if weights.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(weights)) as archive:
            weights = _member(archive, _WEIGHTS, limits.MODEL_BYTES)
    require(weights.startswith(b"\x89HDF"), "the weights are neither an HDF5 file nor a .keras archive")
    # Of the versions that write "module", Keras 3 alone leaves its number out.
    facts: dict[str, Any] = {"keras_version": "3"} if "module" in config else {}
    facts |= {key: config[key] for key in ("keras_version", "backend") if key in config} | {"apart": True}
    return pack(config, facts, weights)


def _facts(file: h5py.File) -> dict[str, Any]:
    return {key: text(attribute(file, key)) for key in ("keras_version", "backend") if key in file.attrs}


def _saved(config: Config, file: h5py.File, facts: dict[str, Any]) -> Saved:
    version = facts.get("keras_version", "2")
    major, minor, *_ = [*map(int, re.findall("[0-9]+", version)), 0, 0]
    require(major in (1, 2, 3), f"the file is from Keras {version}, and only Keras 1, 2 and 3 are supported")
    backend = facts.get("backend") or ("tensorflow" if major < 3 else None)
    refuse_toolkits(config)
    respell(config)
    for layer in all_layers(config) if config["class_name"] in MODELS else ():
        if layer["class_name"] == "GroupQueryAttention":  # up to Keras 3.15, but not in its weights' paths
            layer["class_name"] = "GroupedQueryAttention"
    store = Store.of(file, config, apart=bool(facts.get("apart")))
    return Saved(config, store, Writer(major, minor, backend), facts.get("input_shapes"))


def _member(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    require(name in archive.namelist(), f"the .keras archive has no {name}")
    size = archive.getinfo(name).file_size
    limits.check(size, limit, f"bytes in {name}")
    with archive.open(name) as member:
        return member.read(size)
