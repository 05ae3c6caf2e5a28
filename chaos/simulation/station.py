"""The real sessions and dispatcher, with no store behind them, and a witness of what they route."""

import asyncio
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from broker.server.access.withdrawals import CallerRegistry
from broker.server.core.caller import Caller
from broker.server.routing.dispatcher import Dispatcher
from broker.server.routing.readers import Readers
from broker.server.sessions.sessions import Sessions
from broker.transport.clock import Clock
from station_protocol.errors import Unavailable
from station_protocol.grants import Grants
from station_protocol.limits import Limits
from station_protocol.participants import Author
from station_protocol.runs import Run, unpack_payloads


class Station:
    def __init__(
        self, limits: Limits, clock: Clock, witness: Callable[[bytes], None], storing: float
    ) -> None:
        """With `storing`, each run takes that many seconds to be safe, as if a stream kept it."""
        self.dispatcher = Dispatcher(limits, clock)
        self.dispatcher.record = self._record
        self.readers = Readers(self.dispatcher)
        backend: Any = SimpleNamespace(
            limits=limits,
            dispatcher=self.dispatcher,
            readers=self.readers,
            registry=CallerRegistry(),
            access=self,
            artifacts=None,
            call=self._call,
            meters=SimpleNamespace(of=lambda caller: SimpleNamespace(is_bounded=False)),
            streams=SimpleNamespace(let_go=lambda _: None, may_hold_jobs=lambda _: False),
        )
        self.sessions = Sessions(backend)
        self._clock, self._witness, self._storing = clock, witness, storing

    async def admit(self, key: str, name: str | None, identity: bytes | None) -> Caller:
        await asyncio.sleep(0.001)
        return Caller(Author(key, key, "agent"), key, Grants(rooms=False))

    async def _call(self, caller: Caller, op: object) -> None:
        raise Unavailable("this station has no store")

    def _record(self, run: Run) -> asyncio.Future[None] | None:
        for payload in unpack_payloads(run.payloads):
            self._witness(payload)
        if not self._storing:
            return None
        stored = asyncio.get_running_loop().create_future()
        self._clock.call_later(self._storing, lambda: stored.set_result(None))
        return stored
