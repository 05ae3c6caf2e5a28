"""What flows on topics. It is counted and sampled only while the owner looks."""

import asyncio
import re
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from time import time_ns

import msgspec
from msgspec.structs import replace

from broker.server.core.caller import Caller
from broker.server.core.table import rule
from broker.server.routing.dispatcher import Dispatcher
from broker.server.routing.readers import Readers
from broker.server.routing.subscription import Subscription
from broker.server.store import participants
from broker.server.store.base import Store
from broker.transport.clock import Alarm
from station_protocol.errors import TooMany
from station_protocol.json_payloads import fits_json
from station_protocol.limits import KIB
from station_protocol.operations.console import (
    REST,
    Branch,
    ListTopics,
    Sample,
    Sighting,
    WatchTopics,
)
from station_protocol.runs import Run, unpack_payloads

TRACKED_TOPICS = 10_000
IDLE_SECONDS = 20
"""How long counting or watching goes on after the last look."""
_NAMES = 8
_WATCHES = 16
_SAMPLED_EVENTS, _SAMPLED_BYTES = 50, 256 * KIB
"""For one watch, each second."""
_DECODED_BYTES, _SHOWN_CHARS = 64 * KIB, 8000
_SMOOTHING_SECONDS = 4
_QUIET_RATE = 0.001

_split = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


@dataclass(slots=True)
class _Flow:
    events: int = 0
    rated: int = 0
    """How many of the events the rate has taken in."""
    rate: float = 0
    senders: set[str] = field(default_factory=set)


class _Watch:
    def __init__(self, pattern: str) -> None:
        tokens = ({"*": "[^.]+", ">": ".+"}.get(t) or re.escape(t) for t in pattern.split("."))
        self._matches = re.compile(r"\.".join(tokens)).fullmatch
        self.events: deque[Sighting] = deque(maxlen=2 * _SAMPLED_EVENTS)
        self.started_at = _now_ms()
        self.looked_at = self._renewed_at = 0.0
        self.seen = self._events_left = self._bytes_left = 0

    def see(self, run: Run, now: float) -> None:
        topics = run.topics
        if isinstance(topics, str):
            found: Sequence[int] = range(run.count if self._matches(topics) else 0)
        else:
            found = [at for at, topic in enumerate(topics) if self._matches(topic)]
        if now - self._renewed_at >= 1:
            self._renewed_at = now
            self._events_left, self._bytes_left = _SAMPLED_EVENTS, _SAMPLED_BYTES
        if found and self._events_left and self._bytes_left > 0:
            payloads = _split(run.payloads)
            for number, at in enumerate(found[: self._events_left], self.seen + 1):
                if self._bytes_left > 0:
                    self._take(run, number, at, memoryview(payloads[at]))
        self.seen += len(found)

    def _take(self, run: Run, number: int, at: int, packed: memoryview) -> None:
        text, size = _as_text(packed)
        self._events_left -= 1
        self._bytes_left -= min(len(packed), _DECODED_BYTES)
        sighting = Sighting(
            number=number,
            seen_at=_now_ms(),
            topic=run.topics if isinstance(run.topics, str) else run.topics[at],
            sender=run.sender,
            request=run.reply_to is not None,
            headers=run.headers or {},
            size=size,
            text=text[:_SHOWN_CHARS],
            cut=len(text) > _SHOWN_CHARS,
        )
        self.events.append(sighting)


