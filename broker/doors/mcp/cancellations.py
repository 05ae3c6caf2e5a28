"""Cancelling over HTTP, for the revisions of MCP before 2026.

Their clients leave a call's response open and send the cancellation in a request of its own, which
may overtake the call, or reach another station of a mesh.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256

from broker.doors.mcp.backend_gateway import BackendGateway
from broker.server.core.caller import Caller
from broker.server.store.base import Store
from station_protocol.errors import Closed, StationError

_CHANNEL = "mcp"
_REMEMBERED = 4096


class Cancellations:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._open: dict[str, list[BackendGateway]] = {}
        self._early: dict[str, None] = {}
        store.listen(_CHANNEL, self._heard)

    @contextmanager
    def cancellable(
        self, caller: Caller, session: str, request: object, gateway: BackendGateway
    ) -> Iterator[None]:
        call = _call(caller, session, request)
        gateways = self._open.setdefault(call, [])
        gateways.append(gateway)
        # Only within a session is a request's id never used again.
        if session and call in self._early:
            self._end(call)
        try:
            yield
        finally:
            gateways.remove(gateway)
            if not gateways:
                del self._open[call]

    async def cancel(self, caller: Caller, session: str, request: object) -> None:
        """Cancelling this may keep the other stations from hearing of it."""
        call = _call(caller, session, request)
        elsewhere = self._store.shared and call not in self._open
        self._end(call)
        if elsewhere and caller.grants.rooms:
            with suppress(StationError):
                await self._store.write(_CHANNEL, lambda tx: tx.announce(_CHANNEL, call))

    def _heard(self, call: str | None, _local: object) -> None:
        if call is not None:
            self._end(call)

    def _end(self, call: str) -> None:
        for gateway in self._open.get(call, ()):
            gateway.end(Closed("the call was cancelled"))
        self._early[call] = None
        if len(self._early) > _REMEMBERED:
            del self._early[next(iter(self._early))]


def _call(caller: Caller, session: str, request: object) -> str:
    """Names the participant too, so that nobody can cancel another's call."""
    plain = request if isinstance(request, int | str) else None
    return sha256(json.dumps([caller.author.id, session, plain]).encode()).hexdigest()
