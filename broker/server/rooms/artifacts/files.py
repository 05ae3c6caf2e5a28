"""Who may have an artifact, what it is called, and when it goes.

Equal content is stored once, so each participant who put it has a row of its own, and the artifact
stays while any row does. A row goes at `due_at`: its `expires_at`, or sooner once the last message
that named the artifact has gone. A ref with `seq` 0 says that a room's pruned entries named it.
"""

from broker.server.access import audit
from broker.server.core.caller import Caller
from broker.server.rooms import bounds
from broker.server.rooms.artifacts import parts
from broker.server.rooms.membership import members
from broker.server.rooms.runner import DEADLINES, Context, reads, writes
from broker.server.store.base import Transaction
from station_protocol.envelope import File, Message
from station_protocol.errors import NotFound
from station_protocol.operations import artifacts as ops

_AT_ONCE = 200
_OWN_PUT = "artifact = ? AND participant = ?"


def note_put(tx: Transaction, artifact: str, participant: str, now: int) -> None:
    tx.change(
        "INSERT INTO artifact_puts VALUES (?, ?, NULL, NULL, NULL, ?)"
        " ON CONFLICT (artifact, participant) DO UPDATE SET expires_at = NULL, due_at = NULL",
        *(artifact, participant, now),
    )


def may_fetch(tx: Transaction, caller: Caller, artifact: str) -> bool:
    """It is for who put it, and for the members of the rooms that name it.

    A key with all rooms also gets it by its id alone, unless only private rooms name it.
    """
    me = caller.author.id
    sql = f"SELECT 1 FROM artifact_refs JOIN members USING (room) WHERE {_OWN_PUT} AND standing = ?"
    if me in _putters(tx, artifact) or tx.one(f"{sql} LIMIT 1", artifact, me, members.MEMBER):
        return True
    sql = "SELECT MIN(private) FROM artifact_refs JOIN rooms ON rooms.id = room WHERE artifact = ?"
    return not (caller.grants.some_rooms or tx.value(sql, artifact))


def attachable(ctx: Context, ref: str) -> File:
    """Under the name that the caller gave it, or, if it put none, that another did."""
    row = ctx.tx.one(
        "SELECT name, size FROM artifacts JOIN artifact_puts ON artifact = id WHERE id = ?"
        " ORDER BY participant <> ?, name IS NULL LIMIT 1",
        *(ref, ctx.me.id),
    )
    if row is None or not may_fetch(ctx.tx, ctx.caller, ref):
        raise NotFound(f"there is no artifact {ref}; put it before naming it in refs")
    return File(ref, *row)


def attach(ctx: Context, room: int, message: Message) -> None:
    for ref in message.refs:
        sql = "INSERT INTO artifact_refs VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        ctx.tx.change(sql, room, message.seq, ref)
        sql = "UPDATE artifact_puts SET due_at = expires_at WHERE artifact = ?"
        ctx.tx.change(f"{sql} AND due_at IS NOT NULL", ref)


def withdraw(ctx: Context, room: int, first: int, last: int) -> None:
    """Those entries are removed. An artifact that no other names is due to go at once."""
    for artifact in _drop_refs(ctx.tx, room, first, last):
        # Who put the same content, and had nothing to do with the room, keeps it.
        everyone = _putters(ctx.tx, artifact)
        here = [who for who in everyone if members.seat(ctx.tx, room, who).standing]
        _set_due(ctx.tx, artifact, here or everyone, 0)


def pruned(ctx: Context, room: int, last: int) -> None:
    """The entries up to `last` are gone by age. What they named stays the room's, or goes later."""
    ctx.tx.change(
        "INSERT INTO artifact_refs SELECT DISTINCT room, 0, artifact FROM artifact_refs"
        " WHERE room = ? AND seq > 0 AND seq <= ? ON CONFLICT DO NOTHING",
        *(room, last),
    )
    unnamed = _drop_refs(ctx.tx, room, 1, last)
    if unnamed and ctx.settings.collect_pruned_artifacts:
        due = ctx.clock.steady() + bounds.UNNAMED_ARTIFACT_MS
        for artifact in unnamed:
            _set_due(ctx.tx, artifact, _putters(ctx.tx, artifact), due)
        ctx.tx.announce(DEADLINES, str(due))


