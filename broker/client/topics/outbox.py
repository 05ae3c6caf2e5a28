"""The way out for events: checked, gathered into runs, and sent at the right moment."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

from broker.client.connection.session import Session
from broker.client.connection.sharing import BLOCKED_SECONDS, BURST_EVENTS, LoopShare
from broker.client.topics.backlog import BACKLOG_BYTES, Backlog
from broker.client.topics.batches import SMALL_BYTES, Batch, ReplyBatch
from broker.client.topics.pacer import Pacer
from station_protocol.errors import InvalidRequest, StationError
from station_protocol.frames import Headers, Publish, Topics
from station_protocol.framing import encode_pieces
from station_protocol.grants import Grants
from station_protocol.headers import check_headers
from station_protocol.limits import KIB, LARGEST_FRAME, RUN_EVENTS
from station_protocol.runs import Packed, join_lone, join_payloads, pack_payload
from station_protocol.topics import check_topic

RUN_BYTES = 512 * KIB
EVENT_COST = RUN_BYTES // RUN_EVENTS
"""Counted for each event beside its payload, so that a run of tiny events is bounded as well."""
_UNCOPIED_BYTES = 128 * KIB
"""A lone payload of this size is written from where it lies."""
_CHECKED_TOPICS = 65_536
_NO_TOPIC = object()


class Outbox:
    def __init__(self, share: LoopShare, *, wait: bool) -> None:
        self.share = share
        self._pacer = Pacer(share.now) if wait else None
        self.backlog = Backlog(self._pacer)
        self._grants = Grants()
        self.payload_bytes = 0
        self._checked: set[str] = set()
        self._error: StationError | None = None
        # The open run: what was published in this turn of the loop.
        self.payloads: list[Packed] = []
        self.topic: object = _NO_TOPIC
        self.space = 0
        """While this stays above 0, bytes for the same `topic` may be added to `payloads` as is."""
        self.in_burst = False
        """While this is set, adding to the open run needs no look at the clock."""
        self.batch: Batch | None = None
        """Open in place of a run, so that events, requests and replies keep their order."""
        self._topics: list[str] = []
        self._headers: Headers | None = None
        self._in_turn = self._in_last_run = 0
        self._bursts_until = 0.0
        """After a turn that sent several events, the next turn is expected to as well."""
        share.on_turn = self._end_turn

    def prepare(self, topic: str, payload: object) -> Packed:
        """Refuse what the station would refuse, and freeze the payload. Safe on any thread."""
        if not (isinstance(topic, str) and topic in self._checked):
            self._check_topic(topic)
        if type(payload) is bytes and len(payload) <= self.payload_bytes:
            return payload
        return pack_payload(payload, self.payload_bytes)

    def prepare_many(self, topic: str, payloads: object) -> list[Packed]:
        if isinstance(payloads, str | bytes | Mapping) or not hasattr(payloads, "__iter__"):
            kind = type(payloads).__name__
            raise InvalidRequest(f"publish_many takes a list of payloads, not {kind}")
        self._check_topic(topic)
        packed = list(payloads)
        if set(map(type, packed)) == {bytes} and max(map(len, packed)) <= self.payload_bytes:
            return packed
        return [pack_payload(payload, self.payload_bytes) for payload in packed]

    def prepare_headers(self, headers: Mapping[str, str] | None) -> Headers | None:
        return check_headers(headers)

    def offer(self, topic: str, payload: Packed, headers: Headers | None = None) -> bool:
        """Take a prepared event, unless the caller must first `await make_space()`."""
        fits = self.space > 0 and headers == self._headers and len(payload) < RUN_BYTES
        if not (fits and self.in_burst) and self.share.overdue():
            return False
        if fits:
            self._add(topic, payload)
            return True
        if not self._may_open():
            return False
        if not (self.payloads or self.batch) and self._is_urgent():
            self._send(topic, [payload], headers, True)
        else:
            self._open(headers)
            self._add(topic, payload)
        return True

    def turn_to(self, topic: str) -> bool:
        """Make a checked topic that of the open run's next event, which has no headers."""
        if type(topic) is not str or topic not in self._checked or self._headers is not None:
            return False
        if len(self._topics) < len(self.payloads):
            self._spell_out_topics()
        self._topics.append(topic)
        self.topic = topic
        return True

    def runs_of(self, payloads: list[Packed]) -> Iterator[list[Packed]]:
        start = 0
        while start < len(payloads):
            size = self._run_bytes()
            likely = payloads[start : start + max(1, size // (len(payloads[start]) + EVENT_COST))]
            if sum(map(len, likely)) > 2 * size:
                ends = list(accumulate(map(len, likely)))
                likely = likely[: max(1, bisect_left(ends, size))]
            start += len(likely)
            yield likely

    def offer_run(self, topic: str, payloads: list[Packed], headers: Headers | None) -> bool:
        """Like `offer`, for one of `runs_of`."""
        if self.share.overdue() or not self._may_open():
            return False
        self.seal()
        self._send(topic, payloads, headers, True)
        return True

    def take(self, events: Sequence[tuple[str, Packed, Headers | None]]) -> None:
        """Take prepared events from threads, which have waited for space themselves."""
        if self._error is not None:
            self.backlog.lose(len(events), "the node ended before they were sent")
            return
        for topic, payload, headers in events:
            if self.space <= 0 or headers != self._headers or len(payload) >= RUN_BYTES:
                self._open(headers)
            self._add(topic, payload)
        self.transmit()

    async def make_space(self) -> None:
        """Send the open run, and let the loop turn. While the backlog is full, wait."""
        self.transmit()
        await self.share.take_turn()
        while self.backlog.full:
            self.backlog.changed.clear()
            await self.backlog.changed.wait()

    async def reply(self, reply: ReplyBatch, alone: bool) -> None:
        """It follows what was published before it, but does not wait for full inboxes."""
        if self.share.overdue():
            await self.share.take_turn()
        while self.backlog.bytes >= BACKLOG_BYTES:
            self.backlog.changed.clear()
            await self.backlog.changed.wait()
        if self._error is not None:
            raise self._error.with_traceback(None)
        self.begin(reply, alone)

    def begin(self, batch: Batch, alone: bool) -> None:
        """Send a batch of one now, or leave it open for this turn. With `alone`, none may join."""
        self.seal()
        at_once = self._is_urgent()
        self._in_turn += 1
        if at_once or alone or len(batch.payloads[0]) > SMALL_BYTES:
            batch.send(at_once)
        else:
            self.batch = batch
        self.share.overdue()

    def transmit(self) -> None:
        self.seal()
        if self.backlog.session is not None:
            self.backlog.session.link.transmit()

    def seal(self) -> None:
        """Close the open run or batch, and pass it on."""
        if (batch := self.batch) is not None:
            self.batch = None
            self._in_turn += len(batch.names) - 1
            batch.send(False)
        self.space, payloads = 0, self.payloads
        if not payloads:
            return
        topics: Topics = self._topics[0]
        if len(self._topics) > 1:
            self._spell_out_topics()
            topics = self._topics
        self._topics, self.payloads, self.topic = [], [], _NO_TOPIC
        self._send(topics, payloads, self._headers, False)

    def learn_limits(self, session: Session) -> None:
        self._grants = session.welcome.grants
        self.payload_bytes = session.welcome.limits.payload_bytes
        self._checked.clear()

    def close(self, error: StationError) -> None:
        self.backlog.attach(None)
        self.seal()
        self._error = error
        self.backlog.close()

    def _send(
        self, topics: Topics, payloads: list[Packed], headers: Headers | None, at_once: bool
    ) -> None:
        count, pacer = len(payloads), self._pacer
        large = count == 1 and len(payloads[0]) >= _UNCOPIED_BYTES
        head, body = join_lone(payloads[0]) if large else (b"", join_payloads(payloads))
        frame = encode_pieces(
            Publish(topics, body, headers, pacer is not None), LARGEST_FRAME, head
        )
        if pacer is not None:
            pacer.add(len(body) + EVENT_COST * count)
        self._in_turn += count
        self._in_last_run = count
        self.backlog.add(frame, count, at_once)

    def _check_topic(self, topic: str) -> None:
        if not isinstance(topic, str):
            check_topic(topic)
        self._grants.check_publish(topic)
        if len(self._checked) >= _CHECKED_TOPICS:
            self._checked.clear()
        self._checked.add(topic)

    def _may_open(self) -> bool:
        if self._error is not None:
            raise self._error.with_traceback(None)
        # After a full run, readers in this process and the link's acknowledgements get a turn.
        return not (self.backlog.full or (self.payloads and self.space <= 0))

    def _is_urgent(self) -> bool:
        """Whether to send now. An event that is likely to be followed waits for the turn's end."""
        now = self.share.now()
        return (not self._in_turn and now >= self._bursts_until) or now < self.share.hurry_until

    def _run_bytes(self) -> int:
        return RUN_BYTES if self._pacer is None else min(RUN_BYTES, self._pacer.window // 4)

    def _open(self, headers: Headers | None) -> None:
        self.seal()
        self._headers, self.space = headers, min(self._run_bytes(), self.payload_bytes)
        if self._in_last_run >= BURST_EVENTS and not self.in_burst:
            self.share.begin_burst(self._set_in_burst)

    def _set_in_burst(self, in_burst: bool) -> None:
        self.in_burst = in_burst

    def _add(self, topic: str, payload: Packed) -> None:
        if topic != self.topic:
            if len(self._topics) < len(self.payloads):
                self._spell_out_topics()
            self._topics.append(topic)
            # `publish` adds to the run unchecked for this topic, so never if the run has headers.
            self.topic = topic if self._headers is None else _NO_TOPIC
        self.payloads.append(payload)
        self.space -= len(payload) + EVENT_COST

    def _spell_out_topics(self) -> None:
        """A topic is noted only where it changes; a mixed run needs one for each event."""
        self._topics += self._topics[-1:] * (len(self.payloads) - len(self._topics))

    def _end_turn(self) -> None:
        if self.payloads or self.batch:
            self.transmit()
        if self._in_turn:
            self._bursts_until = self.share.now() + BLOCKED_SECONDS if self._in_turn > 1 else 0
            self._in_turn = 0
