"""Links that have not logged in: how many there may be, for how long, and how much they may say."""

from collections import Counter
from math import inf

from broker.transport.clock import Timer
from broker.transport.link import Link

MOST_PENDING_LOGINS = 1024
BYTES_BEFORE_LOGIN = 128 * 1024
HANDSHAKE_SECONDS = 10


class PendingLogins:
    def __init__(self) -> None:
        self._links: dict[Link, tuple[str, Timer]] = {}
        """Oldest first, each with its host and its deadline."""

    def __len__(self) -> int:
        return len(self._links)

    def add(self, link: Link, host: str) -> None:
        if len(self._links) >= MOST_PENDING_LOGINS:
            self._make_room()
        link.allowance = BYTES_BEFORE_LOGIN
        link.on_close.append(self._forget)
        self._links[link] = (host, link.clock.call_later(HANDSHAKE_SECONDS, link.close))

    def allow(self, link: Link, seconds: float) -> None:
        """Its handshake is done: give it this long to log in."""
        host, deadline = self._links[link]
        deadline.cancel()
        self._links[link] = (host, link.clock.call_later(seconds, link.close))

    def admit(self, link: Link) -> None:
        link.allowance = inf
        self._forget(link)

    def close(self) -> None:
        for link in list(self._links):
            link.close()

    def _make_room(self) -> None:
        """Turning the newcomer away would let whoever holds every place keep all others out."""
        [(crowded, _)] = Counter(host for host, _ in self._links.values()).most_common(1)
        next(link for link, (host, _) in self._links.items() if host == crowded).close()

    def _forget(self, link: Link) -> None:
        if entry := self._links.pop(link, None):
            entry[1].cancel()
