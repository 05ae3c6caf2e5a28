"""This station's copy of which stream holds which topics, by which it stores plain publishes."""

from collections.abc import Collection

import msgspec

from broker.server.core.janitor import Janitor
from broker.server.core.peers import Peers
from broker.server.store.base import Store
from broker.server.streams.context import CLAIMED
from broker.server.streams.log import matches
from broker.server.streams.sql import catalog
from station_protocol.frames import Topics

_QUESTION = "streams.claim"
_REMEMBERED_TOPICS = 65_536
_decode = msgspec.msgpack.Decoder(tuple[str, tuple[str, ...]]).decode


class Claims:
    """It may claim too much for a moment, as each write looks at the stored patterns again."""

    def __init__(self, store: Store, peers: Peers) -> None:
        self._store, self._peers = store, peers
        self._patterns: dict[str, tuple[str, ...]] = {}
        self._holders: dict[str, list[str]] = {}
        self._stale = False
        self.janitor = Janitor(self.load)
        store.listen(CLAIMED, self._outdate)
        peers.answer(_QUESTION, self._told)

    def holders(self, topics: Topics) -> Collection[str]:
        """The streams that hold any of these topics. Every published run asks."""
        if not self._patterns:
            return ()
        if not isinstance(topics, str):
            return {name for topic in set(topics) for name in self.holders(topic)}
        found = self._holders.get(topics)
        if found is None:
            if len(self._holders) >= _REMEMBERED_TOPICS:
                self._holders.clear()
            found = [name for name, held in self._patterns.items() if matches(held, topics)]
            self._holders[topics] = found
        return found

    async def spread(self, name: str, patterns: list[str]) -> None:
        """Return once every station stores these topics, which is sooner than the store tells."""
        claim = msgspec.msgpack.encode((name, patterns))
        self._told(claim)
        await self._peers.ask(_QUESTION, claim)

    async def load(self) -> None:
        """Load until nothing has changed meanwhile."""
        while True:
            self._stale = False
            streams = await self._store.read(catalog.every)
            if not self._stale:
                self._replace({stream.name: stream.patterns for stream in streams})
                return

    def _outdate(self, *_: object) -> None:
        self._stale = True
        self.janitor.expect()

    def _told(self, claim: bytes) -> bytes:
        name, patterns = _decode(claim)
        held = self._patterns.get(name, ())
        if not set(patterns) <= set(held):
            self._replace(self._patterns | {name: (*held, *patterns)})
            self._outdate()
        return b""

    def _replace(self, patterns: dict[str, tuple[str, ...]]) -> None:
        self._patterns, self._holders = patterns, {}
