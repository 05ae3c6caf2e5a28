"""The requests that are in flight across one uplink, each way. There is no I/O here.

The far station asks its own responders, passes back each answer, and says when it is done. So for
the asker it counts as one responder, whatever is behind it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count, islice

from broker.server.routing.dispatcher import Dispatcher
from broker.server.routing.router import Only
from broker.server.uplink.lane import Lane
from station_protocol import uplinks
from station_protocol.errors import NoResponders, ProtocolError, StationError, TooMany
from station_protocol.frames import Reason, Reply
from station_protocol.runs import Run

_MOST = 16_384


@dataclass(slots=True)
class Asked:
    reply_to: bytes
    responders: int = 0
    """How many subscriptions of the far station the asker waits for."""
    expires_at: float | None = None
    """For a request that is not open at this station, so that its end cannot be seen."""


@dataclass(slots=True)
class _Relay:
    relays: "Relays"
    request: int

    def answered(self, sender: str, reply: Reply) -> None:
        self.relays.pass_back(self.request, sender, reply)

    def ended(self, error: StationError | None) -> None:
        self.relays.finish(self.request, error.details.get("reason", "gone") if error else "done")


class Relays:
    def __init__(
        self,
        dispatcher: Dispatcher,
        lane: Lane,
        owner: str,
        pass_back: Callable[[int, str, Reply], None],
    ) -> None:
        self.asked: dict[int, Asked] = {}
        self.pass_back = pass_back
        self._dispatcher, self._lane, self._owner = dispatcher, lane, owner
        self._serving: dict[int, bytes] = {}
        self._numbers = count(1)

    # Asked here

    def expect(self, reply_to: bytes) -> int:
        """The number under which a request crosses."""
        if len(self.asked) >= _MOST:
            self.sweep()
            self.give_up(islice(self.asked, max(0, len(self.asked) - _MOST * 7 // 8)))
        dispatcher, number = self._dispatcher, next(self._numbers)
        asked = self.asked[number] = Asked(reply_to)
        if reply_to not in dispatcher.requests.open:
            asked.expires_at = dispatcher.clock.now() + dispatcher.limits.wait_seconds
        return number

    def sweep(self) -> None:
        """Give up those that nobody waits for."""
        now, waiting = self._dispatcher.clock.now(), self._dispatcher.requests.open
        self.give_up(
            number
            for number, asked in self.asked.items()
            if (now > asked.expires_at if asked.expires_at else asked.reply_to not in waiting)
        )

    def give_up(self, numbers: Iterable[int]) -> None:
        for number in list(numbers):
            self._lane.send(uplinks.Forget(number))
            self.decline(self.asked.pop(number), "gone")

    def decline(self, asked: Asked, reason: Reason) -> None:
        for _ in range(asked.responders):
            self._dispatcher.decline(asked.reply_to, self._owner, reason)

    # Asked at the far station

    def serve(self, events: uplinks.Events, run: Run, only: Only) -> None:
        if not isinstance(run.topics, str) or events.request in self._serving:
            raise ProtocolError("a request has one topic, and a number of its own")
        if len(self._serving) > _MOST:
            raise TooMany(f"the limit is {_MOST} requests in flight on an uplink")
        relay, alone = _Relay(self, events.request), not events.everyone
        run.reply_to = self._serving[events.request] = self._dispatcher.new_reply_address()
        try:
            self._dispatcher.request(run, relay, many=True, one_member=alone, only=only)
        except NoResponders as error:
            relay.ended(error)

    def finish(self, request: int, reason: Reason) -> None:
        self._serving.pop(request, None)
        self._lane.send(uplinks.Done(request, reason))

    def forget(self, request: int | None = None) -> None:
        """With None, all of them."""
        for number in list(self._serving) if request is None else [request]:
            if reply_to := self._serving.pop(number, None):
                self._dispatcher.forget(reply_to)
