"""`atpg remote`: what a faultsim-server holds, and the work that it does by itself."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from atpg.cli.commands import Command
from atpg.cli.common.server_options import RemoteArguments, connect
from atpg.cli.remote import checking, fetching, listing, sending
from faultsim.errors import InputError
from faultsim.io.text import as_text
from faultsim.remote.client import Client

A = TypeVar("A", bound=RemoteArguments)

_SENT_AS_TEXT = (
    "name",
    "serial",
    "request_id",
    "arithmetic",
    "method",
    "criteria",
    "layers",
    "clip_layers",
    "label_of",
)


def _action(summary: str, arguments: type[A], act: Callable[[A, Client], int]) -> Command:
    def run(args: A) -> int:
        args = _fit_for_messages(args)
        with connect(args) as client:
            return act(args, client)

    return Command(summary, arguments, run)


ACTIONS = {
    "info": _action("show the server's version and limits", RemoteArguments, listing.info),
    "list": _action(
        "list models, jobs, pattern sets, fault lists, variants or verdicts", listing.List, listing.list_all
    ),
    "show": _action("print one of them as JSON", listing.Show, listing.show),
    "delete": _action("delete one of them", listing.Delete, listing.delete),
    "fetch": _action(
        "save a set, a job's result, a fault list or a model's description", fetching.Fetch, fetching.fetch
    ),
    "request": _action(
        "get a model's best patterns for a budget or a coverage", fetching.Request, fetching.request
    ),
    "check": _action(
        "have a device's responses judged, diagnosed and recorded", checking.Check, checking.check
    ),
    "upload": _action("store a model", sending.Upload, sending.upload),
    "rename": _action("give a model another name, even one that is in use", sending.Rename, sending.rename),
    "store": _action("have a run's pattern set graded and stored", sending.Store, sending.store),
    "submit": _action("queue `atpg run` as a job", sending.Submit, sending.submit),
    "program": _action("queue `atpg program` as a job", sending.Program, sending.program),
    "campaign": _action("queue `atpg simulate` as a job", sending.Campaign, sending.campaign),
    "vulnerability": _action(
        "queue `atpg vulnerability` as a job", sending.Vulnerability, sending.vulnerability
    ),
    "cancel": _action("stop a job", sending.Cancel, sending.cancel),
}


def _fit_for_messages(args: A) -> A:
    """A message's text must be UTF-8, and its numbers have a fixed width."""
    texts: dict[str, Any] = {}
    for name, option in args.declared().items():
        value = getattr(args, name)
        bits = 31 if name == "top" else 63
        if name in _SENT_AS_TEXT and value:
            texts[name] = as_text(value) if isinstance(value, str) else list(map(as_text, value))
        elif isinstance(value, int) and value >= 2**bits:
            raise InputError(f"{option.flag} is too large for a server: {value}")
    return replace(args, **texts)
