"""One request, from its caller's admission to the last byte of its answer or its refusal."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, aclosing, closing, contextmanager
from typing import TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Send

from broker.doors.http.connection import Connection
from broker.doors.http.site import Site
from broker.doors.serving import Interruptible
from broker.server.backend import Backend
from broker.server.core.caller import Caller
from station_protocol.errors import StationError, Unreachable
from station_protocol.hints import reworded
from station_protocol.operations.base import Operation, R

log = logging.getLogger(__name__)

_HEADERS = {
    401: {"www-authenticate": 'Bearer realm="station"'},
    429: {"retry-after": "1"},
    503: {"retry-after": "1"},
}
ROUTE_OF: dict[str, str] = {}
"""How to call each operation, for the cure of a refusal. A route enters itself as it is made."""
T = TypeVar("T")

JSON = "application/json"
EVENT_STREAM = "text/event-stream"


def as_station_error(error: Exception) -> StationError:
    if isinstance(error, StationError):
        return error
    log.error("a request failed", exc_info=error)
    return StationError("the station failed to answer; its log says why")


def error_json(error: StationError) -> bytes:
    message = reworded(error, ROUTE_OF, {}).message.encode(errors="backslashreplace").decode()
    return msgspec.json.encode({"error": {"code": error.code, "message": message, **error.details}})


def refusal(error: StationError) -> Response:
    status = error.http_status
    return Response(error_json(error) + b"\n", status, _HEADERS.get(status), "application/json")


class KeepAlives:
    """It runs only while something is being kept alive."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._senders: set[Callable[[], None]] = set()
        self._timer: asyncio.TimerHandle | None = None

    @contextmanager
    def sending(self, send: Callable[[], None]) -> Iterator[None]:
        if not self._senders:
            self._arm()
        self._senders.add(send)
        try:
            yield
        finally:
            self._senders.remove(send)
            if not self._senders and self._timer is not None:
                self._timer.cancel()

    def _arm(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self.seconds, self._tick)

    def _tick(self) -> None:
        self._arm()
        for send in self._senders:
            send()


class Door:
    """What the requests to one listener share."""

    def __init__(self, backend: Backend, site: Site) -> None:
        self.backend, self.site = backend, site
        self.requests: set[RequestContext] = set()
        self.keep_alives = KeepAlives(backend.limits.silence_seconds)


class RequestContext(Interruptible):
    """Cancelling any call here leaves the answer unfinished; `refuse` then cuts it off."""

    caller: Caller
    """Set for all but the open routes."""

    def __init__(self, request: Request, send: Send, door: Door) -> None:
        self.request = request
        self.backend, self.site, self.all_open = door.backend, door.site, door.requests
        self.session: str | None = None
        self.watched = False
        """Whether those who watch presence see its caller."""
        self._send = send
        self._keep_alives = door.keep_alives
        self._connection = Connection.of(request.scope)
        self._media_type: str | None = None
        self._begun = self._finished = False

    @contextmanager
    def under_way(self) -> Iterator[None]:
        """Within this it counts as open, and the client's leaving ends it."""
        if self._connection.lost:
            raise _gone()
        self._connection.on_lost = on_lost = lambda: self.end(_gone())
        self.all_open.add(self)
        try:
            yield
        finally:
            self.all_open.remove(self)
            if self._connection.on_lost is on_lost:
                self._connection.on_lost = None

    def end(self, reason: StationError) -> None:
        if not self._finished:
            super().end(reason)

    async def call(self, op: Operation[R]) -> R:
        if self.ended is not None:  # The cancellation itself lands a turn later.
            raise self.ended
        return await self.backend.call(self.caller, op)

    def present(self) -> AbstractContextManager[object]:
        """Within this, the caller is online."""
        return closing(self.backend.dispatcher.online.enter(self.caller, watched=self.watched))

    async def kept_alive(self, work: Awaitable[T]) -> T:
        """Await it, and meanwhile send the blanks that keep clients and proxies from giving up."""
        task = asyncio.ensure_future(work)
        try:
            with self.present():
                # Until the first blank is due, a refusal can still have its own status.
                if not self._begun:
                    if (await asyncio.wait([task], timeout=self._keep_alives.seconds))[0]:
                        return task.result()
                    await self.begin(JSON)
                blank = b":\n\n" if self._media_type == EVENT_STREAM else b"\n"
                with self._keep_alives.sending(self._connection.repeater(blank)):
                    await asyncio.wait([task])
            return task.result()
        finally:
            if task.cancel():
                await asyncio.wait([task])
            if not task.cancelled():
                task.exception()  # It may have failed in the very turn in which we were cancelled.

    async def stream(self, events: AsyncGenerator[bytes, None]) -> None:
        """Until the first of the events, a refusal can still have its own status."""

        async def relay() -> None:
            async for each in events:
                await self.write(each)

        async with aclosing(events):
            if (first := await anext(events, None)) is None:
                await self.reply(None)  # A 204 is what stops an EventSource from coming back.
                return
            await self.begin(EVENT_STREAM)
            await self.write(first)
            await self.kept_alive(relay())
        await self.write(b"", last=True)

    async def reply(self, value: object, status: int = 200) -> None:
        """Unless it has been answered already."""
        if self._finished:
            return
        body = msgspec.json.encode(value) + b"\n"
        if self._begun:
            await self.write(body, last=True)
        elif value is None:
            await self.respond(Response(status_code=204))
        else:
            await self.respond(Response(body, status, media_type=JSON))

    async def respond(self, app: Callable[..., Awaitable[None]]) -> None:
        await app(self.request.scope, self.request.receive, self.send)

    async def begin(self, media_type: str, headers: Mapping[str, str] | None = None) -> None:
        self._media_type = media_type
        fields = {"content-type": media_type, "x-accel-buffering": "no", **(headers or {})}
        raw = [(name.encode(), value.encode()) for name, value in fields.items()]
        await self.send({"type": "http.response.start", "status": 200, "headers": raw})

    async def write(self, data: bytes, *, last: bool = False) -> None:
        await self.send({"type": "http.response.body", "body": data, "more_body": not last})

    async def send(self, message: Message) -> None:
        await self._send(message)
        self._begun = True
        self._finished = message["type"] == "http.response.body" and not message.get("more_body")

    async def refuse(self, error: StationError) -> None:
        """Once a 200 has gone out, only a broken answer keeps a client from taking it as good."""
        if self._finished or self._connection.lost:
            return
        if self._connection.congested:
            self._connection.cut()
        elif not self._begun:
            await self.respond(refusal(error))
        elif self._media_type == EVENT_STREAM:
            await self.write(b"event: error\ndata: %b\n\n" % error_json(error), last=True)
        else:
            if self._media_type == JSON:
                await self.write(error_json(error) + b"\n")
            self._connection.cut()


def _gone() -> StationError:
    return Unreachable("the client has gone")
