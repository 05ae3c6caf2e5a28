"""Copies of a station's store."""

from pathlib import Path
from typing import Annotated

import typer

from broker.cli import jsonlines, options, tables, terminal
from broker.cli.admin.owner import Owner, data_dir
from broker.cli.quantities import counted
from station_protocol.operations.admin import Backup


async def backup(
    owner: Owner,
    to: Annotated[
        Path,
        typer.Argument(metavar="DIR", help="A new or empty directory on the station's machine."),
    ],
) -> None:
    """Take a consistent copy of a running station.

    `station serve --data DIR` restores it.
    """
    path = str(to.expanduser().absolute())
    with tables.progress("backing up"):
        await owner.call(Backup(path))
    jsonlines.done(owner.json, f"backed up to {path}", path=path)


async def migrate(
    store: Annotated[str, options.store("An empty PostgreSQL database.")],
    data: options.Data = None,
    new_epoch: Annotated[
        bool,
        typer.Option("--new-epoch", help="Copy nothing: tell clients that --store was restored."),
    ] = False,
    json: options.Json = False,
) -> None:
    """Move a stopped station's store to PostgreSQL, verified."""
    from broker.server.store import migrate as migration

    if new_epoch:
        epoch = await migration.new_epoch(store)
        jsonlines.done(json, "the store has a new epoch; start the stations again", epoch=epoch)
        return
    directory = data_dir(data).path
    with tables.progress("migrating") as update:
        rows = await migration.migrate(
            directory, store, lambda doing, done, total: update(done, total, doing)
        )
    data_dir(data).note_store(on_postgresql=True)
    if json:
        jsonlines.emit({"rows": rows})
    else:
        tables.draw(tables.table("TABLE|>ROWS", (row for row in rows.items() if row[1])))
        copied = counted(sum(rows.values()), "row")
        terminal.note(f"Copied and verified {copied}. From now on, serve with the same --store.")
