"""What flows on a station's topics, who is connected, and the state of its uplinks."""

import asyncio
from typing import Annotated

from broker.cli import jsonlines, tables, terminal
from broker.cli.admin.owner import Owner
from broker.cli.command import command
from broker.cli.plain import lists
from broker.cli.quantities import ago, clock
from broker.cli.tables import Styled
from station_protocol.operations import console as ops
from station_protocol.operations.uplinks import ListUplinks, UplinkInfo

_POLL_SECONDS = 0.2


@command("topics watch")
async def watch(
    owner: Owner, pattern: Annotated[str, "Of the topics."], count: int | None = None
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
                line = f"{clock(each.seen_at)} {each.topic} {each.sender} {each.text}"
                jsonlines.result(owner.json, each, line)
            if (passed := sample.seen - last.seen - len(sample.events)) > 0:
                terminal.note(f"{passed:,} more were not shown")
            last, left = sample, left and left - len(events)


@lists(
    ops.ListConnections,
    "ID|NAME|KEY|FROM|SINCE|>DROPPED|SUBSCRIPTIONS",
    "none",
    match="TEXT  Only rows that hold this.",
    limit="",
)
def _connection(each: ops.ConnectionInfo) -> tuple[object, ...]:
    """List who is connected, by which key and from where, those with losses first."""
    patterns = " ".join(inbox.pattern for inbox in each.inboxes)
    since = clock(each.connected_at) + ", no link" * (not each.linked)
    where = f"{each.transport} {each.address}"
    return each.id, each.name, each.key, where, since, each.dropped, patterns


@command("uplinks")
async def uplinks(owner: Owner) -> None:
    """Show this station's uplink and its leaves: state, round trip, backlog and losses."""
    found = await owner.call(ListUplinks())
    headings = "UPLINK|SIDE|STATE|SINCE|>ROUND TRIP|>BACKLOG|>MISSED|>LOST"
    none = "No uplinks. Make a key with --leaf, and give its URL to serve --uplink."
    tables.show(found, owner.json, headings, _uplink, none)
    for each in () if owner.json else found:
        streams = each.streams.items() if each.state == "up" else ()
        errors = [f"{name}: {its.error}" for name, its in streams if its.error]
        for error in filter(None, dict.fromkeys([each.error, *errors])):
            terminal.out(terminal.clean(f"{each.name}: {error}"))


def _uplink(uplink: UplinkInfo) -> list[object]:
    lost = f"{uplink.lost:,}" + f" (+{uplink.unconfirmed:,} unsure)" * bool(uplink.unconfirmed)
    return [
        uplink.name,
        uplink.side,
        Styled(uplink.state, "green" if uplink.state == "up" else "red"),
        uplink.since and ago(uplink.since),
        uplink.round_trip and f"{uplink.round_trip * 1000:,.1f} ms",
        f"{uplink.backlog:,}",
        Styled(f"{uplink.missed:,}", "red" if uplink.missed else ""),
        Styled(lost, "red" if uplink.lost else ""),
    ]
