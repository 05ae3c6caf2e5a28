"""Chooses the database."""

from pathlib import Path

from broker.server.store.base import Store
from broker.server.store.sqlite.database import SqliteDatabase
from broker.server.store.threaded import ThreadedStore


async def open_store(data_dir: Path, url: str | None = None, mesh: bool = False) -> Store:
    """Open SQLite in `data_dir`, or PostgreSQL at `url`. Cancelling leaves nothing open.

    Stations may share a PostgreSQL database only if each of them passes `mesh`.
    """
    if url is None:
        return await ThreadedStore.open(SqliteDatabase(Path(data_dir)))
    from broker.server.store.postgres.database import PostgresDatabase

    return await ThreadedStore.open(PostgresDatabase(url, Path(data_dir), mesh=mesh))
