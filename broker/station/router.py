"""Which subscriptions a topic reaches: a trie of patterns, with the answers remembered.

The router has no I/O. It hands runs to *sinks*: a client's outlet, or another station.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Protocol
from weakref import WeakValueDictionary

from station_protocol.grants import Grants
from station_protocol.runs import Run

REMEMBERED_ROUTES = 65_536
REMEMBERED_TARGETS = 2_000_000
PIECE_EFFORT = 10_000
"""About how many subscriptions are visited before a publisher lets others go first."""

_ANYONE = Grants()
_SINK = attrgetter("sink")


class Sink(Protocol):
    @property
    def congested(self) -> bool:
        """Whether a run would have to wait. A queue group passes such a member over."""

    def deliver(self, subscriptions: Sequence["Subscription"], run: Run) -> None:
        """Take one run for some of this sink's subscriptions. It must not change the router."""

    def lose(self, subscription: int, count: int) -> None:
        """Count events that were discarded on their way to a subscription."""

    def interrupt(self, subscription: int) -> None:
        """Tell a subscription that it may have missed events which nobody could count."""


@dataclass(eq=False, slots=True)
class Subscription:
    id: int
    sink: Sink
    pattern: str
    group: str | None = None
    grants: Grants = _ANYONE
    member: str | None = None
    """The participant, if rooms may show it what it is a member of."""
    turn: int = 0
    """A group's first member counts its turns, so that the count ends with the group."""
    stalled: bool = False
    """For a group's member at another station: whether its sink there is congested."""


Targets = tuple[tuple[Sink, tuple[Subscription, ...]], ...]


@dataclass(eq=False)
class Route:
    """Topics that reach the same subscriptions share one route, so routes compare by identity."""

    targets: Targets
    groups: tuple[tuple[Subscription, ...], ...]
    width: int = 0


class _Branch:
    __slots__ = ("children", "subscriptions")

    def __init__(self) -> None:
        self.children: dict[str, _Branch] = {}
        self.subscriptions: dict[Subscription, None] = {}


class _Routes(dict[str, Route]):
    def __init__(self, find: Callable[[str], Route]) -> None:
        self._find = find

    def __missing__(self, topic: str) -> Route:
        if len(self) >= REMEMBERED_ROUTES:
            self.clear()
        route = self[topic] = self._find(topic)
        return route


