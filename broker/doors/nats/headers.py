"""Headers in NATS's form, and the two conventions by which they tell of a failed request."""

import json
from contextlib import suppress

from broker.doors.nats.errors import one_line
from station_protocol.errors import InvalidRequest, StationError, TooLarge
from station_protocol.frames import Headers
from station_protocol.headers import check_headers
from station_protocol.limits import ERROR_CHARS, HEADER_BYTES, HEADERS

REPLY_TO = "Station-Reply-To"
"""On a reply between stations or connections: the address for replies to that reply."""

_AS_SENT = "Station-Nats-Headers"
_OURS = (REPLY_TO, _AS_SENT)
_VERSION = "NATS/1.0"
_ERROR, _ERROR_CODE = "Nats-Service-Error", "Nats-Service-Error-Code"


def parse_headers(block: bytes) -> Headers | None:
    """What a dict cannot hold, such as a repeated name, also travels in a header of its own."""
    if not block:
        return None
    if len(block) > 2 * HEADER_BYTES:
        raise TooLarge(f"the headers are {len(block)} bytes; the limit is {HEADER_BYTES} bytes")
    text = block.decode(errors="surrogateescape")
    if not (text.startswith(_VERSION) and text.endswith("\r\n\r\n")):
        raise InvalidRequest(f"headers must start with {_VERSION} and end with an empty line")
    status, *lines = text.removeprefix(_VERSION).split("\r\n")[:-2]
    # Under these names clients show a status line.
    pairs = list(zip(("Status", "Description"), status.split(maxsplit=1), strict=False))
    pairs += [(name, rest) for name, colon, rest in (e.partition(":") for e in lines) if colon]
    headers: Headers = {}
    for name, value in pairs:
        value = value.strip(" \t")
        with suppress(InvalidRequest):
            if check_headers({name: value}) and name not in _OURS:
                headers[name] = f"{headers[name]}, {value}" if name in headers else value
    if status or not len(lines) == len(headers) <= HEADERS:
        headers = dict([*headers.items()][: HEADERS - len(_OURS)]) | {_AS_SENT: json.dumps(text)}
    return check_headers(headers)


def header_block(headers: Headers | None) -> bytes:
    if not headers:
        return b""
    if _AS_SENT in headers:
        with suppress(ValueError, RecursionError, StationError):
            block = str(json.loads(headers[_AS_SENT])).encode(errors="surrogateescape")
            if parse_headers(block) == headers:  # Or a node has changed them on their way.
                return block
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if name not in _OURS)
    return f"{_VERSION}\r\n{lines}\r\n".encode()


def no_responders(reason: str) -> bytes:
    return f"{_VERSION} 503 {one_line(reason)}".rstrip().encode() + b"\r\n\r\n"


def error_in(headers: Headers | None) -> tuple[str, str] | None:
    """The code and the message, if a reply says that its service failed."""
    if not headers or _ERROR not in headers:
        return None
    return headers.get(_ERROR_CODE, "500")[:ERROR_CHARS], headers[_ERROR][:ERROR_CHARS]


def error_headers(kind: str, message: str) -> Headers:
    return {_ERROR: one_line(f"{kind}: {message}"), _ERROR_CODE: "500"}
