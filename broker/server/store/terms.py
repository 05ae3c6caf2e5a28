"""Tells whether a cursor comes from this history of the store.

Each start opens a *term* with a random id, and notes where each log stood when the last one ended.
An epoch is the store's lineage followed by a term's id. A copy of the store knows none of the terms
that the original opened later, nor how far the original went in the term that they share.
"""

import secrets
from pathlib import Path
from typing import NamedTuple

from broker.server.store.base import Transaction

KEPT_TERMS = 10_000

_LINEAGE_CHARS = 32


class Logs(NamedTuple):
    """The table that lists the logs of one kind, and the tables of their terms."""

    noun: str
    table: str
    name: str
    terms: str
    ends: str


ROOMS = Logs("room", "rooms", "topic", "terms", "term_ends")
STREAMS = Logs("stream", "streams", "name", "stream_terms", "stream_term_ends")


def current(tx: Transaction, logs: Logs) -> str:
    row = tx.one(f"SELECT id FROM {logs.terms} ORDER BY number DESC LIMIT 1")
    return "" if row is None else str(row[0])


def begin(tx: Transaction, logs: Logs, *, doubtful: bool) -> None:
    """A term is `doubtful` if the store may have gone back in time just before it."""
    _, table, _, terms, ends = logs
    last = tx.all(f"SELECT MAX(number) FROM {terms}")[0][0] or 0
    tx.change(f"DELETE FROM {ends} WHERE log NOT IN (SELECT id FROM {table})")
    tx.change(
        f"INSERT INTO {ends} SELECT id, CAST(? AS BIGINT), last_seq FROM {table} WHERE last_seq >"
        f" COALESCE((SELECT MAX(seq) FROM {ends} WHERE log = {table}.id), 0)"
        " ON CONFLICT DO NOTHING",
        last,
    )
    new = (last + 1, secrets.token_hex(6), int(doubtful))
    tx.change(f"INSERT INTO {terms} VALUES (?, ?, ?)", *new)
    if tx.change(f"DELETE FROM {terms} WHERE number <= ?", last - KEPT_TERMS):
        tx.change(
            f"DELETE FROM {ends} WHERE term < (SELECT MAX(term) FROM {ends} later"
            f" WHERE later.log = {ends}.log AND later.term <= ?)",
            last - KEPT_TERMS,
        )


def forget(tx: Transaction, logs: Logs) -> None:
    """Refuse every cursor so far."""
    tx.change(f"DELETE FROM {logs.terms}")
    tx.change(f"DELETE FROM {logs.ends}")


def holds(
    tx: Transaction, logs: Logs, log: int, now: str, epoch: str, seq: int, *, exact: bool = False
) -> bool:
    """Whether `seq` names the same thing in the epoch `now` as it did in `epoch`.

    A program may keep one epoch while it reads on through many restarts. So unless the epoch is
    `exact`, the very one in which `seq` was read, it holds until the next doubtful term.
    """
    if epoch == now:
        return True
    if epoch[:_LINEAGE_CHARS] != now[:_LINEAGE_CHARS]:
        return False
    known = tx.one(f"SELECT number FROM {logs.terms} WHERE id = ?", epoch[_LINEAGE_CHARS:])
    if known is None:
        return False
    sql = f"SELECT MIN(number) FROM {logs.terms} WHERE number > ? AND doubtful >= ?"
    ((fork,),) = tx.all(sql, known[0], int(not exact))
    if fork is None:
        return True
    ((reached,),) = tx.all(
        f"SELECT MAX(seq) FROM {logs.ends} WHERE log = ? AND term < ?", log, fork
    )
    return seq <= (reached or 0)


def place(directory: Path) -> str:
    """Differs in a copy of a data directory, as no program can set a file's ctime."""
    try:
        if not (mark := directory / "place").exists():
            mark.touch(mode=0o600)
        found = mark.stat()
    except OSError:
        return ""
    return f"{found.st_ino} {found.st_ctime_ns}"


def boot() -> str | None:
    """Differs once the machine has restarted, where the system tells."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return None
