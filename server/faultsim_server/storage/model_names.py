"""What a model's name means: one model, until someone gives the name to another."""

import re

from faultsim.errors import InputError
from faultsim.remote.errors import ConflictError, NotFoundError
from faultsim_proto.v1.models_pb2 import Model
from faultsim_server.storage.schema import release_name
from faultsim_server.storage.store import Store


def resolve(store: Store, name: str) -> Model:
    """By its id, a deployment's id, its display name, or the start of its id, alone or after an @."""
    if not name:
        raise InputError("the request names no model")
    if (record := store.models.find(name)) is not None:
        return record
    if (deployment := store.deployments.find(name)) is not None:
        return store.models.get(deployment.model)
    found = store.models.ids(display_name=name)
    if not found and re.fullmatch(r"[0-9a-f]{8,}", digits := name.rpartition("@")[2]):
        found = store.models.ids(prefix=digits)
    if not found:
        raise NotFoundError(f"the server has no model {name!r}")
    if len(found) > 1:
        ids = ", ".join(id[:16] for id in found[:10])
        raise ConflictError(f"{len(found)} models fit {name!r}: give one of the ids {ids}")
    return store.models.get(found[0])


def name_for_upload(store: Store, wanted: str, id: str) -> str:
    """A new release never takes a name that a production line may be using. Hold the store's lock."""
    return release_name(wanted, id) if store.models.ids(display_name=wanted) else wanted


def give_name(store: Store, record: Model, name: str) -> list[str]:
    """Rename a model, and any other that has the name. Gives the ids of both."""
    with store.transaction():
        changed = [other for other in store.models.where(display_name=name) if other.id != record.id]
        for other in changed:
            other.display_name = release_name(name, other.id)
            store.models.update(other)
        record.display_name = name
        store.models.update(record)
    return [one.id for one in (record, *changed)]
