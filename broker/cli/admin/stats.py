"""What a station is doing, once or live: its counters, topics, connections and uplinks."""

import asyncio
import sys
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from itertools import count as counting
from itertools import pairwise
from math import ceil
from typing import TYPE_CHECKING, Annotated

from broker.cli import jsonlines, tables, terminal
from broker.cli.admin.owner import Owner
from broker.cli.command import command
from broker.cli.plain import lists
from broker.cli.quantities import ago, clock, counted, show_duration, show_size
from broker.cli.tables import Styled
from broker.client.connection.connection import Connection
from station_protocol.operations import console as ops
from station_protocol.operations.stats import GetStats, Stats, SubscriptionStats
from station_protocol.operations.uplinks import ListUplinks, UplinkInfo

if TYPE_CHECKING:
    from rich.console import RenderableType

_COUNTERS = ("published", "routed", "delivered", "dropped", "room_entries")
_HISTORY = 32
_BAR_CELLS = 12
_LINES_ABOVE_INBOXES = 13

_POLL_SECONDS = 0.2


@command("stats")
async def stats(
    owner: Owner,
    watch: Annotated[bool, "-w  Go on, with rates."] = False,
    interval: Annotated[float, "Between samples."] = 1,
    count: Annotated[int | None, "-c N  Watch for this many samples."] = None,
) -> None:
    """Show the counters and the slowest readers, once or live."""
    async with owner.connect() as connection:
        samples = _samples(connection, max(interval, 0.05), count or (None if watch else 1))
        where = owner.find_url().where
        async with aclosing(samples):
            if (watch or count) and sys.stdout.isatty() and not owner.json:
                await _live(samples, where)
                return
            async for history in samples:
                if owner.json:
                    jsonlines.emit(history[-1])
                else:
                    tables.draw(_view(history, where, most_inboxes=20))
                    if watch or count:
                        terminal.out()


async def _samples(
    connection: Connection, interval: float, count: int | None
) -> AsyncGenerator[Sequence[Stats], None]:
    history: deque[Stats] = deque(maxlen=_HISTORY + 1)
    for number in counting() if count is None else range(count):
        await asyncio.sleep(interval if number else 0)
        sample = await connection.call(GetStats())
        # After a restart, or a move to another station of a mesh, the counters are other ones.
        if history and not _continues(history[-1], sample):
            history.clear()
        history.append(sample)
        yield list(history)


def _continues(before: Stats, after: Stats) -> bool:
    return after.uptime_seconds > before.uptime_seconds and all(
        getattr(after, counter) >= getattr(before, counter) for counter in _COUNTERS
    )


async def _live(samples: AsyncIterator[Sequence[Stats]], where: str) -> None:
    from rich.live import Live

    screen = tables.console()
    with Live(console=screen, auto_refresh=False, redirect_stdout=False) as live:
        async for history in samples:
            room = max(1, screen.height - _LINES_ABOVE_INBOXES)
            live.update(_view(history, where, room), refresh=True)


def _view(history: Sequence[Stats], where: str, most_inboxes: int) -> "RenderableType":
    from rich.console import Group

    now = history[-1]
    title = tables.cell(Styled(where, "bold"))
    title.append(
        f"  {now.engine}, up {show_duration(now.uptime_seconds)}, "
        f"{counted(now.connections, 'connection')}, {counted(now.subscriptions, 'subscription')}"
        + f", {counted(now.held_sessions, 'session')} held"
        * bool(now.held_sessions)
    )
    headings = "COUNTER|>TOTAL" + "|>PER SECOND|" * (len(history) > 1)
    rows = [_counter(history, name) for name in (*_COUNTERS, "published_bytes")]
    parts: list[RenderableType] = [title, "", tables.table(headings, rows)]
    lost = now.lost[: (most_inboxes + 1) // 2]
    shown = now.inboxes[: most_inboxes - len(lost)]
    if rows := list(map(_inbox, shown + lost)):
        parts += ["", tables.table("NODE|FROM|PATTERN|GROUP|>INBOX||>DROPPED|STATE", rows)]
    if shown and now.subscriptions > len(shown):
        parts.append(tables.cell(Styled(f"and {now.subscriptions - len(shown):,} more", "dim")))
    return Group(*parts)


def _counter(history: Sequence[Stats], name: str) -> list[object]:
    def shown(value: float) -> str:
        return show_size(value) if name.endswith("bytes") else f"{value:,.0f}"

    total = getattr(history[-1], name)
    alarm = "red" if name == "dropped" and total else ""
    row: list[object] = [name.replace("_", " "), Styled(shown(total), alarm)]
    rates = [
        (getattr(after, name) - getattr(before, name))
        / (after.uptime_seconds - before.uptime_seconds)
        for before, after in pairwise(history)
    ]
    if rates:
        levels, top = terminal.glyph("▁▂▃▄▅▆▇█", "_.-=#"), max(rates) or 1
        plot = "".join(levels[ceil(rate / top * (len(levels) - 1))] for rate in rates)
        row += [shown(rates[-1]), Styled(plot, alarm or "cyan")]
    return row


def _inbox(inbox: SubscriptionStats) -> list[object]:
    share = min(1, inbox.depth / inbox.capacity)
    bar = (terminal.glyph("█", "#") * ceil(share * _BAR_CELLS)).ljust(
        _BAR_CELLS, terminal.glyph("·", ".")
    )
    return [
        inbox.node,
        inbox.address,
        inbox.pattern,
        inbox.group,
        f"{inbox.depth:,}/{inbox.capacity:,}",
        Styled(bar, "red" if share == 1 else "yellow" if share else "dim"),
        Styled(f"{inbox.dropped:,}", "red" if inbox.dropped else ""),
        Styled(
            f"{inbox.state} {clock(inbox.ended_at)}" if inbox.ended_at else inbox.state,
            {"ok": "dim", "behind": "yellow"}.get(inbox.state, "red"),
        ),
    ]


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
