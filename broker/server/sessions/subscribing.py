"""A client's subscriptions: what it may open, and how each ends without a silent loss."""

from collections.abc import Callable

from msgspec.structs import replace

from broker.server.core.caller import Caller
from broker.server.routing.dispatcher import Dispatcher
from broker.server.routing.inbox import Answer
from broker.server.routing.outlet import Outlet
from broker.server.routing.subscription import Subscription
from station_protocol import frames
from station_protocol.arguments import check_whole
from station_protocol.errors import ProtocolError, TooMany
from station_protocol.framing import pack
from station_protocol.topics import check_group, is_room


class Subscribing:
    def __init__(
        self,
        dispatcher: Dispatcher,
        caller: Caller,
        outlet: Outlet,
        answer: Callable[[Answer], None],
    ) -> None:
        self._dispatcher = dispatcher
        self._caller = caller
        self._outlet = outlet
        self._answer = answer
        self._routed: dict[int, Subscription] = {}
        """Those in the router. One that is closing has left it, and still has its inbox."""

    def subscribe(self, frame: frames.Subscribe) -> None:
        grants, limits, outlet = self._caller.grants, self._dispatcher.limits, self._outlet
        number, pattern = frame.subscription, frame.pattern
        if number in outlet.inboxes:
            raise ProtocolError(f"subscription {number} exists already")
        if frame.group is not None:
            check_group(frame.group)
        grants.check_subscribe(pattern, frame.group)
        check_whole(frame.capacity, "capacity", 1, limits.max_inbox_events)
        if max(len(self._routed), len(outlet.inboxes) // 2) >= limits.subscriptions:
            raise TooMany(f"the limit is {limits.subscriptions} subscriptions on one connection")
        if not frame.answers:
            grants = replace(grants, serve=())
        subscription = Subscription(number, outlet, pattern, frame.group, grants, outlet.owner)
        subscription.watches = not frame.answers and self._caller.grants.may_serve(pattern)
        subscription.takes_batches = outlet.reports
        subscription.discards_oldest = frame.discard == "oldest"
        if grants.rooms and (is_room(pattern) or grants.may_read(pattern)):
            subscription.member = self._caller.author.id
        outlet.open(subscription, frame.capacity or limits.inbox_events)
        self._routed[number] = subscription
        self._dispatcher.subscribe(subscription, lambda: self._answer(frames.Result(frame.id)))

    def unsubscribe(self, frame: frames.Unsubscribe) -> None:
        """The answer follows the last of its events, so that the client can still read them."""

        def last_count() -> frames.Frame:
            self._outlet.remove(inbox)
            return frames.Result(frame.id, pack(inbox.dropped))

        subscription = self._routed.pop(frame.subscription, None)
        if subscription is None:
            self._answer(frames.Result(frame.id, pack(0)))
        else:
            inbox = self._outlet.inboxes[frame.subscription]
            self._dispatcher.unsubscribe(subscription, lambda: self._answer(last_count))

    def close(self) -> None:
        while self._routed:
            self._dispatcher.unsubscribe(self._routed.popitem()[1])
