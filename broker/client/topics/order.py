"""Keeps a publisher's events in order across its sessions."""

from station_protocol.frames import SESSIONS_PER_ORIGIN

_REMEMBERED_PUBLISHERS = 16_384


class Order:
    """A station that stood still routes what it held after the publisher has moved to another."""

    def __init__(self) -> None:
        self._newest: dict[tuple[str, int], int] = {}

    def is_overtaken(self, sender: str, origin: int) -> bool:
        """Whether events come from a session whose successor has already been heard."""
        session = origin % SESSIONS_PER_ORIGIN
        if not (session or self._newest):
            return False
        publisher = (sender, origin - session)
        newest = self._newest.get(publisher, 0)
        if session > newest:
            self._newest.pop(publisher, None)
            self._newest[publisher] = session
            if len(self._newest) > _REMEMBERED_PUBLISHERS:
                del self._newest[next(iter(self._newest))]
        return session < newest
