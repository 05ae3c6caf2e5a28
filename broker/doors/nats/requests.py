"""A NATS client's requests, each with the subject that it wants the replies under.

The protocol does not say when an asker has stopped waiting, or whether it wants one reply or all.
So a request stays open until each responder has answered, or until its place is needed.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator

from broker.doors.nats.errors import refused_publish
from broker.doors.nats.headers import error_headers, error_in, header_block, no_responders
from broker.doors.nats.messages import bodies_of, template
from broker.doors.nats.stream import MessageStream
from broker.doors.nats.subscriptions import Subscriptions
from broker.server.routing.dispatcher import Dispatcher
from broker.server.sessions.asking import Asking
from broker.transport.clock import Alarm
from station_protocol import frames
from station_protocol.errors import NoResponders, StationError
from station_protocol.limits import MIB
from station_protocol.runs import OVERHEAD_BYTES
from station_protocol.topics import check_topic

WAITING_BYTES = 8 * MIB
_JETSTREAM = "$JS."
_LOOK_SECONDS = 0.1


class Requests:
    def __init__(
        self,
        dispatcher: Dispatcher,
        asking: Asking,
        subscriptions: Subscriptions,
        stream: MessageStream,
        numbers: Iterator[int],
        tell: Callable[[bytes], None],
        *,
        wants_status: bool,
    ) -> None:
        self._limits = dispatcher.limits
        self._now = dispatcher.clock.now
        self._asking = asking
        self._subscriptions = subscriptions
        self._stream = stream
        self._numbers = numbers
        self._tell = tell
        self._wants_status = wants_status
        # Each with the oldest first.
        self._unanswered: OrderedDict[int, tuple[str, float]] = OrderedDict()
        self._answered: OrderedDict[int, str] = OrderedDict()
        self._waiting: deque[tuple[frames.Request, str, int]] = deque()
        self._waiting_bytes = 0
        self._alarm = Alarm(dispatcher.clock)

    def ask(self, topic: str, reply: str, payloads: bytes, headers: frames.Headers | None) -> None:
        """Raises if the reply subject is not valid."""
        check_topic(reply)
        if topic.startswith(_JETSTREAM):  # A subscriber to `>` must not make this time out.
            self._fail(reply, "this station has no JetStream; its own clients have streams")
            return
        frame = frames.Request(next(self._numbers), topic, payloads, headers, many=True)
        if not self._waiting and self._make_room():
            self._start(frame, reply)
            return
        weight = len(payloads) + len(header_block(headers)) + 3 * OVERHEAD_BYTES
        if self._waiting_bytes + weight > WAITING_BYTES:
            self._fail(reply, f"{self._limits.calls} requests are in flight, and too many wait")
        else:
            self._waiting.append((frame, reply, weight))
            self._waiting_bytes += weight
            self._alarm.set(_LOOK_SECONDS, self._start_waiting)

    def answered(self, answer: frames.Answer) -> None:
        if first := self._unanswered.pop(answer.id, None):
            self._answered[answer.id] = first[0]
            self._place_freed()
        if reply := self._answered.get(answer.id):
            if answer.error is None or error_in(answer.headers):
                (body,), headers = bodies_of(answer.payloads), answer.headers
            else:
                body, headers = b"", (answer.headers or {}) | error_headers(*answer.error)
            self._send(reply, body, header_block(headers) if self._stream.headers else b"")

    def ended(self, call: int, reason: str = "") -> None:
        self._answered.pop(call, None)
        if unanswered := self._unanswered.pop(call, None):
            self._fail(unanswered[0], reason)
            self._place_freed()

    def close(self) -> None:
        self._alarm.cancel()
        self._waiting.clear()
        self._asking.close()

    def _start(self, frame: frames.Request, reply: str) -> None:
        self._unanswered[frame.id] = (reply, self._now())
        try:
            self._asking.request(frame, one_member=True)
        except NoResponders as error:
            self.ended(frame.id, error.message)
        except StationError as error:
            del self._unanswered[frame.id]
            self._tell(refused_publish(frame.topic, error.message))
        else:
            if not self._subscriptions.expects(reply):
                self._asking.cancel(frame.id)
                self.ended(frame.id)

    def _make_room(self) -> bool:
        if len(self._unanswered) + len(self._answered) < self._limits.calls:
            return True
        if self._answered:
            call = next(iter(self._answered))
        else:
            call, (_, since) = next(iter(self._unanswered.items()))
            if self._now() - since < self._limits.stall_seconds:
                return False
        self._asking.cancel(call)
        self.ended(call, f"it was the oldest of {self._limits.calls} unanswered requests")
        return True

    def _place_freed(self) -> None:
        # Not at once, since this is reached from within the outlet.
        if self._waiting:
            self._alarm.cancel()
            self._alarm.set(0, self._start_waiting)

    def _start_waiting(self) -> None:
        while self._waiting and self._make_room():
            frame, reply, weight = self._waiting.popleft()
            self._waiting_bytes -= weight
            self._start(frame, reply)
        if self._waiting:
            self._alarm.set(_LOOK_SECONDS, self._start_waiting)

    def _fail(self, reply: str, reason: str) -> None:
        for sid in self._subscriptions.take_reply(reply, 1) if self._wants_status else ():
            self._tell(sid.join(template(reply, [b""], no_responders(reason))))

    def _send(self, reply: str, body: bytes, headers: bytes) -> None:
        message = template(reply, [body], headers)
        self._stream.write(sid.join(message) for sid in self._subscriptions.take_reply(reply))
