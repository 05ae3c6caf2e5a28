"""Running counts, by which what a member has not seen costs the same in a log of any length.

Unseen is all that counts, less the member's own. For the first, each entry has a `tally` of those
before it. For the second, this table has a running total for each `sender_key` (one sender in
one room) at the end of each block in which it spoke, and at most two partial blocks are counted. An
index of entries by sender would do without those, but has each sender dirty a page of its own in
every commit.
"""

import hashlib
from functools import lru_cache

from broker.server.rooms.membership.rooms import Room
from broker.server.store.base import Transaction

BLOCK = 256

_OWN = "SELECT COUNT(*) FROM entries WHERE room = ? AND seq > ? AND seq <= ? AND sender_key = ?"
_UNSEEN = (
    f"SELECT (SELECT tally FROM entries WHERE room = ? AND seq = ?), ({_OWN}), ({_OWN}),"
    " (SELECT total - spoken FROM tallies WHERE sender_key = ? AND seq > ? ORDER BY seq LIMIT 1),"
    " (SELECT total FROM tallies WHERE sender_key = ? ORDER BY seq DESC LIMIT 1)"
)


@lru_cache(maxsize=16_384)
def sender_key(room: int, sender: str) -> int:
    """One number in place of both keeps rows small, and leaves a query planner no bad choice."""
    digest = hashlib.blake2b(f"{room} {sender}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def close_block(tx: Transaction, room: int, last_seq: int) -> None:
    tx.change(
        "INSERT INTO tallies (sender_key, seq, room, spoken, total)"
        " SELECT sender_key, CAST(? AS BIGINT), MIN(room), COUNT(*), COUNT(*) + COALESCE("
        "(SELECT total FROM tallies t WHERE t.sender_key = e.sender_key"
        " ORDER BY t.seq DESC LIMIT 1), 0)"
        " FROM entries e WHERE room = ? AND seq > ? AND seq <= ? AND sender_key IS NOT NULL"
        " GROUP BY sender_key",
        *(last_seq, room, last_seq - BLOCK, last_seq),
    )


def count_unseen(tx: Transaction, room: Room, participant: str, after_seq: int) -> int:
    after = max(after_seq, room.first_seq - 1)
    if after >= room.last_seq:
        return 0
    own = sender_key(room.id, participant)
    whole_from = after + -after % BLOCK
    whole_to = max(whole_from, room.last_seq - room.last_seq % BLOCK)
    tally, own_first, own_last, total_before, total = tx.all(
        _UNSEEN,
        *(room.id, after + 1),
        *(room.id, after, whole_from, own),
        *(room.id, whole_to, room.last_seq, own),
        *(own, whole_from, own),
    )[0]
    own_between = 0 if total_before is None else total - total_before
    return int(room.tally - tally - own_first - own_between - own_last)
