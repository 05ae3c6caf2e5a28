"""Whose words may start an agent. A guest chooses its own names, so only its key's name counts."""

from broker.server.rooms.runner import Context
from broker.server.rooms.team import sql
from broker.server.store import participants
from station_protocol.names import fold
from station_protocol.operations.team import ANY_MEMBER
from station_protocol.participants import Author


def may_wake(ctx: Context, who: Author, sleeper: Author, authors: tuple[str, ...]) -> bool:
    named = [each.removeprefix("@") for each in authors]
    if who.guest is not None and who.guest != sleeper.guest:
        return fold(who.guest) in map(fold, named) or who.id in named
    if not named or ANY_MEMBER in named or who.kind == "system":
        return True
    return any((found := participants.find(ctx.tx, each)) and found.id == who.id for each in named)


def may_ring(ctx: Context, who: Author) -> bool:
    """Whether the caller takes a ring of theirs. It would otherwise show in its next run."""
    authors = sql.runner(ctx.tx, ctx.me.id).authors if who.guest else None
    return authors is None or may_wake(ctx, who, ctx.me, authors)
