"""All the sessions of a station. A link of any kind is handed to `accept`, and logs in here."""

import asyncio
import os
from collections.abc import Iterable, Sized
from contextlib import suppress
from typing import Any

from broker.server.backend import Backend
from broker.server.core.caller import Caller
from broker.server.sessions.login import LINGER_SECONDS, Login
from broker.server.sessions.session import Session
from broker.transport.link import Link
from broker.transport.pending_logins import PendingLogins
from station_protocol import frames
from station_protocol.errors import TooMany, Unavailable
from station_protocol.framing import FrameReader
from station_protocol.session import State


class Sessions:
    def __init__(self, backend: Backend) -> None:
        self.pending_logins = PendingLogins()
        self.others: Sized = ()
        """The sessions at another door, which count towards the limit of connections."""
        self._backend = backend
        self._accepting = True
        self._tokens: dict[Session, bytes] = {}
        self._by_token: dict[bytes, Session] = {}
        self._held: dict[Session, None] = {}
        """Oldest first."""
        self._links: dict[Link, None] = {}
        self._no_links = asyncio.Event()
        self._tasks: set[asyncio.Future[Any]] = set()
        self._budget = backend.dispatcher.budget
        self._budget.on_overfull = self._end_fullest

    def accept(self, link: Link, pin: str) -> None:
        """Its handshake is done, and it is among the pending logins. `pin` is what it was shown."""
        self.pending_logins.allow(link, self._backend.limits.auth_seconds)
        link.receiver = Login(link, self._backend.access, pin, self._admit, self.own)

    async def close(self) -> None:
        """Tell the clients, so that they redial at once, and give them a moment to hear it."""
        self._accepting = False
        self._no_links.clear()
        for session in list(self._tokens):
            session.shut_down()
        try:
            if self._links:
                with suppress(TimeoutError):
                    async with asyncio.timeout(LINGER_SECONDS):
                        await self._no_links.wait()
        finally:
            self.pending_logins.close()
            for link in list(self._links):
                link.close()
            self._budget.close()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def check_room(self, *, replacing: bool = False) -> None:
        most = self._backend.limits.connections
        if len(self._tokens) - len(self._held) + len(self.others) - replacing >= most:
            raise TooMany(f"the station is at its limit of {most} connections")

    def changed(self, session: Session) -> None:
        self._held.pop(session, None)
        if session.state is State.HELD:
            self._held[session] = None
            if len(self._held) > self._backend.limits.connections:
                next(iter(self._held)).end()
            self._budget.mind_windows()
        elif session.state is State.ENDED:
            del self._by_token[self._tokens.pop(session)]

    def own(self, work: Iterable[asyncio.Future[Any]]) -> None:
        for task in work:
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    def _admit(self, link: Link, caller: Caller, login: frames.Login, control: FrameReader) -> None:
        limits = self._backend.limits
        if not self._accepting:
            raise Unavailable("the station is stopping")
        session = self._resumable(login.session, caller)
        takes_over = session is not None and session.state is State.LINKED
        self.check_room(replacing=takes_over)
        self._backend.registry.check_connections(caller, replacing=takes_over)
        if session is None:
            session = Session(self._backend, caller, login, link.neighbour(), self)
            self._by_token[token := os.urandom(16)] = session
            self._tokens[session] = token
        self.pending_logins.admit(link)
        self._links[link] = None
        link.on_close.append(self._forget)
        resumes = limits.resume_seconds
        session.attach(link, caller, control, self._tokens[session] if resumes else None)

    def _resumable(self, token: bytes | None, caller: Caller) -> Session | None:
        """A token is good only with the key and the identity that it was given to."""
        session = self._by_token.get(token) if token else None
        return session if session is not None and session.caller == caller else None

    def _end_fullest(self) -> None:
        """What a held session was sent can only be freed with the session."""
        held = sorted(self._held, key=lambda session: session.uncredited)
        excess = sum(session.uncredited for session in held) - self._budget.held_limit
        while excess > 0:
            excess -= held[-1].uncredited
            held.pop().end()

    def _forget(self, link: Link) -> None:
        del self._links[link]
        if not self._links:
            self._no_links.set()
