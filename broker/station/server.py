"""The QUIC front door: it owns the port, and each connection from handshake to goodbye."""

import asyncio
from contextlib import suppress
from typing import Any

from broker.rooms.caller import Caller
from broker.station.hub import Hub
from broker.station.login import LINGER_SECONDS, Login
from broker.station.session import Session
from broker.transport.certificates import Certificate
from broker.transport.quic.engine import Engine
from broker.transport.quic.link import Link
from broker.transport.quic.listener import Listener
from station_protocol.errors import TooMany, Unavailable
from station_protocol.frames import CONTROL_STREAM, Welcome
from station_protocol.framing import FrameReader, encode


class QuicServer:
    def __init__(self, hub: Hub, engine: Engine, certificate: Certificate) -> None:
        self._hub = hub
        self._pin = certificate.pin
        # The secret must outlive the process, and differ between the stations of a mesh.
        reset_secret = hub.datadir.secret("owner").encode()
        self.listener = Listener(engine.acceptor(certificate), reset_secret, self._greet)
        self._sessions: set[Session] = set()
        self._tasks: set[asyncio.Future[Any]] = set()

    async def close(self) -> None:
        """Tell the clients, so that they redial at once, and give them a moment to hear it."""
        self.listener.accepting = False
        told = bool(self._sessions)
        for session in list(self._sessions):
            session.shut_down()
        try:
            if told:
                with suppress(TimeoutError):
                    async with asyncio.timeout(LINGER_SECONDS):
                        await self.listener.emptied()
        finally:
            self.listener.close()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def _greet(self, link: Link) -> Login:
        hub = self._hub
        return Login(link, hub.access, self._pin, hub.limits.auth_seconds, self._admit, self._own)

    def _admit(self, link: Link, caller: Caller, origin: int, control: FrameReader) -> None:
        limits = self._hub.limits
        if not self.listener.accepting:
            raise Unavailable("the station is stopping")
        if len(self._sessions) >= limits.connections:
            raise TooMany(f"the station is at its limit of {limits.connections} connections")
        welcome = Welcome(caller.author, caller.grants, limits, self.listener.admit(link))
        link.write(CONTROL_STREAM, encode(welcome))
        link.receiver = session = Session(link, caller, origin, control, self._hub, self._forget)
        self._sessions.add(session)

    def _forget(self, session: Session) -> None:
        self._sessions.discard(session)
        for task in session.running:
            self._own(task)

    def _own(self, task: asyncio.Future[Any]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