class Router:
    def __init__(self) -> None:
        self._root = _Branch()
        self._routes = _Routes(self._find_route)
        self._shared: WeakValueDictionary[tuple[Subscription, ...], Route] = WeakValueDictionary()
        self._size = self._remembered = self._effort = 0

    def add(self, subscription: Subscription) -> None:
        branch = self._root
        for token in subscription.pattern.split("."):
            branch = branch.children.get(token) or branch.children.setdefault(token, _Branch())
        branch.subscriptions[subscription] = None
        self._size += 1
        self._forget_routes(subscription.pattern)

    def remove(self, subscription: Subscription) -> None:
        tokens = subscription.pattern.split(".")
        trail = [self._root]
        for token in tokens:
            trail.append(trail[-1].children[token])
        del trail[-1].subscriptions[subscription]
        self._size -= 1
        while tokens and not (trail[-1].children or trail[-1].subscriptions):
            trail.pop()
            del trail[-1].children[tokens.pop()]
        self._forget_routes(subscription.pattern)

    def matches(self, topic: str) -> list[Subscription]:
        found: list[Subscription] = []
        branches = [self._root]
        for token in topic.split("."):
            self._effort += len(branches)
            for branch in branches:
                if rest := branch.children.get(">"):
                    found += rest.subscriptions
            branches = [
                child
                for branch in branches
                for key in (token, "*")
                if (child := branch.children.get(key))
            ]
        for branch in branches:
            found += branch.subscriptions
        self._effort += len(found)
        return found

    def is_light(self, run: Run) -> bool:
        """Whether publishing the run costs little more than one visit to each subscription."""
        if self._size * run.count <= PIECE_EFFORT:
            return True
        topics = [run.topics] if isinstance(run.topics, str) else run.topics
        routes = list(map(self._routes.get, topics))
        first = routes[0]
        if first is None or routes.count(first) < len(routes):
            return False
        return len(first.groups) * run.count <= PIECE_EFFORT

    def pieces(self, run: Run) -> Iterator[Run]:
        """The run, cut wherever its topics and queue groups have added up to much work."""
        topics = [run.topics] * run.count if isinstance(run.topics, str) else run.topics
        start, last, self._effort = 0, None, 0
        for stop, route in enumerate(map(self._routes.__getitem__, topics), 1):
            self._effort += len(route.groups) if route is last else route.width
            last = route
            if self._effort >= PIECE_EFFORT or stop == run.count:
                yield from run.parts([range(start, stop)])
                start, self._effort = stop, 0

    def publish(self, run: Run) -> None:
        """Deliver all of a run, or, if nobody may publish to one of its topics, raise."""
        if isinstance(run.topics, str):
            self._follow(self._routes[run.topics], run)
            return
        routes = list(map(self._routes.__getitem__, run.topics))
        if routes.count(routes[0]) == run.count:
            self._follow(routes[0], run)
        else:
            self._sort_out(routes, run)

    def request(self, topic: str, run: Run) -> bool:
        """Deliver a request, unless none of the subscribers may answer it."""
        _ANYONE.check_publish(topic)
        found = self.matches(topic)
        if not any(each.grants.may_serve(topic) for each in found):
            return False
        self._follow(_route(found), run)
        return True

    def show(self, topic: str, runs: Iterable[Run], members: Container[str]) -> None:
        """Deliver a room's entries to its members alone. With no audience, `runs` is not read."""
        found = [each for each in self.matches(topic) if each.member and each.member in members]
        if found:
            route = _route(found)
            for run in runs:
                self._follow(route, run)

    def _follow(self, route: Route, run: Run) -> None:
        for sink, subscriptions in route.targets:
            sink.deliver(subscriptions, run)
        if route.groups:
            self._sort_out([Route((), route.groups)] * run.count, run)

    def _sort_out(self, routes: list[Route], run: Run) -> None:
        """Cut a run into the fewest pieces that keep each sink's events in order."""
        plans: dict[Sink, dict[int, tuple[Subscription, ...]]] = defaultdict(dict)
        for position, route in enumerate(routes):
            for sink, subscriptions in route.targets:
                plans[sink][position] = subscriptions
            if route.groups:
                for sink, chosen in groupby(map(_next_of, route.groups), _SINK):
                    plan = plans[sink]
                    plan[position] = (*plan.get(position, ()), *chosen)
        pieces = [
            (sink, subscriptions, list(positions))
            for sink, plan in plans.items()
            for subscriptions, positions in groupby(plan, plan.__getitem__)
        ]
        parts = run.parts(positions for *_, positions in pieces)
        for (sink, subscriptions, _), part in zip(pieces, parts, strict=True):
            sink.deliver(subscriptions, part)

    def _find_route(self, topic: str) -> Route:
        _ANYONE.check_publish(topic)
        # A key that may only serve a topic gets its requests, and not its other events.
        found = tuple(
            each for each in self.matches(topic) if each.group or each.grants.may_read(topic)
        )
        route = self._shared.get(found)
        if route is None:
            self._remembered += len(found)
            if self._remembered > REMEMBERED_TARGETS:
                self._routes.clear()
                self._remembered = len(found)
            route = self._shared[found] = _route(found)
        return route

    def _forget_routes(self, pattern: str) -> None:
        if "*" in pattern or ">" in pattern:
            self._routes.clear()
        else:
            self._routes.pop(pattern, None)


def _route(subscriptions: Sequence[Subscription]) -> Route:
    targets: dict[Sink, list[Subscription]] = defaultdict(list)
    groups: dict[str, list[Subscription]] = defaultdict(list)
    for each in subscriptions:
        (groups[each.group] if each.group else targets[each.sink]).append(each)
    return Route(
        tuple((sink, tuple(theirs)) for sink, theirs in targets.items()),
        tuple(map(tuple, groups.values())),
        len(subscriptions),
    )


def _next_of(members: tuple[Subscription, ...]) -> Subscription:
    first = members[0]
    first.turn += 1
    member = members[first.turn % len(members)]
    if member.sink.congested or member.stalled:
        members = tuple(m for m in members if not (m.sink.congested or m.stalled)) or members
        member = members[first.turn % len(members)]
    return member
