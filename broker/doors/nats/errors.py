"""The protocol's error lines. Clients know an error by its first words, so a reason goes last."""

from broker.doors.nats.subjects import to_subject
from station_protocol.errors import (
    Conflict,
    Forbidden,
    InvalidRequest,
    ProtocolError,
    StationError,
    TooMany,
    Unauthorized,
)

AUTHORIZATION = "Authorization Violation"
AUTHORIZATION_TIMEOUT = "Authorization Timeout"
CONNECTIONS = "Maximum Connections Exceeded"
CONTROL_LINE = "Maximum Control Line Exceeded"
INVALID_SUBJECT = "Invalid Subject"
PARSER = "Parser Error"
PAYLOAD = "Maximum Payload Violation"
STALE = "Stale Connection"
UNKNOWN = "Unknown Protocol Operation"

_QUOTED_CHARS = 255
_NOT_ADMITTED = (Unauthorized, Forbidden, Conflict, InvalidRequest)
"""A bad key or name. Clients stop redialling after these, so a store that is down is not one."""


class Fatal(ProtocolError):
    """It ends the connection, and its message is already in the protocol's words."""

    def __init__(self, words: str, reason: str | None = None) -> None:
        super().__init__(f"{words}: {reason}" if reason else words)


def last_line(error: StationError) -> bytes:
    """Why a connection ends."""
    if isinstance(error, TooMany):
        return error_line(f"{CONNECTIONS}: {error.message}")
    if isinstance(error, _NOT_ADMITTED) and not isinstance(error, ProtocolError):
        return error_line(f"{AUTHORIZATION}: {error.message}")
    return error_line(error.message)


def refused_publish(subject: str, reason: str) -> bytes:
    """Whatever the reason, these are the only words that every client stays connected after."""
    return error_line(f"Permissions Violation for Publish to {_quoted(subject)}: {reason}")


def refused_events(count: int, reason: str) -> bytes:
    return error_line(f"Permissions Violation for Publish of {count} events: {reason}")


def refused_subscription(subject: str, group: str | None, reason: str) -> bytes:
    what = _quoted(subject) + (f" using queue {_quoted(group)}" if group else "")
    return error_line(f"Permissions Violation for Subscription to {what}: {reason}")


def error_line(words: str) -> bytes:
    return f"-ERR '{one_line(words)}'\r\n".encode()


def one_line(text: str) -> str:
    """Text that is safe within a line of the protocol, and on the terminal that shows it."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def _quoted(name: str) -> str:
    return f'"{to_subject(name[:_QUOTED_CHARS])}"'
