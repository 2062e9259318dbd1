"""Reading a request: its limits are checked, and its memory is reserved, before its tensors are read."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Generic, TypeVar

from google.protobuf.message import Message

from faultsim.base import limits
from faultsim.base.arrays import Array
from faultsim.detection import observation
from faultsim.detection.observation import Observation
from faultsim.errors import FaultError, InputError
from faultsim.faults.fault_list import FaultList
from faultsim.faults.product_list import ProductList
from faultsim.model import ModelInfo
from faultsim.remote.errors import NotFoundError
from faultsim.remote.wire import faults as wire
from faultsim.remote.wire.detection import decode_observation
from faultsim.remote.wire.tensors import CHUNK_BYTES, Incoming, byte_size, tensors_in
from faultsim_proto.v1 import common_pb2
from faultsim_proto.v1.common_pb2 import Tensor
from faultsim_proto.v1.faults_pb2 import Faults
from faultsim_proto.v1.pattern_sets_pb2 import FileChunk
from faultsim_server.backend import Backend
from faultsim_server.storage.table import Table
from faultsim_server.transport.call import Call

M = TypeVar("M", bound=Message)

BYTES_PER_ROW = 150
"""A fault's row, with what checking and compiling it takes."""
_BYTES_PER_ELEMENT = 8  # as float32, and a copy to check or to save
_NAME_LENGTH = 200
_SENTENCE_LENGTH = 2000
_PROOF_SECONDS = 10.0


class Request(Generic[M]):
    """A stream's first message. Read its tensors and faults in the order of their fields' numbers."""

    def __init__(self, stream: Iterator[M], call: Call, backend: Backend) -> None:
        self._incoming = Incoming(stream)
        self._call = call
        self._backend = backend
        self.first: M = self._incoming.first
        self._bytes = 0
        for tensor in tensors_in(self.first):
            size = byte_size(tensor)
            limits.check(size, backend.limits.tensor_bytes, "bytes in a tensor for this server")
            self._bytes += size + _BYTES_PER_ELEMENT * math.prod(tensor.shape)

    def reserve(self, working_bytes: int = 0) -> None:
        self._call.reserve(self._bytes + working_bytes)

    def pattern_count(self, tensor: Tensor) -> int:
        count = tensor.shape[0] if tensor.shape else 0
        limits.check(count, self._backend.limits.patterns, "patterns in one request")
        return count

    def row_count(self, faults: Faults) -> int:
        if len(faults.ListFields()) > 1:
            raise FaultError("give the faults in one way: as a list's id, spelled out, or as columns")
        if faults.fault_list:
            return self._backend.fault_lists.record(faults.fault_list).row_count
        rows = sum(len(fault.rows) for fault in faults.faults)
        if faults.HasField("columns"):
            rows = math.prod(faults.columns.site.shape)
        limits.check(rows, self._backend.limits.fault_rows, "rows in a fault list for this server")
        return rows

    def tensor(self, tensor: Tensor) -> Array:
        return self._incoming.read(tensor)

    def patterns(
        self, tensor: Tensor, model: ModelInfo, hear: Callable[[Array, int], None] | None = None
    ) -> Array:
        return model.check_patterns(self._incoming.read(tensor, hear))

    def faults(self, faults: Faults, model: ModelInfo) -> FaultList:
        """For a call whose memory is reckoned by the rows that were sent."""
        found = self.faults_of_any_length(faults, model)
        if isinstance(found, ProductList):
            raise FaultError("this call takes no list for every PE: send it in pieces, or submit a campaign")
        return found

    def fault_count(self, faults: Faults, model: ModelInfo) -> int:
        """No fewer than the list has. It is more than `row_count` only in a list for every PE."""
        if faults.fault_list:
            return self._backend.fault_lists.record(faults.fault_list).fault_count
        if faults.columns.HasField("in_every_pe") and model.hardware:
            return self.row_count(faults) * model.hardware.rows * model.hardware.columns
        return self.row_count(faults)

    def faults_of_any_length(self, faults: Faults, model: ModelInfo) -> FaultList:
        if faults.fault_list:
            return self._backend.fault_lists.load(faults.fault_list, model)
        if faults.HasField("columns"):
            return wire.read_columns(self._incoming, faults.columns, model)
        return wire.decode_faults(faults.faults, model)


def optional(message: Any, field: str, default: Any = None) -> Any:
    return getattr(message, field) if message.HasField(field) else default


def checked_name(name: str, what: str = "a display name") -> str:
    limits.check(len(name), _NAME_LENGTH, f"characters in {what}")
    return name


def check_import_notes(message: Any) -> None:
    for note in message.import_check, message.import_warning:
        limits.check(len(note), _SENTENCE_LENGTH, "characters in a note on the import check")


def observation_of(message: common_pb2.Observation, model: ModelInfo) -> Observation:
    return observation.resolve(decode_observation(message, classifier=model.classifier), model)


def drop_of(message: Any) -> int | None:
    if (drop := optional(message, "drop")) is not None and drop < 1:
        raise InputError(f"faults can be dropped after 1 detection or more, not after {drop}")
    return drop


def proof_seconds(message: Any, field: str, backend: Backend) -> float:
    seconds = optional(message, field, _PROOF_SECONDS)
    if not 0 <= seconds < math.inf:
        raise InputError(f"the time for proofs must be 0 seconds or more, not {seconds:g}")
    limits.check(math.ceil(seconds), backend.limits.proof_seconds, "seconds for proofs on this server")
    return seconds


def file_chunks(table: Table[Any], record: Any, name: str) -> Iterator[FileChunk]:
    """One of the record's `files`."""
    if name not in record.files:
        raise NotFoundError(f"the {table.noun} has no file {name!r}: it has {', '.join(record.files)}")
    with table.files(record.id).checked(name).open("rb") as file:
        yield from (FileChunk(data=data) for data in iter(partial(file.read, CHUNK_BYTES), b""))


def page(table: Table[M], request: Any, backend: Backend, **filters: str) -> tuple[list[M], str]:
    """What a List request asks for, and the token of the next page."""
    model = getattr(request, "model", "")
    return table.page(
        request.page_size, request.page_token, model=model and backend.models.resolve(model).id, **filters
    )
