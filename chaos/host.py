"""A station in a process of its own, which tells what it holds and keeps its complaints."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from time import monotonic
from typing import Any

from broker import Limits, Station
from chaos.outcome import Outcome
from chaos.puppet import Puppet, peak_memory, vitals

MIB = 2**20
_LOG = "complaints.log"
_PER_CLIENT = ("connections", "held", "subscriptions", "waits", "tasks")


class Host(Puppet):
    """Takes `Station`'s options, with `limits` as a dict. It comes back on the same port."""

    def __init__(self, directory: Path, **options: object) -> None:
        from tests.servers import free_port  # Here, so that each restart is spared its imports.

        self._log = directory / _LOG
        super().__init__(__name__, directory=str(directory), port=free_port(), **options)

    async def start(self) -> None:
        await super().start()
        self.url: str = await self.ask("url")

    async def settled(self, idle: dict[str, int]) -> dict[str, int]:
        """Wait until it holds no more for clients than when `idle`, or return the excess."""
        deadline = monotonic() + 25
        while True:
            now = await self.ask("vitals")
            extra = {what: now[what] - idle[what] for what in _PER_CLIENT if now[what] > idle[what]}
            if not extra or monotonic() > deadline:
                return extra
            await asyncio.sleep(0.2)

    def check_log(self, outcome: Outcome) -> None:
        """An error or a traceback in the log is a fault of the station's, whatever caused it."""
        text = self._log.read_text()
        outcome.require(not text, f"the station logged an internal error:\n{text[:2000]}")
        self._log.write_text("")


class _Player:
    def __init__(self, station: Station) -> None:
        self._station = station

    async def url(self) -> str:
        return self._station.url

    async def owner_url(self) -> str:
        return self._station.owner_url

    async def stop(self) -> None:
        await self._station.close()

    async def peak_memory(self) -> int:
        return peak_memory()

    async def vitals(self) -> dict[str, int]:
        stats = self._station.stats()
        held = {"connections": stats.connections, "subscriptions": stats.subscriptions}
        held["held"] = stats.held_sessions
        return vitals() | held | {"waits": self._station._backend.rooms.waiting}


@asynccontextmanager
async def play(
    directory: str, limits: dict[str, Any] | None = None, **options: Any
) -> AsyncIterator[_Player]:
    handler = logging.FileHandler(Path(directory, _LOG))
    handler.addFilter(lambda record: record.levelno >= logging.ERROR or bool(record.exc_info))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    data = Path(directory, "data")
    async with Station(data, limits=Limits(**limits or {}), **options) as station:
        gc.freeze()  # As `station serve` does.
        yield _Player(station)
