"""NATS's words for ours: subjects, headers, messages and error lines. There is no I/O here.

Clients know an error by its first words, so a reason goes last.
"""

import json
import re
from base64 import b64decode, urlsafe_b64encode
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256

from station_protocol.errors import (
    Conflict,
    Forbidden,
    InvalidRequest,
    ProtocolError,
    StationError,
    TooLarge,
    TooMany,
    Unauthorized,
)
from station_protocol.frames import Buffer, Events, Headers, Topics
from station_protocol.grants import Grants
from station_protocol.headers import check_headers
from station_protocol.json_payloads import to_body
from station_protocol.limits import ERROR_CHARS, HEADER_BYTES, HEADERS
from station_protocol.runs import unpack_payloads
from station_protocol.topics import check_group, covers

INBOX_PREFIX = "_INBOX."
REPLY_PREFIX = f"{INBOX_PREFIX}_R."
"""Of a reply subject that stands in for the asker's. The rest is the reply address."""

OF_NATS = b" nats"
"""Ends the address of a NATS client's request. Before it stands its subject, if that is public."""

# A topic holds no * or >, so two of Unicode's noncharacters stand for them. A subject that has
# one of those itself gets a surrogate, for which it is refused.
_ESCAPED = str.maketrans("*>\ufdd0\ufdd1", "\ufdd0\ufdd1\udc80\udc80")
_UNESCAPED = str.maketrans("\ufdd0\ufdd1", "*>")
_needs_escape = re.compile("[*>\ufdd0\ufdd1]").search
_malformed = re.compile(r"^\.|\.\.|\.$|(^|\.)>\.").search

REPLY_TO = "Station-Reply-To"
"""On a reply between stations or connections: the address for replies to that reply."""

_AS_SENT = "Station-Nats-Headers"
_OURS = (REPLY_TO, _AS_SENT)
_VERSION = "NATS/1.0"
_ERROR, _ERROR_CODE = "Nats-Service-Error", "Nats-Service-Error-Code"

Template = list[bytes]
"""Messages, cut wherever a sid belongs: `sid.join(template)` is what one subscription is sent."""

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


def to_topic(subject: str) -> str:
    return subject.translate(_ESCAPED) if _needs_escape(subject) else subject


def to_pattern(subject: str) -> str:
    return ".".join(each if each in "*>" else to_topic(each) for each in subject.split("."))


def to_subject(topic: str) -> str:
    return topic if topic.isascii() else topic.translate(_UNESCAPED)


def to_group(queue: str) -> str:
    """A queue may have any name."""
    try:
        check_group(queue)
    except StationError:
        return sha256(queue.encode(errors="surrogateescape")).hexdigest()
    return queue


def is_malformed(subject: str) -> bool:
    """Whether nats-server, too, would refuse a subscription to it."""
    return bool(_malformed(subject))


def reply_subject(address: bytes, responder: Grants) -> str:
    """The asker's own, if an ordinary publish to that is a way for this responder to answer."""
    public = address.removesuffix(OF_NATS).rpartition(b" ")[2] if address.endswith(OF_NATS) else b""
    topic = public.decode(errors="replace")
    if topic and any(covers(granted, topic) for granted in responder.publish):
        return to_subject(topic)
    return stand_in(address)


def stand_in(address: bytes) -> str:
    return REPLY_PREFIX + urlsafe_b64encode(address).decode()


def address_in(subject: str) -> bytes:
    try:
        return b64decode(subject.removeprefix(REPLY_PREFIX), b"-_", validate=True)
    except ValueError:
        raise InvalidRequest(f"subjects under {REPLY_PREFIX} are for replies alone") from None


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


def template(
    subjects: Topics, bodies: Sequence[bytes], headers: bytes = b"", reply: str | None = None
) -> Template:
    verb = "HMSG" if headers else "MSG"
    if isinstance(subjects, str):
        starts = [f"{verb} {to_subject(subjects)} ".encode()] * len(bodies)
    else:
        starts = [f"{verb} {to_subject(subject)} ".encode() for subject in subjects]
    first, *following = *starts, b""
    size = len(headers)
    middle = ((f" {reply}" if reply else "") + (f" {size}" if size else "")).encode()
    return [first] + [
        b"%b %d\r\n%b%b\r\n%b" % (middle, size + len(body), headers, body, start)
        for body, start in zip(bodies, following, strict=True)
    ]


def bodies_of(payloads: Buffer) -> list[bytes]:
    return [each if type(each) is bytes else to_body(each) for each in unpack_payloads(payloads)]


def events_template(
    frame: Events, reply: str | None, *, headers: bool, notes: Headers | None = None
) -> Template:
    """`notes` are more headers, for the first event alone."""
    topics, bodies = frame.topics, bodies_of(frame.payloads)
    block = header_block(frame.headers) if headers else b""
    whole = template(topics, bodies, block, reply)
    if headers and notes:
        topics = [topics] * len(bodies) if isinstance(topics, str) else topics
        noted = header_block((frame.headers or {}) | notes)
        start, end = template(topics[:1], bodies[:1], noted, reply)
        whole[:2] = start, end + template(topics[1:2], bodies[1:2], block)[0]
    return whole


class Templates:
    """Remembers the last run's, since the router offers a run to one connection after another."""

    def __init__(self) -> None:
        self._key: object = None
        self._payloads: Buffer | None = None
        self._template: Template = []

    def of(self, frame: Events, reply: str | None, *, headers: bool) -> Template:
        key = (frame.topics, reply, frame.headers if headers else None)
        if frame.payloads is not self._payloads or key != self._key:
            self._template = events_template(frame, reply, headers=headers)
            self._key, self._payloads = key, frame.payloads
        return self._template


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
