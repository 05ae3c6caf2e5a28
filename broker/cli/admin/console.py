"""The console's commands that need more than a table of their answer."""

import asyncio
from typing import Annotated

import typer

from broker.cli import jsonlines, options, tables, terminal
from broker.cli.admin.owner import Owner
from broker.cli.command import Group
from broker.cli.quantities import clock
from station_protocol.operations import console as ops

_POLL_SECONDS = 0.2


async def _watch(
    owner: Owner,
    pattern: Annotated[str, typer.Argument(metavar="PATTERN")],
    count: Annotated[int | None, options.count("Stop after this many events.")] = None,
) -> None:
    """Show up to 50 events a second. Unlike `sub`, it can hold up no publisher."""
    async with owner.connect() as connection:
        last, left = await connection.call(ops.WatchTopics(pattern)), count
        terminal.note(f"watching {pattern}")
        while left != 0:
            await asyncio.sleep(_POLL_SECONDS)
            sample = await connection.call(ops.WatchTopics(pattern, last.seen))
            events = sample.events[:left]
            for each in events:
                if owner.json:
                    jsonlines.emit(each)
                else:
                    line = f"{clock(each.seen_at)} {each.topic} {each.sender} {each.text}"
                    terminal.out(terminal.clean(line))
            if (passed := sample.seen - last.seen - len(sample.events)) > 0:
                terminal.note(f"{passed:,} more were not shown")
            last, left = sample, left and left - len(events)


async def _list(
    owner: Owner,
    match: Annotated[str, typer.Option(metavar="TEXT", help="Only rows that hold this.")] = "",
    limit: Annotated[int, typer.Option(metavar="N")] = 200,
) -> None:
    """List who is connected, by which key and from where, those with losses first."""

    def row(each: ops.ConnectionInfo) -> tuple[object, ...]:
        patterns = " ".join(inbox.pattern for inbox in each.inboxes)
        since = clock(each.connected_at) + ", no link" * (not each.linked)
        where = f"{each.transport} {each.address}"
        return each.id, each.name, each.key, where, since, each.dropped, patterns

    found = await owner.call(ops.ListConnections(match, limit))
    tables.show(found, owner.json, "ID|NAME|KEY|FROM|SINCE|>DROPPED|SUBSCRIPTIONS", row, "none")


topics = Group("See what flows on topics.", {"watch": _watch})
connections = Group("See who is connected, and end a connection.", {"list": _list})
