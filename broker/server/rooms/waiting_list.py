"""The waits on rooms at this station, and which entries wake them."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

import msgspec

from broker.server.core import waits
from station_protocol.envelope import Message, ends_feed
from station_protocol.participants import Author

Awaited = Literal["a reply", "messages", "any room or ring", "an answer to a ring"]


class Question(msgspec.Struct, frozen=True):
    """A message whose sender waits for `count` of those that it is put to."""

    seq: int
    direct: bool
    count: int
    put_to: list[str]


class Waiting(msgspec.Struct, frozen=True):
    """A wait as presence, deadlock detection and other stations see it."""

    who: Author
    what: Awaited
    topic: str | None
    since: tuple[int, int]
    question: Question | None = None
    seq: int | None = None
    """Of the message that waits for a reply."""


class Watch(waits.Watch):
    def __init__(self, participant: str, wants: Callable[[Message], bool]) -> None:
        super().__init__()
        self.participant = participant
        self.wants = wants
        self.shown: Waiting | None = None


class Watches:
    def __init__(self, now: Callable[[], int]) -> None:
        self._now = now
        self._order = itertools.count()
        self._by_topic = waits.Waits[Watch]()
        self._by_parent = waits.Waits[Watch]()
        """By the id of the message whose replies they wait for, and again by its room's topic."""
        self._roaming = waits.Waits[Watch]()
        self.by_participant = waits.Waits[Watch]()

    def __len__(self) -> int:
        return sum(map(len, self.by_participant.by_subject.values()))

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
        table, subjects = (self._by_topic, [topic]) if topic else (self._roaming, [participant])
        if parent is not None:
            table, subjects = self._by_parent, [parent, topic or ""]
        with (
            self.by_participant.watching(watch, participant),
            table.watching(watch, *(subjects if wants else ())),
        ):
            yield watch

    def since(self) -> tuple[int, int]:
        """Orders waits by their start, within a millisecond too."""
        return self._now(), next(self._order)

    def shown(self) -> list[Waiting]:
        return [watch.shown for watch in self.by_participant.on(None) if watch.shown is not None]

    def on_room(self, topic: str) -> bool:
        return topic in self._by_topic.by_subject or topic in self._by_parent.by_subject

    def on_all_their_rooms(self) -> Collection[str]:
        """The participants who have such a watch."""
        return self._roaming.by_subject.keys()

    def questions_of(self, participants: Iterable[str]) -> list[Waiting]:
        return [
            watch.shown
            for participant in participants
            for watch in self.by_participant.on(participant)
            if watch.shown is not None and watch.shown.question is not None
        ]

    def delivered(self, topic: str, entries: list[Message], members: frozenset[str]) -> None:
        concerned = list(self._by_topic.by_subject.get(topic, ()))
        for entry in entries if self._by_parent.by_subject else ():
            key = topic if entry.kind == "room_closed" else entry.in_reply_to
            for watch in self._by_parent.on(key or ""):
                if entry.kind == "room_closed" or watch.wants(entry):
                    watch.wake()
        if roaming := self._roaming.by_subject:
            few, many = sorted((roaming, members), key=len)
            concerned += (w for member in few if member in many for w in roaming[member])
        for watch in concerned:
            if any(watch.wants(entry) or ends_feed(entry, watch.participant) for entry in entries):
                watch.wake()
