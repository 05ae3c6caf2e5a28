"""The callers that hold something open, each with the way to end it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from broker.server.core.caller import Caller
from station_protocol.errors import StationError, TooMany, Unauthorized

End = Callable[[StationError], None]


class CallerRegistry:
    def __init__(self) -> None:
        self._callers: dict[object, tuple[Caller, End]] = {}
        self._connections: defaultdict[str, Counter[int]] = defaultdict(Counter)
        """For each key, its callers by identity: one login is one connection."""

    @contextmanager
    def admitted(self, caller: Caller, end: End) -> Iterator[None]:
        """For a connection or a request. Within this, `end(error)` is called if it loses access.

        It refuses one that would take the key past its bound on connections.
        """
        own = self._connections[caller.key_id]
        if id(caller) not in own:
            self.check_connections(caller)
        own[id(caller)] += 1
        try:
            with self._watched(caller, end):
                yield
        finally:
            own[id(caller)] -= 1
            if not own[id(caller)]:
                del own[id(caller)]

    def outlasting(self, caller: Caller, end: End) -> AbstractContextManager[None]:
        """For a session, which is no connection itself, and outlasts a rotation of its key."""
        return self._watched(replace(caller, secret_id=None), end)

    def check_connections(self, caller: Caller, *, replacing: bool = False) -> None:
        most = caller.bounds and caller.bounds.connections
        if most and len(self._connections[caller.key_id]) - replacing >= most:
            raise TooMany(
                f"this key is bound to {most} connections (--max-connections); close one",
                bound="connections",
                limit=most,
            )

    def evict(self, why: Callable[[Caller], str | None]) -> None:
        for ticket, (caller, end) in list(self._callers.items()):
            if ticket in self._callers and (reason := why(caller)):
                end(Unauthorized(reason))

    @contextmanager
    def _watched(self, caller: Caller, end: End) -> Iterator[None]:
        ticket = object()
        self._callers[ticket] = (caller, end)
        try:
            yield
        finally:
            del self._callers[ticket]
