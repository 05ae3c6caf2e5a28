"""The owner's view of a station as a whole: its clients, its recent rates, and its trouble."""

from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from time import time
from typing import Any

from broker.server.access import audit
from broker.server.console import trouble
from broker.server.console.topics import Topics
from broker.server.core.caller import Caller
from broker.server.core.table import rule
from broker.server.routing.dispatcher import Dispatcher
from broker.server.routing.readers import Readers
from broker.server.store.base import Store
from broker.transport.clock import Alarm
from station_protocol.operations import console as ops
from station_protocol.operations.base import Operation

SAMPLE_SECONDS = 2
_SAMPLES = 300


class Console:
    def __init__(
        self,
        dispatcher: Dispatcher,
        readers: Readers,
        store: Store,
        call: Callable[[Caller, Operation[Any]], Awaitable[Any]],
    ) -> None:
        self.topics = Topics(dispatcher, readers, store)
        self._dispatcher, self._readers, self._store, self._call = dispatcher, readers, store, call
        self._history: deque[ops.Rates] = deque(maxlen=_SAMPLES)
        self._key_names: dict[str, str] = {}
        self._sampling = Alarm(dispatcher.clock)
        self._sample(None)

    def close(self) -> None:
        self._sampling.cancel()
        self.topics.close()

    def _sample(self, before: tuple[float, tuple[int, ...]] | None) -> None:
        now, counters = self._dispatcher.clock.now(), self._dispatcher.counters
        delivered = self._readers.delivered()
        totals = (counters.published, delivered, counters.dropped, counters.room_entries)
        if before is not None:
            gains = (total - old for total, old in zip(totals, before[1], strict=True))
            rates = (round(gain / (now - before[0]), 2) for gain in gains)
            self._history.append(ops.Rates(round(time() * 1000), *rates))
        self._sampling.set(SAMPLE_SECONDS, partial(self._sample, (now, totals)))

    @rule
    async def _get_history(self, caller: Caller, op: ops.GetHistory) -> list[ops.Rates]:
        return list(self._history)

    @rule
    async def _list(self, caller: Caller, op: ops.ListConnections) -> list[ops.ConnectionInfo]:
        if self._readers.key_ids() - self._key_names.keys():
            rows = await self._store.read(lambda tx: tx.all("SELECT id, name FROM access_keys"))
            self._key_names = dict(rows)
        return self._readers.connections(self._key_names, op.match, op.limit)

    @rule
    async def _end(self, caller: Caller, op: ops.EndConnection) -> None:
        name, now = self._readers.end(op.connection), round(time() * 1000)
        deed = (caller.author, "connection.end", name, now, op.connection)
        await self._store.write("audit", lambda tx: audit.record(tx, *deed))

    @rule
    async def _mesh(self, caller: Caller, op: ops.ListMesh) -> list[ops.MeshStation]:
        return self._dispatcher.mesh.stations() if self._dispatcher.mesh else []

    @rule
    async def _trouble(self, caller: Caller, op: ops.ListTrouble) -> list[ops.Trouble]:
        return await trouble.find(partial(self._call, caller))
