"""A room's entries as they happen: live from a subscription, with each gap filled from the log."""

import asyncio
import logging
from collections import deque

import msgspec

from broker.client.connection.connection import Connection
from broker.client.topics.subscription import Subscription
from station_protocol.envelope import Message, ends_feed
from station_protocol.errors import Forbidden, NotFound, Unavailable, Unreachable
from station_protocol.operations.messages import Read
from station_protocol.topics import LOBBY

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.25


class Feed:
    """Each `seq` after `after_seq`, once and in order."""

    def __init__(
        self,
        connection: Connection,
        subscription: Subscription,
        after_seq: int,
        epoch: str | None,
    ) -> None:
        self.epoch = epoch
        self._connection = connection
        self._subscription = subscription
        self._seq = after_seq
        self._stale = True
        self._was_member = False
        self._closed = False
        self._losses = 0
        self._stored: deque[Message] = deque()

    async def next(self) -> Message | None:
        """None once the room has closed or the reader has left it. Cancelling loses nothing."""
        if self._connection.turn.overdue():
            await self._connection.turn.take_turn()
        subscription = self._subscription
        while not self._stored:
            losses = subscription.dropped + subscription.interruptions
            if self._closed:
                return None
            if self._stale or losses != self._losses:
                try:
                    await self._refill()
                    self._losses = losses
                except (Unreachable, Unavailable):  # A feed outlasts any outage, the store's too.
                    await asyncio.sleep(_RETRY_SECONDS)
            elif subscription.pending:
                entry = msgspec.convert((await subscription.get()).payload, Message)
                if entry.seq == self._seq + 1:
                    self._seq = entry.seq
                    # Whether that is final, the log says: the reader may have joined again.
                    self._stale = ends_feed(entry, self._connection.welcome.author.id)
                    return entry
                self._stale = entry.seq > self._seq
            else:
                await subscription.inbox.changed()
        return self._stored.popleft()

    def left(self, topic: str) -> None:
        """The reader has left that room. Only the lobby writes no note to say so."""
        if topic == self._subscription.pattern == LOBBY:
            self._closed = True
            self._subscription.inbox.wake()

    async def _refill(self) -> None:
        topic, limit = self._subscription.pattern, self._connection.welcome.limits.page_messages
        read = Read(topic, after_seq=self._seq, limit=limit, mark=False, epoch=self.epoch)
        try:
            page = await self._connection.call(read)
        except (Forbidden, NotFound):
            if not self._was_member:
                raise
            self._closed = True
            return
        if page.pruned:
            log.warning("%s: the entries before seq %d have been pruned", topic, page.first_seq)
        self._stored += page.messages
        self._seq, self.epoch = page.next_after_seq, page.epoch
        self._was_member = True
        self._stale = page.has_more
        self._closed |= page.closed and not page.has_more
