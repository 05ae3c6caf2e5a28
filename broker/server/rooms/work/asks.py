"""Open questions and tasks, whom they are put to, and which replies settle a question.

An audience is a member's id, `ANYONE`, or the `@handle` of someone who has yet to join.
"""

from broker.server.rooms.log.log import Log
from broker.server.rooms.runner import Context
from broker.server.store.base import Transaction
from station_protocol.envelope import Message

ANYONE = ""


def add(tx: Transaction, room: int, seq: int, kind: str, asker: str, audience: str) -> None:
    tx.change(
        "INSERT INTO asks (room, seq, audience, asker, kind) VALUES (?, ?, ?, ?, ?)",
        *(room, seq, audience, asker, kind),
    )


def settle(tx: Transaction, room: int, seq: int) -> None:
    tx.change("DELETE FROM asks WHERE room = ? AND seq = ?", room, seq)


def settle_for(tx: Transaction, room: int, seq: int, audience: str) -> None:
    tx.change("DELETE FROM asks WHERE room = ? AND seq = ? AND audience = ?", room, seq, audience)


def audiences(tx: Transaction, room: int, seqs: list[int]) -> dict[int, list[str]]:
    found: dict[int, list[str]] = {seq: [] for seq in seqs}
    marks = ", ".join("?" * len(seqs))
    sql = f"SELECT seq, audience FROM asks WHERE room = ? AND seq IN ({marks})"
    for seq, audience in tx.all(sql, room, *seqs):
        found[seq].append(audience)
    return found


def all_for(tx: Transaction, room: int, kind: str, audience: str) -> list[tuple[int, str]]:
    """The `seq` and the asker of each."""
    sql = "SELECT seq, asker FROM asks WHERE room = ? AND kind = ? AND audience = ?"
    return sorted((seq, asker) for seq, asker in tx.all(sql, room, kind, audience))


def put_to(
    tx: Transaction, room: int, kind: str, audience: str, reader: str, limit: int
) -> list[int]:
    """Those of askers other than `reader`, as two ranges, so that its own are never walked."""
    side = (
        "SELECT seq FROM (SELECT seq FROM asks WHERE room = ? AND kind = ? AND audience = ?"
        " AND asker {} ? ORDER BY asker DESC, seq DESC LIMIT ?) AS side"
    )
    params = (room, kind, audience, reader, limit)
    rows = tx.all(f"{side.format('<')} UNION ALL {side.format('>')}", *params, *params)
    return sorted((seq for (seq,) in rows), reverse=True)


def asked_by(tx: Transaction, room: int, asker: str, limit: int) -> list[int]:
    rows = tx.all(
        "SELECT DISTINCT seq FROM asks WHERE room = ? AND asker = ? ORDER BY seq DESC LIMIT ?",
        *(room, asker, limit),
    )
    return [seq for (seq,) in rows]


def newest(tx: Transaction, room: int, limit: int) -> list[tuple[int, str]]:
    """The `seq` and kind of each."""
    rows = tx.all(
        "SELECT seq, MIN(kind) FROM asks WHERE room = ? GROUP BY seq ORDER BY seq DESC LIMIT ?",
        *(room, limit),
    )
    return [(seq, kind) for seq, kind in rows]


def replied(ctx: Context, log: Log, question: Message, reply: Message) -> None:
    """With `to`, each addressee answers for itself. Without, the first answer is for all."""
    tx, room = ctx.tx, log.room.id
    if reply.kind == "answer_given" and (not question.to or reply.sender == question.sender):
        settle(tx, room, question.seq)
    elif question.to:
        settle_for(tx, room, question.seq, reply.sender)
    elif reply.sender in audiences(tx, room, [question.seq])[question.seq]:
        settle(tx, room, question.seq)
