"""One client's load: it says, follows, publishes and reads, and journals every step."""

import asyncio
from contextlib import suppress
from itertools import count
from pathlib import Path
from random import Random
from time import monotonic

from broker import Node, StationError, Unconfirmed
from chaos import ledger
from chaos.journal import Journal, read_journals
from chaos.outcome import Outcome
from station_protocol.envelope import Message

_PADDING = (0, 0, 100, 100, 3000)
"""Some values fill several packets."""


class Workload:
    """Call `listen`, `send`, `hush` and, once every client has hushed, `finish`."""

    def __init__(
        self, node: Node, place: str, author: str, directory: Path, pause: float, senders: int = 1
    ) -> None:
        self._node, self._place, self._author = node, place, author
        self._pause, self._senders = pause, senders
        self._journal = Journal(directory, author)
        self._chance = Random(author)
        self._room = node.room(place)
        self._sending: list[asyncio.Task[None]] = []
        self._reading: list[asyncio.Task[None]] = []
        self._hushed = False
        self._published = self._seq = 0
        self._counts = {"unconfirmed": 0, "dropped": 0}

    async def listen(self) -> None:
        await self._node.open_room(self._place)
        self._seq = max((await self._room.info()).last_seq - 100, 0)
        self._journal.note("follow", self._seq)
        self.events = await self._node.subscribe(f"{self._place}.*")
        self._journal.note("subscribed", monotonic())
        self._reading = [asyncio.create_task(work) for work in (self._follow(), self._read())]

    def send(self) -> None:
        self._journal.note("begin", monotonic())
        work = [self._publish(), *map(self._say, range(self._senders))]
        self._sending = list(map(asyncio.create_task, work))

    async def hush(self) -> None:
        """Finish the sends that are under way."""
        self._hushed = True
        await asyncio.gather(*self._sending)
        await self._flush()

    async def finish(self) -> None:
        """Read all that is still to come."""
        last_seq = (await self._room.info()).last_seq
        await self._flush()
        while self._seq < last_seq or self.events.pending:
            await asyncio.wait(self._reading, timeout=0.02)
            for task in filter(asyncio.Task.done, self._reading):
                raise RuntimeError(f"{self._author} stopped reading") from task.exception()
        self._note_counts()
        self._journal.note("end", self._published, self.events.interruptions)

    async def aclose(self) -> None:
        for task in self._sending + self._reading:
            task.cancel()
        await asyncio.gather(*self._sending, *self._reading, return_exceptions=True)
        self._journal.close()

    async def _say(self, sender: int) -> None:
        for number in count():
            if self._hushed:
                return
            value = f"{self._author}-{sender}/{number}"
            self._journal.note("try", value)
            with suppress(StationError):
                sent = await self._room.say(f"{value} {'x' * self._chance.choice(_PADDING)}")
                self._journal.note("ack", value, sent.message.seq)
            await asyncio.sleep(self._chance.uniform(0, 2 * self._pause))

    async def _publish(self) -> None:
        topic = f"{self._place}.{self._author}"
        while not self._hushed:
            for _ in range(self._chance.randint(1, 4)):
                self._note_counts()
                padding = bytes(self._chance.choice(_PADDING))
                await self._node.publish(topic, [self._author, self._published, padding])
                self._published += 1
            await asyncio.sleep(self._chance.uniform(0, 2 * self._pause))

    async def _follow(self) -> None:
        async for entry in self._room.messages(after_seq=self._seq):
            self._journal.note("saw", entry.seq, _value_of(entry))
            self._seq = entry.seq

    async def _read(self) -> None:
        events, before = self.events, 0
        async for event in events:
            self._note_counts()
            self._journal.note("event", *event.payload[:2], before, events.interruptions)
            if not events.pending:
                before = events.interruptions

    async def _flush(self) -> None:
        while True:
            with suppress(Unconfirmed):
                return await self._node.flush()

    def _note_counts(self) -> None:
        for name, now in ("unconfirmed", self._node.unconfirmed), ("dropped", self.events.dropped):
            if now != self._counts[name]:
                self._counts[name] = now
                self._journal.note(name, now)


async def audit(outcome: Outcome, node: Node, place: str, directory: Path) -> None:
    """Read the room back without joining it anew, and class each value in the journals."""
    log: dict[int, str] = {}
    while page := (await node.room(place).read(after_seq=max(log, default=0), limit=200)).messages:
        log.update((entry.seq, _value_of(entry)) for entry in page)
    journals = read_journals(directory)
    ledger.record(outcome, "messages", ledger.check_room(journals, log))
    ledger.record(outcome, "events", ledger.check_topics(journals))


def _value_of(entry: Message) -> str:
    return entry.text.split()[0] if entry.type == "message" else ""
