"""Server-Sent Events: a room's log, a subscription, and who comes and goes."""

import asyncio
import re
from collections import deque
from collections.abc import Callable
from contextlib import aclosing
from itertools import repeat
from typing import Any, NoReturn

import msgspec

from broker.doors.http.context import EVENT_STREAM, RequestContext
from broker.doors.http.route import API, Handle, Route, plain, translated
from broker.server.routing.memory import Budget
from broker.server.routing.outlet import Outlet
from broker.server.sessions.subscribing import Subscribing
from station_protocol import frames
from station_protocol.errors import InvalidRequest
from station_protocol.json_payloads import Encoding, to_json
from station_protocol.limits import KIB
from station_protocol.operations.messages import Read
from station_protocol.operations.presence import Roll, WatchSessions
from station_protocol.participants import Origin
from station_protocol.runs import OVERHEAD_BYTES, unpack_payloads
from station_protocol.urls import format_address

_EVENT_ID = re.compile(r"([0-9]{1,19})(?::(\S+))?")
_NARROW_BYTES = 64 * KIB
_POLL_SECONDS = 60


class Follow(msgspec.Struct):
    room: str
    after_seq: int | None = None
    epoch: str | None = None


async def follow(ctx: RequestContext, start: Follow) -> None:
    """History and then live entries, as Server-Sent Events. It moves no read position.

    It starts after `Last-Event-ID`, else `after_seq`, else your read position. The event `end`
    says that the room closed or you left it, and `error` that the stream was refused.
    """
    after_seq, epoch = resume_point(ctx, start.after_seq, start.epoch)
    # Reading first lets a refusal have its own status.
    first = await ctx.call(Read(start.room, after_seq, limit=1, mark=False, epoch=epoch))
    if first.closed and not first.messages:
        await ctx.reply(None)  # A 204 is what stops an EventSource from coming back.
        return
    after_seq = first.read_seq if after_seq is None else after_seq
    stamp = first.epoch.encode()

    async def relay() -> None:
        async with aclosing(ctx.backend.rooms.follow(ctx.caller, start.room, after_seq)) as entries:
            async for entry in entries:
                data = msgspec.json.encode(entry)
                await ctx.write(b"id: %d:%b\ndata: %b\n\n" % (entry.seq, stamp, data))

    await ctx.begin(EVENT_STREAM)
    await ctx.write(b"retry: 1000\nid: %d:%b\n\n" % (after_seq, stamp))
    await ctx.kept_alive(relay())
    await ctx.write(b"event: end\ndata: {}\n\n", last=True)


def event_stream(path: str, handle: Handle, arguments: type[msgspec.Struct], name: str) -> Route:
    options = {"result": str, "media_type": EVENT_STREAM, "headers": ("Last-Event-ID",)}
    return plain("GET", API + path, handle, arguments, name=name, **options)


def resume_point(
    ctx: RequestContext, after_seq: int | None, epoch: str | None
) -> tuple[int | None, str | None]:
    last = ctx.request.headers.get("last-event-id")
    if not last:
        return after_seq, epoch
    found = _EVENT_ID.fullmatch(last)
    if found is None:
        raise InvalidRequest(f"Last-Event-ID must be an event's id or a seq, not {last!r:.80}")
    return int(found[1]), found[2] or epoch


class Listen(msgspec.Struct):
    pattern: str
    group: str | None = None
    capacity: int | None = None
    discard: frames.Discard = "newest"


class _Event(msgspec.Struct, omit_defaults=True):
    topic: str
    payload: Any
    encoding: Encoding
    sender: str
    headers: dict[str, str]
    origin: Origin | None = None


