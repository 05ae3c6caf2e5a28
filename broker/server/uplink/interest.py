"""Who wants which topics, and on which side of this station. There is no I/O here."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from broker.server.routing.subscription import Subscription
from station_protocol.topics import covers, is_room, overlap
from station_protocol.uplinks import STORED, Interest

_COMPARED = 32


class Interests:
    """A neighbour is told of an interest for as long as any side other than its own has it."""

    def __init__(self) -> None:
        self._neighbours: dict[object, Callable[[Interest, bool], None]] = {}
        self._sides: dict[Interest, dict[object, set[Subscription]]] = {}
        """The side of this station's own clients, and of its mesh, is None."""
        self._stored: set[Interest] = set()

    def meet(self, neighbour: object, tell: Callable[[Interest, bool], None]) -> None:
        self._neighbours[neighbour] = tell
        for interest in self._sides:
            tell(interest, True)

    def part(self, neighbour: object) -> None:
        del self._neighbours[neighbour]

    def note(self, subscription: Subscription, added: bool) -> None:
        """Follow a change in the router."""
        if is_room(subscription.pattern):
            return
        pattern, grants, sink = subscription.pattern, subscription.grants, subscription.sink
        read, serve = common((pattern,), grants.subscribe), common((pattern,), grants.serve)
        interest = Interest(pattern, subscription.group, read, serve, subscription.watches)
        side = sink if sink in self._neighbours else None
        if side not in self._sides.get(interest, ()):
            self._change(interest, side, True)
        theirs = self._sides[interest][side]
        (theirs.add if added else theirs.discard)(subscription)
        if not theirs:
            self._change(interest, side, False)

    def store(self, patterns: Iterable[str]) -> None:
        """Say which topics the streams of this station hold."""
        wanted = {Interest(pattern, STORED, (pattern,), ()) for pattern in patterns}
        for interest in wanted ^ self._stored:
            self._change(interest, STORED, interest in wanted)
        self._stored = wanted

    def behind(self, interest: Interest, neighbour: object) -> Iterator[Subscription]:
        """The subscriptions for which a neighbour was told of an interest."""
        for side, theirs in self._sides.get(interest, {}).items():
            yield from () if side is neighbour else theirs

    def __iter__(self) -> Iterator[Interest]:
        return iter(self._sides)

    def _change(self, interest: Interest, side: object, wanted: bool) -> None:
        sides = self._sides.setdefault(interest, {})
        sides.pop(side, None)
        if len(sides) < 2:  # With two more sides, each neighbour has heard of it from another.
            for other in sides or self._neighbours:
                if other is not side and other in self._neighbours:
                    self._neighbours[other](interest, wanted)
        if wanted:
            sides[side] = set()
        elif not sides:
            del self._sides[interest]


@lru_cache(maxsize=4096)
def common(ours: tuple[str, ...], theirs: tuple[str, ...]) -> tuple[str, ...]:
    """Patterns for the topics that both lists match, without those that others cover."""
    found = dict.fromkeys(filter(None, (overlap(one, other) for one in ours for other in theirs)))
    wide = [each for each in found if "*" in each or ">" in each][:_COMPARED]
    return tuple(one for one in found if not any(o != one and covers(o, one) for o in wide))
