"""A watch on who comes and goes, for threads."""

from contextlib import suppress
from typing import Self

from broker.client import presence
from broker.sync.portal import Blocking, blocking
from station_protocol.errors import Closed, StationError
from station_protocol.operations.online import PresenceChange


class PresenceWatch(Blocking[presence.PresenceWatch]):
    """Read it with `for` or `get`."""

    get = blocking(presence.PresenceWatch.get)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> PresenceChange:
        try:
            return self.get()
        except Closed:
            raise StopIteration from None

    def close(self) -> None:
        with suppress(StationError):
            self._run(self._inner.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
