"""The listener, and the ASGI application through which every request passes to its route."""

import asyncio
from contextlib import AsyncExitStack
from email.utils import formatdate
from importlib import import_module
from typing import TYPE_CHECKING
from urllib.parse import unquote

from starlette import routing
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from broker.doors.http import bodies, openapi
from broker.doors.http.connection import Connection, Connections
from broker.doors.http.context import Door, RequestContext, as_station_error, refusal
from broker.doors.http.route import API, Route
from broker.doors.http.routes import api
from broker.doors.http.routes.monitoring import Metrics
from broker.doors.http.site import Site, by_key, session_of
from broker.doors.mcp.call import BODY_BYTES
from broker.doors.serving import cannot_listen
from broker.server.backend import Backend
from broker.transport.certificates import Certificate, server_context
from station_protocol.errors import InvalidRequest, NotFound, TooMany, Unavailable
from station_protocol.urls import Address

if TYPE_CHECKING:
    from broker.doors.mcp.http import McpDoor

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_ON_EVERY_ANSWER = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]
_MCP = ("POST", "GET", "DELETE")
_STOPPING = "the station is stopping; try again when it is back"

_BACKLOG = 2048


class App(Door):
    def __init__(self, backend: Backend, site: Site) -> None:
        super().__init__(backend, site)
        self._dismissed = False
        self._mcp: McpDoor | None = None
        self._document: openapi.Schema | None = None
        expose = Metrics(backend).expose
        self.routes = [
            *api.ROUTES,
            Route("GET /metrics", expose, "metrics", media_type="text/plain", result=str),
            *(Route(f"GET {at}/openapi.json", self._describe, admits="anyone") for at in (API, "")),
            *(Route(f"{verb} /mcp", self._to_mcp, admits="key", raw=True) for verb in _MCP),
        ]
        by_path: dict[str, dict[str, Route]] = {}
        for route in self.routes:
            by_path.setdefault(route.path, {})[route.method] = route
        self._router = routing.Router(
            [routing.Route(path, _Resource(self, methods)) for path, methods in by_path.items()],
            redirect_slashes=False,
            default=_no_route,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = Connection.of(scope)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                date = (b"date", formatdate(usegmt=True).encode())
                message["headers"] = [*message.get("headers", ()), date, *_ON_EVERY_ANSWER]
                if connection.surplus:
                    message["headers"].append((b"connection", b"close"))
            await send(message)

        try:
            if connection.surplus:
                raise TooMany(f"the limit is {connection.most} HTTP connections; close some")
            self.site.check(Headers(scope=scope))
            # Still encoded, so that a slash within a topic or a name does not end it.
            encoded = {**scope, "path": scope["raw_path"].decode("latin-1")}
            await self._router(encoded, receive, send_guarded)
        except Exception as error:
            await refusal(as_station_error(error))(scope, receive, send_guarded)

    async def serve(self, route: Route, request: Request, send: Send) -> None:
        """Cancelling frees whatever the request waits for."""
        ctx = RequestContext(request, send, self)
        try:
            if self._dismissed:
                raise Unavailable(_STOPPING)
            async with ctx.interruptible(), AsyncExitStack() as stack:
                stack.enter_context(ctx.under_way())
                if route.admits != "anyone":
                    await self._admit(route, ctx)
                    stack.enter_context(self.backend.registry.admitted(ctx.caller, ctx.end))
                await route.answer(ctx)
        except Exception as error:
            await ctx.refuse(as_station_error(error))

    def dismiss(self) -> None:
        """End every request, and refuse any that follow."""
        self._dismissed = True
        for ctx in self.requests:
            ctx.end(Unavailable(_STOPPING))

    async def close(self) -> None:
        """Cancelling may leave MCP's calls to unwind by themselves."""
        self.backend.store.on_commit = None
        if self._mcp is not None:
            await self._mcp.close()

    async def _admit(self, route: Route, ctx: RequestContext) -> None:
        if route.admits == "key or session":
            ctx.session = session_of(ctx.request, self.site)
        if ctx.session is None:
            ctx.caller = await by_key(ctx.request, self.backend.access)
        else:
            ctx.caller = await self.backend.access.admit_session(ctx.session)

    async def _to_mcp(self, ctx: RequestContext) -> None:
        body = await bodies.whole(ctx, BODY_BYTES)
        if self._mcp is None:
            # Importing the SDK takes longer than either the start or the loop can spare.
            module = await asyncio.to_thread(import_module, "broker.doors.mcp.http")
            self._mcp = self._mcp or module.McpDoor(self.backend)
        await self._mcp.handle(ctx.caller, ctx.request, body, ctx.send)

    async def _describe(self, ctx: RequestContext) -> openapi.Schema:
        self._document = self._document or openapi.document(self.routes)
        return self._document


class _Resource:
    """The routes of one path."""

    def __init__(self, app: App, methods: dict[str, Route]) -> None:
        self._app = app
        self._methods = methods

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        method = scope["method"]
        route = self._methods.get("GET" if method == "HEAD" else method)
        # A HEAD on a room would move a read position, and show nothing.
        if route is not None and (method != "HEAD" or route.admits == "anyone"):
            scope["path_params"] = {k: unquote(v) for k, v in scope["path_params"].items()}
            await self._app.serve(route, Request(scope, receive), send)
            return
        allowed = ", ".join(self._methods)
        response = refusal(InvalidRequest(f"this path does not take {method:.20}; use {allowed}"))
        response.status_code, response.headers["allow"] = 405, allowed
        await response(scope, receive, send)


async def _no_route(scope: Scope, receive: Receive, send: Send) -> None:
    raise NotFound(f"there is no route {scope['path']!r:.120}; {API}/openapi.json lists them")


class WebServer:
    def __init__(
        self,
        backend: Backend,
        address: Address,
        *,
        certificate: Certificate | None,
        behind_proxy: bool,
        advertise: str | None,
        public_url: str | None = None,
    ) -> None:
        self._backend = backend
        self.address = address
        self._certificate = certificate
        self._site = Site(address[0], certificate, behind_proxy, advertise, public_url)
        self._app: App | None = None
        self._listener: asyncio.Server | None = None

    async def start(self) -> str:
        """Listen, and return the public URL. After cancelling, `close()` frees what was made."""
        limits = self._backend.limits
        self._app = App(self._backend, self._site)
        self._connections = Connections(self._app, limits.silence_seconds, limits.connections)
        tls = None
        if self._certificate is not None:
            self.present(self._certificate)
            tls = self._tls
            # A listener keeps its context for good, but each handshake may switch to another.
            tls.sni_callback = lambda handshake, *_: setattr(handshake, "context", self._tls)
        try:
            self._listener = await asyncio.get_running_loop().create_server(
                self._connections.new,
                *self.address,
                backlog=_BACKLOG,
                ssl=tls,
                ssl_handshake_timeout=limits.auth_seconds if tls else None,
            )
        except OSError as error:
            raise cannot_listen("HTTP", self.address, error) from None
        self.address = (self.address[0], self._listener.sockets[0].getsockname()[1])
        return self._site.url(self.address[1])

    def present(self, certificate: Certificate) -> None:
        """To the connections that are accepted from now on."""
        self._tls = server_context(certificate, self._backend.datadir.path, "http/1.1")
        self._site.answer_to(certificate.hosts)

    async def close(self) -> None:
        """End every wait and stream. Cancelling cuts short the time clients get to hear it."""
        app, self._app = self._app, None
        if app is None:
            return
        if self._listener is not None:
            self._listener.close()
        app.dismiss()
        try:
            await self._connections.close()
        finally:
            await app.close()
