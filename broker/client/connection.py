"""A connection that outlives its links: it redials, restores subscriptions and repeats calls."""

import asyncio
import logging
import os
import random
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from secrets import randbits, token_hex
from time import monotonic
from typing import Any, Self, TypeVar

import msgspec

from broker.client import home
from broker.client.outbox import Outbox
from broker.client.session import Session
from broker.client.subscriptions import Subscriptions
from broker.transport.dialer import LinkLost, dial, watch_path
from broker.transport.quic.engine import choose_engine
from broker.transport.quic.link import Link
from station_protocol import frames
from station_protocol.errors import (
    Closed,
    Conflict,
    Forbidden,
    InvalidRequest,
    StationError,
    Unauthorized,
    Unreachable,
)
from station_protocol.framing import pack, unpack
from station_protocol.operations.base import Operation, R
from station_protocol.operations.rooms import RoomsOperation
from station_protocol.runs import join_payloads, pack_payload

log = logging.getLogger(__name__)

T = TypeVar("T")

PATIENCE_SECONDS = 60.0
"""How long a call with no deadline of its own waits for a lost link to come back."""

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_REDIAL_SECONDS = 20.0
_ANSWER_SECONDS = 2.0
"""How long after a wait's deadline the station's own answer may still come."""
_FINAL = (Unauthorized, Forbidden, Conflict)


