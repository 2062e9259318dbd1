"""The registered fault lists, and a bounded cache that also holds the temporary ones."""

from dataclasses import dataclass
from pathlib import Path

from faultsim.errors import FaultError
from faultsim.faults.fault_list import FaultList
from faultsim.io.files import pack_archive, unpack_archive, write_file
from faultsim.model import ModelInfo
from faultsim.remote.wire import faults as wire
from faultsim_proto.v1 import faults_pb2 as pb
from faultsim_server.storage.cache import Cache
from faultsim_server.storage.store import Store

FILE = "faults.npz"
_KIND, _VERSION = "fault list", 1
_BYTES_PER_LIST, _BYTES_PER_TEXT_ID = 2**16, 100


@dataclass(frozen=True)
class _Entry:
    record: pb.FaultList
    faults: FaultList

    def size(self) -> int:
        faults = self.faults
        text = _BYTES_PER_TEXT_ID * len(faults) if faults.ids.dtype == object else 0
        return _BYTES_PER_LIST + faults.rows.nbytes + faults.starts.nbytes + faults.ids.nbytes + text


class FaultLists:
    def __init__(self, store: Store, cache_bytes: int) -> None:
        self._store, self._table = store, store.fault_lists
        self._cache = Cache("fault_lists", cache_bytes, _Entry.size)

    def record(self, id: str) -> pb.FaultList:
        entry = self._cache.get(id)
        if entry and entry.record.temporary:
            return entry.record
        return self._table.get(id)

    def load(self, id: str, model: ModelInfo) -> FaultList:
        def read() -> _Entry:
            with self._table.reading(id) as folder:
                return _Entry(record, read_list(folder, model))

        record = self.record(id)
        if record.model != model.id:
            raise FaultError(f"the fault list {id} is for the model {record.model[:12]}, not {model.id[:12]}")
        return self._cache.load(id, read).faults

    def add(
        self, faults: FaultList, model: ModelInfo, *, name: str = "", temporary: bool = False
    ) -> pb.FaultList:
        id = wire.list_id(wire.to_columns(faults), model.id)
        if (record := self._table.find(id)) is None:
            record = pb.FaultList(id=id, model=model.id, display_name=name, temporary=temporary)
            record.fault_count, record.row_count = len(faults), len(faults.rows)
            if not temporary:
                with self._store.staging() as folder:
                    write_list(folder, faults)
                    record = self._table.add(record, folder)
        return self._cache.put(id, _Entry(record, faults)).record

    def delete(self, id: str) -> None:
        if not self.record(id).temporary:
            self._table.delete(id)
        self._cache.evict(id)


def write_list(folder: Path, faults: FaultList) -> None:
    write_file(folder / FILE, pack_archive(_KIND, _VERSION, {}, wire.to_columns(faults)))


def read_list(folder: Path, model: ModelInfo) -> FaultList:
    return wire.from_columns(unpack_archive(folder / FILE, _KIND, _VERSION)[1], model)