class Topics:
    def __init__(self, dispatcher: Dispatcher, readers: Readers, store: Store) -> None:
        self._dispatcher, self._readers, self._store = dispatcher, readers, store
        self._now = dispatcher.clock.now
        self._flows: dict[str, _Flow] = {}
        self._watches: dict[str, _Watch] = {}
        self._since = self._rated_at = 0.0
        self._idle = Alarm(dispatcher.clock)

    def close(self) -> None:
        self._idle.cancel()
        self._dispatcher.tap = None
        self._flows, self._watches = {}, {}

    @rule
    async def _list(self, caller: Caller, op: ListTopics) -> list[Branch]:
        self._look()
        await asyncio.sleep(max(0, self._since + 1 - self._now()))
        self._rate()
        start = f"{op.under}." if op.under else ""

        def branch_of(topic: str) -> str:
            return start + topic[len(start) :].partition(".")[0]

        topics: dict[str, dict[str, _Flow]] = defaultdict(dict)
        subscribed: dict[str, list[Subscription]] = defaultdict(list)
        for topic, flow in self._flows.items():
            if topic.startswith(start):
                topics[branch_of(topic)][topic] = flow
        for each in self._readers.subscriptions():
            if each.pattern.startswith(start):
                subscribed[branch_of(each.pattern)].append(each)
        rest = list(topics.pop(start + REST, {}).values())
        # A wildcard shows among the subscribers of what it matches, unless there is nothing yet.
        names = sorted({*topics, *(n for n in subscribed if not (topics and n[-1] in "*>"))})
        if len(names) > op.limit:  # The busiest are the ones to keep.
            names.sort(key=lambda name: -sum(flow.events for flow in topics[name].values()))
        found = [self._branch(n, topics[n], subscribed[n]) for n in sorted(names[: op.limit])]
        rest += [flow for name in names[op.limit :] for flow in topics[name].values()]
        if rest or names[op.limit :]:
            found.append(_sum(start + REST, rest, 0))
        called = await self._names({sender for each in found for sender in each.publishers})
        return [replace(b, publishers=sorted(map(called.__getitem__, b.publishers))) for b in found]

    @rule
    async def _watch(self, caller: Caller, op: WatchTopics) -> Sample:
        self._look()
        if op.pattern not in self._watches:
            if len(self._watches) >= _WATCHES:
                oldest = min(self._watches, key=lambda each: self._watches[each].looked_at)
                if self._now() - self._watches[oldest].looked_at < 3:
                    raise TooMany(f"{_WATCHES} patterns are being watched; stop one first")
                del self._watches[oldest]
            self._watches[op.pattern] = _Watch(op.pattern)
        watch = self._watches[op.pattern]
        watch.looked_at, seen = self._now(), watch.seen
        events = [each for each in watch.events if each.number > op.after]
        called = await self._names({each.sender for each in events})
        return Sample([replace(e, sender=called[e.sender]) for e in events], seen, watch.started_at)

    def _look(self) -> None:
        now = self._now()
        if self._dispatcher.tap is None:
            self._dispatcher.tap, self._since, self._rated_at = self._see, now, now
        self._idle.cancel()
        self._idle.set(IDLE_SECONDS, self.close)
        self._watches = {p: w for p, w in self._watches.items() if now - w.looked_at < IDLE_SECONDS}

    def _see(self, run: Run) -> None:
        flows, sender, topics = self._flows, run.sender, run.topics
        if len(flows) >= TRACKED_TOPICS and not isinstance(topics, str):
            topics = [each if each in flows else _with_the_rest(each) for each in topics]
        for topic, count in (
            ((topics, run.count),) if isinstance(topics, str) else Counter(topics).items()
        ):
            flow = flows.get(topic) or self._new_flow(topic)
            flow.events += count
            if len(flow.senders) < _NAMES:
                flow.senders.add(sender)
        for watch in self._watches.values():
            watch.see(run, self._now())

    def _new_flow(self, topic: str) -> _Flow:
        flows = self._flows
        if len(flows) >= TRACKED_TOPICS:
            topic = _with_the_rest(topic)
            if topic not in flows and len(flows) >= TRACKED_TOPICS * 1.1:
                topic = REST
        return flows.get(topic) or flows.setdefault(topic, _Flow())

    def _rate(self) -> None:
        now = self._now()
        if (seconds := now - self._rated_at) < 0.5:
            return
        weight = min(1, seconds / min(now - self._since, _SMOOTHING_SECONDS))
        self._rated_at = now
        for flow in self._flows.values():
            flow.rate += ((flow.events - flow.rated) / seconds - flow.rate) * weight
            flow.rated = flow.events
        if len(self._flows) >= TRACKED_TOPICS:  # Those that went quiet make way.
            self._flows = {t: flow for t, flow in self._flows.items() if flow.rate > _QUIET_RATE}

    def _branch(self, name: str, flows: dict[str, _Flow], within: list[Subscription]) -> Branch:
        """Wider patterns reach it too, and are found by way of one of its topics."""
        wider = self._dispatcher.router.matches(next(iter(flows))) if flows else []
        reaching = dict.fromkeys([*within, *wider])
        below = len({*flows} - {name}) or len({each.pattern for each in within} - {name})
        names = dict.fromkeys(map(self._readers.name_of, reaching))
        return replace(
            _sum(name, list(flows.values()), below),
            subscriptions=len(reaching),
            subscribers=sorted(islice(names, _NAMES)),
        )

    async def _names(self, ids: set[str]) -> dict[str, str]:
        names = self._readers.names()
        if gone := ids - names.keys():
            known = await self._store.read(lambda tx: [participants.get(tx, who) for who in gone])
            names |= {who: who[:8] for who in gone} | {a.id: a.name for a in known if a}
        return names


def _with_the_rest(topic: str) -> str:
    """Past the limit, topics are counted together by their first word."""
    return f"{topic.partition('.')[0]}.{REST}"


def _sum(name: str, flows: list[_Flow], below: int) -> Branch:
    return Branch(
        name=name,
        rate=round(sum(flow.rate for flow in flows), 2),
        events=sum(flow.events for flow in flows),
        below=below,
        publishers=sorted({sender for flow in flows for sender in flow.senders})[:_NAMES],
    )


def _as_text(packed: memoryview) -> tuple[str, int]:
    """A payload as JSON, or else as Python writes it, and its size. A large one is not decoded."""
    if len(packed) > _DECODED_BYTES:
        return repr(bytes(packed[:_SHOWN_CHARS])), len(packed)
    (value,) = unpack_payloads(b"\x91" + packed)
    size = len(value) if isinstance(value, bytes) else len(packed)
    try:
        return msgspec.json.encode(value).decode() if fits_json(value) else repr(value), size
    except RecursionError:
        return repr(bytes(packed)), size


def _now_ms() -> int:
    return time_ns() // 1_000_000