class _Unwritten:
    """An outlet's stream: the frames that the response has yet to take."""

    def __init__(self, window: int, budget: Budget) -> None:
        self.congested = False
        self.on_open: Callable[[], None] = lambda: None
        self._frames: deque[tuple[frames.Frame, int]] = deque()
        self._filled = asyncio.Event()
        self._window, self._budget, self._bytes = window, budget, 0

    def send(self, frame: frames.Frame) -> None:
        size = OVERHEAD_BYTES + (len(frame.payloads) if type(frame) is frames.Events else 0)
        self._frames.append((frame, size))
        self._filled.set()
        self._account(size)

    async def take(self) -> frames.Frame:
        await asyncio.sleep(0)  # Others get a turn between runs.
        while not self._frames:
            self._filled.clear()
            await self._filled.wait()
        frame, size = self._frames.popleft()
        was_congested = self.congested
        self._account(-size)
        if was_congested and not self.congested:
            self.on_open()
        return frame

    def close(self) -> None:
        self._frames.clear()
        self._account(-self._bytes)

    def _account(self, size: int) -> None:
        budget = self._budget
        self._bytes += size
        budget.in_windows += size
        is_short = budget.in_windows > budget.windows_limit
        self.congested = self._bytes >= (_NARROW_BYTES if is_short else self._window)


async def listen(ctx: RequestContext, start: Listen) -> None:
    """Live events, as Server-Sent Events. The subscription holds once the answer has begun.

    The event `dropped` gives the total that found no room. `interrupted` says that some may have
    been missed uncounted, as when a client comes back with `Last-Event-ID`.
    """
    backend, held = ctx.backend, asyncio.Event()
    stream = _Unwritten(backend.limits.event_window, backend.dispatcher.budget)
    outlet = Outlet(stream, backend.dispatcher, reports=False)
    subscribing = Subscribing(backend.dispatcher, ctx.caller, outlet, lambda _: held.set())

    async def relay() -> NoReturn:
        while True:
            await ctx.write(_encode(await stream.take()))

    subscribing.subscribe(
        frames.Subscribe(0, 0, start.pattern, start.group, start.capacity, False, start.discard)
    )
    backend.readers.add(outlet, ctx.caller)
    client = ctx.request.client
    backend.readers.locate(outlet, "http", format_address(client) if client else "", ctx.end)
    try:
        await held.wait()
        if "last-event-id" in ctx.request.headers:
            outlet.interrupt(0)
        await ctx.begin(EVENT_STREAM)
        # An EventSource sends the id back, which is how we know that it has been away.
        await ctx.write(b"retry: 1000\nid: live\n\n")
        await ctx.kept_alive(relay(), watched=True)
    finally:
        subscribing.close()
        backend.readers.remove(outlet, cut_off=True)
        stream.close()


def _encode(frame: frames.Frame) -> bytes:
    if isinstance(frame, frames.Dropped):
        return b'event: dropped\ndata: {"dropped":%d}\n\n' % frame.total
    if not isinstance(frame, frames.Events):
        return b"event: interrupted\ndata: {}\n\n"
    topics = repeat(frame.topics) if isinstance(frame.topics, str) else frame.topics
    return b"".join(
        _data(_Event(topic, *to_json(payload), frame.sender, frame.headers or {}, frame.source))
        for topic, payload in zip(topics, unpack_payloads(frame.payloads), strict=False)
    )


async def watch(ctx: RequestContext, _: object) -> None:
    """Who is online, and then each who comes or goes, as Server-Sent Events."""
    roll, wait = Roll(), min(_POLL_SECONDS, ctx.backend.limits.wait_seconds)
    page = await ctx.call(WatchSessions())  # Reading first lets a refusal have its own status.

    async def relay() -> NoReturn:
        while True:
            changes = roll.take(await ctx.call(WatchSessions(roll.cursor, wait)))
            await ctx.write(b"".join(map(_data, changes)))

    await ctx.begin(EVENT_STREAM)
    await ctx.write(b"retry: 1000\n\n" + b"".join(map(_data, roll.take(page))))
    await ctx.kept_alive(relay())


def _data(value: object) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(value)


ROUTES = [
    event_stream("/rooms/{room}/events", follow, Follow, "room.events"),
    event_stream("/topics/{pattern}/events", listen, Listen, "topic.events"),
    translated(WatchSessions, watch, result=str, media_type=EVENT_STREAM),
]
