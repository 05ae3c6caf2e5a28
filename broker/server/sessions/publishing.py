"""A session's publishes and flushes, and the credit that tells its client how far they are safe."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from broker.server.access.meters import Meter
from broker.server.core.caller import Caller
from broker.server.routing.dispatcher import Dispatcher
from broker.server.routing.router import Only
from broker.server.sessions.calls import failure_of
from broker.server.sessions.intake import Steps
from broker.transport.clock import Alarm
from station_protocol import frames
from station_protocol.errors import TooMany
from station_protocol.runs import Hold, Run

if TYPE_CHECKING:
    from asyncio import Future

_CREDIT_DELAY = 0.05
_MOST_HOLDS = 65_536
"""A client that keeps to its window has far fewer. Past this, its events no longer wait."""

Send = Callable[[frames.Frame], None]


class _Holds:
    """What a publisher's earlier runs still wait for, and what is to happen once all are free."""

    def __init__(self) -> None:
        self._queue: deque[Hold | Callable[[], None]] = deque()

    def __len__(self) -> int:
        return len(self._queue)

    def add(self, hold: Hold) -> None:
        hold.on_release = self._advance
        self._queue.append(hold)

    def then(self, call: Callable[[], None]) -> None:
        """Call it once each hold that was added so far is released."""
        if self._queue:
            self._queue.append(call)
        else:
            call()

    def clear(self) -> None:
        self._queue.clear()

    def _advance(self) -> None:
        queue = self._queue
        while queue and not (isinstance(queue[0], Hold) and queue[0].count):
            if not isinstance(head := queue.popleft(), Hold):
                head()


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
        self.credit_due_at = 0
        """Below this offset it is enough to set `routed`, since a credit is already planned."""
        self.meter = meter
        self.only: Only = None
        """Leaves out its own subscriptions, if the client wants no echo."""
        self._dispatcher = dispatcher
        self._limits = dispatcher.limits
        self._sender, self._grants, self._origin = caller.author.id, caller.grants, origin
        self._answer, self._control = answer, control
        self._without_room, self._unstored = _Holds(), _Holds()
        self._offered = self._flushes = 0
        self._crediting = Alarm(dispatcher.clock)

    def run_of(self, topic: str, frame: frames.Publish | frames.Request | frames.Requests) -> Run:
        return Run.checked(
            self._sender,
            topic,
            frame.payloads,
            self._limits.payload_bytes,
            frame.headers,
            self._origin,
            self._grants,
        )

    def publish(self, frame: frames.Publish) -> Steps | None:
        dispatcher, most = self._dispatcher, self._limits.payload_bytes
        run = Run.checked(
            self._sender,
            frame.topics,
            frame.payloads,
            most,
            frame.headers,
            self._origin,
            self._grants,
        )
        if self.meter.is_bounded:
            passed, refusal = self.meter.cut(run)
            if refusal is not None:
                self._answer(frames.Failure.of(0, refusal))
            if passed is None:
                return None
            run = passed
        run.wait = frame.wait and len(self._without_room) < _MOST_HOLDS
        if run.count > 1 and not dispatcher.router.is_light(run):
            return map(self._route_piece, dispatcher.router.pieces(run))
        if (storing := dispatcher.publish(run, self.only)) is not None or run.hold.count:
            self._follow(run, storing)
        return None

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
        else:
            self._crediting.set(_CREDIT_DELAY, self._offer_credit)
            self.credit_due_at = self._offered + self._limits.publish_window // 4

    def last_credit(self) -> frames.Credit:
        """For a station that stops: all that it has routed, unless some is still being stored."""
        return frames.Credit(self.credited if self._unstored else self.routed)

    def close(self) -> None:
        self._crediting.cancel()
        self._without_room.clear()
        self._unstored.clear()

    def _route_piece(self, run: Run) -> None:
        self._follow(run, self._dispatcher.publish(run, self.only))

    def _follow(self, run: Run, storing: "Future[Any] | None") -> None:
        """A flush waits until the run has found room, and is stored."""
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
        self._offered, self.credit_due_at = self.routed, 0
        self._once_safe(partial(self._give_credit, self.routed))

    def _give_credit(self, offset: int) -> None:
        self.credited = max(self.credited, offset)
        self._control(frames.Credit(self.credited))
