"""All live traffic of one station: subscriptions, publishes, requests and room entries."""

import os
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Protocol

from msgspec.structs import replace

from broker.server.core.caller import Caller
from broker.server.core.online import Online
from broker.server.routing.groups import Group
from broker.server.routing.memory import Budget
from broker.server.routing.requests import Asker, Request, Requests
from broker.server.routing.router import Only, Router
from broker.server.routing.subscription import Sink, Subscription
from broker.transport.clock import Clock
from station_protocol.envelope import Message
from station_protocol.errors import NoResponders, StationError
from station_protocol.frames import Buffer, Reason, Reply
from station_protocol.grants import Grants
from station_protocol.limits import Limits
from station_protocol.operations.console import MeshStation
from station_protocol.runs import Run, addresses_in, join_payloads
from station_protocol.session import State

if TYPE_CHECKING:
    from asyncio import Future

_ENTRIES_PER_RUN = 32
_ADDRESS_BYTES = 16

Then = Callable[[], None]
End = Callable[[StationError], None]


@dataclass(slots=True)
class Counters:
    """What a station has done since it started."""

    published: int = 0
    published_bytes: int = 0
    dropped: int = 0
    room_entries: int = 0
    # Open inboxes keep their own share of these two, which is added when it is asked for.
    routed: int = 0
    delivered: int = 0


class Mesh(Protocol):
    """The other stations. Their subscriptions are in the router, so events need no call here."""

    tag: bytes
    """Starts each reply address of this station."""

    def subscribe(self, subscription: Subscription) -> None: ...

    def unsubscribe(self, subscription: Subscription, then: Then | None) -> None: ...

    def vacancy_changed(self, member: Subscription) -> None: ...

    def reply(self, reply: Reply, sender: str, owner: Hashable, grants: Grants) -> None: ...

    def decline(self, reply_to: bytes, owner: Hashable, reason: Reason) -> None: ...

    def abandon(self, owner: Hashable) -> None: ...

    def settle(self, sender: str | None, then: Then) -> None: ...

    def stations(self) -> list[MeshStation]: ...


class Leaf(Protocol):
    """A station below this one, as its session sees it."""

    def receive(self, messages: Buffer) -> None: ...

    def follow(self, state: State) -> None: ...


class Uplinks(Protocol):
    """The stations above and below. Their subscriptions are in the router too."""

    def accept(self, caller: Caller, send: Callable[[bytes], None], refuse: End) -> Leaf: ...

    def settle(self, then: Then) -> None: ...


class Mailbox(Protocol):
    """Takes the answers to requests that nothing is kept for. False: the address is not its own."""

    def reply(self, reply: Reply, sender: str, owner: Hashable, grants: Grants) -> bool: ...

    def decline(self, reply_to: bytes, reason: Reason) -> bool: ...


