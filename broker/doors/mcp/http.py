"""MCP's streamable HTTP, for callers that the web server has authenticated.

Nothing is kept between requests, so any station of a mesh can answer any of them.
"""

import asyncio
import contextvars
import json
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from hashlib import sha256
from secrets import token_hex
from typing import cast, get_args

from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import MutableHeaders, QueryParams
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Message, Scope, Send

from broker.doors.mcp.call import (
    BODY_BYTES,
    Gateway,
    Results,
    check_inline,
    failure,
    user_key_refusal,
)
from broker.doors.mcp.server import Context, build, peek, surrogate_refusal
from broker.doors.serving import Interruptible
from broker.server.backend import Backend
from broker.server.core.caller import Caller
from broker.server.store.base import Store
from station_protocol.errors import Closed, InvalidRequest, StationError, TooMany, Unavailable
from station_protocol.operations.base import Operation, R

_CHANNEL = "mcp"
_REMEMBERED = 4096

_GATEWAY = "station.gateway"
_GOODBYE_SECONDS = 1.0
_SSE = "sse_starlette"
_STOPPING = "the station is stopping; call again in a moment"

_Requests = dict["BackendGateway", asyncio.Task[None]]


class BackendGateway(Interruptible):
    """The gateway inside a station, of which each HTTP request has its own."""

    def __init__(self, backend: Backend, caller: Caller) -> None:
        self.name = caller.author.name
        self.limits = backend.limits
        self._backend = backend
        self._caller = replace(caller, automated=True)

    @asynccontextmanager
    async def attend(self) -> AsyncIterator[None]:
        async with self.interruptible():
            with closing(self._backend.dispatcher.online.enter(self._caller)):
                yield

    async def call(self, op: Operation[R]) -> R:
        return await self._backend.call(self._caller, op)

    async def put(self, content: bytes) -> str:
        async def chunks() -> AsyncIterator[bytes]:
            yield content

        # With its id known, content that is stored already takes no quota.
        known = sha256(content).hexdigest()
        artifacts = self._backend.artifacts
        return await artifacts.put(self._caller, chunks(), size=len(content), sha256=known)

    async def get(self, artifact: str) -> bytes:
        size, chunks = await self._backend.artifacts.open(self._caller, artifact)
        check_inline(size)
        return b"".join([chunk async for chunk in chunks])


class Cancellations:
    """Before MCP's revisions of 2026, a client leaves a call's response open and cancels it in a
    request of its own, which may overtake the call, or reach another station of a mesh.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._open: dict[str, list[BackendGateway]] = {}
        self._early: dict[str, None] = {}
        store.listen(_CHANNEL, self._heard)

    @contextmanager
    def cancellable(
        self, caller: Caller, session: str, request: object, gateway: BackendGateway
    ) -> Iterator[None]:
        call = _call(caller, session, request)
        gateways = self._open.setdefault(call, [])
        gateways.append(gateway)
        # Only within a session is a request's id never used again.
        if session and call in self._early:
            self._end(call)
        try:
            yield
        finally:
            gateways.remove(gateway)
            if not gateways:
                del self._open[call]

    async def cancel(self, caller: Caller, session: str, request: object) -> None:
        """Cancelling this may keep the other stations from hearing of it."""
        call = _call(caller, session, request)
        elsewhere = self._store.shared and call not in self._open
        self._end(call)
        if elsewhere and caller.grants.rooms:
            with suppress(StationError):
                await self._store.write(_CHANNEL, lambda tx: tx.announce(_CHANNEL, call))

    def _heard(self, call: str | None, _local: object) -> None:
        if call is not None:
            self._end(call)

    def _end(self, call: str) -> None:
        for gateway in self._open.get(call, ()):
            gateway.end(Closed("the call was cancelled"))
        self._early[call] = None
        if len(self._early) > _REMEMBERED:
            del self._early[next(iter(self._early))]


def _call(caller: Caller, session: str, request: object) -> str:
    """Names the participant too, so that nobody can cancel another's call."""
    plain = request if isinstance(request, int | str) else None
    return sha256(json.dumps([caller.author.id, session, plain]).encode()).hexdigest()


