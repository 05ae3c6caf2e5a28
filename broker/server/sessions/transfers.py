"""The streams of one link that each carry an artifact, or a call in bulk."""

import asyncio
from collections.abc import Awaitable, Callable

import msgspec

from broker.server.core.caller import Caller
from broker.server.rooms.artifacts.artifacts import Artifacts
from broker.server.sessions.calls import failure_of
from broker.transport.link import Link
from broker.transport.transfer import Transfer, deflate
from station_protocol.errors import ProtocolError, TooMany
from station_protocol.frames import Buffer, Bulk, Download, Result, Upload
from station_protocol.framing import pack


class Transfers:
    def __init__(
        self,
        link: Link,
        artifacts: Artifacts,
        caller: Caller,
        limit: int,
        call: Callable[[str, msgspec.Raw], Awaitable[object]],
    ) -> None:
        self._call = call
        self._link = link
        self._artifacts = artifacts
        self._caller = caller
        self._limit = limit
        self._streams: dict[int, Transfer] = {}
        self.running: set[asyncio.Task[None]] = set()

    def feed(self, stream: int, data: Buffer, end: bool) -> None:
        transfer = self._streams.get(stream)
        if transfer is None:
            # A client may start the next transfer before we see the end of its last.
            if stream % 4 or max(len(self._streams), len(self.running)) >= 4 * self._limit:
                raise ProtocolError(f"stream {stream} is not one that a client may open now")
            transfer = self._streams[stream] = Transfer(self._link, stream)
            task = asyncio.create_task(self._serve(transfer, len(self.running) < self._limit))
            task.add_done_callback(self.running.discard)
            self.running.add(task)
        if end:
            del self._streams[stream]
        transfer.feed(data, end)

    def cancel_all(self) -> None:
        for task in self.running:
            task.cancel()

    async def _serve(self, transfer: Transfer, allowed: bool) -> None:
        try:
            if not allowed:
                raise TooMany(f"the limit is {self._limit} transfers at once on one connection")
            match await transfer.receive():
                case Upload(size, sha256):
                    chunks = transfer.receive_bytes(size)
                    stored = await self._artifacts.put(
                        self._caller, chunks, size=size, sha256=sha256
                    )
                    transfer.send(Result(0, pack(stored)))
                case Download(artifact):
                    size, chunks = await self._artifacts.open(self._caller, artifact)
                    transfer.send(Result(0, pack(size)))
                    async for chunk in chunks:
                        await transfer.send_bytes(chunk)
                case Bulk(op, size):
                    self._caller.grants.check_leaf()
                    result = await self._call(op, await transfer.receive_deflated(size))
                    data = await deflate(pack(result))
                    transfer.send(Result(0, pack(len(data))))
                    await transfer.send_bytes(data)
                case _:
                    raise ProtocolError("a transfer begins with UPLOAD, DOWNLOAD or BULK")
        except Exception as error:
            transfer.send(failure_of(0, error))
        finally:
            transfer.finish()
