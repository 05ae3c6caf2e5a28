"""One client that behaves as badly as it can, in one way, and redials whenever it is thrown out."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from itertools import count, product

from broker import StationError
from broker.transport.link import Link
from station_protocol import frames
from station_protocol.errors import Unreachable
from station_protocol.frames import CONTROL_STREAM, EVENT_STREAM, PUBLISH_STREAM, Frame
from station_protocol.framing import encode, pack
from station_protocol.limits import CHUNK_BYTES, KIB, MIB, RUN_EVENTS, Limits
from station_protocol.operations.messages import Read, Say
from station_protocol.operations.rooms import Join
from station_protocol.runs import join_payloads
from station_protocol.urls import parse_url
from tests.raw import RawClient

ROOM = "pages"
"""The harness fills it with long messages."""
STRANGERS = 1200

_SUBSCRIPTIONS = Limits().subscriptions
_LONG_RUN = frames.Publish("abuse.a", join_payloads([bytes(100)] * RUN_EVENTS))
_LARGEST = join_payloads([bytes(MIB)])
_HALF_A_HELLO = b"\x16\x03\x01\x40\x00" + b"\x01\x00\x3f\xfc" + bytes(16_000)
_TRANSFER_STREAM = CONTROL_STREAM + 4


class _Client(RawClient):
    """It keeps nothing that it is sent once it has logged in."""

    def __init__(self, url: str, artifact: str) -> None:
        super().__init__(url, None, "auto")
        self.artifact = artifact
        self.heedless = False
        self.received: dict[int, int] = {}
        self.ids = count(1)
        self.welcome: frames.Welcome | None = None

    def on_data(self, stream: int, data: frames.Buffer, end: bool) -> None:
        self.received[stream] = self.received.get(stream, 0) + len(data)
        if not self.heedless:
            super().on_data(stream, data, end)

    async def pour(
        self, batch: Callable[[], list[Frame | bytes]], stream: int = CONTROL_STREAM
    ) -> None:
        """Write as fast as the link takes it, for as long as the link lasts."""
        while not self.link.closed:
            if self.link.backlog() < MIB:
                self.send(b"".join(f if type(f) is bytes else encode(f) for f in batch()), stream)
            await asyncio.sleep(0.001)

    def subscribe(
        self, patterns: list[str], capacity: int | None = None, *, grouped: bool = False
    ) -> None:
        for pattern in patterns:
            number = next(self.ids)
            group = f"g{number}" if grouped else None
            self.send(frames.Subscribe(number, number, pattern, group, capacity))

    def call(self, op: Join | Read | Say) -> frames.Call:
        return frames.Call(next(self.ids), op.op, pack(op))

    def go_deaf(self) -> None:
        """Stop reading the socket, and so stop acknowledging."""
        self.link.pause(True)


async def _publishes(client: _Client) -> None:
    single = frames.Publish("abuse.a", join_payloads([b""]))
    await client.pour(lambda: [single] * 5000, PUBLISH_STREAM)


async def _says(client: _Client) -> None:
    def batch() -> list[Frame]:
        return [client.call(Say("flood", "x")) for _ in range(500)]

    await client.pour(batch)


async def _cancelled_says(client: _Client) -> None:
    def batch() -> list[Frame]:
        calls = [client.call(Say("flood", "x" * 16_000, wait_reply_seconds=w)) for w in (None, 9)]
        return [each for call in calls for each in (call, frames.Cancel(call.id))]

    await client.pour(lambda: [each for _ in range(20) for each in batch()])


async def _subscribe_churn(client: _Client) -> None:
    def batch() -> Iterator[Frame]:
        for _ in range(1000):
            number = next(client.ids)
            yield frames.Subscribe(number, number, f"*.churn{number}.>")
            yield frames.Unsubscribe(next(client.ids), number)

    await client.pour(lambda: list(batch()))


async def _mixed_runs(client: _Client) -> None:
    """Each event is on a new topic, and reaches another set of thousands of subscriptions."""
    patterns = [".".join(each) for each in product(["abuse"], *[("a", "b", "*")] * 5, ">")]
    client.subscribe((patterns + ["abuse.>"] * _SUBSCRIPTIONS)[:_SUBSCRIPTIONS])
    stems = [".".join(each) for each in product(["abuse"], *["ab"] * 5)]
    payloads = join_payloads([None] * RUN_EVENTS)

    def batch() -> list[Frame]:
        topics = [f"{stems[at % len(stems)]}.{next(client.ids)}" for at in range(RUN_EVENTS)]
        return [frames.Publish(topics, payloads)]

    await asyncio.sleep(0.5)
    await client.pour(batch, PUBLISH_STREAM)


async def _many_groups(client: _Client) -> None:
    client.subscribe(["abuse.a"] * _SUBSCRIPTIONS, grouped=True)
    await client.pour(lambda: [_LONG_RUN], PUBLISH_STREAM)


async def _no_credit(client: _Client) -> None:
    client.subscribe(["abuse.>"] * _SUBSCRIPTIONS, capacity=RUN_EVENTS - 1)
    await client.pour(lambda: [_LONG_RUN], PUBLISH_STREAM)


async def _no_acknowledgements(client: _Client) -> None:
    """The harness publishes to it. It claims to have read what it hopes has been sent."""
    client.subscribe(["bulk"] * 8, capacity=Limits().max_inbox_events)
    while client.received.get(EVENT_STREAM, 0) < MIB and not client.link.closed:
        client.send(frames.Ping())
        await asyncio.sleep(0.05)
    client.go_deaf()
    for step in range(1, 100):
        client.send(frames.Credit(step * MIB))
        await asyncio.sleep(0.05)


async def _large_pages(client: _Client) -> None:
    client.send(client.call(Join(ROOM)))
    await asyncio.sleep(0.2)
    read = Read(ROOM, after_seq=0, limit=200, mark=False)
    await client.pour(lambda: [client.call(read) for _ in range(100)])


async def _unread_pages(client: _Client) -> None:
    asyncio.get_running_loop().call_later(0.3, client.go_deaf)
    with suppress(TimeoutError):
        async with asyncio.timeout(5):
            await _large_pages(client)


async def _unread_downloads(client: _Client) -> None:
    for stream in range(_TRANSFER_STREAM, _TRANSFER_STREAM + 4 * Limits().transfers, 4):
        client.send(frames.Download(client.artifact), stream)
        client.send(frames.Credit(2**40), stream)
    client.go_deaf()
    await asyncio.sleep(5)


async def _tiny_chunks(client: _Client) -> None:
    client.send(frames.Upload(100 * MIB, "0" * 64), _TRANSFER_STREAM)
    await client.pour(lambda: [frames.Chunk(b"x")] * (CHUNK_BYTES // 8), _TRANSFER_STREAM)


async def _empty_records(client: _Client) -> None:
    records = (PUBLISH_STREAM.to_bytes(4) + bytes(4)) * 30_000
    client.link.transmit()
    while not client.link.closed:
        if client.link.backlog() < MIB:
            client.link.socket.write(records)
        await asyncio.sleep(0.001)


async def _reports(client: _Client) -> None:
    """Each frame is as long as a frame may be."""
    client.subscribe(["abuse.a"] * 100, grouped=True)
    rows = encode(frames.Inboxes([(1 + row % 100, 1, row % 2, 0) for row in range(400_000)]))
    client.send(_LONG_RUN, PUBLISH_STREAM)
    await client.pour(lambda: [rows])


async def _waits_without_end(client: _Client) -> None:
    """It asks to be waited for, ignores its own pace, and never reads."""
    client.subscribe(["abuse.a"] * 100, capacity=1)
    waiting = frames.Publish("abuse.a", join_payloads([bytes(100)]), None, True)
    await client.pour(lambda: [waiting] * 2000 + [frames.Flush(next(client.ids))], PUBLISH_STREAM)


async def _resumes(client: _Client) -> None:
    """Each time, a full window is sent again, and thousands of groups learn of the member."""
    client.subscribe(["abuse.b"] * (_SUBSCRIPTIONS - 1), grouped=True)
    client.subscribe(["abuse.a"])
    await asyncio.sleep(0.5)
    for _ in range(10):
        client.send(_LONG_RUN, PUBLISH_STREAM)
    await asyncio.sleep(0.3)
    while True:
        async with _Client(client.url.reveal(), "") as again:
            welcome = await again.log_in(session=client.welcome.session)
            assert welcome.offset is not None
            again.heedless = True
            again.send(frames.Credit(0))
            await asyncio.sleep(0.005)


async def _abandons(client: _Client) -> None:
    """It leaves the session with a large event that was sent, and so cannot be discarded."""
    topic = f"abuse.{client.welcome.session.hex()}"
    client.send(frames.Subscribe(1, 1, topic), PUBLISH_STREAM)
    client.send(frames.Publish(topic, _LARGEST), PUBLISH_STREAM)
    while client.received.get(EVENT_STREAM, 0) < KIB and not client.link.closed:  # noqa: ASYNC110
        await asyncio.sleep(0.001)


EMPTY_RECORDS = "floods empty records"
WAYS: dict[str, Callable[[_Client], Awaitable[None]]] = {
    "publishes past its window": _publishes,
    "floods sends": _says,
    "floods cancelled sends": _cancelled_says,
    "churns subscriptions": _subscribe_churn,
    "mixed runs to 10,000 subscriptions": _mixed_runs,
    "runs to 10,000 queue groups": _many_groups,
    "uploads a byte at a time": _tiny_chunks,
    "floods reads of large pages": _large_pages,
    "gives no credit": _no_credit,
    "gives credit, acknowledges nothing": _no_acknowledgements,
    "never reads large pages": _unread_pages,
    "never reads downloads": _unread_downloads,
    "floods reports of inboxes": _reports,
    "floods events that wait": _waits_without_end,
    "resumes again and again": _resumes,
    "abandons full sessions": _abandons,
    EMPTY_RECORDS: _empty_records,
}
HALF_HANDSHAKES = "never finishes a TLS handshake"
IDLE_STRANGERS = "never authenticates"
HOARDING_STRANGERS = "never authenticates, leaves gaps"


class _Player:
    def __init__(self, url: str, artifact: str) -> None:
        self._url, self._artifact = url, artifact
        self._address = parse_url(url).addresses[0]
        self._tasks: list[asyncio.Task[None]] = []
        self._connections = 0
        # With more at once, it is this process that falls behind, and not the station.
        self._dialling = asyncio.Semaphore(80)

    async def begin(self, way: str, size: float) -> None:
        if way in WAYS:
            work = [self._misbehave(WAYS[way])]
        elif way == HALF_HANDSHAKES:
            work = [self._shake_half() for _ in range(round(STRANGERS * size))]
        elif way == IDLE_STRANGERS:
            work = [self._loiter(gaps=False) for _ in range(round(STRANGERS * size))]
        else:
            work = [self._loiter(gaps=True) for _ in range(round(100 * size))]
        self._tasks = list(map(asyncio.create_task, work))

    async def connections(self) -> int:
        for task in filter(asyncio.Task.done, self._tasks):
            task.result()
        return self._connections

    async def _misbehave(self, way: Callable[[_Client], Awaitable[None]]) -> None:
        while True:
            with suppress(StationError, TimeoutError):
                async with _Client(self._url, self._artifact) as client:
                    client.welcome = await client.log_in()
                    client.heedless = True
                    self._connections += 1
                    await way(client)

    async def _shake_half(self) -> None:
        while True:
            with suppress(OSError):
                async with self._dialling:
                    reader, writer = await asyncio.open_connection(*self._address)
                with closing(writer):
                    writer.write(_HALF_A_HELLO)
                    self._connections += 1
                    await reader.read()
            await asyncio.sleep(0.1)

    async def _loiter(self, *, gaps: bool) -> None:
        while True:
            with suppress(Unreachable):
                async with AsyncExitStack() as stack:
                    stranger = RawClient(self._url, "aioquic" if gaps else None, "auto")
                    async with self._dialling:
                        await stack.enter_async_context(stranger)
                    self._connections += 1
                    if gaps:
                        leave_gap(stranger.link)
                    await stranger.lost.wait()
            await asyncio.sleep(1 if gaps else 0)


def leave_gap(link: Link) -> None:
    """Write far into a stream and never its beginning, so that the peer has to hold on to it."""
    link.write(CONTROL_STREAM, bytes(7 * MIB))
    quic = link.quic._quic  # type: ignore[attr-defined]
    quic._streams[CONTROL_STREAM].sender._pending.subtract(0, 7 * MIB - KIB)
    quic._remote_max_data = 8 * MIB


@asynccontextmanager
async def play(url: str, artifact: str) -> AsyncIterator[_Player]:
    yield _Player(url, artifact)
