"""The stored models, and a bounded cache of their simulators."""

import hashlib
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from faultsim.errors import InputError, ModelError
from faultsim.importers.loading import READERS
from faultsim.io.files import atomic_write, write_file
from faultsim.model import Model, ModelInfo
from faultsim.remote.errors import ConflictError, NotFoundError
from faultsim.remote.jobs import ENDED
from faultsim.remote.wire.models import decode_model
from faultsim.simulator import Simulator, available_cores
from faultsim_proto.v1 import models_pb2 as pb
from faultsim_server.base import metrics
from faultsim_server.base.isolation import ProcessDied, run_isolated
from faultsim_server.base.pool import Pool
from faultsim_server.settings import Settings
from faultsim_server.storage import model_files
from faultsim_server.storage.cache import Cache
from faultsim_server.storage.store import Store

_INSPECTION_SECONDS = 300
_BYTES_PER_WEIGHT = 24  # the graph's own, and the layouts that the two engines keep
_BYTES_PER_ACTIVATION = 160  # good and faulty values for a block of patterns, and their bookkeeping
_BYTES_PER_MODEL = 2**20


@dataclass(frozen=True)
class Loaded:
    """activations: the elements of all the tensors of one pattern."""

    simulator: Simulator
    activations: int
    weights: int
    threads: int

    @property
    def model(self) -> Model:
        return self.simulator.model

    @property
    def engine_bytes(self) -> int:
        """The buffers of one simulation. The simulator keeps one such set between calls."""
        return _BYTES_PER_ACTIVATION * self.activations * self.threads

    def size(self) -> int:
        return (
            self.engine_bytes + _BYTES_PER_MODEL + len(self.model.source) + _BYTES_PER_WEIGHT * self.weights
        )


class Models:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._table, self._settings = store, store.models, settings
        self._cache = Cache("models", settings.model_cache, Loaded.size)
        self._uploads: WeakValueDictionary[str, Pool] = WeakValueDictionary()
        self.threads = settings.threads or available_cores()

    def resolve(self, name: str) -> pb.Model:
        """By its id, its display name, or the start of its id."""
        if not name:
            raise InputError("the request names no model")
        if (record := self._table.find(name)) is not None:
            return record
        found = self._table.where("display_name", name)
        if not found and re.fullmatch(r"[0-9a-f]{8,}", name):
            found = self._table.where("prefix", name)
        if not found:
            raise NotFoundError(f"the server has no model {name!r}")
        if len(found) > 1:
            ids = ", ".join(record.id[:12] for record in found[:10])
            raise ConflictError(f"{len(found)} models fit {name!r}: give one of the ids {ids}")
        return found[0]

    def describe(self, name: str) -> pb.ModelDescription:
        record = self.resolve(name)
        with self._table.reading(record.id) as folder:
            description = pb.ModelDescription.FromString((folder / model_files.DESCRIPTION).read_bytes())
        description.model.CopyFrom(record)
        return description

    def info(self, name: str) -> ModelInfo:
        """Without loading the weights."""
        loaded = self._cache.get(name)
        return loaded.model if loaded else decode_model(self.describe(name))

    def load(self, name: str) -> Loaded:
        if loaded := self._cache.get(name):
            return loaded
        record = self.resolve(name)
        return self._cache.load(record.id, partial(self._load, record))

    def add(
        self, header: pb.UploadModelRequest, chunks: Iterable[bytes], check: Callable[[], None]
    ) -> pb.Model:
        digest, size = hashlib.sha256(), 0
        if header.format not in READERS:
            raise ModelError(f"unknown model format {header.format!r}: the formats are {', '.join(READERS)}")
        with self._store.staging() as folder:
            with atomic_write(folder / model_files.SOURCE) as file:
                for chunk in chunks:
                    if (size := size + len(chunk)) > header.size_bytes:
                        break
                    digest.update(chunk)
                    file.write(chunk)
            if size != header.size_bytes:
                raise InputError(f"the upload should have {header.size_bytes:,} bytes, and {size:,} came")
            if header.id not in ("", id := digest.hexdigest()):
                raise InputError(f"the upload's SHA-256 is {id}, not {header.id!r}")
            # A fleet that starts together sends the same file many times over, and it is read once.
            with self._turn_of(id).borrow(1, check):
                return self._table.find(id) or self._admit(folder, header, id, check)

    def rename(self, name: str, new_name: str) -> pb.Model:
        if not new_name:
            raise InputError("the new name is empty")
        with self._store.lock:
            record = self.resolve(name)
            record.display_name = new_name
            self._table.update(record)
        self._cache.evict(record.id)
        return record

    def delete(self, name: str, *, force: bool) -> None:
        store = self._store
        with store.lock:
            id = self.resolve(name).id
            if any(job.state not in ENDED for job in store.jobs.where("model", id)):
                raise ConflictError(f"the model {id[:12]} has jobs that have not ended: cancel them first")
            tables = store.jobs, store.pattern_sets, store.variants, store.fault_lists
            users = [(table, record.id) for table in tables for record in table.where("model", id)]
            if users and not force:
                kinds = ", ".join(dict.fromkeys(f"{table.noun}s" for table, _ in users))
                raise ConflictError(f"the model {id[:12]} has {kinds}: delete them first, or use force")
            for table, user in [*users, (self._table, id)]:
                table.delete(user)
        self._cache.evict(id)

    def _turn_of(self, id: str) -> Pool:
        with self._store.lock:
            return self._uploads.setdefault(id, Pool(1))

    def _admit(
        self, folder: Path, header: pb.UploadModelRequest, id: str, check: Callable[[], None]
    ) -> pb.Model:
        name = header.display_name or id[:12]
        most = self._settings.max_model_bytes, self._settings.max_tensor_elements
        data = _inspected(partial(model_files.inspect, folder, header.format, name, *most), check)
        write_file(folder / model_files.DESCRIPTION, data)
        record = pb.ModelDescription.FromString(data).model
        record.size_bytes = header.size_bytes
        return self._table.add(record, folder)

    def _load(self, record: pb.Model) -> Loaded:
        with self._table.reading(record.id) as folder:
            model = model_files.open_model(folder, record.format, record.display_name)
            # Fault lists name sites by position, so they would mean other faults if the sites had moved.
            stored = self.describe(record.id).sites
            if model.id != record.id or [site.name for site in stored] != list(model.sites):
                raise ModelError("the file or its sites are not what they were at its upload")
        metrics.MODEL_LOADS.inc()
        weights = sum(weight.values.size for weight in model.graph.weights.values())
        return Loaded(
            Simulator(model, threads=self.threads),
            model_files.activation_elements(model.graph),
            weights,
            self.threads,
        )


def _inspected(inspect: Callable[..., bytes], check: Callable[[], None]) -> bytes:
    end = time.monotonic() + _INSPECTION_SECONDS

    def in_time() -> None:
        check()
        if time.monotonic() > end:
            raise ModelError(f"the model was still not read after {_INSPECTION_SECONDS} seconds")

    try:
        return run_isolated(inspect, in_time)
    except ProcessDied:
        raise ModelError("the model's reader crashed or ran out of memory") from None
