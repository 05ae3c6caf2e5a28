"""A connection outlives its links and its sessions: it redials, resumes, and repeats calls."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path
from secrets import token_hex
from typing import Any, Literal, Protocol, Self, TypeVar

import msgspec

from broker.client.connection.endpoints import locator
from broker.client.connection.login import Dialler, Login
from broker.client.connection.outbox import Outbox
from broker.client.connection.session import Listener, Session
from broker.transport.clock import Clock
from broker.transport.link import LinkLost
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
from station_protocol.framing import encode, unpack
from station_protocol.operations.base import Operation, R
from station_protocol.operations.rooms import RoomsOperation
from station_protocol.session import State

log = logging.getLogger(__name__)

T = TypeVar("T")
Overflow = Literal["drop", "wait"]

PATIENCE_SECONDS = 60.0
"""How long a call with no deadline of its own waits for a lost link to come back."""

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_REDIAL_SECONDS = 20.0
_ANSWER_SECONDS = 2.0
"""How long after a wait's deadline the station's own answer may still come."""
_RETURN_SECONDS = 0.5
"""How long closing waits for a lost link, so as to leave no session behind."""
_FINAL = (Unauthorized, Forbidden, Conflict)


class Subscriber(Listener, Protocol):
    """A node's subscriptions, as they follow its sessions."""

    def restore(self, session: Session, then: Callable[[], None]) -> None:
        """Subscribe in a new session. Call `then` once the station has answered, or is gone."""

    def report(self) -> None:
        """Tell the station how full the inboxes are."""

    def interrupt(self) -> None:
        """The session has ended, and what was on its way is unknown."""

    def close(self, why: StationError) -> None: ...


