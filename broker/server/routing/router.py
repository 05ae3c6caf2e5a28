"""Which subscriptions a topic reaches: a trie of patterns, with the answers remembered.

The router has no I/O. It hands runs to *sinks*: a client's outlet, or another station.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from weakref import WeakValueDictionary

from broker.server.routing.groups import Group, Members
from broker.server.routing.subscription import ANYONE, Sink, Subscription
from station_protocol.runs import Run

REMEMBERED_ROUTES = 65_536
REMEMBERED_TARGETS = 2_000_000
PIECE_EFFORT = 10_000
"""About how many subscriptions are visited before a publisher lets others go first."""

Targets = tuple[tuple[Sink, tuple[Subscription, ...]], ...]
Only = Callable[[Subscription], bool] | None
"""Says which of the matching subscriptions get a run. With None, all do."""


@dataclass(eq=False)
class Route:
    """Topics that reach the same subscriptions share one route, so routes compare by identity."""

    targets: Targets
    groups: tuple[tuple[Group, Members], ...]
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
    def __init__(self, new_group: Callable[[], Group]) -> None:
        self._groups: dict[str, Group] = defaultdict(new_group)
        self._root = _Branch()
        self._routes = _Routes(self._find_route)
        self._request_routes = _Routes(partial(self._find_route, request=True))
        self._shared: WeakValueDictionary[tuple[Subscription, ...], Route] = WeakValueDictionary()
        self._size = self._remembered = self._effort = 0
        self.on_change: Callable[[Subscription, bool], None] = lambda *_: None
        """Called with each subscription that was added (True) or removed."""

    def add(self, subscription: Subscription) -> None:
        branch = self._root
        for token in subscription.pattern.split("."):
            branch = branch.children.get(token) or branch.children.setdefault(token, _Branch())
        branch.subscriptions[subscription] = None
        self._size += 1
        if subscription.group:
            self._groups[subscription.group].size += 1
            self._groups[subscription.group].far += subscription.far
            self._regroup(subscription.group, 2)
        self._forget_routes(subscription.pattern)
        self.on_change(subscription, True)

    def remove(self, subscription: Subscription) -> None:
        tokens = subscription.pattern.split(".")
        trail = [self._root]
        for token in tokens:
            trail.append(trail[-1].children[token])
        del trail[-1].subscriptions[subscription]
        self._size -= 1
        if subscription.group:
            self._groups[subscription.group].leave(subscription)
            self._regroup(subscription.group, 1)
        while tokens and not (trail[-1].children or trail[-1].subscriptions):
            trail.pop()
            del trail[-1].children[tokens.pop()]
        self._forget_routes(subscription.pattern)
        self.on_change(subscription, False)

    def retry(self, member: Subscription) -> None:
        """A member of a queue group has made room."""
        if member.group in self._groups:
            self._groups[member.group].retry()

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

    def publish(self, run: Run, only: Only = None) -> None:
        """Deliver all of a run, or, if nobody may publish to one of its topics, raise."""
        known = self._routes if only is None else self._narrowed(only, self._routes)
        if isinstance(run.topics, str):
            route = known[run.topics]
        else:
            routes = list(map(known.__getitem__, run.topics))
            if routes.count(route := routes[0]) < run.count:
                self._sort_out(routes, run)
                return
        for sink, subscriptions in route.targets:
            sink.deliver(subscriptions, run)
        for group, members in route.groups:
            group.offer(run, members)

    def responders(
        self, topic: str, many: bool = False, only: Only = None
    ) -> tuple[Targets, list[Hashable]]:
        """Who gets a request, and the owners of those among them who may answer it."""
        known = self._request_routes
        route = (known if only is None else self._narrowed(only, known))[topic]
        targets = route.targets
        for group, members in route.groups:
            asked = members if many and members[0].is_service else (group.pick(members),)
            for member in asked:
                targets += ((member.sink, (member,)),)
        owners = []
        for _, subscriptions in targets:
            for each in subscriptions:
                if ">" in each.grants.serve or each.grants.may_serve(topic):
                    owners.append(each.owner)
        return targets, owners

    def has_choice(self, topic: str) -> bool:
        """Whether requests on it may differ in who gets them."""
        return bool(self._request_routes[topic].groups)

    def show(self, topic: str, runs: Iterable[Run], members: Container[str]) -> None:
        """Deliver a room's entries to its members alone. With no audience, `runs` is not read."""
        found = [each for each in self.matches(topic) if each.member and each.member in members]
        if found:
            route = self._route(found)
            for run in runs:
                for sink, subscriptions in route.targets:
                    sink.deliver(subscriptions, run)
                for group, its_members in route.groups:
                    group.offer(run, its_members)

    def _sort_out(self, routes: list[Route], run: Run) -> None:
        """Cut a run into the fewest pieces that keep each sink's events in order."""
        plans: dict[Sink | Group, dict[int, Members]] = defaultdict(dict)
        for position, route in enumerate(routes):
            for taker, subscriptions in route.targets + route.groups:
                plans[taker][position] = subscriptions
        pieces = [
            (taker, subscriptions, list(positions))
            for taker, plan in plans.items()
            for subscriptions, positions in groupby(plan, plan.__getitem__)
        ]
        parts = run.parts(positions for *_, positions in pieces)
        for (taker, subscriptions, _), part in zip(pieces, parts, strict=True):
            if isinstance(taker, Group):
                taker.offer(part, subscriptions)
            else:
                taker.deliver(subscriptions, part)

    def _find_route(self, topic: str, *, request: bool = False) -> Route:
        ANYONE.check_publish(topic)
        # A key that may only serve a topic gets its requests, and not its other events.
        found = tuple(
            each
            for each in self.matches(topic)
            if request or each.group or each.grants.may_read(topic)
        )
        route = self._shared.get(found)
        if route is None:
            self._remembered += len(found)
            if self._remembered > REMEMBERED_TARGETS:
                self._forget_routes(">")
                self._remembered = len(found)
            route = self._shared[found] = self._route(found)
        return route

    def _narrowed(self, only: Callable[[Subscription], bool], routes: _Routes) -> _Routes:
        @cache
        def narrowed(route: Route) -> Route:
            found = (each for _, some in route.targets + route.groups for each in some)
            return self._route(list(filter(only, found)))

        return _Routes(lambda topic: narrowed(routes[topic]))

    def _forget_routes(self, pattern: str) -> None:
        for routes in (self._routes, self._request_routes):
            if "*" in pattern or ">" in pattern:
                routes.clear()
            else:
                routes.pop(pattern, None)

    def _route(self, subscriptions: Sequence[Subscription]) -> Route:
        targets: dict[Sink, list[Subscription]] = defaultdict(list)
        groups: dict[Group, list[Subscription]] = defaultdict(list)
        for each in subscriptions:
            # A group of one has no choice to make.
            if each.group and (group := self._groups[each.group]).size > 1:
                groups[group].append(each)
            else:
                targets[each.sink].append(each)
        return Route(
            tuple((sink, tuple(theirs)) for sink, theirs in targets.items()),
            tuple((group, tuple(members)) for group, members in groups.items()),
            len(subscriptions),
        )

    def _regroup(self, name: str, size_that_changes_routes: int) -> None:
        size = self._groups[name].size
        if size == size_that_changes_routes:
            self._shared.clear()
            self._forget_routes(">")
        elif not size:
            del self._groups[name]
