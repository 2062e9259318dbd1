"""What an earlier server does not know.

A server skips the fields that it has no name for, so it would answer another question than the one asked.
"""

from collections.abc import Iterator

from google.protobuf.message import Message

REVISION = 1

# For each revision, the last field of every message in which a later one changes what a request means.
_LAST_FIELDS = {
    0: {
        "Observation": 3,
        "InputSpace": 3,
        "AtpgRun": 21,
        "TestConditions": 5,
        "Candidate": 8,
        "RequestPatternSetRequest": 7,
        "DiagnoseRequest": 5,
    }
}


def unknown_fields(message: Message, revision: int) -> Iterator[str]:
    """The names of those that are set, at any depth, and that a server of this revision would skip."""
    if revision not in _LAST_FIELDS:
        return
    last = _LAST_FIELDS[revision].get(message.DESCRIPTOR.name)
    for field, value in message.ListFields():
        if last is not None and field.number > last:
            yield field.name
        elif isinstance(value, Message):
            yield from unknown_fields(value, revision)
