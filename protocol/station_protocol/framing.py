"""Frames on a stream: each is a 4-byte big-endian length, then that many bytes of msgpack."""

from collections.abc import Iterable, Iterator
from functools import cache
from struct import Struct
from typing import Any

import msgspec

from station_protocol.errors import InvalidRequest, ProtocolError, TooLarge
from station_protocol.frames import Frame
from station_protocol.limits import FRAME_BYTES

_LENGTH = Struct(">I")
_VIEW_BYTES = 4096
"""Below this, a copy is cheaper than a view."""
_decode = msgspec.msgpack.Decoder(Frame).decode

MALFORMED = (msgspec.DecodeError, RecursionError, ValueError, TypeError, OverflowError)
"""All that decoding hostile msgpack can raise."""


def _plain(value: object) -> str | float:
    """A subclass, such as NumPy's, passes every check of an argument, but msgspec refuses it."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float):
        return float(value)
    raise TypeError(f"msgpack has no {type(value).__name__}")


_encode = msgspec.msgpack.Encoder(enc_hook=_plain).encode


def encode(frame: Frame) -> bytes:
    body = _encode(frame)
    if len(body) > FRAME_BYTES:
        raise TooLarge(f"a frame of {len(body)} bytes is past the limit of {FRAME_BYTES} bytes")
    return _LENGTH.pack(len(body)) + body


def pack(value: object) -> msgspec.Raw:
    """A call's arguments or its result, ready to stand in a frame."""
    try:
        return msgspec.Raw(_encode(value))
    except UnicodeEncodeError:
        raise InvalidRequest("text holds a lone surrogate, which is not valid Unicode") from None
    except (TypeError, OverflowError, RecursionError) as error:
        raise InvalidRequest(f"an argument cannot be sent: {error}") from None


def unpack(value: msgspec.Raw, kind: Any) -> Any:
    try:
        return _decoder(kind).decode(value)
    except MALFORMED as error:
        raise InvalidRequest(f"bad arguments: {error}") from None


@cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)


def _frame(body: bytes | memoryview) -> Frame:
    try:
        frame: Frame = _decode(body)
    except MALFORMED as error:
        raise ProtocolError(f"malformed frame: {str(error)[:200]}") from None
    return frame


class FrameReader:
    """Cuts one stream into frames."""

    __slots__ = ("_missing", "_partial", "limit", "offset")

    def __init__(self, limit: int = FRAME_BYTES) -> None:
        self.limit = limit
        self.offset = 0
        """The stream offset at which the last whole frame ended."""
        self._partial = bytearray()
        self._missing = 0

    def feed(self, data: bytes) -> Iterable[Frame]:
        """The frames that `data` completes. Raises `ProtocolError`, after which the stream is lost.

        An oversized frame is refused by its length, before its body is kept.
        """
        size = len(data) - 4
        if 0 < size <= self.limit and not self._partial and _LENGTH.unpack_from(data)[0] == size:
            # Just one frame, whole: the case in which latency counts.
            frame = _frame(data[4:] if size < _VIEW_BYTES else memoryview(data)[4:])
            self.offset += size + 4
            return (frame,)
        return self._cut(data)

    def _cut(self, data: bytes) -> Iterator[Frame]:
        if self._partial:
            self._partial += data
            if len(data) < self._missing:
                self._missing -= len(data)
                return
            view, self._partial = memoryview(self._partial), bytearray()
        else:
            view = memoryview(data)
        start, end = 0, len(view)
        self._missing = 0
        while end - start >= 4:
            (size,) = _LENGTH.unpack_from(view, start)
            if size > self.limit:
                raise ProtocolError(f"a frame of {size} bytes is past the limit of {self.limit}")
            stop = start + 4 + size
            if stop > end:
                self._missing = stop - end
                break
            frame = _frame(view[start + 4 : stop])
            self.offset += stop - start
            start = stop
            yield frame
        if start < end:
            self._partial += view[start:]