class Connection:
    welcome: frames.Welcome
    transport: str

    def __init__(self, dialler: Dialler, timeout: float, overflow: Overflow, clock: Clock) -> None:
        if not (isinstance(timeout, int | float) and timeout > 0):
            raise InvalidRequest(f"timeout must be above 0 seconds, not {timeout!r}")
        if overflow not in ("drop", "wait"):
            raise InvalidRequest(f'overflow is "drop" or "wait", not {overflow!r:.80}')
        self.timeout = timeout
        self.clock = clock
        self.latest: Session | None = None
        """The session, with or without a link, until it ends."""
        self.session: Session | None = None
        """The same, while it has a link and the subscriptions hold in it."""
        self.error: StationError | None = None
        """Why the connection has ended for good."""
        self.on_change: Callable[[], None] = lambda: None
        """Called when `latest`, or its state, may have changed."""
        self.outbox = Outbox(clock, wait=overflow == "wait")
        self.turn = self.outbox.turn
        self.subscriptions: Subscriber | None = None
        self.dialler = dialler
        self._restored = self._redialling = False
        self._changed = asyncio.Event()
        self.why_down = ""
        self._tasks: set[asyncio.Task[Any]] = set()

    @classmethod
    async def open(
        cls,
        url: str | None = None,
        *,
        name: str | None = None,
        identity: str | bytes | None = None,
        engine: str | None = None,
        timeout: float = 10,
        transport: str | None = None,
        overflow: Overflow = "drop",
        data_dir: Path | None = None,
        automated: bool = False,
    ) -> Self:
        """Cancelling leaves no socket or task behind."""
        dialler = Dialler(locator(url, transport, engine, data_dir), name, identity, automated)
        self = cls(dialler, timeout, overflow, Clock.real())
        await self.start()
        return self

    async def sibling(self) -> Self:
        """Another connection like this one, on the loop that calls it."""
        other = type(self)(self.dialler.another(), self.timeout, "drop", Clock.real())
        await other.start()
        return other

    async def start(self) -> None:
        try:
            self._adopt(await self.dialler.log_in(None, self.timeout))
            if self.error is not None:
                raise self.error
        except BaseException:
            await self.abort()
            raise

    async def ready(self, patience: float | None = PATIENCE_SECONDS) -> Session:
        self.turn.check_loop()
        try:
            async with asyncio.timeout(patience):
                while self.session is None:
                    if self.error is not None:
                        raise self.error.with_traceback(None)
                    self._keep_dialling()  # In case the program has cancelled all tasks.
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            raise Unreachable(
                f"the station has been out of reach for {patience:g} s: {self.why_down}"
            ) from None
        return self.session

    async def in_order(self, patience: float | None = None) -> Session:
        """The session, once all that was published so far has been written to it."""
        self.turn.check_loop()
        session = self.session or await self.ready(patience)
        await self.outbox.wait_in_line()
        return session

    async def flush(self, patience: float | None = None, *, for_room: bool = True) -> None:
        """Until the station has acted on all that was sent, or `LinkLost`."""
        session = await self.in_order(patience)
        written = session.replay.written
        call, answer = session.start(frames.Flush, for_room)
        try:
            await answer
        finally:
            session.cancel(call)
        session.credit(written)

    def listen(self, subscriptions: Subscriber) -> None:
        self.subscriptions = subscriptions
        if self.latest is not None:
            self.latest.listener = subscriptions

    async def persist(
        self, attempt: Callable[[Session], Awaitable[T]], patience: float | None = PATIENCE_SECONDS
    ) -> T:
        """Run `attempt` on one link after another, until one of them lasts."""
        self.turn.check_loop()
        give_up = None
        while True:
            session = self.session or await self.ready(patience)
            try:
                return await attempt(session)
            except LinkLost as lost:
                if patience is not None:
                    give_up = give_up or self.clock.now() + patience
                    if self.clock.now() > give_up:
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
        deadline = self.clock.now() + getattr(op, field)

        def attempt(session: Session) -> Awaitable[R]:
            left = max(deadline - self.clock.now(), 0.001)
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
        session = None
        try:
            if self.error is None:
                await self.turn.take_turn()  # A program that has blocked may find its link gone.
            if self.latest is not None and self.session is None:
                with suppress(StationError):
                    await self.ready(_RETURN_SECONDS)
            if (session := self.session) is not None:
                gone = asyncio.Event()
                if self.subscriptions:
                    self.subscriptions.report()
                self._finish(Closed("the node is closed"))
                session.on_change = gone.set
                session.send(frames.Goodbye())
                with suppress(TimeoutError):
                    async with asyncio.timeout(_ANSWER_SECONDS):
                        await gone.wait()
        finally:
            await self.abort(session)

    async def abort(self, session: Session | None = None) -> None:
        session = session or self.latest
        self._finish(Closed("the node is closed"))
        if session is not None:
            session.leave()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _keep_dialling(self) -> None:
        """Redial if there is no link, and nothing is doing so."""
        linked = self.latest is not None and self.latest.state is State.LINKED
        if not (linked or self._redialling or self.error):
            self._redialling = True
            self.spawn(self._redial()).add_done_callback(self._redial_ended)

    async def _call_once(self, op: Operation[R], session: Session) -> R:
        try:
            call, answer = session.call(op.op, op)
            value = await answer
        except asyncio.CancelledError:
            session.cancel(call)
            raise
        except LinkLost as lost:
            if op.repeatable:
                raise
            raise Unreachable(f"{lost.message}; {op.op} may or may not have been done") from None
        result: R = unpack(value, op.result_type)
        return result

    def _adopt(self, login: Login) -> None:
        held, resumed = self.latest, login.welcome.offset is not None
        if resumed and held is None:
            login.link.write(frames.CONTROL_STREAM, encode(frames.Goodbye()))
            login.link.transmit()
            login.link.close()
            raise LinkLost("the time to resume the session ran out")
        self.transport = login.link.transport
        if held is not None and resumed:
            held.attach(login)
            if self.subscriptions:
                self.subscriptions.report()
            return
        if held is not None:
            held.end(LinkLost("the station no longer has this session"))
        session = self.latest = Session(login)
        self.welcome, self._restored = login.welcome, False
        self.outbox.begin(session)
        session.listener = self.subscriptions
        session.on_change = partial(self._review, session)
        session.attach(login)
        restored = partial(self._review, session, restored=True)
        if session is self.latest and self.subscriptions:
            self.subscriptions.restore(session, restored)
        else:
            restored()

    def _review(self, session: Session, *, restored: bool = False) -> None:
        """Follow a change in the session's state."""
        if session is not self.latest:
            return
        self._restored |= restored
        self.session = session if session.state is State.LINKED and self._restored else None
        self.outbox.set_linked(self.session is not None)
        self._changed.set()
        if session.state is State.ENDED:
            self.latest = None
            self.outbox.give_up()
            if self.subscriptions:
                self.subscriptions.interrupt()
        if isinstance(session.error, _FINAL):
            self._finish(session.error)
        elif session.error is not None:
            self.why_down = session.error.message
            log.info("redialling: %r", self.why_down)
            self._keep_dialling()
        self.on_change()

    async def _redial(self) -> None:
        pause = _FIRST_PAUSE
        while self.error is None and (self.latest is None or self.latest.state is State.HELD):
            await asyncio.sleep(random.uniform(0, pause))
            pause = min(2 * pause, _LONGEST_PAUSE)
            token = self.latest.welcome.session if self.latest else None
            try:
                self._adopt(await self.dialler.log_in(token, max(self.timeout, _REDIAL_SECONDS)))
            except _FINAL as error:
                self._refused(error)
            except StationError as error:
                self.why_down = error.message
            except Exception as error:
                log.exception("redialling failed")
                self._refused(Unreachable(f"redialling failed: {type(error).__name__}"))

    def _redial_ended(self, task: asyncio.Task[None]) -> None:
        self._redialling = False
        if not task.cancelled():
            self._keep_dialling()

    def _refused(self, error: StationError) -> None:
        if self.latest is not None:
            self.latest.end(error)
        self._finish(error)

    def _finish(self, error: StationError) -> None:
        if self.error is None:
            self.error, self.session, self.latest = error, None, None
            self.outbox.close(error)
            if self.subscriptions:
                self.subscriptions.close(error)
            self._changed.set()
