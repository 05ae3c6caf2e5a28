"""This station's copy of which stream holds which topics, by which it stores plain publishes."""

from collections.abc import Collection
from functools import reduce
from operator import getitem

import msgspec

from broker.server.core.janitor import Janitor
from broker.server.core.peers import Peers
from broker.server.store.base import Store
from broker.server.streams.context import NEW_PATTERNS
from broker.server.streams.sql import catalog
from station_protocol.frames import Topics

_QUESTION = "streams.holds"
_REMEMBERED_TOPICS = 65_536
_decode = msgspec.msgpack.Decoder(tuple[str, tuple[str, ...]]).decode


class _Branch(dict[str, "_Branch"]):
    """The patterns by their tokens, so that a look-up costs the same among any number of them."""

    def __init__(self) -> None:
        self.streams: set[str] = set()

    def __missing__(self, token: str) -> "_Branch":
        return self.setdefault(token, _Branch())

    def find(self, tokens: list[str]) -> set[str]:
        found: set[str] = set()
        level = [self]
        for token in tokens:
            found.update(*[branch[">"].streams for branch in level if ">" in branch])
            level = [branch[key] for branch in level for key in (token, "*") if key in branch]
        return found.union(*[branch.streams for branch in level])


class Holders:
    """It may name too many for a moment, as each write looks at the stored patterns again."""

    def __init__(self, store: Store, peers: Peers) -> None:
        self._store, self._peers = store, peers
        self._patterns: dict[str, tuple[str, ...]] = {}
        self._root = _Branch()
        self._known: dict[str, set[str]] = {}
        self._stale = False
        self.janitor = Janitor(self.load)
        store.listen(NEW_PATTERNS, self._outdate)
        peers.answer(_QUESTION, self._told)

    def of(self, topics: Topics) -> Collection[str]:
        """The streams that hold any of these topics. Every published run asks."""
        if not self._patterns:
            return ()
        if not isinstance(topics, str):
            return {name for topic in set(topics) for name in self.of(topic)}
        found = self._known.get(topics)
        if found is None:
            if len(self._known) >= _REMEMBERED_TOPICS:
                self._known.clear()
            found = self._known[topics] = self._root.find(topics.split("."))
        return found

    async def spread(self, name: str, patterns: list[str]) -> None:
        """Return once every station stores these topics, which is sooner than the store tells."""
        news = msgspec.msgpack.encode((name, patterns))
        self._told(news)
        await self._peers.ask(_QUESTION, news)

    async def load(self) -> None:
        """Load until nothing has changed meanwhile."""
        while True:
            self._stale = False
            streams = await self._store.read(catalog.every)
            if not self._stale:
                self._replace({stream.name: stream.own_patterns for stream in streams})
                return

    def _outdate(self, *_: object) -> None:
        self._stale = True
        self.janitor.expect()

    def _told(self, news: bytes) -> bytes:
        name, patterns = _decode(news)
        held = self._patterns.get(name, ())
        if not set(patterns) <= set(held):
            self._replace(self._patterns | {name: (*held, *patterns)})
            self._outdate()
        return b""

    def _replace(self, patterns: dict[str, tuple[str, ...]]) -> None:
        old, self._patterns, self._known = self._patterns, patterns, {}
        if any(patterns.get(name) != held for name, held in old.items()):
            old, self._root = {}, _Branch()
        for name in patterns.keys() - old.keys():
            for pattern in patterns[name]:
                reduce(getitem, pattern.split("."), self._root).streams.add(name)
