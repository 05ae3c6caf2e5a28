"""Long polls. An idle one is only an entry in a table, and being woken is only a hint.

A wait is in place before it first looks, so that nothing can slip in between:

    with waits.watching(Watch(), subject) as watch:
        while not (found := await look()) and await watch.sleep(deadline):
            pass
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from station_protocol.errors import Unavailable

_STOPPING = "the station is stopping; try again when it is back"


def deadline_in(seconds: float) -> float:
    return asyncio.get_running_loop().time() + seconds


class Watch:
    def __init__(self) -> None:
        self._woken = asyncio.Event()
        self._stopped = False

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped = True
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
        if self._stopped:
            raise Unavailable(_STOPPING)
        self._woken.clear()
        return True


W = TypeVar("W", bound=Watch)


class Waits(Generic[W]):
    def __init__(self) -> None:
        self.by_subject: dict[str, set[W]] = {}
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._stopped = False

    @contextmanager
    def watching(self, watch: W, *subjects: str) -> Iterator[W]:
        for subject in subjects:
            self.by_subject.setdefault(subject, set()).add(watch)
        if self._stopped:
            watch.stop()
        try:
            yield watch
        finally:
            for subject in set(subjects):
                self.by_subject[subject].remove(watch)
                if not self.by_subject[subject]:
                    del self.by_subject[subject]

    def on(self, subject: str | None) -> Iterator[W]:
        """The watches on that subject, or with None on any."""
        if subject is None:
            return chain.from_iterable(self.by_subject.values())
        return iter(self.by_subject.get(subject, ()))

    def wake(self, subject: str | None, _local: object = None) -> None:
        """With None, wake everyone. It fits `Store.listen`."""
        for watch in self.by_subject.get(subject, ()) if subject is not None else self.on(None):
            watch.wake()

    def turn(self, subject: str) -> asyncio.Lock:
        """For waits that compete for one thing: only the holder watches, so news wakes one."""
        return self._turns.setdefault(subject, asyncio.Lock())

    def stop(self) -> None:
        """End every wait with `Unavailable`, and any that follows."""
        self._stopped = True
        for watch in self.on(None):
            watch.stop()

    def check_running(self) -> None:
        if self._stopped:
            raise Unavailable(_STOPPING)
