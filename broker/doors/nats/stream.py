"""The outlet's stream to a NATS client: frames become messages, at the pace of the socket."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

from broker.doors.nats.link import NatsLink
from broker.doors.nats.wire import Templates, events_template, reply_subject
from broker.server.routing.memory import Budget
from station_protocol import frames
from station_protocol.errors import TooLarge
from station_protocol.grants import Grants
from station_protocol.limits import MIB
from station_protocol.runs import declared_count

_TURN_BYTES = MIB
"""A run is written out once for each subscription. After this much, others go first."""


class MessageStream:
    def __init__(
        self,
        link: NatsLink,
        budget: Budget,
        templates: Templates,
        on_answer: Callable[[frames.Frame], None],
        grants: Grants,
    ) -> None:
        self.congested = False
        self.on_open: Callable[[], None] = lambda: None
        self.headers = False
        """Whether the client understands them."""
        self.sids: dict[int, bytes] = {}
        """By the number of the subscription."""
        self.asked = 0
        """How many requests it was given and has not answered."""
        self._link = link
        self._grants = grants
        self._budget = budget
        self._templates = templates
        self._on_answer = on_answer
        self._pending: deque[Iterator[bytes]] = deque()
        self._notes: dict[int, frames.Headers] = {}
        self._charged = 0
        link.on_writable = self._resume

    def send(self, frame: frames.Frame) -> None:
        """Raises `TooLarge` for a run that its headers, repeated for each event, would swell."""
        if type(frame) is frames.Events:
            if frame.headers and (count := declared_count(frame.payloads)) > 1:
                size = sum(map(len, [*frame.headers, *frame.headers.values()]))
                if size * count > _TURN_BYTES:
                    raise TooLarge("send it in halves")
            takers = [(self.sids[n], self._notes.pop(n, None)) for n in frame.subscriptions]
            self.asked += len(takers) * (frame.reply_to is not None)
            self.write(self._messages(frame, takers))
        elif isinstance(frame, frames.Dropped):
            self._notes.setdefault(frame.subscription, {})["Station-Dropped"] = str(frame.total)
        elif isinstance(frame, frames.Interrupted):
            self._notes.setdefault(frame.subscription, {})["Station-Interrupted"] = "true"
        else:
            self._on_answer(frame)

    def write(self, pieces: Iterable[bytes]) -> None:
        """Each piece is whole messages. It is made only when the socket has room."""
        self._pending.append(iter(pieces))
        if not self.congested:
            self._pump()

    def forget(self, subscription: int) -> None:
        self.sids.pop(subscription, None)
        self._notes.pop(subscription, None)

    def close(self) -> None:
        self._pending.clear()
        self._charge(0)
        self.congested, self.on_open = True, lambda: None
        self._link.on_writable = lambda: None

    def _messages(
        self, frame: frames.Events, takers: list[tuple[bytes, frames.Headers | None]]
    ) -> Iterator[bytes]:
        reply = reply_subject(frame.reply_to, self._grants) if frame.reply_to else None
        headers = self.headers
        shared = self._templates.of(frame, reply, headers=headers)
        for sid, notes in takers:
            own = events_template(frame, reply, headers=headers, notes=notes) if notes else shared
            yield sid.join(own)

    def _pump(self) -> None:
        link, pending, written = self._link, self._pending, 0
        while pending and link.writable and written < _TURN_BYTES:
            if (piece := next(pending[0], None)) is None:
                pending.popleft()
            else:
                link.send(piece)
                written += len(piece)
        self.congested = bool(pending) or not link.writable
        if self.congested:
            self._charge(link.backlog())
            if link.writable:
                link.clock.call_soon(lambda: link.on_writable())

    def _resume(self) -> None:
        if self.congested:
            self._charge(0)
            self._pump()
            if not self.congested:
                self.on_open()

    def _charge(self, size: int) -> None:
        """What a full socket has not taken counts towards the station's memory."""
        self._budget.in_windows += size - self._charged
        self._charged = size
