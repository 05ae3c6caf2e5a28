"""What a NATS client sends: bytes in, operations out. There is no I/O here."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from broker.doors.nats import wire
from broker.doors.nats.wire import PARSER, Fatal, to_topic
from station_protocol.errors import Unauthorized
from station_protocol.limits import KIB, RUN_EVENTS
from station_protocol.urls import parse_url

LINE_BYTES = 4 * KIB
_RUN_BYTES = 256 * KIB
_LONGEST_NUMBER = 18


class Connect(msgspec.Struct, frozen=True):
    verbose: bool = True
    echo: bool = True
    headers: bool = False
    no_responders: bool = False
    protocol: Literal[0, 1] = 0
    auth_token: str | None = None
    user: str | None = None
    password: str | None = msgspec.field(name="pass", default=None)

    def credentials(self) -> tuple[str, str | None]:
        """The key, and the name to go by. A key may come in the URL that it was printed in."""
        key = self.auth_token or self.password
        if not key:
            raise Unauthorized("give an access key as the token, as in nats://KEY@HOST:PORT")
        name = None if self.auth_token else self.user or None
        return parse_url(key).key if "://" in key else key, name

    def __repr__(self) -> str:
        return "Connect(…)"  # It holds a key.


class Publishes(msgspec.Struct, gc=False):
    """Consecutive PUBs or HPUBs with the same headers. One with a reply subject stands alone."""

    subjects: list[str]
    """As topics, like `reply`."""
    payloads: list[bytes]
    headers: bytes
    """As they were sent; empty for a PUB."""
    reply: str | None


class Sub(msgspec.Struct, frozen=True):
    subject: str
    group: str | None
    sid: bytes


class Unsub(msgspec.Struct, frozen=True):
    sid: bytes
    total: int
    """How many messages the subscription is to have had when it ends."""


class Ping(msgspec.Struct, frozen=True):
    pass


class Pong(msgspec.Struct, frozen=True):
    pass


Operation = Connect | Publishes | Sub | Unsub | Ping | Pong
_Announced = tuple[str, str | None, int, int]
"""A PUB's subject, reply subject, size of headers and whole size."""

_connect = msgspec.json.Decoder(Connect).decode


class Parser:
    """It checks syntax and sizes. Subjects and headers are for those who act on them to judge."""

    def __init__(self, max_payload: int) -> None:
        self._max_payload = max_payload
        self._connected = False
        self._kept = bytearray()
        self._needed = 0
        """How long `_kept` must be before it is worth reading again."""

    def feed(self, data: bytes) -> Iterator[Operation]:
        """Exhaust it before the next call. It raises `Fatal` after all that precedes the fault."""
        if self._kept:
            self._kept += data
            if len(self._kept) < self._needed:
                return
            data, self._kept = bytes(self._kept), bytearray()
        run: Publishes | None = None
        at = run_start = self._needed = 0
        last_line, size = None, len(data)
        try:
            while start := data.find(b"\n", at, at + LINE_BYTES) + 1:
                line = data[at:start]
                if line != last_line:  # A busy publisher mostly repeats itself.
                    parsed = self._parse(line)
                    if not isinstance(parsed, tuple):
                        if run is not None:
                            yield run
                        run, last_line, at = None, None, start
                        yield parsed
                        continue
                    last_line, (subject, reply, header_size, total) = line, parsed
                end = start + total
                if not data.startswith(b"\r\n", end):
                    if end + 2 <= size:
                        raise Fatal(PARSER, "a payload is not of the size that its line gives")
                    self._needed = end + 2 - at
                    break
                headers = data[start : start + header_size] if header_size else b""
                if run is None or not (
                    reply is None is run.reply
                    and headers == run.headers
                    and end - run_start <= _RUN_BYTES
                    and len(run.subjects) < RUN_EVENTS
                ):
                    if run is not None:
                        yield run
                    run, run_start = Publishes([], [], headers, reply), at
                run.subjects.append(subject)
                run.payloads.append(data[start + header_size : end])
                at = end + 2
            else:
                if size - at >= LINE_BYTES:
                    raise Fatal(wire.CONTROL_LINE)
        except Fatal:
            if run is not None:
                yield run
            raise
        self._kept += memoryview(data)[at:]
        if run is not None:
            yield run

    def _parse(self, line: bytes) -> Operation | _Announced:
        verb, *fields = line.split() or [b""]
        verb = verb.upper()
        if verb == b"CONNECT":
            self._connected = True
            return _options(line.lstrip()[len(verb) :])
        if not self._connected:
            raise Fatal(wire.AUTHORIZATION, "send CONNECT first, with an access key as auth_token")
        match verb, fields:
            case b"PUB", [subject, total]:
                return _topic(subject), None, 0, self._size(total)
            case b"PUB", [subject, reply, total]:
                return _topic(subject), _topic(reply), 0, self._size(total)
            case b"HPUB", [subject, *maybe, headers, total] if len(maybe) < 2:
                if _number(headers) > self._size(total):
                    raise Fatal(PARSER, "the headers are larger than the whole message")
                answer_to = _topic(*maybe) if maybe else None
                return _topic(subject), answer_to, int(headers), int(total)
            case b"SUB", [subject, *maybe, sid] if len(maybe) < 2:
                return Sub(_text(subject), _text(*maybe) if maybe else None, sid)
            case b"UNSUB", [sid, *maybe] if len(maybe) < 2:
                return Unsub(sid, _number(*maybe) if maybe else 0)
            case b"PING", _:
                return Ping()
            case b"PONG", _:
                return Pong()
            case b"PUB" | b"HPUB" | b"SUB" | b"UNSUB", _:
                raise Fatal(PARSER, f"{verb.decode()} has the wrong number of fields")
        raise Fatal(wire.UNKNOWN)

    def _size(self, field: bytes) -> int:
        if (size := _number(field)) > self._max_payload:
            raise Fatal(wire.PAYLOAD)
        return size


def _options(text: bytes) -> Connect:
    try:
        return _connect(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        # The decoder's own words may quote the line, and with it a key.
        raise Fatal(PARSER, "CONNECT needs a JSON object of the protocol's options") from None


def _number(field: bytes) -> int:
    if not field.isdigit() or len(field) > _LONGEST_NUMBER:
        raise Fatal(PARSER, "a size or a count must be a whole number")
    return int(field)


def _topic(field: bytes) -> str:
    return to_topic(field.decode(errors="surrogateescape"))


def _text(field: bytes) -> str:
    """Bytes that are not UTF-8 become surrogates, which no topic may hold."""
    return field.decode(errors="surrogateescape")
