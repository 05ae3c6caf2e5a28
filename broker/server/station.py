"""A whole station, put together inside the caller's event loop."""

import asyncio
import ipaddress
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from msgspec import structs

from broker.doors.nats.server import NatsServer
from broker.server.access import Access
from broker.server.access.meters import MeteredArtifacts, Meters
from broker.server.access.registry import CallerRegistry
from broker.server.backend import Backend
from broker.server.certificate import ServedCertificate
from broker.server.core.caller import KEEPER
from broker.server.core.peers import Alone
from broker.server.datadir import DataDir
from broker.server.ports import Server
from broker.server.rooms.service import Rooms
from broker.server.rooms.settings import Settings
from broker.server.routing.dispatcher import Dispatcher
from broker.server.routing.readers import Readers
from broker.server.store.open import NEW_EPOCH, open_store
from broker.server.streams.service import Streams
from broker.server.uplink.service import Uplinks
from broker.transport.certificates import Certificate, load_certificate
from broker.transport.clock import Clock
from broker.transport.quic.engine import choose_engine
from station_protocol.arguments import as_tuple, check_seconds, check_whole
from station_protocol.errors import Closed, Conflict, InvalidRequest, StationError
from station_protocol.grants import Bounds
from station_protocol.limits import Limits
from station_protocol.operations import admin
from station_protocol.operations.stats import Stats
from station_protocol.operations.uplinks import ListUplinks, UplinkInfo
from station_protocol.urls import (
    DEFAULT_HTTP_PORT,
    DEFAULT_NATS_PORT,
    DEFAULT_PORT,
    Address,
    Url,
    format_address,
    parse_address,
    parse_url,
)

if TYPE_CHECKING:
    from broker.server.mesh import Backplane

log = logging.getLogger(__name__)

File = str | PathLike[str]

_LONGEST_RETENTION = 1000 * 366 * 86_400
_RETRY_SECONDS = 1


class _Running(NamedTuple):
    backend: Backend
    server: Server
    served: ServedCertificate
    bound: Address
    url: Url
    outdated: asyncio.Event
    parts: AsyncExitStack


