"""Copies and checks of a station's store."""

import logging
from pathlib import Path
from typing import Annotated

from broker.cli import jsonlines, options, tables, terminal
from broker.cli.admin.owner import Keeper, Owner, data_dir
from broker.cli.command import command
from broker.cli.quantities import counted
from station_protocol.errors import Damaged
from station_protocol.operations.admin import Backup, Verify


@command("backup")
async def backup(
    owner: Owner, to: Annotated[Path, "DIR  A new or empty directory on the station's machine."]
) -> None:
    """Take a consistent copy of a running station.

    `station serve --data DIR` restores it.
    """
    path = str(to.expanduser().absolute())
    with tables.progress("backing up"):
        await owner.call(Backup(path))
    jsonlines.done(owner.json, f"backed up to {path}", path=path)


@command("verify", repair="Set what is damaged aside.")
async def verify(owner: Keeper, op: Verify) -> None:
    """Check every stored record, entry and artifact, of a running or a stopped station."""
    # Or a stopped station's store would print each finding too.
    logging.getLogger("broker.store").addHandler(logging.NullHandler())
    with tables.progress("verifying"):
        found = await owner.call(op)
    if owner.json:
        jsonlines.emit(found)
    else:
        for label, lines in (("repaired", found.repaired), ("damaged", found.damage)):
            for line in lines:
                terminal.out(f"{label}: {terminal.clean(line.partition('; ')[0])}")
        records, artifacts = counted(found.records, "record"), counted(found.artifacts, "artifact")
        entries = counted(found.entries, "entry", "entries")
        terminal.out(f"{records}, {entries} and {artifacts} are sound")
    if found.damage:
        cure = (
            "restore a backup" if op.repair else "set it aside with --repair, or restore a backup"
        )
        raise Damaged(f"some stored data is damaged; {cure}")


@command("migrate")
async def migrate(
    store: Annotated[str, "--store URL  An empty PostgreSQL database.", options.STORE],
    data: options.Data = None,
    new_epoch: Annotated[bool, "Copy nothing: tell clients that --store was restored."] = False,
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
