"""One artifact, or one call in bulk, on its own stream. Both ends use this, both ways."""

import asyncio
import zlib
from collections import deque
from collections.abc import AsyncIterator

import msgspec

from broker.transport.link import Link, LinkLost
from station_protocol.errors import ProtocolError, StationError, TooLarge
from station_protocol.frames import Buffer, Chunk, Credit, Failure, Frame
from station_protocol.framing import FrameReader, encode
from station_protocol.limits import CHUNK_BYTES, LARGEST_FRAME, TRANSFER_WINDOW

STALL_SECONDS = 300
"""Long, because the station stores a whole upload before it answers."""

_FRAME_BYTES = CHUNK_BYTES + 64
_SAMPLE_BYTES = 16_384


async def deflate(value: msgspec.Raw) -> bytes:
    """What does not shrink, as its middle shows, is only wrapped, which is far faster."""
    data = memoryview(value)
    sample = data[len(data) // 2 :][:_SAMPLE_BYTES]
    shrinks = len(sample) < _SAMPLE_BYTES or len(zlib.compress(sample, 1)) < 0.9 * len(sample)
    return await asyncio.to_thread(zlib.compress, data, int(shrinks))


class Transfer:
    """The receiver's credit keeps at most a window in memory, and out of other messages' way."""

    def __init__(self, link: Link, stream: int) -> None:
        self._link = link
        self._stream = stream
        self._reader = FrameReader(_FRAME_BYTES)
        self._frames: deque[tuple[Frame, int]] = deque()
        self._changed = asyncio.Event()
        self._sent = self._credit = self._granted = 0
        self._ended: StationError | None = None
        self._finished = False

    def feed(self, data: Buffer, end: bool) -> None:
        if not self._finished:
            for frame in self._reader.feed(data):
                if isinstance(frame, Credit):
                    if frame.offset > self._sent:
                        raise ProtocolError("credit was given for bytes that were never sent")
                    self._credit = frame.offset
                elif self._reader.offset - self._granted > TRANSFER_WINDOW + 2 * _FRAME_BYTES:
                    raise ProtocolError("a transfer ran past its window")
                else:
                    self._frames.append((frame, self._reader.offset))
        if end:
            self.abort(ProtocolError("the transfer ended early"))
        self._changed.set()

    def abort(self, error: StationError) -> None:
        self._ended = self._ended or error
        self._changed.set()

    def send(self, frame: Frame) -> None:
        if not self._finished:
            data = encode(frame)
            self._sent += len(data)
            self._link.write(self._stream, data)

    async def send_bytes(self, data: bytes) -> None:
        for start in range(0, len(data), CHUNK_BYTES):
            while self._sent - self._credit >= TRANSFER_WINDOW:
                if self._frames:
                    await self.receive()
                await self._wait()
            self.send(Chunk(data[start : start + CHUNK_BYTES]))

    async def receive(self) -> Frame:
        """The next frame. A `Failure` is raised."""
        while not self._frames:
            await self._wait()
        frame, offset = self._frames.popleft()
        if isinstance(frame, Failure):
            raise frame.error()
        if offset - self._granted >= TRANSFER_WINDOW // 4:
            self._granted = offset
            self.send(Credit(offset))
        return frame

    async def receive_bytes(self, size: int) -> AsyncIterator[bytes]:
        while size:
            frame = await self.receive()
            if not isinstance(frame, Chunk) or not 0 < len(frame.data) <= size:
                raise ProtocolError("the transfer does not hold the bytes that it announced")
            size -= len(frame.data)
            yield frame.data

    async def receive_deflated(self, size: int) -> msgspec.Raw:
        """The msgpack that `deflate` made these bytes of."""
        if size > LARGEST_FRAME:
            raise TooLarge(f"a call in bulk has at most {LARGEST_FRAME} bytes")
        data, reader = b"".join([c async for c in self.receive_bytes(size)]), zlib.decompressobj()
        try:
            value = await asyncio.to_thread(reader.decompress, data, LARGEST_FRAME)
        except zlib.error as error:
            raise ProtocolError(f"a call in bulk must be deflated: {error}") from None
        if not reader.eof:
            raise TooLarge(f"a call in bulk is cut short, or inflates past {LARGEST_FRAME} bytes")
        return msgspec.Raw(value)

    def finish(self) -> None:
        """End our side. Before all is sent, that tells the peer to give up."""
        if not self._finished:
            self._finished = True
            self._frames.clear()
            self._link.write(self._stream, b"", end=True)

    async def _wait(self) -> None:
        if self._ended is not None:
            raise self._ended
        self._changed.clear()
        try:
            async with asyncio.timeout(STALL_SECONDS):
                await self._changed.wait()
        except TimeoutError:
            raise LinkLost(f"the transfer stood still for {STALL_SECONDS} s") from None
