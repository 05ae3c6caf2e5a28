"""The waits at this station, and what wakes them. An idle one is only an entry in a few tables."""

import asyncio
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

import msgspec

from station_protocol.envelope import Message, ends_feed
from station_protocol.errors import Unavailable
from station_protocol.participants import Author


class Question(msgspec.Struct, frozen=True):
    """A message whose sender waits for `count` of those that it is put to."""

    seq: int
    direct: bool
    count: int
    put_to: list[str]


class Waiting(msgspec.Struct, frozen=True):
    """A wait as presence, deadlock detection and other stations see it."""

    who: Author
    what: Literal["a reply", "messages", "any room or ring", "an answer to a ring"]
    topic: str | None
    since: tuple[int, int]
    question: Question | None = None


class Watch:
    """Being woken is only a hint: the waiter then looks in the store."""

    def __init__(self, participant: str, wants: Callable[[Message], bool]) -> None:
        self.participant = participant
        self.wants = wants
        self.shown: Waiting | None = None
        self.stopped = False
        self._woken = asyncio.Event()

    def wake(self) -> None:
        self._woken.set()

    async def sleep(self, deadline: float | None) -> bool:
        """False once the loop's clock has passed `deadline`. No earlier wake-up is lost."""
        if deadline is not None and asyncio.get_running_loop().time() >= deadline:
            return False
        try:
            async with asyncio.timeout_at(deadline):
                await self._woken.wait()
        except TimeoutError:
            return False
        self._woken.clear()
        if self.stopped:
            raise Unavailable("the station is stopping; wait again when it is back")
        return True


class Watches:
    def __init__(self, now: Callable[[], int]) -> None:
        self._now = now
        self._order = itertools.count()
        self._by_topic: dict[str, set[Watch]] = {}
        self._by_parent: dict[str, set[Watch]] = {}
        """By the id of the message whose replies they wait for, and again by its room's topic."""
        self._by_participant: dict[str, set[Watch]] = {}
        self._roaming: dict[str, set[Watch]] = {}
        self._stopped = False

    def __len__(self) -> int:
        return sum(map(len, self._by_participant.values()))

    @contextmanager
    def watch(
        self,
        participant: str,
        topic: str | None,
        wants: Callable[[Message], bool] | None,
        parent: str | None = None,
    ) -> Iterator[Watch]:
        """With no topic, all the participant's rooms are watched; with no `wants`, no room is.

        With a `parent`, `wants` is asked only about replies to that message, so that a thousand
        such waits in a room cost each entry nothing.
        """
        watch = Watch(participant, wants or (lambda _: False))
        places = [(self._by_participant, participant)]
        if parent is not None:
            places += [(self._by_parent, parent), (self._by_parent, topic or "")]
        elif wants is not None:
            places.append((self._by_topic, topic) if topic else (self._roaming, participant))
        for table, key in places:
            table.setdefault(key, set()).add(watch)
        if self._stopped:
            watch.stopped = True
            watch.wake()
        try:
            yield watch
        finally:
            for table, key in places:
                table[key].discard(watch)
                if not table[key]:
                    del table[key]

    def since(self) -> tuple[int, int]:
        """Orders waits by their start, within a millisecond too."""
        return self._now(), next(self._order)

    def shown(self) -> list[Waiting]:
        return [watch.shown for watch in self._all() if watch.shown is not None]

    def on_room(self, topic: str) -> bool:
        return topic in self._by_topic or topic in self._by_parent

    def on_all_their_rooms(self) -> Collection[str]:
        """The participants who have such a watch."""
        return self._roaming.keys()

    def questions_of(self, participants: Iterable[str]) -> list[Waiting]:
        return [
            watch.shown
            for participant in participants
            for watch in self._by_participant.get(participant, ())
            if watch.shown is not None and watch.shown.question is not None
        ]

    def delivered(self, topic: str, entries: list[Message], members: frozenset[str]) -> None:
        concerned = list(self._by_topic.get(topic, ()))
        for entry in entries if self._by_parent else ():
            key = topic if entry.kind == "room_closed" else entry.in_reply_to
            for watch in self._by_parent.get(key or "", ()):
                if entry.kind == "room_closed" or watch.wants(entry):
                    watch.wake()
        if self._roaming:
            few, many = sorted((self._roaming, members), key=len)
            concerned += (w for member in few if member in many for w in self._roaming[member])
        for watch in concerned:
            if any(watch.wants(entry) or ends_feed(entry, watch.participant) for entry in entries):
                watch.wake()

    def nudge(self, participant: str | None, _local: object = None) -> None:
        """Wake a participant's waits, or with None everybody's."""
        own = self._all() if participant is None else self._by_participant.get(participant, ())
        for watch in own:
            watch.wake()

    def stop(self) -> None:
        self._stopped = True
        for watch in self._all():
            watch.stopped = True
            watch.wake()

    def _all(self) -> Iterator[Watch]:
        return itertools.chain.from_iterable(self._by_participant.values())
