"""Server-Sent Events: a room's log, a subscription, and who comes and goes."""

import asyncio
import re
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from itertools import repeat
from typing import Any

import msgspec

from broker.doors.http.context import RequestContext
from broker.doors.http.route import API, route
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

Events = AsyncIterator[bytes]


def event(data: object, id: str | None = None, name: str | None = None) -> bytes:
    head = f"event: {name}\n" if name else f"id: {id}\n" if id else ""
    return b"%bdata: %b\n\n" % (head.encode(), msgspec.json.encode(data))


def greeting(id: str | None = None) -> bytes:
    """An EventSource that has been away sends the last id back."""
    return b"retry: 1000\n" + (f"id: {id}\n\n" if id else "\n").encode()


def poll_seconds(ctx: RequestContext) -> float:
    return min(_POLL_SECONDS, ctx.backend.limits.wait_seconds)


@route(f"GET {API}/rooms/{{room}}/events", "room.events")
async def follow(
    ctx: RequestContext, room: str, after_seq: int | None = None, epoch: str | None = None
) -> Events:
    """History and then live entries, as Server-Sent Events. It moves no read position.

    It starts after `Last-Event-ID`, else `after_seq`, else your read position. The event `end`
    says that the room closed or you left it, and `error` that the stream was refused.
    """
    after_seq, epoch = resume_point(ctx, after_seq, epoch)
    first = await ctx.call(Read(room, after_seq, limit=1, mark=False, epoch=epoch))
    if first.closed and not first.messages:
        return
    after_seq = first.read_seq if after_seq is None else after_seq
    yield greeting(f"{after_seq}:{first.epoch}")
    async with aclosing(ctx.backend.rooms.follow(ctx.caller, room, after_seq)) as entries:
        async for entry in entries:
            yield event(entry, f"{entry.seq}:{first.epoch}")
    yield event({}, name="end")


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


@route(f"GET {API}/topics/{{pattern}}/events", "topic.events")
async def listen(
    ctx: RequestContext,
    pattern: str,
    group: str | None = None,
    capacity: int | None = None,
    discard: frames.Discard = "newest",
) -> Events:
    """Live events, as Server-Sent Events. The subscription holds once the answer has begun.

    The event `dropped` gives the total that found no room. `interrupted` says that some may have
    been missed uncounted, as when a client comes back with `Last-Event-ID`.
    """
    backend, held = ctx.backend, asyncio.Event()
    stream = _Unwritten(backend.limits.event_window, backend.dispatcher.budget)
    outlet = Outlet(stream, backend.dispatcher, reports=False)
    subscribing = Subscribing(backend.dispatcher, ctx.caller, outlet, lambda _: held.set())
    subscribing.subscribe(frames.Subscribe(0, 0, pattern, group, capacity, False, discard))
    backend.readers.add(outlet, ctx.caller)
    client = ctx.request.client
    backend.readers.locate(outlet, "http", format_address(client) if client else "", ctx.end)
    try:
        await held.wait()
        if "last-event-id" in ctx.request.headers:
            outlet.interrupt(0)
        ctx.watched = True
        yield greeting("live")
        while True:
            yield _encode(await stream.take())
    finally:
        subscribing.close()
        backend.readers.remove(outlet, cut_off=True)
        stream.close()


def _encode(frame: frames.Frame) -> bytes:
    if isinstance(frame, frames.Dropped):
        return event({"dropped": frame.total}, name="dropped")
    if not isinstance(frame, frames.Events):
        return event({}, name="interrupted")
    topics = repeat(frame.topics) if isinstance(frame.topics, str) else frame.topics
    return b"".join(
        event(_Event(topic, *to_json(payload), frame.sender, frame.headers or {}, frame.source))
        for topic, payload in zip(topics, unpack_payloads(frame.payloads), strict=False)
    )


@route(WatchSessions)
async def watch(ctx: RequestContext) -> Events:
    """Who is online, and then each who comes or goes, as Server-Sent Events."""
    roll = Roll()
    yield greeting() + b"".join(map(event, roll.take(await ctx.call(WatchSessions()))))
    while True:
        page = await ctx.call(WatchSessions(roll.cursor, poll_seconds(ctx)))
        yield b"".join(map(event, roll.take(page)))