class Station:
    """Enter it with `async with`. It leaves signals, logging and the choice of loop alone.

    `advertise` is the `HOST[:PORT]` that URLs name, if not `host`. `cert` and `key` are PEM files;
    without them the station makes a certificate and keeps it in `data_dir`. `retention` is the age
    in seconds at which room entries are pruned; by default none are. With `collect_artifacts`, an
    artifact goes once the last message that named it is pruned. `budget` is how many messages
    agents may send in a new room with no word from a person. `artifact_quota`, `memory`
    and `max_payload` in bytes, and `resume` in seconds, replace those in `limits`.

    `http` is the `HOST:PORT` for the HTTP API, MCP and the page. Off loopback it needs `http_tls`,
    which serves the station's certificate, or `behind_proxy`, which says that a proxy provides TLS,
    at `public_url`.
    `nats` is the `HOST:PORT` for NATS clients. Off loopback it needs `nats_tls`.
    `store` (PostgreSQL) and `backplane` (NATS) are URLs; with both, the station joins a mesh.
    `uplink` is the URL of a leaf key, at the station that this one is to be a leaf of.
    """

    def __init__(
        self,
        data_dir: File,
        *,
        host: str = "127.0.0.1",
        port: int = DEFAULT_PORT,
        http: str | Address | None = None,
        http_tls: bool = False,
        behind_proxy: bool = False,
        public_url: str | None = None,
        nats: str | Address | None = None,
        nats_tls: bool = False,
        advertise: str | None = None,
        cert: File | None = None,
        key: File | None = None,
        engine: str | None = None,
        limits: Limits | None = None,
        retention: float | None = None,
        collect_artifacts: bool = False,
        budget: int | None = None,
        artifact_quota: int | None = None,
        memory: int | None = None,
        max_payload: int | None = None,
        resume: float | None = None,
        store: str | None = None,
        backplane: str | None = None,
        uplink: str | None = None,
    ) -> None:
        check_whole(port, "port", 0, 65535)
        check_whole(budget, "budget")
        check_whole(artifact_quota, "artifact_quota")
        if key is not None and cert is None:
            raise InvalidRequest("a private key was given without its certificate; pass cert too")
        check_seconds(retention, "retention", _LONGEST_RETENTION)
        if retention == 0:
            raise InvalidRequest("retention must be above 0 seconds; leave it out to keep all")
        if backplane is not None and store is None:
            raise InvalidRequest("a backplane needs a PostgreSQL store that all its stations share")
        if uplink is not None and backplane is not None:
            raise InvalidRequest("a mesh can have leaves, but no uplink; make it the centre")
        self._uplink = None if uplink is None else parse_url(uplink)
        if nats_tls and nats is None:
            raise InvalidRequest("TLS for NATS clients needs an address for them; add --nats")
        self._nats = self._nats_address = _address("nats", nats, DEFAULT_NATS_PORT)
        self._nats_tls = nats_tls
        self._http = _address("http", http, DEFAULT_HTTP_PORT)
        self._http_address = self._http
        self._http_tls, self._behind_proxy = http_tls, behind_proxy
        if public_url is not None and not behind_proxy:
            raise InvalidRequest("a public URL is a proxy's, so it needs --behind-proxy")
        self._public_url = public_url
        self._backplane_url = backplane
        self._datadir = DataDir(Path(data_dir))
        self._listen = (host, port)
        self._advertised = None if advertise is None else parse_address(advertise, 0)
        self._cert, self._key = cert, key
        self._engine = choose_engine(engine)
        given = {
            "artifact_quota": artifact_quota,
            "memory_bytes": memory,
            "payload_bytes": max_payload,
            "resume_seconds": resume,
        }
        changes = {name: value for name, value in given.items() if value is not None}
        self._limits = structs.replace(limits or Limits(), **changes)
        self._limits.check()
        self._room_settings = Settings(retention, budget, collect_artifacts)
        self._store_url = store
        self._running: _Running | None = None

    @property
    def url(self) -> str:
        """All that a client needs, with the `local` key."""
        return self._url_with(self._datadir.secret("local"))

    @property
    def owner_url(self) -> str:
        return self._url_with(self._datadir.secret("owner"))

    @property
    def address(self) -> Address:
        """The host and port that its URLs name."""
        return self._state().url.addresses[0]

    @property
    def http_url(self) -> str | None:
        return self._backend.http_url

    @property
    def http_address(self) -> Address | None:
        """Where HTTP listens. Behind a proxy, `http_url` names the proxy instead."""
        return self._http_address

    @property
    def nats_address(self) -> Address | None:
        """Where it listens for NATS clients."""
        return self._nats_address

    @property
    def nats_url(self) -> str | None:
        """All that a NATS client needs, with the `local` key as its token."""
        if self._nats_address is None:
            return None
        host, port = self._nats_address
        where = format_address((self.address[0] if _is_wildcard(host) else host, port))
        return f"{'tls' if self._nats_tls else 'nats'}://{parse_url(self.url).key}@{where}"

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def start(self) -> None:
        """Cancelling, like a failure, leaves nothing open."""
        if self._running is not None:
            raise Conflict("this station is running already")
        async with AsyncExitStack() as whole:
            self._datadir.lock()
            whole.callback(self._datadir.unlock)
            self._check_store()
            self._running = await self._open(again=False)
            self._follower = asyncio.create_task(self._follow_epochs())
            whole.pop_all()

    async def _follow_epochs(self) -> None:
        """All that the services hold in memory is of one history, so a new one starts them over."""
        while True:
            await self._state().outdated.wait()
            log.warning("the store has a new epoch, so the station starts over")
            await self._state().parts.aclose()
            while self._state().outdated.is_set():
                try:
                    self._running = await self._open(again=True)
                except StationError as error:
                    log.warning("cannot start over yet: %s", error.message)
                    await asyncio.sleep(_RETRY_SECONDS)

    async def _open(self, *, again: bool) -> _Running:
        """Opening `again` takes the same ports."""
        async with AsyncExitStack() as parts:
            outdated = asyncio.Event()
            backend, backplane = await self._open_services(parts, outdated.set)
            served = ServedCertificate(self._certificate)
            parts.callback(served.close)
            certificate = served.current
            server = Server(backend, self._engine, certificate)
            bound = await server.bind(self._state().bound if again else self._listen)
            parts.push_async_callback(server.close)
            url = Url((self._public(bound[1]),), pins=self._pins(certificate))
            announce = partial(self._announce, backend, url.addresses[0])
            announce(url)
            self._datadir.note_served(certificate)
            self._datadir.note_store(on_postgresql=self._store_url is not None)
            served.watch(partial(self._present, backplane))
            if backplane is not None:
                await backplane.start(url, announce)
            await backend.uplinks.start(self._uplink, self._engine.NAME)
            if http := self._http_address if again else self._http:
                await self._open_http(backend, http, served, parts)
            if nats := self._nats_address if again else self._nats:
                door = NatsServer(backend, server.sessions, certificate, tls=self._nats_tls)
                parts.push_async_callback(door.close)
                self._nats_address = await door.listen(nats)
                served.watch(door.present)
            await server.start(url)
            return _Running(backend, server, served, bound, url, outdated, parts.pop_all())

    async def close(self) -> None:
        """Tell the clients and stop. Cancelling only cuts short the time they get to hear it."""
        running, self._running = self._running, None
        if running is not None:
            async with AsyncExitStack() as whole:
                whole.callback(self._datadir.unlock)
                whole.push_async_callback(running.parts.aclose)
                self._follower.cancel()
                await asyncio.wait([self._follower])

    async def reload_certificate(self) -> None:
        """Serve what the certificate's files hold now, and lose no link. SIGHUP does this."""
        self._state().served.reload()

    async def create_key(
        self,
        name: str,
        *,
        human: bool = False,
        trusted: bool = False,
        leaf: bool = False,
        publish: Sequence[str] = (),
        subscribe: Sequence[str] = (),
        serve: Sequence[str] = (),
        rooms: bool = False,
        write_rooms: Sequence[str] = (),
        read_rooms: Sequence[str] = (),
        max_connections: int | None = None,
        max_events: int | None = None,
        max_sends: int | None = None,
        max_stored: int | None = None,
        expires_in: float | None = None,
    ) -> str:
        """Make an access key, and return its URL: the only time that the key is shown.

        With any patterns, or with `rooms`, the key gets only what they list. `max_events` and
        `max_sends` are for each second, `max_stored` is in bytes, and `expires_in` in seconds.
        """
        patterns = (as_tuple(publish), as_tuple(subscribe), as_tuple(serve))
        some_rooms = (as_tuple(write_rooms), as_tuple(read_rooms))
        bounds = Bounds(max_connections, max_events, max_sends, max_stored)
        op = admin.CreateKey(
            name, human, trusted, *patterns, rooms, *some_rooms, bounds, expires_in, leaf
        )
        return self._url_with((await self._backend.access.manage(op)).secret)

    async def rotate_key(
        self, name: str, *, grace: float = admin.GRACE_SECONDS, expires_in: float | None = None
    ) -> str:
        """Return the key's URL with a new secret. The old one works for `grace` more seconds."""
        return self._url_with(
            (await self._backend.access.manage(admin.RotateKey(name, grace, expires_in))).secret
        )

    async def set_key_bounds(
        self,
        name: str,
        *,
        max_connections: int | None = None,
        max_events: int | None = None,
        max_sends: int | None = None,
        max_stored: int | None = None,
    ) -> Bounds:
        """Change those that are given, and return all. 0 lifts a bound. No connection is ended."""
        bounds = Bounds(max_connections, max_events, max_sends, max_stored)
        return await self._backend.access.manage(admin.SetBounds(name, bounds))

    async def revoke_key(self, name: str) -> None:
        """End the key's connections and waits, for good."""
        await self._backend.access.manage(admin.RevokeKey(name))

    async def list_keys(self) -> list[admin.KeyInfo]:
        return await self._backend.access.manage(admin.ListKeys())

    async def list_names(self) -> list[admin.NameInfo]:
        return await self._backend.access.manage(admin.ListNames())

    async def release_name(self, name: str) -> None:
        """Let another identity take the name, and end its holder's connections."""
        await self._backend.access.manage(admin.ReleaseName(name))

    async def audit(self, *, action: str | None = None, limit: int = 100) -> list[admin.AuditEntry]:
        """The newest entries of the audit log, oldest first."""
        return await self._backend.access.manage(admin.ReadAudit(limit, action=action))

    async def backup(self, to: File) -> None:
        """Make `to` a data directory that holds a consistent copy. Cancelling removes it."""
        await self._datadir.backup(self._backend.store, Path(to))

    async def uplinks(self) -> list[UplinkInfo]:
        """Its own uplink, and then its leaves: each one's state, round trip, backlog and losses."""
        return await self._backend.table.call(KEEPER, ListUplinks())

    def stats(self) -> Stats:
        return self._backend.stats()

    async def _open_services(
        self, parts: AsyncExitStack, on_new_epoch: Callable[[], None]
    ) -> tuple[Backend, "Backplane | None"]:
        datadir, limits = self._datadir, self._limits
        store = await open_store(
            datadir.path, self._store_url, mesh=self._backplane_url is not None
        )
        parts.push_async_callback(store.close)
        store.listen(NEW_EPOCH, lambda epoch, _: on_new_epoch() if epoch else None)
        registry, dispatcher = CallerRegistry(), Dispatcher(limits, Clock.real())
        access = Access(store, registry.evict)
        parts.push_async_callback(access.close)
        await access.start(datadir)
        checks: dict[str, Callable[[], Awaitable[bool]]] = {"store": store.healthy}
        backplane = None
        if self._backplane_url is not None:
            from broker.server.mesh import Backplane

            backplane = Backplane(self._backplane_url, store, dispatcher, limits)
            parts.push_async_callback(backplane.close)
            checks["backplane"] = backplane.healthy
        rooms = Rooms(
            store,
            limits,
            deliver=dispatcher.show,
            peers=backplane,
            subscribed=lambda topic: any(each.member for each in dispatcher.router.matches(topic)),
            settings=self._room_settings,
        )
        parts.push_async_callback(rooms.close)
        await rooms.start()
        streams = Streams(store.streams, limits, deliver=dispatcher.forward, peers=backplane)
        parts.push_async_callback(streams.close)
        await streams.start()
        dispatcher.record = streams.record
        meters = Meters(store, streams.holds)
        artifacts = MeteredArtifacts(meters, limits, datadir.path)
        parts.push_async_callback(artifacts.close)
        await artifacts.start()
        uplinks = Uplinks(dispatcher, store.streams, streams.holds, meters, backplane or Alone())
        parts.push_async_callback(uplinks.close)
        backend = Backend(
            engine=self._engine.NAME,
            limits=limits,
            datadir=datadir,
            store=store,
            access=access,
            registry=registry,
            meters=meters,
            rooms=rooms,
            streams=streams,
            artifacts=artifacts,
            dispatcher=dispatcher,
            readers=Readers(dispatcher),
            uplinks=uplinks,
            checks=checks,
        )
        return backend, backplane

    async def _open_http(
        self, backend: Backend, address: Address, served: ServedCertificate, parts: AsyncExitStack
    ) -> None:
        from broker.doors.http import WebServer

        web = WebServer(
            backend,
            address,
            certificate=served.current if self._http_tls else None,
            behind_proxy=self._behind_proxy,
            public_url=self._public_url,
            advertise=self._advertised[0] if self._advertised else None,
        )
        parts.push_async_callback(web.close)
        backend.http_url = await web.start()
        self._http_address = web.address
        if self._http_tls:
            served.watch(web.present)

    def _present(self, backplane: "Backplane | None", certificate: Certificate) -> None:
        running = self._state()
        url = replace(running.url, pins=self._pins(certificate))
        running.server.present(certificate, url)
        self._running = running._replace(url=url)
        self._datadir.note_served(certificate)
        if backplane is None:
            self._announce(running.backend, url.addresses[0], url)
        else:
            backplane.move_to(url)

    def _check_store(self) -> None:
        if self._store_url is None:
            self._datadir.check_store()
            if self._datadir.on_postgresql:
                log.warning("serving from SQLite, but last time it was PostgreSQL; see --store")

    def _announce(self, backend: Backend, own: Address, url: Url) -> None:
        """Its own address comes first, which is how the owner's commands find it in a mesh."""
        others = (address for address in url.addresses if address != own)
        backend.url = replace(url, addresses=(own, *others)).reveal()
        self._datadir.write_address(backend.url)

    def _certificate(self) -> Certificate:
        if self._cert is not None:
            return load_certificate(
                Path(self._cert), None if self._key is None else Path(self._key)
            )
        return self._datadir.certificate([self._public(0)[0]])

    def _pins(self, certificate: Certificate) -> tuple[str, ...]:
        staged = self._datadir.next_pin() if self._cert is None else None
        return (certificate.pin, staged) if staged else (certificate.pin,)

    def _public(self, port: int) -> Address:
        if self._advertised is not None:
            return self._advertised[0], self._advertised[1] or port
        host = self._listen[0]
        # Only the operator knows which address others can reach: that is what `advertise` is for.
        return ("127.0.0.1" if _is_wildcard(host) else host), port

    def _url_with(self, secret: str) -> str:
        return replace(self._state().url, key=secret).reveal()

    @property
    def _backend(self) -> Backend:
        return self._state().backend

    def _state(self) -> _Running:
        if self._running is None:
            raise Closed("the station is not running; enter it with `async with`")
        return self._running


def _address(door: str, given: str | Address | None, usual_port: int) -> Address | None:
    if not isinstance(given, str | tuple | None):
        example = f"127.0.0.1:{usual_port}"
        raise InvalidRequest(f"{door} is an address such as {example!r}, not {given!r}")
    return parse_address(given, usual_port) if isinstance(given, str) else given


def _is_wildcard(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return False
