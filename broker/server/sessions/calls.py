"""The calls that one link has in flight. A client repeats them on its next link."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from station_protocol.errors import ProtocolError, StationError, TooMany
from station_protocol.frames import Failure, Frame, Result

log = logging.getLogger(__name__)


class Load(NamedTuple):
    """How much of its link's `SHARE` of the store a call takes. Past that, calls queue here."""

    parts: int
    waits: bool = False
    """A wait reads the store once and then idles, so it gives its parts back after a moment."""


SHARE = 512
SEND, QUERY, WAIT = Load(1), Load(64), Load(16, waits=True)

_WAIT_BEGINS_SECONDS = 0.02


class Calls:
    def __init__(
        self, begin: Callable[[Any], Awaitable[Any]], send: Callable[[Frame], None], limit: int
    ) -> None:
        self._begin_work, self._send, self._limit = begin, send, limit
        self._open: dict[int, asyncio.Future[Any]] = {}
        self._queued: OrderedDict[int, tuple[object, Load]] = OrderedDict()
        self._share = SHARE
        self.running: dict[asyncio.Future[Any], Load | None] = {}
        """Each with what it takes of the share. Cancelled calls stay until they have unwound."""

    def must_queue(self, load: Load) -> bool:
        return bool(self._queued) or load.parts > self._share

    def start(self, call: int, op: object, load: Load | None = None) -> None:
        """Answer `call` with the outcome of `begin(op)`.

        Calls with a `load` begin in order, each once the connection's share has room for it.
        """
        if call in self._open or call in self._queued:
            raise ProtocolError(f"call {call} is already in flight")
        if len(self._open) + len(self._queued) >= self._limit:
            raise TooMany(f"the limit is {self._limit} calls in flight on one connection")
        if load is not None and self.must_queue(load):
            self._queued[call] = (op, load)
        else:
            self._begin(call, op, load)

    def cancel(self, call: int) -> None:
        if self._queued.pop(call, None):
            self._begin_queued()
        elif future := self._open.pop(call, None):
            # The store keeps a job that it was given, so the share must go on counting it.
            load = self.running.get(future)
            if load is None or load.waits:
                future.cancel()

    def cancel_all(self) -> None:
        self._queued.clear()
        self._open.clear()
        for future in self.running:
            future.cancel()

    def _begin(self, call: int, op: object, load: Load | None) -> None:
        work = self._begin_work(op)
        future = work if type(work) is asyncio.Future else asyncio.ensure_future(work)
        self._open[call] = future
        self.running[future] = load
        future.add_done_callback(partial(self._answer, call))
        if load is not None:
            self._share -= load.parts
            if load.waits:
                future.get_loop().call_later(_WAIT_BEGINS_SECONDS, self._unload, future)

    def _unload(self, future: asyncio.Future[Any]) -> None:
        if load := self.running.get(future):
            self.running[future] = None
            self._share += load.parts
            self._begin_queued()

    def _begin_queued(self) -> None:
        while self._queued:
            call, (op, load) = next(iter(self._queued.items()))
            if load.parts > self._share:
                return
            del self._queued[call]
            try:
                self._begin(call, op, load)
            except Exception as error:
                self._send(failure_of(call, error))

    def _answer(self, call: int, future: asyncio.Future[Any]) -> None:
        if load := self.running.pop(future):
            self._share += load.parts
        wanted = self._open.get(call) is future
        if wanted:
            del self._open[call]
        try:
            value = future.result()
            if wanted:
                self._send(Result(call, value))
        except asyncio.CancelledError:
            pass
        except Exception as error:
            failure = failure_of(call, error)
            if wanted:
                self._send(failure)
        if self._queued:
            self._begin_queued()


def failure_of(call: int, error: Exception) -> Failure:
    if not isinstance(error, StationError):
        log.error("a call failed", exc_info=error)
        error = StationError("the station failed to answer; its log says why")
    return Failure.of(call, error)
