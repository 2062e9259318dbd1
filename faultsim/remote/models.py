"""The models on a server."""

from collections.abc import Iterator
from contextlib import suppress

from faultsim.base import limits
from faultsim.errors import InputError
from faultsim.model import Model, ModelInfo
from faultsim.remote.collection import Collection, Named, id_of
from faultsim.remote.connection import Connection
from faultsim.remote.errors import NotFoundError
from faultsim.remote.wire.models import decode_model
from faultsim.remote.wire.tensors import chunks
from faultsim_proto.v1 import models_pb2 as pb
from faultsim_proto.v1.models_pb2_grpc import ModelsStub
from faultsim_proto.v1.server_pb2 import Limits


class Models(Collection[pb.Model]):
    """A model's name here is its id, 8 or more of the id's first digits, or its display name."""

    def __init__(self, connection: Connection, server_limits: Limits) -> None:
        super().__init__(connection, ModelsStub(connection.channel), pb, "Model")
        self._limits = server_limits

    def upload(self, model: Model, *, name: str | None = None) -> pb.Model:
        """Send a model from `load_model`, unless the server has it already. Then it keeps its name there."""
        if not isinstance(model, Model):
            raise InputError(f"an upload needs a model from load_model, not a {type(model).__name__}")
        with suppress(NotFoundError):
            return self.get(model)
        limits.check(len(model.source), self._limits.model_bytes, "bytes in a model for this server")

        def messages() -> Iterator[pb.UploadModelRequest]:
            yield pb.UploadModelRequest(
                display_name=name or model.name.encode(errors="replace").decode(),
                format=model.format,
                size_bytes=len(model.source),
                id=model.id,
            )
            yield from (pb.UploadModelRequest(data=chunk) for chunk in chunks(model.source))

        return self._connection.call(self._stub.UploadModel, messages)

    def describe(self, model: Named) -> ModelInfo:
        """Its inputs, outputs and fault sites: enough for `read_faults`. It has no weights."""
        return decode_model(self._look_up("DescribeModel", {"id": id_of(model)}))

    def rename(self, model: Named, name: str) -> pb.Model:
        # By id, as a retry would no longer find the old name.
        return self._look_up("RenameModel", {"id": self.get(model).id, "display_name": name})

    def delete(self, resource: Named, *, force: bool = False) -> None:
        """With `force`, its fault lists, variants, pattern sets and finished jobs go too."""
        self._look_up("DeleteModel", {"id": id_of(resource), "force": force})

    def open(self, model: Named) -> ModelInfo:
        """Upload a model that we hold, or describe one that we know by name."""
        if isinstance(model, Model):
            self.upload(model)
        elif not isinstance(model, str | ModelInfo | pb.Model):
            raise InputError(
                f"give a model's id or a model from load_model, which also takes a torch module, "
                f"not a {type(model).__name__}"
            )
        return model if isinstance(model, ModelInfo) else self.describe(model)
