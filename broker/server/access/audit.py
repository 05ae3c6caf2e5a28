"""The log of who made, rotated, revoked, redacted and deleted what."""

import secrets
import time
from itertools import chain

from broker.server.store.base import Row, Store, Transaction
from station_protocol.names import SYSTEM_NAME
from station_protocol.operations.admin import AuditEntry, ReadAudit
from station_protocol.participants import Author

ENTRIES_PER_ACTION = 100_000
"""For each action apart, so that a flood of redactions cannot push out what was done to keys."""


def record(
    tx: Transaction, actor: Author | None, action: str, target: str, now: int, detail: str = ""
) -> None:
    """In the transaction of the deed itself, so that neither is stored without the other."""
    # The id keeps the order within one millisecond, and two stations apart.
    entry_id = f"{time.time_ns():016x}{secrets.token_hex(4)}"
    who = (None, SYSTEM_NAME) if actor is None else (actor.id, actor.name)
    row = (now, entry_id, *who, action, target, detail)
    tx.change("INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?, ?)", *row)


async def read(store: Store, op: ReadAudit) -> list[AuditEntry]:
    """Each file of the store has the deeds that were done in it."""

    async def select(where: str, *values: object) -> list[Row]:
        sql = f"SELECT * FROM audit WHERE {where} ORDER BY at DESC, id DESC LIMIT {op.limit:d}"
        found = [await file.read(lambda tx: tx.all(sql, *values)) for file in store.files]
        return sorted(chain(*found))[-op.limit :]

    where, values = "at >= ?", list[object]([op.since])
    if op.action is not None:
        where += " AND (action = ? OR action BETWEEN ? AND ?)"
        values += [op.action, f"{op.action}.", f"{op.action}/"]
    if op.before is not None:
        if not (last := await select("id = ?", op.before)):
            return []
        where += " AND (at, id) < (?, ?)"
        values += last[0][:2]
    return [AuditEntry(*row) for row in await select(where, *values)]


def prune(tx: Transaction, before: int) -> int:
    return tx.change("DELETE FROM audit WHERE at < ?", before)


def trim(tx: Transaction) -> None:
    for action in overfull(tx):
        tx.change(
            """DELETE FROM audit WHERE action = ? AND (at, id) < (SELECT at, id FROM audit
            WHERE action = ? ORDER BY at DESC, id DESC LIMIT 1 OFFSET ?)""",
            *(action, action, ENTRIES_PER_ACTION - 1),
        )


def overfull(tx: Transaction) -> list[str]:
    sql = "SELECT action FROM audit GROUP BY action HAVING COUNT(*) > ?"
    return tx.column(sql, ENTRIES_PER_ACTION)
