"""What is deleted and has yet to be erased.

A room's row goes at once, which frees its name, and the rest follows in steps. A scrub then takes
the last copies out of the search index and the write-ahead log.
"""

import secrets

from broker.server.store.base import Transaction

_ONCE_THE_LOG_IS_GONE = (
    "findings",
    "lanes",
    "heads",
    "lane_heads",
    "search_rooms",
    "deleted_rooms",
)


def add(tx: Transaction, room: int) -> None:
    tx.change("DELETE FROM rooms WHERE id = ?", room)
    tx.change("DELETE FROM members WHERE room = ?", room)
    tx.change("INSERT INTO deleted_rooms VALUES (?)", room)
    tx.change("INSERT INTO meta VALUES ('room_deleted', '1') ON CONFLICT DO NOTHING")


def any_ever(tx: Transaction) -> bool:
    return tx.one("SELECT 1 FROM meta WHERE name = 'room_deleted'") is not None


def unfinished(tx: Transaction) -> list[int]:
    return [room for (room,) in tx.all("SELECT room FROM deleted_rooms")]


def first_seq(tx: Transaction, room: int) -> int | None:
    row = tx.one("SELECT MIN(seq) FROM entries WHERE room = ?", room)
    return None if row is None else row[0]


def finish(tx: Transaction, room: int) -> None:
    for table in _ONCE_THE_LOG_IS_GONE:
        tx.change(f"DELETE FROM {table} WHERE room = ?", room)


def request_scrub(tx: Transaction) -> None:
    """Each request is new, so that a scrub which is under way does not pass for this one."""
    tx.change(
        "INSERT INTO meta VALUES ('scrub', ?)"
        " ON CONFLICT (name) DO UPDATE SET value = excluded.value",
        secrets.token_hex(8),
    )


def scrub_request(tx: Transaction) -> str | None:
    row = tx.one("SELECT value FROM meta WHERE name = 'scrub'")
    return None if row is None else str(row[0])


def scrubbed(tx: Transaction, request: str) -> None:
    tx.change("DELETE FROM meta WHERE name = 'scrub' AND value = ?", request)
