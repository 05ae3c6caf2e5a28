"""Which entries call for whose attention.

One is pending while it lies after its reader's position. `mention_states` has the exceptions.
"""

from broker.server.store.base import Transaction, marks

EVERYONE = ""
SKIPPED = "skipped"
"""The read position went past it, but it was not shown."""
OFFERED = "offered"
"""A wait returned it, to a reader who may have stopped listening. It is still pending."""
SHOWN = "shown"
"""It lies after the read position, but was shown by itself."""

_STRETCH = "room = ? AND participant = ? AND seq > ? AND seq <= ?"


def add(tx: Transaction, room: int, seq: int, sender: str, audience: str) -> None:
    sql = "INSERT INTO mentions (room, audience, seq, sender) VALUES (?, ?, ?, ?)"
    tx.change(f"{sql} ON CONFLICT DO NOTHING", room, audience, seq, sender)


def newest(
    tx: Transaction, room: int, audience: str, reader: str, after_seq: int, limit: int
) -> list[int]:
    return tx.column(
        "SELECT seq FROM mentions m WHERE room = ? AND audience = ? AND seq > ? AND sender <> ?"
        " AND NOT EXISTS (SELECT 1 FROM mention_states s WHERE s.room = m.room"
        " AND participant = ? AND s.seq = m.seq AND state = 'shown') ORDER BY seq DESC LIMIT ?",
        *(room, audience, after_seq, reader, reader, limit),
    )


def newest_of_people(tx: Transaction, room: int, limit: int) -> list[int]:
    sql = "SELECT seq FROM mentions WHERE room = ? AND audience = ? ORDER BY seq DESC LIMIT ?"
    return tx.column(sql, room, EVERYONE, limit)


def of_people_before_joining(tx: Transaction, room: int, reader: str, but_newest: int) -> int:
    """The `seq` of the newest of those, passing over `but_newest` of them, or 0."""
    seq = tx.value(
        "SELECT m.seq FROM mentions m JOIN entries e ON e.room = m.room AND e.seq = m.seq"
        " WHERE m.room = ? AND audience = ?"
        " AND stored_at < (SELECT since FROM members WHERE room = ? AND participant = ?)"
        " ORDER BY m.seq DESC LIMIT 1 OFFSET ?",
        *(room, EVERYONE, room, reader, but_newest),
    )
    return int(seq or 0)


def keep(
    tx: Transaction, room: int, reader: str, after_seq: int, last_seq: int, state: str, limit: int
) -> None:
    """Give a state to the newest of those for the reader in a stretch of the log."""
    for audience in (EVERYONE, reader):
        tx.change(
            "INSERT INTO mention_states SELECT room, CAST(? AS TEXT), seq, CAST(? AS TEXT)"
            " FROM mentions WHERE room = ? AND audience = ? AND seq > ? AND seq <= ?"
            " AND sender <> ? ORDER BY seq DESC LIMIT ? ON CONFLICT DO NOTHING",
            *(reader, state, room, audience, after_seq, last_seq, reader, limit),
        )


def kept(tx: Transaction, reader: str, limit: int) -> list[tuple[int, int, str]]:
    """The room, `seq` and state of those that are pending whatever the read position.

    Of each room the newest `limit`, newest first.
    """
    pending = "FROM mention_states s WHERE s.participant = ? AND state <> 'shown' AND s.room ="
    rooms = tx.all(
        "SELECT room FROM members m WHERE participant = ? AND standing = 'member'"
        f" AND EXISTS (SELECT 1 {pending} m.room) ORDER BY since, room",
        *(reader, reader),
    )
    newest_first = f"SELECT room, seq, state {pending} ? ORDER BY seq DESC LIMIT ?"
    return [row for (room,) in rooms for row in tx.all(newest_first, reader, room, limit)]


def kept_for(tx: Transaction, room: int, reader: str, audience: str, limit: int) -> list[int]:
    """Those among them that are in one room and for one audience, newest first."""
    return tx.column(
        "SELECT seq FROM mention_states JOIN mentions USING (room, seq) WHERE room = ?"
        " AND participant = ? AND audience = ? AND state <> 'shown' ORDER BY seq DESC LIMIT ?",
        *(room, reader, audience, limit),
    )


def any_kept(
    tx: Transaction, room: int, reader: str, after_seq: int, last_seq: int, state: str | None = None
) -> bool:
    which = "state <> ?" if state is None else "state = ?"
    sql = f"SELECT 1 FROM mention_states WHERE {_STRETCH} AND {which} LIMIT 1"
    return tx.one(sql, room, reader, after_seq, last_seq, state or SHOWN) is not None


def forget(
    tx: Transaction, room: int, reader: str, after_seq: int, last_seq: int, state: str | None = None
) -> None:
    """Drop the states in a stretch of the log: all, or those of one kind."""
    tx.change(
        f"DELETE FROM mention_states WHERE {_STRETCH} AND state = COALESCE(CAST(? AS TEXT), state)",
        *(room, reader, after_seq, last_seq, state),
    )


def addressed(
    tx: Transaction,
    room: int,
    reader: str,
    read_seq: int,
    after_seq: int,
    senders: list[str] | None,
    limit: int,
) -> list[int]:
    """The oldest pending ones after `after_seq` that are for the reader in particular."""
    among = "" if senders is None else f" AND sender IN {marks(senders)}"
    own = f"SELECT seq FROM mentions WHERE room = ? AND audience = ? AND seq > ?{among}"
    return tx.column(
        f"SELECT seq FROM ({own} ORDER BY seq LIMIT ?) AS unread UNION {own} AND seq IN"
        " (SELECT seq FROM mention_states WHERE room = ? AND participant = ?) ORDER BY seq LIMIT ?",
        *(room, reader, max(read_seq, after_seq), *(senders or ()), limit),
        *(room, reader, after_seq, *(senders or ()), room, reader, limit),
    )


def senders(tx: Transaction, room: int, reader: str, read_seq: int) -> list[str]:
    """Of all that `addressed` may find."""
    own = "SELECT sender FROM mentions WHERE room = ? AND audience = ? AND seq"
    return tx.column(
        f"{own} > ? UNION {own} IN"
        " (SELECT seq FROM mention_states WHERE room = ? AND participant = ?) LIMIT 5000",
        *(room, reader, read_seq, room, reader, room, reader),
    )


def sent_by(tx: Transaction, room: int, sender: str, after_seq: int, limit: int) -> list[int]:
    """The newest of its entries that call for someone."""
    sql = "SELECT DISTINCT seq FROM mentions WHERE room = ? AND seq > ? AND sender = ?"
    return tx.column(f"{sql} ORDER BY seq DESC LIMIT ?", room, after_seq, sender, limit)


def set_aside(tx: Transaction, room: int, reader: str, seq: int) -> None:
    """Under an audience of its own, so that a look for what is pending never walks past it."""
    sql = "UPDATE mentions SET audience = ? WHERE room = ? AND audience = ? AND seq = ?"
    tx.change(sql, f"-{reader}", room, reader, seq)


def bring_back(tx: Transaction, room: int, reader: str, after_seq: int, last_seq: int) -> None:
    tx.change(
        "UPDATE mentions SET audience = ? WHERE room = ? AND audience = ? AND seq > ? AND seq <= ?",
        *(reader, room, f"-{reader}", after_seq, last_seq),
    )