class Connection:
    welcome: frames.Welcome

    def __init__(
        self, url: str | None, name: str | None, engine: str | None, timeout: float
    ) -> None:
        if not (isinstance(timeout, int | float) and timeout > 0):
            raise InvalidRequest(f"timeout must be above 0 seconds, not {timeout!r}")
        name = name if name is not None else os.environ.get("STATION_NAME") or None
        self.timeout = timeout
        self.session: Session | None = None
        """The present link, once the subscriptions hold on it."""
        self.error: StationError | None = None
        """Why the connection has ended for good."""
        self.outbox = Outbox()
        self.subscriptions = Subscriptions(self._reply)
        self._url = url if url is not None else os.environ.get("STATION_URL") or None
        self._identity = None if name is None else (name, home.identity(name))
        self._engine = choose_engine(engine)
        self._latest: Session | None = None
        self._origin = randbits(39) * frames.LINKS_PER_ORIGIN
        self._up = asyncio.Event()
        self._why_down = ""
        self._tasks: set[asyncio.Task[Any]] = set()

    @classmethod
    async def open(
        cls,
        url: str | None = None,
        *,
        name: str | None = None,
        engine: str | None = None,
        timeout: float = 10,
    ) -> Self:
        """Cancelling leaves no socket or task behind."""
        self = cls(url, name, engine, timeout)
        try:
            await self._link_up(timeout)
        except BaseException:
            await self.abort()
            raise
        return self

    async def ready(self, patience: float | None = PATIENCE_SECONDS) -> Session:
        while self.session is None:
            if self.error is not None:
                raise self.error.with_traceback(None)
            try:
                async with asyncio.timeout(patience):
                    await self._up.wait()
            except TimeoutError:
                raise Unreachable(
                    f"the station has been out of reach for {patience:g} s: {self._why_down}"
                ) from None
        return self.session

    async def persist(
        self, attempt: Callable[[Session], Awaitable[T]], patience: float | None = PATIENCE_SECONDS
    ) -> T:
        """Run `attempt` on one link after another, until one of them lasts."""
        give_up = None
        while True:
            session = self.session or await self.ready(patience)
            try:
                return await attempt(session)
            except LinkLost as lost:
                if patience is not None:
                    give_up = give_up or monotonic() + patience
                    if monotonic() > give_up:
                        raise Unreachable(lost.message) from None

    async def call(self, op: Operation[R]) -> R:
        """Carry out any declared operation, on as many links as it takes.

        A waiting operation keeps its deadline, and raises `TimeoutError` if no station is there to
        say that it passed. Cancelling frees a wait; any other operation may still take effect.
        """
        if isinstance(op, RoomsOperation):
            op.check(self.welcome.limits)
            if op.id_field and getattr(op, op.id_field) is None:
                op = msgspec.structs.replace(op, **{op.id_field: token_hex(16)})
        field = op.wait_field
        if field is None or not getattr(op, field):
            return await self.persist(partial(self._call_once, op))
        deadline = monotonic() + getattr(op, field)

        def attempt(session: Session) -> Awaitable[R]:
            left = max(deadline - monotonic(), 0.001)
            return self._call_once(msgspec.structs.replace(op, **{field: left}), session)

        async with asyncio.timeout(getattr(op, field) + _ANSWER_SECONDS):
            return await self.persist(attempt, patience=None)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run `work` in a task that does not outlive the connection."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        """Say goodbye, and wait a moment for the station to take what was written before it."""
        session = self.session
        try:
            if session is not None:
                gone = asyncio.Event()
                self._finish(Closed("the node is closed"))
                session.on_end = gone.set
                session.send(frames.Goodbye())
                with suppress(TimeoutError):
                    async with asyncio.timeout(_ANSWER_SECONDS):
                        await gone.wait()
        finally:
            await self.abort()

    async def abort(self) -> None:
        self._finish(Closed("the node is closed"))
        if self._latest is not None:
            self._latest.link.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _call_once(self, op: Operation[R], session: Session) -> R:
        try:
            answer = await session.ask(frames.Call, op.op, pack(op))
        except LinkLost as lost:
            if op.repeatable:
                raise
            raise Unreachable(f"{lost.message}; {op.op} may or may not have been done") from None
        result: R = unpack(answer, op.result_type)
        return result

    async def _reply(self, topic: str, reply_to: bytes, payload: object) -> None:
        self.welcome.grants.check_serve(topic)
        packed = pack_payload(payload, self.welcome.limits.payload_bytes)
        session = self.session or await self.ready()
        session.send(frames.Reply(reply_to, join_payloads([packed])))

    async def _link_up(self, timeout: float) -> None:
        # Looked up each time, because a local station may come back on another port.
        url = home.find_url(self._url)

        def greet(link: Link, host: str) -> Awaitable[Session]:
            return Session(
                link, host, url, self._identity, self._origin, self.subscriptions
            ).logged_in()

        again = self._latest is not None
        session = await dial(url.addresses, self._engine, greet, timeout, in_crowd=again)
        self._latest = session
        self._origin += 1
        self.welcome = session.welcome
        if session.link.may_narrow:
            self.spawn(watch_path(session.link, self.welcome.limits.silence_seconds))
        await self.subscriptions.restore(session)
        if session.error is not None:
            raise session.error
        session.on_end = partial(self._on_link_lost, session)
        self.session = session
        self.outbox.attach(session)
        self._up.set()

    def _on_link_lost(self, session: Session) -> None:
        assert session.error is not None
        self.session = None
        self.outbox.detach()
        self.subscriptions.interrupt()
        if isinstance(session.error, _FINAL):
            self._finish(session.error)
        elif self.error is None:
            self._up.clear()
            self._why_down = session.error.message
            log.info("redialling: %r", self._why_down)
            self.spawn(self._redial())

    async def _redial(self) -> None:
        pause = _FIRST_PAUSE
        while self.error is None:
            await asyncio.sleep(random.uniform(0, pause))
            try:
                await self._link_up(max(self.timeout, _REDIAL_SECONDS))
            except _FINAL as error:
                self._finish(error)
            except StationError as error:
                self._why_down = error.message
                pause = min(2 * pause, _LONGEST_PAUSE)
            except Exception as error:
                log.exception("redialling failed")
                self._finish(Unreachable(f"redialling failed: {type(error).__name__}"))
            else:
                return

    def _finish(self, error: StationError) -> None:
        if self.error is None:
            self.error, self.session = error, None
            self.outbox.close(error)
            self.subscriptions.close(error)
            self._up.set()
