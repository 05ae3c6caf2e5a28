"""A room whose calls block."""

from collections.abc import AsyncIterator, Generator

from broker.client.rooms.room import Room as AsyncRoom
from broker.sync import twins
from broker.sync.portal import Blocking, Portal
from station_protocol.envelope import Message
from station_protocol.errors import Closed


class Room(twins.Room, Blocking[AsyncRoom]):
    def __init__(self, inner: AsyncRoom, portal: Portal) -> None:
        super().__init__(inner, portal)
        self.topic, self.name = inner.topic, inner.name

    def messages(
        self, after_seq: int = 0, *, epoch: str | None = None
    ) -> Generator[Message, None, None]:
        """History, then live: each `seq` once, in order, until the room closes or you leave it."""
        entries = self._inner.messages(after_seq, epoch=epoch)
        try:
            while (entry := self._run(_next(entries))) is not None:
                yield entry
        except Closed:
            return
        finally:
            # Not waited for: the garbage collector may close a generator on the loop's own thread.
            self._portal.start(entries.aclose)


async def _next(entries: AsyncIterator[Message]) -> Message | None:
    return await anext(entries, None)
