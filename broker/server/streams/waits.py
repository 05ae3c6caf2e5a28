"""Who waits for a stream to grow, or for a group to have a job."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from weakref import WeakValueDictionary


class Waits:
    def __init__(self) -> None:
        self._events: dict[str, set[asyncio.Event]] = {}
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @contextmanager
    def watching(self, *subjects: str) -> Iterator[asyncio.Event]:
        """An event that is set by news of any of these subjects."""
        event = asyncio.Event()
        for subject in subjects:
            self._events.setdefault(subject, set()).add(event)
        try:
            yield event
        finally:
            for subject in subjects:
                self._events[subject].remove(event)
                if not self._events[subject]:
                    del self._events[subject]

    def turn(self, subject: str) -> asyncio.Lock:
        """Idle members wait for this lock, so that a new job wakes one of them and not all."""
        return self._turns.setdefault(subject, asyncio.Lock())

    def wake(self, subject: str | None, _local: object = None) -> None:
        """With None, wake everyone."""
        for each in self._events if subject is None else [subject]:
            for event in self._events.get(each, ()):
                event.set()


async def wait_until(event: asyncio.Event, deadline: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            await event.wait()
