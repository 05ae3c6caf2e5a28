"""A client that sends any frame it likes, on a real link."""

import asyncio
from collections import defaultdict

from broker.client.connection.endpoints import locator
from broker.transport.dialer import dial
from station_protocol import frames
from station_protocol.framing import FrameReader, encode
from station_protocol.urls import parse_url


class RawClient:
    def __init__(self, url, engine=None, transport="quic"):
        self._locate = locator(url, transport, engine)
        self.url = parse_url(url)
        self.frames = asyncio.Queue()
        self.lost = asyncio.Event()
        self._readers = defaultdict(FrameReader)

    async def __aenter__(self):
        async def adopt(link, _endpoint):
            link.receiver = self
            return link

        self.link = await dial((await self._locate())[1], adopt, 30)
        return self

    async def __aexit__(self, *_):
        self.link.close()

    def send(self, frame, stream=frames.CONTROL_STREAM):
        self.link.write(stream, frame if isinstance(frame, bytes) else encode(frame))

    async def next(self, kind):
        async with asyncio.timeout(20):
            while not isinstance(frame := await self.frames.get(), kind):
                pass
        return frame

    async def log_in(self, session=None):
        self.send(frames.Hello([frames.VERSION]))
        await self.next(frames.Challenge)
        self.send(frames.Login(self.url.key, session=session))
        return await self.next(frames.Welcome)

    def on_data(self, stream, data, end):
        for frame in self._readers[stream].feed(data):
            self.frames.put_nowait(frame)

    def on_lost(self, reason):
        self.lost.set()
