"""One client of the NATS port that behaves as badly as it can, and redials when thrown out."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from random import Random
from time import monotonic
from typing import NamedTuple

from station_protocol.limits import MIB, Limits
from tests.doors.nats.clients import Wire

STRANGERS = "strangers with half a line"
FORBIDDEN = "forbidden floods, then revoked"

_HOST = ("127.0.0.2", 0)
"""Not the bystanders': a station makes room among strangers at the cost of the busiest host."""
_MOST = Limits().subscriptions
_EVENT = b"PUB abuse.a 100\r\n%b\r\n" % bytes(100)
_chance = Random(1)


class Way(NamedTuple):
    batch: Callable[[], bytes]
    """It is sent again and again."""
    opening: bytes = b""
    reads: bool = True


def _each(form: bytes, count: int) -> bytes:
    return b"".join(form.replace(b"#", b"%d" % number) for number in range(count))


def _always(batch: bytes) -> Callable[[], bytes]:
    return lambda: batch


def _nonsense() -> bytes:
    lines = _each(b"SUB a.* q #\r\nHPUB a.# r 12 13\r\nNATS/1.0\r\n\r\nx\r\nUNSUB # 2\r\n", 20)
    at = _chance.randrange(len(lines))
    return lines[:at] + _chance.randbytes(2) + lines[at + 1 :]


WAYS = {
    "publishes on 100,000 subjects": Way(_always(_each(b"PUB abuse.# 0\r\n\r\n", 100_000))),
    "echoes to 10,000 subscriptions": Way(
        _always(_EVENT * 2000), _each(b"SUB abuse.* #\r\n", _MOST)
    ),
    "echoes of 1 MiB, never read": Way(
        _always(b"PUB abuse.a %d\r\n%b\r\n" % (MIB, bytes(MIB))),
        _each(b"SUB abuse.* #\r\n", 100),
        reads=False,
    ),
    "pings and errors, never read": Way(_always(b"PING\r\nSUB . 1\r\n" * 5000), reads=False),
    "requests that nobody answers": Way(
        _always(_each(b"PUB abuse.a _INBOX.r.# 0\r\n\r\n", 5000)),
        _each(b"SUB abuse.a #\r\nSUB _INBOX.r.* r#\r\n", _MOST // 2),
    ),
    "subscribes and unsubscribes": Way(_always(_each(b"SUB *.#.> q# #\r\nUNSUB #\r\n", 1000))),
    "damaged lines": Way(_nonsense),
    FORBIDDEN: Way(
        _always(_each(b"PUB guarded 0\r\n\r\nPUB guarded r 0\r\n\r\nSUB guarded #\r\n", 1000))
    ),
}


class _Player:
    def __init__(self, url: str) -> None:
        self._url = url
        self._tasks: list[asyncio.Task[None]] = []
        self._connections = 0

    async def begin(self, way: str, strangers: int) -> None:
        ways = [None] * strangers if way == STRANGERS else [WAYS[way]]
        self._tasks = [asyncio.create_task(self._redial(each)) for each in ways]

    async def connections(self) -> int:
        for task in filter(asyncio.Task.done, self._tasks):
            task.result()
        return self._connections

    async def is_thrown_out(self) -> bool:
        """Whether it soon has to redial again and again."""
        goal, end = self._connections + 3, monotonic() + 20
        while self._connections < goal and monotonic() < end:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return self._connections >= goal

    async def _redial(self, way: Way | None) -> None:
        while True:
            # A stranger may be thrown out before it is greeted, which leaves no JSON to read.
            with suppress(OSError, ValueError), closing(await Wire.open(self._url, _HOST)) as wire:
                self._connections += 1
                await (_pour(wire, way) if way else wire.last_words(b"CONNECT " + bytes(4000)))
            await asyncio.sleep(0.001 if way else 0.2)


async def _pour(wire: Wire, way: Way) -> None:
    async def read() -> None:
        with suppress(OSError):
            while await wire.reader.read(MIB):
                pass
        wire.close()

    wire.writer.write(wire.connect() + way.opening)
    reading = asyncio.create_task(read() if way.reads else asyncio.sleep(0))
    try:
        while not wire.writer.is_closing():
            wire.writer.write(way.batch())
            await wire.writer.drain()
            await asyncio.sleep(0.001)
    finally:
        reading.cancel()


@asynccontextmanager
async def play(url: str) -> AsyncIterator[_Player]:
    yield _Player(url)