class McpDoor:
    """Make it inside the event loop, and `close` it before the backend's services."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._sdk = StreamableHTTPSessionManager(
            build(_gateway_of, _results_of), stateless=True, max_request_body_size=BODY_BYTES
        )
        self._cancellations = Cancellations(backend.store)
        self._open: _Requests = {}
        self._closed = False
        self._ready = asyncio.Event()
        # The SDK's task group must outlive the request that happened to come first.
        self._runner = asyncio.create_task(self._run(), context=contextvars.Context())

    async def handle(self, caller: Caller, request: Request, body: bytes, send: Send) -> None:
        """Answer one request. Cancelling frees its wait, and tells a client that still listens."""
        scope, receive = request.scope, request.receive
        if refusal := self._refusal(caller, scope):
            await JSONResponse(failure(refusal), refusal.http_status)(scope, receive, send)
            return
        gateway = BackendGateway(self._backend, caller)
        with self._backend.registry.admitted(caller, gateway.end):
            answering = asyncio.create_task(self._serve(caller, gateway, request, body, send))
            self._open[gateway] = answering
            try:
                await asyncio.wait([answering])
            finally:
                try:
                    await _dismiss({gateway: answering})
                finally:
                    del self._open[gateway]
        if not answering.cancelled():
            with suppress(ClientDisconnect):
                answering.result()

    async def close(self) -> None:
        """End the calls under way with `Unavailable`. Cancelling cuts their answers short."""
        self._closed = True
        try:
            await _dismiss(self._open)
        finally:
            ours = [self._runner, *_idle_pollers()]
            for task in ours:
                task.cancel()
            await asyncio.wait(ours)

    def _refusal(self, caller: Caller, scope: Scope) -> StationError | None:
        if (results := _asked_results(scope)) not in get_args(Results):
            return InvalidRequest(f"results must be full or brief, not {results!r:.80}")
        if caller.author.kind == "human":
            return user_key_refusal()
        if self._closed:
            return Unavailable(_STOPPING)
        if len(self._open) >= (limit := self._backend.limits.connections):
            return TooMany(f"the limit is {limit} MCP calls at once; call again in a moment")
        return None

    async def _run(self) -> None:
        async with self._sdk.run():
            self._ready.set()
            await asyncio.Future()

    async def _serve(
        self, caller: Caller, gateway: BackendGateway, request: Request, body: bytes, send: Send
    ) -> None:
        await self._ready.wait()
        scope, receive = {**request.scope, _GATEWAY: gateway}, request.receive
        message, session = peek(body), request.headers.get(MCP_SESSION_ID_HEADER, "")
        if refusal := surrogate_refusal(message):
            await JSONResponse(refusal.model_dump(exclude_none=True))(scope, receive, send)
            return
        match message:
            case {"method": "initialize"}:
                send = partial(_send_with_session, send)
            case {"method": "notifications/cancelled", "params": {"requestId": cancelled}}:
                await self._cancellations.cancel(caller, session, cancelled)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        with self._cancellations.cancellable(caller, session, message.get("id"), gateway):
            await self._sdk.handle_request(scope, receive_again, send)


async def _dismiss(requests: _Requests) -> None:
    """Let each call answer that it was ended, which says more than a broken stream."""
    for gateway in requests:
        gateway.end(Unavailable(_STOPPING))
    if tasks := [task for task in requests.values() if not task.done()]:
        try:
            await asyncio.wait(tasks, timeout=_GOODBYE_SECONDS)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


def _idle_pollers() -> list[asyncio.Task[object]]:
    """The SDK's event streams are sse-starlette's, which leaves a polling task on the loop and has
    no call to stop it. It starts another at need, so this one can go unless a stream is still open.

    Nothing else here knows that library, which is held below its next major version.
    """
    tasks = asyncio.all_tasks()
    if any(task.get_name().startswith(_SSE) for task in tasks):
        return []
    stacks = {task: task.get_stack(limit=1) for task in tasks}
    return [
        task
        for task, frames in stacks.items()
        if frames and frames[0].f_globals.get("__package__") == _SSE
    ]


async def _send_with_session(send: Send, message: Message) -> None:
    """The id is never stored. It only tells apart the calls of two clients that share a name."""
    if message["type"] == "http.response.start":
        MutableHeaders(scope=message)[MCP_SESSION_ID_HEADER] = token_hex(16)
    await send(message)


def _gateway_of(ctx: Context) -> Gateway:
    assert ctx.request is not None
    gateway: Gateway = ctx.request.scope[_GATEWAY]
    return gateway


def _results_of(ctx: Context) -> Results:
    assert ctx.request is not None
    return cast(Results, _asked_results(ctx.request.scope))


def _asked_results(scope: Scope) -> str:
    return QueryParams(scope["query_string"]).get("results", "brief")
