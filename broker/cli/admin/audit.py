"""The audit log."""

import time
from typing import Annotated

import typer
from msgspec.structs import replace

from broker.cli import jsonlines, options, tables
from broker.cli.admin.owner import Keeper
from broker.cli.quantities import clock, counted
from broker.cli.tables import Styled
from station_protocol.operations.admin import AUDIT_PAGE, AuditEntry, PruneAudit, ReadAudit


async def audit(
    keeper: Keeper,
    action: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this, such as key or key.rotate.")
    ] = None,
    since: Annotated[float | None, options.seconds("--since", "Only the last, like 7d.")] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The newest N entries.")] = 100,
    prune: Annotated[
        float | None, options.seconds("--prune", "Remove the entries older than this instead.")
    ] = None,
) -> None:
    """Show who made, rotated, revoked, redacted and deleted what."""
    if prune is not None:
        count = await keeper.call(PruneAudit(prune))
        jsonlines.done(keeper.json, f"removed {counted(count, 'entry', 'entries')}", removed=count)
        return
    start = 0 if since is None else max(0, int((time.time() - since) * 1000))
    op, entries = ReadAudit(since=start, action=action), list[AuditEntry]()
    while wanted := min(limit - len(entries), AUDIT_PAGE):
        entries[:0] = page = await keeper.call(replace(op, limit=wanted))
        if len(page) < wanted:
            break
        op = replace(op, before=page[0].id)

    def row(entry: AuditEntry) -> tuple[object, ...]:
        return (
            clock(entry.at),
            entry.actor,
            Styled(entry.action, "bold"),
            entry.target,
            entry.detail,
        )

    tables.show(entries, keeper.json, "WHEN|WHO|DID|TO|DETAIL", row, "nothing is recorded")
