"""Frames on a stream: each is a 4-byte big-endian length, then that many bytes of msgpack."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from struct import Struct
from typing import Any

import msgspec

from station_protocol.errors import InvalidRequest, ProtocolError, TooLarge
from station_protocol.frames import Buffer, Frame
from station_protocol.limits import FRAME_BYTES

LENGTH = Struct(">I")
VIEW_BYTES = 16_384
"""Below this, a copy is cheaper than a view, or than a write of its own."""
_FIXARRAY, _BIN32 = 0x90, b"\xc6"
_decode = msgspec.msgpack.Decoder(Frame).decode

MALFORMED = (msgspec.DecodeError, RecursionError, ValueError, TypeError, OverflowError)
"""All that decoding hostile msgpack can raise."""
_UNENCODABLE = (UnicodeEncodeError, TypeError, OverflowError, RecursionError)


def _plain(value: object) -> str | float:
    """A subclass, such as NumPy's, passes every check of an argument, but msgspec refuses it."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float):
        return float(value)
    raise TypeError(f"msgpack has no {type(value).__name__}")


to_body = msgspec.msgpack.Encoder(enc_hook=_plain).encode


def encode(frame: Frame, limit: int = FRAME_BYTES) -> bytes:
    """A call's arguments and its result need not be packed first."""
    try:
        body = to_body(frame)
    except _UNENCODABLE as error:
        raise _unencodable(error) from None
    if len(body) > limit:
        raise frame_too_large(len(body), limit)
    return LENGTH.pack(len(body)) + body


def encode_in_pieces(frame: Any, limit: int, head: bytes = b"") -> Sequence[Buffer]:
    """Like `encode`, but its `payloads` are a piece of their own, and are not copied.

    `head` is the start of the payloads, if they are in two parts.
    """
    payloads = frame.payloads
    fields = (frame.__struct_config__.tag, *msgspec.structs.astuple(frame))
    at = 1 + frame.__struct_fields__.index("payloads")
    size = LENGTH.pack(len(head) + len(payloads))
    before = bytes([_FIXARRAY | len(fields)]) + to_body(fields[:at])[1:] + _BIN32 + size + head
    after = to_body(fields[at + 1 :])[1:]
    if (whole := len(before) + len(payloads) + len(after)) > limit:
        raise frame_too_large(whole, limit)
    return LENGTH.pack(whole) + before, payloads, after


def frame_too_large(size: int, limit: int) -> TooLarge:
    return TooLarge(f"a frame of {size} bytes is past the limit of {limit} bytes")


def pack(value: object) -> msgspec.Raw:
    """A call's arguments or its result, ready to stand in a frame."""
    try:
        return msgspec.Raw(to_body(value))
    except _UNENCODABLE as error:
        raise _unencodable(error) from None


def _unencodable(error: Exception) -> InvalidRequest:
    if isinstance(error, UnicodeEncodeError):
        return InvalidRequest("text holds a lone surrogate, which is not valid Unicode")
    return InvalidRequest(f"an argument cannot be sent: {error}")


def unpack(value: msgspec.Raw, kind: Any) -> Any:
    try:
        return _decoder(kind).decode(value)
    except MALFORMED as error:
        raise InvalidRequest(f"bad arguments: {error}") from None


@cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)


def decode(body: bytes | memoryview | msgspec.Raw) -> Frame:
    try:
        frame: Frame = _decode(body)
    except MALFORMED as error:
        raise _malformed(error) from None
    return frame


def _malformed(error: Exception) -> ProtocolError:
    return ProtocolError(f"malformed frame: {str(error)[:200]}")


class FrameReader:
    """Cuts one stream into frames. Only a frame that comes in parts is copied."""

    __slots__ = ("_partial", "limit", "offset")

    def __init__(self, limit: int = FRAME_BYTES, offset: int = 0) -> None:
        self.limit = limit
        self.offset = offset
        """The stream offset at which the last whole frame ended."""
        self._partial = bytearray()

    def feed(self, data: Buffer) -> Iterable[Frame]:
        """The frames that `data` completes. Raises `ProtocolError`, after which the stream is lost.

        An oversized frame is refused by its length, before its body is kept.
        """
        size = len(data) - 4
        if 0 < size <= self.limit and not self._partial and LENGTH.unpack_from(data)[0] == size:
            # Just one frame, whole: the case in which latency counts.
            try:
                frame = _decode(data[4:] if size < VIEW_BYTES else memoryview(data)[4:])
            except MALFORMED as error:
                raise _malformed(error) from None
            self.offset += size + 4
            return (frame,)
        return self._cut(memoryview(data))

    def _cut(self, data: memoryview) -> Iterator[Frame]:
        while self._partial and data:
            missing = self._length(self._partial) - len(self._partial)
            self._partial += data[:missing]
            data = data[missing:]
            if len(self._partial) == self._length(self._partial):
                whole, self._partial = self._partial, bytearray()
                frame = decode(memoryview(whole)[4:])
                self.offset += len(whole)
                yield frame
        at, last = 0, len(data) - 4
        while at <= last:
            (size,) = LENGTH.unpack_from(data, at)
            if size > self.limit:
                raise self._oversized(size)
            if at + size > last:
                break
            frame = decode(data[at + 4 : at + 4 + size])
            at += 4 + size
            self.offset += 4 + size
            yield frame
        self._partial += data[at:]

    def _length(self, start: bytearray) -> int:
        """Of the frame that begins so, with its prefix; or of the prefix, until that is whole."""
        if len(start) < 4:
            return 4
        size: int = LENGTH.unpack_from(start)[0]
        if size > self.limit:
            raise self._oversized(size)
        return 4 + size

    def _oversized(self, size: int) -> ProtocolError:
        return ProtocolError(f"a frame of {size} bytes is past the limit of {self.limit}")