class Dispatcher:
    def __init__(self, limits: Limits, clock: Clock) -> None:
        self.limits = limits
        self.clock = clock
        self.counters = Counters()
        self.budget = Budget(limits.memory_bytes, clock)
        self.router = Router(lambda: Group(clock, self.budget, limits.stall_seconds))
        self.requests = Requests()
        self.online = Online()
        self.mesh: Mesh | None = None
        self.uplinks: Uplinks | None = None
        self.mailbox: Mailbox | None = None
        self.record: Callable[[Run], Future[Any] | None] | None = None
        """Sees each run that is published here. Its publisher waits for the future, if any."""
        self.tap: Callable[[Run], None] | None = None
        """Sees each run and request while the owner looks at topics."""

    def subscribe(self, subscription: Subscription, then: Then | None = None) -> None:
        """Call `then` once the subscription holds everywhere."""
        self.router.add(subscription)
        if self.mesh:
            self.mesh.subscribe(subscription)
        if then is not None:
            self.settle(None, partial(self.uplinks.settle, then) if self.uplinks else then)

    def unsubscribe(self, subscription: Subscription, then: Then | None = None) -> None:
        """Until `then` is called, its sink still gets what is on its way from other stations."""
        self.router.remove(subscription)
        if self.mesh:
            self.mesh.unsubscribe(subscription, then)
        elif then is not None:
            then()

    def vacancy_changed(self, member: Subscription) -> None:
        self.router.retry(member)
        if self.mesh:
            self.mesh.vacancy_changed(member)

    def settle(self, sender: str | None, then: Then) -> None:
        """Call `then` once every station has what `sender` has published: alone, at once.

        With None, it is once they know of each subscription that has been opened or closed.
        """
        if self.mesh:
            self.mesh.settle(sender, then)
        else:
            then()

    def publish(self, run: Run, only: Only = None, *, store: bool = True) -> "Future[Any] | None":
        """Give a run to the live subscribers. Returns a future if it is also being stored."""
        self.router.publish(run, only)
        if self.tap:
            self.tap(run)
        self.counters.published += run.count
        self.counters.published_bytes += len(run.payloads)
        return self.record(run) if store and self.record else None

    def forward(self, run: Run, only: Only = None) -> None:
        self.publish(run, only, store=False)

    def new_reply_address(self) -> bytes:
        """It cannot be guessed, so only those who were sent a request can answer it."""
        return (self.mesh.tag if self.mesh else b"") + os.urandom(_ADDRESS_BYTES)

    def _new_reply_addresses(self, count: int) -> list[bytes]:
        secrets = addresses_in(os.urandom(_ADDRESS_BYTES * count), count)
        return [self.mesh.tag + each for each in secrets] if self.mesh else secrets

    def request(
        self,
        run: Run,
        asker: Asker,
        *,
        many: bool = False,
        one_member: bool = False,
        only: Only = None,
    ) -> None:
        """Route a run of one that has a `reply_to`. The asker may be called before this returns.

        With `one_member`, even a request for `many` replies goes to one member of a service.
        """
        topic, reply_to = run.topics, run.reply_to
        assert isinstance(topic, str) and reply_to is not None
        run.everyone = many and not one_member
        targets, responders = self.router.responders(topic, run.everyone, only)
        if responders:
            self.requests.open[reply_to] = Request(topic, asker, many, responders)
        else:
            targets = tuple(
                (sink, (each,)) for sink, theirs in targets for each in theirs if each.watches
            )
        if self.tap:
            self.tap(run)
        if targets:
            self.counters.published += 1
            self.counters.published_bytes += len(run.payloads)
        for sink, subscriptions in targets:
            sink.deliver(subscriptions, run)
        if not responders:  # Watchers have seen it all the same, which helps to find out why.
            raise NoResponders(f"nobody answers requests on {topic!r}; start a responder first")

    def request_together(self, run: Run, askers: Sequence[Asker]) -> list[bytes] | None:
        """Like a `request` of each, but those for one subscription travel as one run.

        Returns their addresses. That is None, and nothing is done, unless each has a responder and
        all who get them can take them so, and have room.
        """
        topic, router, count = run.topics, self.router, run.count
        assert isinstance(topic, str)
        shares: dict[tuple[Sink, tuple[Subscription, ...]], list[int]] = {}
        if router.has_choice(topic):
            plans = [router.responders(topic) for _ in askers]
            for position, (targets, _) in enumerate(plans):
                for target in targets:
                    shares.setdefault(target, []).append(position)
        else:
            plans = [router.responders(topic)] * count
            shares = {target: list(range(count)) for target in plans[0][0]}
        if not all(owners for _, owners in plans) or not all(
            _takes_batch(each, len(share))
            for (_, theirs), share in shares.items()
            for each in theirs
        ):
            return None
        addresses = self._new_reply_addresses(count)
        for reply_to, asker, (_, owners) in zip(addresses, askers, plans, strict=True):
            self.requests.open[reply_to] = Request(topic, asker, False, owners[:])
        if self.tap:
            self.tap(replace(run, reply_to=b""))
        self.counters.published += count
        self.counters.published_bytes += len(run.payloads)
        for ((sink, theirs), share), part in zip(
            shares.items(), run.parts(shares.values()), strict=True
        ):
            sink.deliver(theirs, replace(part, reply_to=b"".join([addresses[at] for at in share])))
        return addresses

    def forget(self, reply_to: bytes) -> None:
        """Give up a request. Its asker is called no more."""
        self.requests.open.pop(reply_to, None)

    def reply(self, reply: Reply, sender: str, owner: Hashable, grants: Grants) -> None:
        if reply.reply_to in self.requests.open:
            self.requests.reply(reply, sender, owner, grants)
        elif self.mailbox and self.mailbox.reply(reply, sender, owner, grants):
            return
        elif self.mesh:
            self.mesh.reply(reply, sender, owner, grants)

    def decline(self, reply_to: bytes, owner: Hashable, reason: Reason) -> None:
        if reply_to in self.requests.open:
            self.requests.decline(reply_to, owner, reason)
        elif self.mailbox and self.mailbox.decline(reply_to, reason):
            return
        elif self.mesh:
            self.mesh.decline(reply_to, owner, reason)

    def abandon(self, owner: Hashable) -> None:
        """A session will answer none of the requests that it was given."""
        self.requests.abandon(lambda each: each == owner)
        if self.mesh:
            self.mesh.abandon(owner)

    def show(self, topic: str, entries: list[Message], members: Container[str]) -> None:
        self.counters.room_entries += len(entries)
        self.router.show(topic, _runs(topic, entries), members)


def _takes_batch(subscription: Subscription, count: int) -> bool:
    if not subscription.takes_batches:
        return False
    linked, free, _ = subscription.sink.vacancy(subscription)
    return linked and free >= count


def _runs(topic: str, entries: list[Message]) -> Iterator[Run]:
    for start in range(0, len(entries), _ENTRIES_PER_RUN):
        for sender, own in groupby(entries[start : start + _ENTRIES_PER_RUN], attrgetter("sender")):
            run = list(own)
            yield Run(sender, topic, len(run), join_payloads(run))
