"""How the owner's commands find their station, running or stopped."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from broker.cli import options
from broker.client import home
from broker.client.connection.connection import Connection
from station_protocol.errors import Conflict, InvalidRequest, StationError, Unreachable
from station_protocol.operations.admin import AccessOperation, Verify
from station_protocol.operations.base import Operation, R
from station_protocol.urls import Url

if TYPE_CHECKING:
    from broker.server.datadir import DataDir


def data_dir(given: Path | None) -> "DataDir":
    from broker.server.datadir import DataDir

    return DataDir(given or home.default_data_dir())


def is_running(datadir: "DataDir") -> bool:
    try:
        datadir.lock()
    except Conflict:
        return True
    datadir.unlock()
    return False


def with_pin(url: Url, pin: str | None) -> Url:
    return url if pin is None or pin in url.pins else replace(url, pins=(*url.pins, pin))


@dataclass(frozen=True)
class Owner:
    data: options.Data = None
    url: options.Url = None
    json: options.Json = False

    def directory(self) -> Path | None:
        """The data directory of the station meant, unless that is known only by its URL."""
        if self.url is not None and self.data is not None:
            raise InvalidRequest("--url and --data both name a station; give one of them")
        if self.url is not None:
            return None
        if self.data is not None:
            return self.data.expanduser()
        if not os.environ.get("STATION_URL"):
            return home.default_data_dir()
        # After `export STATION_URL=$(station url)`, the owner still means the local station.
        with suppress(StationError):
            if home.find_url().key == home.local_url().key:
                return home.default_data_dir()
        return None

    def find_url(self) -> Url:
        directory = self.directory()
        if directory is None:
            return home.find_url(self.url)
        return self._choose(home.local_url(directory, "owner"))

    def _choose(self, mesh: Url) -> Url:
        """Another station would show its own counters, and write a backup on its own machine."""
        return replace(mesh, addresses=mesh.addresses[:1])

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        # That name is bound to another key, and the owner needs none.
        os.environ.pop("STATION_NAME", None)
        # By its socket if possible: an advertised address need not lead here from here.
        connection = await Connection.open(self.find_url().reveal(), data_dir=self.directory())
        try:
            yield connection
        finally:
            await connection.close()

    async def call(self, op: Operation[R]) -> R:
        async with self.connect() as connection:
            return await connection.call(op)


@dataclass(frozen=True)
class Keeper(Owner):
    """For what can also be done while the station is stopped."""

    store: Annotated[str | None, "URL  The PostgreSQL of a stopped station.", options.STORE] = None

    async def call(self, op: Operation[R]) -> R:
        directory = self.directory()
        if directory is None:
            return await super().call(op)
        datadir = data_dir(directory)
        if not (isinstance(op, Verify) and datadir.has_store):  # As a backup has.
            self.find_url()  # Refuses a directory in which no station has run.
        if self.store is None and datadir.on_postgresql:
            try:
                return await super().call(op)
            except Unreachable as error:
                raise Unreachable(f"{error.message}, or name its database with --store") from None
        try:
            datadir.lock()
        except Conflict:
            return await super().call(op)
        try:
            return await self._call_stopped(datadir, op)
        finally:
            datadir.unlock()

    def _choose(self, mesh: Url) -> Url:
        """All stations of a mesh have the same keys and names, so any that runs will do."""
        return mesh

    async def _call_stopped(self, datadir: "DataDir", op: Operation[R]) -> R:
        from broker.server.access.service import Access
        from broker.server.store.open import open_store
        from broker.server.verifying import verify_stopped

        if self.store is None:
            datadir.check_store()
        if isinstance(op, Verify):
            return cast(R, await verify_stopped(datadir.path, self.store, op))
        async with AsyncExitStack() as parts:
            store = await open_store(datadir.path, self.store, mesh=self.store is not None)
            parts.push_async_callback(store.close)
            access = Access(store, evict=lambda _: None)
            parts.push_async_callback(access.close)
            await access.start(datadir)
            return await access.manage(cast(AccessOperation[R], op))
