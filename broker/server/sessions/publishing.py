"""A session's publishes and flushes, and the credit that tells its client how far they are safe."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from broker.server.access.meters import Meter
from broker.server.core.caller import Caller
from broker.server.routing.dispatcher import Dispatcher
from broker.server.routing.router import Only
from broker.server.sessions.calls import failure_of
from broker.server.sessions.holds import Holds
from broker.server.sessions.intake import Steps
from broker.transport.clock import Alarm
from station_protocol import frames
from station_protocol.errors import TooMany
from station_protocol.headers import check_headers
from station_protocol.runs import Hold, Run

if TYPE_CHECKING:
    from asyncio import Future

_CREDIT_DELAY = 0.05
_MOST_HOLDS = 65_536
"""A client that keeps to its window has far fewer. Past this, its events no longer wait."""

Send = Callable[[frames.Frame], None]


class Publishing:
    def __init__(
        self,
        dispatcher: Dispatcher,
        caller: Caller,
        meter: Meter,
        origin: int,
        answer: Send,
        control: Send,
    ) -> None:
        self.routed = self.credited = 0
        """Offsets in the publish stream: what has been acted on, and what the client was told."""
        self.meter = meter
        self.only: Only = None
        """Leaves out its own subscriptions, if the client wants no echo."""
        self._dispatcher = dispatcher
        self._limits = dispatcher.limits
        self._sender, self._grants, self._origin = caller.author.id, caller.grants, origin
        self._answer, self._control = answer, control
        self._publishes_anywhere = ">" in caller.grants.publish
        self._without_room, self._unstored = Holds(), Holds()
        self._offered = self._flushes = 0
        self._crediting = Alarm(dispatcher.clock)

    def run_of(
        self, topics: frames.Topics, frame: frames.Publish | frames.Request | frames.Requests
    ) -> Run:
        run = Run.checked(self._sender, topics, frame.payloads, self._limits.payload_bytes)
        run.origin = self._origin
        if frame.headers is not None:
            run.headers = check_headers(frame.headers)
        if not self._publishes_anywhere:  # The router checks the rest, once for each topic.
            for topic in [topics] if isinstance(topics, str) else set(topics):
                self._grants.check_publish(topic)
        return run

    def publish(self, frame: frames.Publish) -> Steps | None:
        run, router = self.run_of(frame.topics, frame), self._dispatcher.router
        if self.meter:
            passed, refusal = self.meter.cut(run)
            if refusal is not None:
                self._answer(frames.Failure.of(0, refusal))
            if passed is None:
                return None
            run = passed
        run.wait = frame.wait and len(self._without_room) < _MOST_HOLDS
        if router.is_light(run):
            self._route(run)
            return None
        return map(self._route, router.pieces(run))

    def flush(self, frame: frames.Flush) -> None:
        def flushed() -> None:
            self._flushes -= 1
            self._answer(frames.Result(frame.id))

        if self._flushes >= self._limits.calls:
            raise TooMany(f"the limit is {self._limits.calls} flushes in flight")
        self._flushes += 1
        if frame.wait:
            self._without_room.then(partial(self._once_safe, flushed))
        else:
            self._once_safe(flushed)

    def reached(self, offset: int) -> None:
        """Each frame before `offset` has been acted on."""
        self.routed = offset
        if offset - self._offered >= self._limits.publish_window // 4:
            self._crediting.cancel()
            self._offer_credit()
        elif self._crediting.timer is None:
            self._crediting.set(_CREDIT_DELAY, self._offer_credit)

    def last_credit(self) -> frames.Credit:
        """For a station that stops: all that it has routed, unless some is still being stored."""
        return frames.Credit(self.credited if self._unstored else self.routed)

    def close(self) -> None:
        self._crediting.cancel()
        self._without_room.clear()
        self._unstored.clear()

    def _route(self, run: Run) -> None:
        storing = self._dispatcher.publish(run, self.only)
        if run.hold.count:
            self._without_room.add(run.hold)
        if storing is not None:
            self._unstored.add(hold := Hold(1))
            storing.add_done_callback(partial(self._stored, hold, run.count))

    def _stored(self, hold: Hold, count: int, storing: "Future[Any]") -> None:
        if storing.cancelled():
            return  # The station is stopping, and these events must not be credited.
        if isinstance(error := storing.exception(), Exception):
            failure = failure_of(0, error)
            self._answer(frames.Failure(0, failure.code, failure.message, {"count": count}))
        hold.release()

    def _once_safe(self, then: Callable[[], None]) -> None:
        self._unstored.then(partial(self._dispatcher.settle, self._sender, then))

    def _offer_credit(self) -> None:
        # Waiting here is what slows a publisher to the pace of the store and of the mesh.
        self._offered = self.routed
        self._once_safe(partial(self._give_credit, self.routed))

    def _give_credit(self, offset: int) -> None:
        self.credited = max(self.credited, offset)
        self._control(frames.Credit(self.credited))
