"""The fault lists on a server."""

from collections.abc import Iterator
from typing import Any

from faultsim.errors import InputError
from faultsim.faults.fault_list import FaultList
from faultsim.model import ModelInfo
from faultsim.remote.collection import Collection, Named, id_of
from faultsim.remote.connection import Connection
from faultsim.remote.errors import DamagedError, NotFoundError
from faultsim.remote.models import Models
from faultsim.remote.wire import faults as wire
from faultsim.remote.wire.models import request_name
from faultsim.remote.wire.tensors import Incoming, Outgoing
from faultsim_proto.v1 import faults_pb2 as pb
from faultsim_proto.v1.faults_pb2_grpc import FaultListsStub

Faults = FaultList | Named
"""A list that we hold, or one that is registered."""


def check_faults(faults: FaultList, model: ModelInfo) -> None:
    if not isinstance(faults, FaultList):
        raise InputError(f"faults must be a FaultList, as from read_faults, not a {type(faults).__name__}")
    faults.check_model(model)


def put_faults(request: Outgoing[Any], field: pb.Faults, faults: Faults, model: ModelInfo) -> None:
    if isinstance(faults, str | pb.FaultList):
        field.fault_list = id_of(faults)
    elif isinstance(faults, FaultList):
        faults.check_model(model)
        wire.put_columns(request, field.columns, wire.to_columns(faults))
    else:
        raise InputError(
            f"faults must be a FaultList or a registered list's id, not a {type(faults).__name__}"
        )


class FaultLists(Collection[pb.FaultList]):
    def __init__(self, connection: Connection, models: Models) -> None:
        super().__init__(connection, FaultListsStub(connection.channel), pb, "FaultList")
        self._models = models

    def register(
        self, model: Named, faults: FaultList, *, name: str = "", temporary: bool = False
    ) -> pb.FaultList:
        """Send a list, unless the server has it already. A temporary one stays only while it is in use."""
        info = model if temporary and isinstance(model, ModelInfo) else self._models.open(model)
        check_faults(faults, info)
        columns = wire.to_columns(faults)
        try:
            known = self.get(wire.list_id(columns, info))
            if temporary or not known.temporary:
                return known
        except (NotFoundError, DamagedError):
            pass
        request = Outgoing(
            pb.CreateFaultListRequest(model=request_name(info), display_name=name, temporary=temporary)
        )
        wire.put_columns(request, request.first.faults.columns, columns)
        return self._connection.call(self._stub.CreateFaultList, request)

    def fetch(self, fault_list: Named) -> FaultList:
        record = self.get(fault_list)
        model = self._models.describe(record.deployment or record.model)

        def read(responses: Iterator[pb.FetchFaultListResponse]) -> FaultList:
            stream = Incoming(responses)
            return wire.read_columns(stream, stream.first.columns, model)

        return self._connection.stream(
            self._stub.FetchFaultList, pb.FetchFaultListRequest(id=record.id), read
        )
