"""Headers in NATS's form, and the two conventions by which they tell of a failed request."""

from broker.doors.nats.errors import one_line
from station_protocol.errors import InvalidRequest, TooLarge
from station_protocol.frames import Headers
from station_protocol.headers import check_headers
from station_protocol.limits import ERROR_CHARS, HEADER_BYTES

_VERSION = "NATS/1.0"
_ERROR, _ERROR_CODE = "Nats-Service-Error", "Nats-Service-Error-Code"


def parse_headers(block: bytes) -> Headers | None:
    """The values of a repeated name are joined with commas, as in HTTP."""
    if not block:
        return None
    if len(block) > 2 * HEADER_BYTES:
        raise TooLarge(f"the headers are {len(block)} bytes; the limit is {HEADER_BYTES} bytes")
    text = block.decode(errors="surrogateescape")
    if not (text.startswith(_VERSION) and text.endswith("\r\n\r\n")):
        raise InvalidRequest(f"headers must start with {_VERSION} and end with an empty line")
    status, *lines = text.removeprefix(_VERSION).split("\r\n")
    # Under these names clients show a status line, so it survives as ordinary headers.
    headers = dict(zip(("Status", "Description"), status.split(maxsplit=1), strict=False))
    for line in filter(None, lines):
        name, colon, value = line.partition(":")
        if not colon:
            raise InvalidRequest("each header must be a line of the form 'Name: value'")
        value = value.strip(" \t")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return check_headers(headers)


def header_block(headers: Headers | None) -> bytes:
    if not headers:
        return b""
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{_VERSION}\r\n{lines}\r\n".encode()


def no_responders(reason: str) -> bytes:
    return f"{_VERSION} 503 {one_line(reason)}\r\n\r\n".encode()


def error_in(headers: Headers | None) -> tuple[str, str] | None:
    """The code and the message, if a reply says that its service failed."""
    if not headers or _ERROR not in headers:
        return None
    return headers.get(_ERROR_CODE, "500")[:ERROR_CHARS], headers[_ERROR][:ERROR_CHARS]


def error_headers(kind: str, message: str) -> Headers:
    return {_ERROR: one_line(f"{kind}: {message}"), _ERROR_CODE: "500"}
