"""What is left to a key of a rate, or of its share of the store, and how much it has stored."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from itertools import islice

from broker.server.rooms.log.sql.tallies import sender_key
from broker.server.store.base import Store, Transaction
from station_protocol.errors import TooLarge, TooMany

_OF_KEY = "IN (SELECT id FROM participants WHERE key_id = ?)"
_SENDERS_AT_ONCE = 500
Now = Callable[[], float]

_STALE_SECONDS = 60
_REST_FACTOR = 10
"""A key that keeps hitting its bound may have the store spend a tenth of its time measuring."""
_QUICK_SECONDS = 0.05


async def stored_bytes(store: Store, key_id: str) -> int:
    """It scans, because an index or a running total would cost the keys that have no bound."""
    own = await store.read(
        lambda tx: tx.all("SELECT id FROM participants WHERE key_id = ?", key_id)
    )
    sql = "SELECT sender, SUM(size) FROM stream_runs GROUP BY sender"
    by_sender: dict[str, int] = dict(await store.streams.read(lambda tx: tx.all(sql)))
    in_streams: int = sum(by_sender.get(sender, 0) for (sender,) in own)
    return in_streams + await store.read(lambda tx: _in_rooms(tx, key_id))


def _in_rooms(tx: Transaction, key_id: str) -> int:
    total = _sum(tx, f"SELECT SUM(size) FROM artifacts WHERE author_id {_OF_KEY}", key_id)
    senders: dict[int, list[int]] = defaultdict(list)
    seats = tx.all(f"SELECT room, participant FROM members WHERE participant {_OF_KEY}", key_id)
    for room, participant in seats:
        senders[room].append(sender_key(room, participant))
    for room, in_room in senders.items():
        left = iter(in_room)
        while some := list(islice(left, _SENDERS_AT_ONCE)):
            where = f"room = ? AND sender_key IN ({', '.join('?' * len(some))})"
            total += _sum(tx, f"SELECT SUM(LENGTH(body)) FROM entries WHERE {where}", room, *some)
    return total


def _sum(tx: Transaction, sql: str, *params: object) -> int:
    return int(tx.all(sql, *params)[0][0] or 0)


class Rate:
    """A token bucket that holds one second's worth."""

    def __init__(self, per_second: int, noun: str, now: Now) -> None:
        self._per_second = per_second
        self._noun = noun
        self._now = now
        self._tokens, self._at = float(per_second), now()

    def take_up_to(self, count: int) -> int:
        taken = min(count, self._refill())
        self._tokens -= taken
        return taken

    def take(self, count: int) -> None:
        if count > self._refill():
            raise self.refusal(count)
        self._tokens -= count

    def refusal(self, count: int = 1) -> TooMany:
        cure = "slow down" if count <= self._per_second else f"{count} at once can never pass"
        return TooMany(
            f"this key is bound to {self._per_second} {self._noun} a second "
            f"(--max-{self._noun}); {cure}",
            bound=f"{self._noun}_per_second",
            limit=self._per_second,
        )

    def _refill(self) -> int:
        now = self._now()
        self._tokens = min(self._per_second, self._tokens + (now - self._at) * self._per_second)
        self._at = now
        return int(self._tokens)


class Space:
    """Adds each write to the last measurement, and measures again before it refuses one."""

    def __init__(self, limit: int, key_id: str, store: Store, now: Now) -> None:
        self._limit = limit
        self._key_id = key_id
        self._store = store
        self._now = now
        self._stored = self._reserved = 0
        self._measured_at = self._rested_at = -float("inf")
        self._turn = asyncio.Lock()
        self._measuring: asyncio.Task[None] | None = None

    async def reserve(self, size: int) -> None:
        """Callers get through in the order in which they came. Follow it with `settle`."""
        async with self._turn:
            if self._wants_measuring(size):
                await self._measure()
            self._take(size)

    def reserve_now(self, size: int) -> None:
        """For a caller that cannot wait. It goes by the last measurement, and starts the next."""
        if self._wants_measuring(size) and (self._measuring is None or self._measuring.done()):
            self._measuring = asyncio.create_task(self.reserve(0))
            self._measuring.add_done_callback(lambda task: task.cancelled() or task.exception())
        self._take(size)

    def settle(self, size: int) -> None:
        """The write has ended. If it stored nothing, the next measurement shows that."""
        self._reserved -= size
        self._stored += size

    def _fits(self, size: int) -> bool:
        return self._stored + self._reserved + size <= self._limit

    def _wants_measuring(self, size: int) -> bool:
        now = self._now()
        stale = now - self._measured_at > _STALE_SECONDS
        return now >= self._rested_at and (stale or not self._fits(max(size, 1)))

    def _take(self, size: int) -> None:
        if not self._fits(size):
            raise TooLarge(
                f"this key is bound to {self._limit} stored bytes (--max-stored), and has "
                f"{self._stored + self._reserved}; remove some of what it stored",
                bound="stored_bytes",
                limit=self._limit,
            )
        self._reserved += size

    async def _measure(self) -> None:
        began, before = self._now(), self._stored
        found = await stored_bytes(self._store, self._key_id)
        self._stored += found - before  # What was settled meanwhile may not be in the snapshot.
        self._measured_at = now = self._now()
        took = now - began
        self._rested_at = now + (_REST_FACTOR * took if took > _QUICK_SECONDS else 0)
