"""A client that sends any frame it likes, on a real QUIC link."""

import asyncio
from collections import defaultdict

from broker.transport.dialer import dial
from broker.transport.quic.engine import choose_engine
from station_protocol import frames
from station_protocol.framing import FrameReader, encode
from station_protocol.urls import parse_url


class RawClient:
    def __init__(self, url, engine=None):
        self.engine = choose_engine(engine)
        self.url = parse_url(url)
        self.frames = asyncio.Queue()
        self.lost = asyncio.Event()
        self._ready = asyncio.Event()
        self._readers = defaultdict(FrameReader)

    async def __aenter__(self):
        async def greet(link, _host):
            await self._ready.wait()
            return link

        def adopt(link, host):
            link.receiver = self
            return greet(link, host)

        self.link = await dial(self.url.addresses, self.engine, adopt, 30)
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

    async def log_in(self):
        self.send(frames.Hello([frames.VERSION]))
        await self.next(frames.Challenge)
        self.send(frames.Login(self.url.key))
        return await self.next(frames.Welcome)

    def on_ready(self):
        self._ready.set()

    def on_data(self, stream, data, end):
        for frame in self._readers[stream].feed(data):
            self.frames.put_nowait(frame)

    def on_reset(self, stream):
        pass

    def on_lost(self, reason):
        self.lost.set()
