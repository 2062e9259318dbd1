"""What can go wrong with a server, beyond what can go wrong locally."""

from faultsim.errors import InputError


class NotFoundError(InputError):
    """The server holds nothing by that name."""


class ConflictError(InputError):
    """The request is sound, and what the server holds does not allow it."""


class RequestIdError(ConflictError):
    """A request id has been used for another request."""


class ServerError(ConnectionError):
    """The server is out of reach, refuses our credentials, or has failed.

    status: the name of the gRPC status, such as "UNAVAILABLE" or "PERMISSION_DENIED".
    """

    def __init__(self, message: str, status: str = "UNKNOWN") -> None:
        super().__init__(message)
        self.status = status


class BusyError(ServerError):
    """The server answers, and has had no room for the call."""


class DamagedError(ServerError):
    """Something in the server's store is not what was written there."""


class DeadlineError(ServerError, TimeoutError):
    """The server gave no answer in the time allowed."""
