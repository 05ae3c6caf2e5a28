"""How much of the store one key's participants take up."""

from collections import defaultdict
from itertools import islice

from broker.server.rooms.log.sql.tallies import sender_key
from broker.server.store.base import Store, Transaction

_OF_KEY = "IN (SELECT id FROM participants WHERE key_id = ?)"
_SENDERS_AT_ONCE = 500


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
