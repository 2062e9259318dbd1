"""Finds the configuration and each layer's weights in the two containers, HDF5 and the .keras archive."""

import io
import json
import math
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from faultsim.base import dtypes, limits
from faultsim.base.arrays import Array
from faultsim.graph.builder import require

Config = dict[str, Any]
Trail = Sequence[tuple[Sequence[Config], int]]
"""Where a layer is: for each model from the outermost in, its layers and a position among them."""
Weights = Callable[[Trail], list[tuple[str | None, Array]]]
"""A layer's weights in Keras's order, each with its name if the file gives one."""

_CONFIG_BYTES = 2**26
# Deflate, shuffle, checksum and LZF. For any other filter, HDF5 would look for a plug-in to load.
_FILTERS = (1, 2, 3, 32000)


@dataclass(frozen=True)
class Saved:
    """A saved model. `version` is the major version of the Keras that wrote it."""

    config: Config
    weights: Weights
    version: int


@contextmanager
def open_model(data: bytes) -> Iterator[Saved]:
    """The saved model, whose weights can be read for as long as the block lasts."""
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            config = json.loads(_member(archive, "config.json", _CONFIG_BYTES))
            version = json.loads(_member(archive, "metadata.json", _CONFIG_BYTES))["keras_version"]
            stored = _member(archive, "model.weights.h5", limits.MODEL_BYTES)
        with h5py.File(io.BytesIO(stored)) as file:
            yield Saved(config, _Store(file).by_position, _major(version))
        return
    require(data.startswith(b"\x89HDF"), "the file is neither HDF5 nor a .keras archive")
    with h5py.File(io.BytesIO(data)) as file:
        require(
            "model_config" in file.attrs, "the file holds weights and no model: save it with model.save()"
        )
        version = _text(_attribute(file, "keras_version")) if "keras_version" in file.attrs else "2"
        yield Saved(json.loads(_attribute(file, "model_config")), _Store(file).by_name, _major(version))


def layer_name(layer: Config) -> str:
    name = layer.get("name") or layer["config"]["name"]
    require(isinstance(name, str), f"a layer's name must be text, not {name!r}")
    return name


def _major(version: str) -> int:
    major = int(version.partition(".")[0])
    require(major in (2, 3), f"the file is from Keras {version}, and only Keras 2 and 3 are supported")
    return major


def _member(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    require(name in archive.namelist(), f"the .keras archive has no {name}")
    size = archive.getinfo(name).file_size
    limits.check(size, limit, f"bytes in {name}")
    with archive.open(name) as member:
        return member.read(size)


def _attribute(holder: Any, name: str) -> Any:
    """An attribute that is text, a list of texts, or empty."""
    stored = holder.attrs.get_id(name)
    text = stored.get_type().get_class() == h5py.h5t.STRING
    require(text or not math.prod(stored.shape), f"the attribute {name!r} is not text")
    return holder.attrs[name] if text else []


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


class _Store:
    """Reads datasets that lie wholly inside the file, up to the limit on a model's size."""

    def __init__(self, file: h5py.File) -> None:
        self._file = file
        self._bytes = 0

    def by_name(self, trail: Trail) -> list[tuple[str | None, Array]]:
        """HDF5 has one group for each outermost layer, so a nested model's weights share one."""
        outer, *inner = (layer_name(layers[position]) for layers, position in trail)
        group = self._find(self._file, f"model_weights/{outer}")
        names = [_text(name) for name in _attribute(group, "weight_names")]
        if inner:
            names = [name for name in names if f"/{name.rpartition('/')[0]}".endswith(f"/{inner[-1]}")]
        return [(name, self._array(group, name)) for name in names]

    def by_position(self, trail: Trail) -> list[tuple[str | None, Array]]:
        """The archive knows a layer by its class, and by how many of that class come before it."""
        path = []
        for layers, position in trail:
            kind = layers[position]["class_name"]
            earlier = sum(layer["class_name"] == kind for layer in layers[:position])
            words = re.sub("([a-z])([A-Z])", r"\1_\2", re.sub("(.)([A-Z][a-z]+)", r"\1_\2", kind)).lower()
            path += ["layers", f"{words}_{earlier}" if earlier else words]
        group = self._find(self._file, "/".join([*path, "vars"]))
        return [(None, self._array(group, str(number))) for number in range(len(group))]

    def _find(self, group: Any, path: str) -> Any:
        """One step at a time, as HDF5 would follow a link into another file on the way."""
        for part in path.split("/"):
            link = group.get(part, getlink=True)
            require(link is not None, f"the file has no weights under {path!r}")
            require(isinstance(link, h5py.HardLink), f"{path!r} is a link, and links are not followed")
            group = group[part]
        return group

    def _array(self, group: Any, name: str) -> Array:
        dataset = self._find(group, name)
        creation = dataset.id.get_create_plist()
        outside = dataset.is_virtual or creation.get_external_count()
        require(not outside, f"the weight {name!r} is stored outside the file")
        filters = {creation.get_filter(i)[0] for i in range(creation.get_nfilters())}
        require(filters <= set(_FILTERS), f"the weight {name!r} is compressed in an unknown way")
        limits.check(math.prod(dataset.shape), limits.TENSOR_ELEMENTS, f"elements in {name!r}")
        self._bytes += max(math.prod(dataset.shape), math.prod(dataset.chunks or ())) * dataset.dtype.itemsize
        limits.check(self._bytes, limits.MODEL_BYTES, "bytes of weights")
        if "dtype" in dataset.attrs and _text(_attribute(dataset, "dtype")) == "bfloat16":
            require(dataset.dtype == np.dtype("V2"), f"the weight {name!r} is not the bfloat16 it claims")
            return np.asarray(dataset[()]).view(dtypes.STORED["bfloat16"])
        require(dataset.dtype.name in dtypes.STORED, f"the weight {name!r} has the type {dataset.dtype}")
        return np.asarray(dataset[()], dtypes.STORED[dataset.dtype.name])
