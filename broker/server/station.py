"""A whole station, put together inside the caller's event loop."""

import asyncio
import logging
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

from broker.doors.nats.server import NatsServer
from broker.server.access.keeper import KeyKeeper
from broker.server.access.service import Access
from broker.server.backend import Backend
from broker.server.certificate import ServedCertificate
from broker.server.core.caller import KEEPER
from broker.server.options import File, Options
from broker.server.ports import Server
from broker.server.store.base import NEW_EPOCH
from broker.server.store.open import open_store
from station_protocol.errors import Closed, Conflict, StationError
from station_protocol.operations.stats import Stats
from station_protocol.operations.uplinks import ListUplinks, UplinkInfo
from station_protocol.urls import Address, format_address, is_wildcard, parse_url

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1


class _Running(NamedTuple):
    backend: Backend
    server: Server
    served: ServedCertificate
    outdated: asyncio.Event
    parts: AsyncExitStack


class Station(Options, KeyKeeper):
    """Enter it with `async with`. It leaves signals, logging and the choice of loop alone."""

    _running: _Running | None = None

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
        return self._state().server.url.addresses[0]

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
        where = format_address((self.address[0] if is_wildcard(host) else host, port))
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
            if self._store_url is None:
                self._datadir.check_store()
                if self._datadir.on_postgresql:
                    log.warning("serving from SQLite, but last time it was PostgreSQL; see --store")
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
            datadir, mesh = self._datadir, self._backplane_url is not None
            store = await open_store(datadir.path, self._store_url, mesh=mesh)
            parts.push_async_callback(store.close)
            store.listen(NEW_EPOCH, lambda epoch, _: outdated.set() if epoch else None)
            backend = Backend(datadir, store, self._limits, self._engine.NAME)
            await backend.open(parts, self._backplane_url, self._room_settings)
            served = ServedCertificate(datadir, self._public[0], self._cert, self._key)
            parts.callback(served.close)
            server = Server(backend, self._engine, served)
            await server.bind(self._state().server.bound if again else self._listen, self._public)
            parts.push_async_callback(server.close)
            server.announce(server.url)
            datadir.note_served(served.current)
            datadir.note_store(on_postgresql=self._store_url is not None)
            if backplane := backend.backplane:
                server.on_new_url = backplane.move_to
                await backplane.start(server.url, server.announce)
            await backend.uplinks.start(self._uplink, backend.engine)
            if http := self._http_address if again else self._http:
                await self._open_http(backend, http, served, parts)
            if nats := self._nats_address if again else self._nats:
                door = NatsServer(backend, server.sessions, served.current, tls=self._nats_tls)
                parts.push_async_callback(door.close)
                self._nats_address = await door.listen(nats)
                served.watch(door.present)
            await server.start()
            parts.callback(backend.streams.keep_jobs)
            return _Running(backend, server, served, outdated, parts.pop_all())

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

    async def backup(self, to: File) -> None:
        """Make `to` a data directory that holds a consistent copy. Cancelling removes it."""
        await self._backend.backup(Path(to))

    async def uplinks(self) -> list[UplinkInfo]:
        """Its own uplink, and then its leaves: each one's state, round trip, backlog and losses."""
        return await self._backend.table.call(KEEPER, ListUplinks())

    def stats(self) -> Stats:
        return self._backend.stats()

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

    def _url_with(self, secret: str) -> str:
        return replace(self._state().server.url, key=secret).reveal()

    @property
    def _backend(self) -> Backend:
        return self._state().backend

    @property
    def _access(self) -> Access:
        return self._backend.access

    def _state(self) -> _Running:
        if self._running is None:
            raise Closed("the station is not running; enter it with `async with`")
        return self._running
