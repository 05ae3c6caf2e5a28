"""What all that threads read has in common."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Generic, Protocol, Self, TypeVar

from broker.sync.portal import Blocking
from station_protocol.errors import Closed, StationError


class Closable(Protocol):
    async def close(self) -> None: ...


C = TypeVar("C", bound=Closable)
X = TypeVar("X")


class Reading(Blocking[C], ABC, Generic[C, X]):
    @abstractmethod
    def get(self, timeout: float | None = None) -> X: ...

    def __next__(self) -> X:
        try:
            return self.get()
        except Closed:
            raise StopIteration from None

    def close(self) -> None:
        with suppress(StationError):
            self._run(self._inner.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
