"""The calls that one connection has in flight."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from station_protocol.errors import ProtocolError, StationError, TooMany
from station_protocol.frames import Failure, Frame, Result
from station_protocol.framing import pack

log = logging.getLogger(__name__)


class Calls:
    def __init__(self, send: Callable[[Frame], None]) -> None:
        self._send = send
        self._open: dict[int, asyncio.Future[Any]] = {}
        self.running: set[asyncio.Future[Any]] = set()
        """Holds cancelled calls too, until they have unwound."""

    def start(self, call: int, limit: int, begin: Callable[[], Awaitable[Any] | None]) -> None:
        """Answer `call` with the outcome of `begin()`, at once if that is None."""
        if call in self._open:
            raise ProtocolError(f"call {call} is already in flight")
        if len(self._open) >= limit:
            raise TooMany(f"the limit is {limit} calls in flight on one connection")
        work = begin()
        if work is None:
            self._send(Result(call))
            return
        future = self._open[call] = asyncio.ensure_future(work)
        self.running.add(future)
        future.add_done_callback(partial(self._answer, call))

    def cancel(self, call: int) -> None:
        if future := self._open.pop(call, None):
            future.cancel()

    def cancel_all(self) -> None:
        while self._open:
            self._open.popitem()[1].cancel()

    def _answer(self, call: int, future: asyncio.Future[Any]) -> None:
        self.running.discard(future)
        wanted = self._open.get(call) is future
        if wanted:
            del self._open[call]
        if future.cancelled():
            return
        try:
            value = future.result()
            if wanted:
                self._send(Result(call, pack(value)))
        except Exception as error:
            failure = failure_of(call, error)
            if wanted:
                self._send(failure)


def failure_of(call: int, error: Exception) -> Failure:
    if not isinstance(error, StationError):
        log.error("a call failed", exc_info=error)
        error = StationError("the station failed to answer; its log says why")
    return Failure.of(call, error)
