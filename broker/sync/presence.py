"""A watch on who comes and goes, for threads."""

from typing import Self

from broker.client import presence
from broker.sync.reading import Reading
from station_protocol.operations.online import PresenceChange


class PresenceWatch(Reading[presence.PresenceWatch, PresenceChange]):
    """Read it with `for` or `get`."""

    def get(self, timeout: float | None = None) -> PresenceChange:
        """The next change, or `TimeoutError`."""
        return self._run(self._inner.get(timeout))

    def __iter__(self) -> Self:
        return self
