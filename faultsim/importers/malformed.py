"""Turns whatever a damaged model file trips over into a `ModelError`."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from faultsim.errors import InputError, ModelError

_DAMAGE = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)


@contextmanager
def refusing(what: str, *, locate: bool = False) -> Iterator[None]:
    """`what` names the part being read. With `locate`, it also starts the messages of our own refusals."""
    try:
        yield
    except InputError as error:
        if locate:
            raise type(error)(f"{what}: {error}") from error
        raise
    except _DAMAGE as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise ModelError(f"{what} is damaged or cut short: {cause[:200]}") from error
