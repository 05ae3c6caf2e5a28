"""The state of a station's uplinks."""

from broker.cli import jsonlines, tables, terminal
from broker.cli.admin.owner import Owner
from broker.cli.quantities import ago
from broker.cli.tables import Styled
from station_protocol.operations.uplinks import ListUplinks, UplinkInfo


async def uplinks(owner: Owner) -> None:
    """Show this station's uplink and its leaves: state, round trip, backlog and losses."""
    async with owner.connect() as connection:
        found = await connection.call(ListUplinks())
    if owner.json:
        for each in found:
            jsonlines.emit(each)
    elif not found:
        terminal.note("No uplinks. Make a key with --leaf, and give its URL to serve --uplink.")
    else:
        headings = "UPLINK|SIDE|STATE|SINCE|>ROUND TRIP|>BACKLOG|>MISSED|>LOST"
        tables.draw(tables.table(headings, map(_row, found)))
        for each in found:
            streams = each.streams.items() if each.state == "up" else ()
            errors = [f"{name}: {its.error}" for name, its in streams if its.error]
            for error in filter(None, dict.fromkeys([each.error, *errors])):
                terminal.out(terminal.clean(f"{each.name}: {error}"))


def _row(uplink: UplinkInfo) -> list[object]:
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
