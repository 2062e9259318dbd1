"""The verdicts that a server keeps on tested devices."""

from faultsim.remote.collection import Collection, Named, id_of
from faultsim.remote.connection import Connection
from faultsim_proto.v1 import verdicts_pb2 as pb
from faultsim_proto.v1.verdicts_pb2_grpc import VerdictsStub


class Verdicts(Collection[pb.Verdict]):
    """`pattern_sets.diagnose` adds one when it is given a serial."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, VerdictsStub(connection.channel), pb, "Verdict")

    def list(
        self, *, model: Named | None = None, serial: str = "", pattern_set: Named = ""
    ) -> list[pb.Verdict]:
        """All of them, or those of one model, device or set. Oldest first."""
        return [
            *self._pages({"model": id_of(model or ""), "serial": serial, "pattern_set": id_of(pattern_set)})
        ]
