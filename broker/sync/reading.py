"""What all that threads read has in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

from broker.client.streams import polling
from broker.client.topics import presence
from broker.sync.portal import Blocking, Closing
from station_protocol.errors import Closed, StationError
from station_protocol.operations.presence import PresenceChange


class Closable(Protocol):
    async def close(self) -> None: ...


C = TypeVar("C", bound=Closable)
P = TypeVar("P", bound=polling.Poller[Any])
X = TypeVar("X")


class Reading(Blocking[C], Closing, ABC, Generic[C, X]):
    @abstractmethod
    def get(self, timeout: float | None = None) -> X: ...

    def __next__(self) -> X:
        try:
            return self.get()
        except Closed:
            raise StopIteration from None

    def close(self) -> None:
        with suppress(StationError):
            self._run(self._inner.close())


class Poller(Reading[P, X]):
    """Read it with `for`, `get` or `get_many`. Threads that share one each get some."""

    def get(self, timeout: float | None = None) -> X:
        """The next one, or `TimeoutError`. An interrupt loses nothing."""
        while True:
            with suppress(IndexError):
                return self._own(self._inner._get_ready())
            self._run(self._inner._fill(timeout))

    def get_many(self, limit: int = 1024, timeout: float | None = None) -> list[X]:
        return list(map(self._own, self._run(self._inner.get_many(limit, timeout))))

    def __iter__(self) -> Iterator[X]:
        try:
            while True:
                yield self.get()
        except Closed:
            return
        finally:
            self._inner._hand_back()

    def _own(self, item: Any) -> X:
        return item  # type: ignore[no-any-return]


class PresenceWatch(Poller[presence.PresenceWatch, PresenceChange]):
    """Read it with `for` or `get`."""
