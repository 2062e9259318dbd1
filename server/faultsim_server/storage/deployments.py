"""Stored models in use: each by itself, or with a runtime and hardware. Bounded caches hold the open ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from faultsim.engines.choice import runs_in_blocks, working_bytes
from faultsim.errors import InputError
from faultsim.hardware.description import Hardware
from faultsim.io.files import write_file
from faultsim.model import Model, ModelInfo
from faultsim.remote.wire.models import deployment_id, hardware_id, weightless
from faultsim.simulator import Simulator, available_cores
from faultsim_proto.v1 import models_pb2 as pb
from faultsim_proto.v1.simulation_pb2 import Clip
from faultsim_server.base import metrics
from faultsim_server.settings import Settings
from faultsim_server.storage import model_files
from faultsim_server.storage.cache import Cache
from faultsim_server.storage.digests import short_digest
from faultsim_server.storage.model_files import PackedModel
from faultsim_server.storage.model_names import resolve
from faultsim_server.storage.store import Store

_HARDWARE = "hardware.npz"
_BYTES_PER_WEIGHT = 24  # the graph's own, and the layouts that the two engines keep
_BYTES_PER_MODEL = 2**20
_BYTES_PER_SITE = 2**10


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
        return working_bytes(self.model.graph) * self.threads

    def size(self) -> int:
        held = _BYTES_PER_MODEL + len(self.model.source) + _BYTES_PER_WEIGHT * self.weights
        return self.engine_bytes + held + _description_bytes(self.model)


class Deployments:
    """A name here is a model's, or a deployment's id."""

    def __init__(self, store: Store, settings: Settings, cache_bytes: int) -> None:
        self._store = store
        self._table = store.deployments
        self._loaded = Cache("models", settings.model_cache, Loaded.size)
        self._described = Cache("descriptions", cache_bytes, _description_bytes)
        self._memory = settings.memory
        self.threads = settings.threads or available_cores()

    def add(self, request: pb.DeployModelRequest, hardware: bytes | None) -> pb.Deployment:
        record = resolve(self._store, request.model)
        runtime = request.runtime or None
        array = Hardware.from_bytes(hardware) if hardware else None
        wanted = replace(self.info(record.id), runtime=runtime, hardware=array)
        new = pb.Deployment(
            id=deployment_id(wanted), model=record.id, runtime=runtime, hardware=hardware_id(wanted)
        )
        if not new.id:
            return new
        if known := self._table.sound(new.id):
            return known
        checks = request if request.import_check or request.import_warning else record
        new.import_check = checks.import_check
        new.import_warning = checks.import_warning
        packed = self._packed(record, new, hardware)
        self._described.load(new.id, lambda: weightless(packed.open()))
        with self._store.staging() as folder:
            if hardware:
                write_file(folder / _HARDWARE, hardware)
            return self._table.add(new, folder)

    def with_runtime(self, model: ModelInfo, runtime: str) -> ModelInfo:
        hardware = model.hardware.to_bytes() if model.hardware else None
        return self.info(self.add(pb.DeployModelRequest(model=model.id, runtime=runtime), hardware).id)

    def info(self, name: str) -> ModelInfo:
        """It comes from the file as this release reads it, so that it always fits the simulator."""
        if info := self._described.get(name):
            return info
        key = self._key(name)
        loaded = self._loaded.get(key)
        return self._described.load(
            key, lambda: weightless(loaded.model if loaded else self.packed(key).open())
        )

    def load(self, name: str, clips: Sequence[Clip] = ()) -> Loaded:
        """A clipped network is only ever in the cache."""
        if clips:
            key = short_digest(self._key(name), *clips)
            if loaded := self._loaded.get(key):
                return loaded
            plain = self.load(name)
            return self._loaded.load(key, lambda: _clipped(plain, clips))
        if loaded := self._loaded.get(name):
            return loaded
        key = self._key(name)
        return self._loaded.load(key, lambda: self._load(key))

    def packed(self, name: str) -> PackedModel:
        deployment = self._table.find(name)
        hardware = self._table.files(name).read(_HARDWARE) if deployment and deployment.hardware else None
        return self._packed(resolve(self._store, name), deployment, hardware)

    def evict(self, ids: list[str]) -> None:
        """Those of models or deployments that have been renamed or deleted."""
        for id in ids:
            self._loaded.evict(id)
            self._described.evict(id)

    def _key(self, name: str) -> str:
        return name if self._table.find(name) else resolve(self._store, name).id

    def _packed(
        self, record: pb.Model, deployment: pb.Deployment | None, hardware: bytes | None
    ) -> PackedModel:
        source = self._store.models.files(record.id).read(model_files.SOURCE)
        checks = deployment or record
        return PackedModel(
            source,
            record.format,
            record.display_name,
            runtime=(deployment.runtime or None) if deployment else None,
            hardware=hardware,
            import_check=checks.import_check or None,
            import_warning=checks.import_warning or None,
        )

    def _load(self, key: str) -> Loaded:
        model = self.packed(key).open()
        metrics.MODEL_LOADS.inc()
        weights = sum(weight.values.size for weight in model.graph.weights.values())
        activations = model.graph.activation_elements
        threads = self.threads
        if not runs_in_blocks(model.graph):  # fewer threads, and not a refusal
            threads = max(min(threads, self._memory // 2 // working_bytes(model.graph)), 1)
        return Loaded(Simulator(model, threads=threads), activations, weights, threads)


def _clipped(plain: Loaded, clips: Sequence[Clip]) -> Loaded:
    ranges = {clip.tensor: (clip.low, clip.high) for clip in clips}
    if len(ranges) < len(clips):
        raise InputError("a tensor can have only one clip")
    return replace(plain, simulator=plain.simulator.clipped(ranges))


def _description_bytes(model: ModelInfo) -> int:
    return _BYTES_PER_SITE * (1 + len(model.sites))