@writes
def label(ctx: Context, op: ops.LabelArtifact) -> None:
    name = None if op.name is None else ops.file_name(op.name)
    due = None if op.ttl is None else ctx.clock.steady() + round(op.ttl * 1000)
    news = "name = COALESCE(CAST(? AS TEXT), name), expires_at = ?, due_at = ?"
    sql = f"UPDATE artifact_puts SET {news} WHERE {_OWN_PUT}"
    if not ctx.tx.change(sql, name, due, due, ops.artifact_id(op.id), ctx.me.id):
        raise _not_yours(op.id)
    if due is not None:
        ctx.tx.announce(DEADLINES, str(due))


@reads
def list_artifacts(ctx: Context, op: ops.ListArtifacts) -> list[ops.Artifact]:
    own, me = ("", ()) if ctx.caller.owner else (" AND participant = ?", (ctx.me.id,))
    seen = own and f" AND room IN (SELECT room FROM members WHERE standing = 'member'{own})"
    rows = ctx.tx.all(
        "SELECT id, MAX(name), size, MIN(COALESCE(put_at, created_at)),"
        " CASE WHEN COUNT(due_at) = COUNT(*) THEN MAX(due_at) END,"
        f" (SELECT COUNT(*) FROM artifact_refs r WHERE r.artifact = id AND seq > 0{seen})"
        f" FROM artifacts JOIN artifact_puts ON artifact = id WHERE id > ?{own}"
        " GROUP BY id ORDER BY id LIMIT ?",
        *(*me, (op.after or "").lower(), *me, op.limit),
    )
    stepped = ctx.clock.stepped()
    return [
        ops.Artifact(id, name, size, created_at, due and due + stepped, refs)
        for id, name, size, created_at, due, refs in rows
    ]


def remove(ctx: Context, op: ops.RemoveArtifact) -> bool:
    """In the scope of artifacts. Its content is still to be erased."""
    artifact = ops.artifact_id(op.id)
    putters = [who for who in _putters(ctx.tx, artifact) if ctx.caller.owner or who == ctx.me.id]
    if not putters:
        raise _not_yours(op.id)
    if not [_drop_put(ctx.tx, artifact, who) for who in putters][-1]:
        return not may_fetch(ctx.tx, ctx.caller, artifact)  # Another's put may be a secret.
    audit.record(ctx.tx, ctx.me, "artifact.remove", artifact, ctx.now)
    return True


def collect(ctx: Context) -> bool:
    """In the scope of artifacts: remove some of those that are due. True if more may be."""
    sql = "SELECT artifact, participant FROM artifact_puts WHERE due_at <= ? LIMIT ?"
    for artifact, participant in (due := ctx.tx.all(sql, ctx.clock.steady(), _AT_ONCE)):
        _drop_put(ctx.tx, artifact, participant)
    return len(due) == _AT_ONCE


def _putters(tx: Transaction, artifact: str) -> list[str]:
    return tx.column("SELECT participant FROM artifact_puts WHERE artifact = ?", artifact)


def _drop_put(tx: Transaction, artifact: str, participant: str) -> bool:
    tx.change(f"DELETE FROM artifact_puts WHERE {_OWN_PUT}", artifact, participant)
    if _putters(tx, artifact):
        return False
    tx.change("DELETE FROM artifact_refs WHERE artifact = ? AND seq = 0", artifact)
    parts.remove(tx, artifact)
    return True


def _drop_refs(tx: Transaction, room: int, first: int, last: int) -> list[str]:
    """Returns the artifacts that those entries named, and that no message names any more."""
    theirs = "FROM artifact_refs WHERE room = ? AND seq >= ? AND seq <= ?"
    named = tx.column(f"SELECT DISTINCT artifact {theirs}", room, first, last)
    tx.change(f"DELETE {theirs}", room, first, last)
    sql = "SELECT 1 FROM artifact_refs WHERE artifact = ? AND seq > 0 LIMIT 1"
    return [artifact for artifact in named if tx.one(sql, artifact) is None]


def _set_due(tx: Transaction, artifact: str, participants: list[str], due_at: int) -> None:
    sql = f"UPDATE artifact_puts SET due_at = ? WHERE {_OWN_PUT} AND (due_at IS NULL OR due_at > ?)"
    for participant in participants:
        tx.change(sql, due_at, artifact, participant, due_at)


def _not_yours(artifact: str) -> NotFound:
    return NotFound(f"you have put no artifact {artifact}")
