"""Every error that a station or a client reports.

StationError
├── Unreachable      no station answered, or the link was lost
├── Unauthorized     the pin, the certificate, the key or the name was refused
├── Forbidden        the key or the member may not do this
├── NotFound
├── InvalidRequest
│   ├── ProtocolError    the peer broke the wire protocol
│   └── InvalidPayload   a payload does not fit the reader's `type`
├── TooLarge         past a limit of size
│   └── TooMany          past a limit of number
├── Conflict         the state is not what the caller assumed
├── NoResponders     nobody answers a topic, or the responder went away or had no room
├── RemoteError      the responder raised an exception
├── Cancelled        the job of a ticket was cancelled
├── Unconfirmed      published events were refused, or may have been lost with a session
├── Closed           the node, the subscription or the room is closed
├── Damaged          stored data fails its check; repeating the call does not help
└── Unavailable      the store failed; the call may be repeated
"""

from typing import Any, ClassVar

import msgspec

from station_protocol.participants import Author


class Missed(msgspec.Struct, frozen=True):
    """An entry that a sender had not seen."""

    seq: int
    author: Author
    preview: str


class StationError(Exception):
    """The root of the tree. `code` is stable; the message names the cause and the cure."""

    code: ClassVar[str] = "internal"
    http_status: ClassVar[int] = 500
    exit_code: ClassVar[int] = 1

    def __init__(self, message: str, /, **details: Any) -> None:
        super().__init__(message)
        self.message = message
        # Plain values only, so that the details cross the wire and JSON unchanged.
        self.details: dict[str, Any] = msgspec.to_builtins(details)


class Unreachable(StationError):
    code, http_status, exit_code = "unreachable", 503, 3


class Unauthorized(StationError):
    code, http_status, exit_code = "unauthorized", 401, 4


class Forbidden(StationError):
    code, http_status, exit_code = "forbidden", 403, 5


class NotFound(StationError):
    code, http_status, exit_code = "not_found", 404, 6


class InvalidRequest(StationError):
    code, http_status, exit_code = "invalid_request", 400, 2


class ProtocolError(InvalidRequest):
    code = "protocol_error"


class InvalidPayload(InvalidRequest):
    code = "invalid_payload"
    payload: Any = None
    """As it arrived."""

    @property
    def seq(self) -> int | None:
        """That of the record, if it is a stream's."""
        return self.details.get("seq")

    @classmethod
    def of(cls, message: str, payload: object) -> "InvalidPayload":
        error = cls(message)
        error.payload = payload
        return error


class TooLarge(StationError):
    code, http_status, exit_code = "too_large", 413, 7


class TooMany(TooLarge):
    code, http_status = "too_many", 429


class Conflict(StationError):
    code, http_status, exit_code = "conflict", 409, 8

    @property
    def missed(self) -> list[Missed]:
        """After a refused `require_read` send: the newest unseen entries, in order."""
        return msgspec.convert(self.details.get("missed", []), list[Missed])

    @property
    def unseen(self) -> int:
        """After a refused `require_read` send: how many entries are unseen in all."""
        return int(self.details.get("unseen", 0))

    @property
    def holder(self) -> Author | None:
        """After a refused lane claim: who holds the lane."""
        holder = self.details.get("holder")
        return None if holder is None else msgspec.convert(holder, Author)


class NoResponders(StationError):
    code, http_status, exit_code = "no_responders", 404, 9


class RemoteError(StationError):
    """`message` is that of the responder's exception. Its traceback stays with the responder."""

    code, http_status, exit_code = "remote_error", 502, 13

    @classmethod
    def of(cls, kind: str, message: str) -> "RemoteError":
        return cls(message, type=kind)

    @property
    def type(self) -> str:
        """The name of the exception's class."""
        return str(self.details.get("type", ""))

    def __str__(self) -> str:
        return f"{self.type}: {self.message}"


class Cancelled(StationError):
    code, http_status, exit_code = "cancelled", 409, 14


class Unconfirmed(StationError):
    code, http_status, exit_code = "unconfirmed", 503, 10

    @property
    def count(self) -> int:
        """How many events may have been lost."""
        return int(self.details.get("count", 0))


class Closed(StationError):
    code, http_status, exit_code = "closed", 409, 11


class Unavailable(StationError):
    code, http_status, exit_code = "unavailable", 503, 12


class Damaged(StationError):
    """`details` has the `stream` or `room` with `first_seq` and `last_seq`, or the `artifact`."""

    code, http_status, exit_code = "damaged", 500, 12


def _tree(root: type[StationError]) -> list[type[StationError]]:
    return [root, *(leaf for child in root.__subclasses__() for leaf in _tree(child))]


_BY_CODE = {kind.code: kind for kind in _tree(StationError)}


def from_wire(code: str, message: str, details: dict[str, Any]) -> StationError:
    """Rebuild an error. A code from a newer peer becomes the root class."""
    return _BY_CODE.get(code, StationError)(message, **details)
