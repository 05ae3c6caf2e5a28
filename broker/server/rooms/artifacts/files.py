"""Who may have an artifact, what it is called, and when it goes."""

from msgspec.structs import replace

from broker.server.access import audit
from broker.server.core.caller import Caller
from broker.server.rooms import bounds
from broker.server.rooms.artifacts.sql import artifacts, files
from broker.server.rooms.membership.sql import members
from broker.server.rooms.runner import DEADLINES, Context, reads, writes
from broker.server.store.base import Transaction
from station_protocol.envelope import File, Message
from station_protocol.errors import NotFound
from station_protocol.operations import artifacts as ops

_AT_ONCE = 200


def may_fetch(tx: Transaction, caller: Caller, artifact: str) -> bool:
    """It is for who put it, and for the members of the rooms that name it.

    A key with all rooms also gets it by its id alone, unless only private rooms name it.
    """
    me = caller.author.id
    if me in files.putters(tx, artifact) or files.named_in_rooms_of(tx, artifact, me):
        return True
    return not caller.grants.some_rooms and files.is_public(tx, artifact)


def attachable(ctx: Context, ref: str) -> File:
    found = files.describe(ctx.tx, ref, ctx.me.id)
    if found is None or not may_fetch(ctx.tx, ctx.caller, ref):
        raise NotFound(f"there is no artifact {ref}; put it before naming it in refs")
    return found


def attach(ctx: Context, room: int, message: Message) -> None:
    for ref in message.refs:
        files.add_ref(ctx.tx, room, message.seq, ref)


def withdraw(ctx: Context, room: int, first: int, last: int) -> None:
    """Those entries are removed. An artifact that no other names is due to go at once."""
    for artifact in files.drop_refs(ctx.tx, room, first, last):
        # Who put the same content, and had nothing to do with the room, keeps it.
        everyone = files.putters(ctx.tx, artifact)
        here = [who for who in everyone if members.seat(ctx.tx, room, who).standing]
        files.set_due(ctx.tx, artifact, here or everyone, 0)


def pruned(ctx: Context, room: int, last: int) -> None:
    """The entries up to `last` are gone by age. What they named stays the room's, or goes later."""
    files.note_pruned(ctx.tx, room, last)
    unnamed = files.drop_refs(ctx.tx, room, 1, last)
    if unnamed and ctx.settings.collect_pruned_artifacts:
        due = ctx.clock.steady() + bounds.UNNAMED_ARTIFACT_MS
        for artifact in unnamed:
            files.set_due(ctx.tx, artifact, files.putters(ctx.tx, artifact), due)
        ctx.tx.announce(DEADLINES, str(due))


@writes
def label(ctx: Context, op: ops.LabelArtifact) -> None:
    name = None if op.name is None else ops.file_name(op.name)
    due = None if op.ttl is None else ctx.clock.steady() + round(op.ttl * 1000)
    if not files.label(ctx.tx, ops.artifact_id(op.id), ctx.me.id, name, due):
        raise _not_yours(op.id)
    if due is not None:
        ctx.tx.announce(DEADLINES, str(due))


@reads
def list_artifacts(ctx: Context, op: ops.ListArtifacts) -> list[ops.Artifact]:
    whose, stepped = None if ctx.caller.owner else ctx.me.id, ctx.clock.stepped()
    return [
        replace(each, expires_at=each.expires_at and each.expires_at + stepped)
        for each in files.listing(ctx.tx, whose, (op.after or "").lower(), op.limit)
    ]


def remove(ctx: Context, op: ops.RemoveArtifact) -> bool:
    """In the scope of artifacts. Its content is still to be erased."""
    artifact = ops.artifact_id(op.id)
    putters = [
        who for who in files.putters(ctx.tx, artifact) if ctx.caller.owner or who == ctx.me.id
    ]
    if not putters:
        raise _not_yours(op.id)
    gone = [_drop_put(ctx.tx, artifact, who) for who in putters][-1]
    if gone:
        audit.record(ctx.tx, ctx.me, "artifact.remove", artifact, ctx.now)
    return gone


def collect(ctx: Context) -> bool:
    """In the scope of artifacts: remove some of those that are due. True if more may be."""
    due = files.due(ctx.tx, ctx.clock.steady(), _AT_ONCE)
    for artifact, participant in due:
        _drop_put(ctx.tx, artifact, participant)
    return len(due) == _AT_ONCE


def _drop_put(tx: Transaction, artifact: str, participant: str) -> bool:
    files.drop_put(tx, artifact, participant)
    if files.putters(tx, artifact):
        return False
    files.drop_pruned(tx, artifact)
    artifacts.remove(tx, artifact)
    return True


def _not_yours(artifact: str) -> NotFound:
    return NotFound(f"you have put no artifact {artifact}")
