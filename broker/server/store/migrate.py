"""Work on a PostgreSQL database that no station is using."""

import asyncio
import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path

import msgspec

from broker.server.store import schema
from broker.server.store.base import Row, T
from broker.server.store.database import DatabaseFailed
from broker.server.store.lock import DirectoryLock
from broker.server.store.postgres import catalog
from broker.server.store.postgres.connection import PostgresConnection
from broker.server.store.postgres.server import Server
from broker.server.store.sqlite.connection import SqliteConnection
from broker.server.store.sqlite.database import FILE_NAME, STREAMS_FILE_NAME, SqliteDatabase
from broker.server.store.transaction import OpenTransaction
from station_protocol.errors import Conflict, NotFound, Unavailable

Progress = Callable[[str, int, int], None]
"""Gets what is being done, the steps done and the steps in all: two for each row."""

_REPORT_ROWS = 256


async def migrate(data_dir: Path, url: str, progress: Progress | None = None) -> dict[str, int]:
    """Copy a stopped station's store to an empty database, and return the rows of each table.

    It is one transaction: a failure leaves the database empty, and cancelling leaves it empty or
    whole. `progress` is called on the loop.
    """
    server, data_dir = Server(url), Path(data_dir)
    if not (data_dir / FILE_NAME).exists():
        raise NotFound(f"{data_dir} holds no SQLite store; give a station's data directory")
    loop, cancelled = asyncio.get_running_loop(), threading.Event()

    def report(doing: str, done: int, total: int) -> None:
        if cancelled.is_set():
            raise DatabaseFailed("the migration was cancelled")
        if progress is not None:
            loop.call_soon_threadsafe(progress, doing, done, total)

    return await _in_thread(lambda: _migrate(data_dir, server, report), cancelled.set)


async def new_epoch(url: str) -> str:
    """Start a new history, after a restore of the server's files. Cancelling does not stop it."""

    def renew() -> str:
        with catalog.alone(Server(url)) as connection:
            connection.begin_write({"schema"})
            tx = OpenTransaction(connection)
            if not catalog.version(tx):
                raise NotFound("the database holds no station's store; check the URL")
            schema.forget_epoch(tx)
            epoch = catalog.epoch(tx)
            connection.commit()
        return epoch

    return await _in_thread(renew, lambda: None)


async def _in_thread(work: Callable[[], T], stop: Callable[[], None]) -> T:
    running = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        return await asyncio.shield(running)
    except DatabaseFailed as failure:
        raise Unavailable(str(failure)) from None
    finally:
        stop()
        await asyncio.gather(running, return_exceptions=True)


def _migrate(data_dir: Path, server: Server, report: Progress) -> dict[str, int]:
    with (
        closing(DirectoryLock(data_dir)),
        catalog.alone(server) as target,
        closing(SqliteConnection(data_dir / FILE_NAME, "mode=rw")) as source,
    ):
        target.begin_write({"schema"})
        target.take_time()
        tx = OpenTransaction(target)
        if catalog.version(tx):
            raise Conflict("the database already holds a station's store; migrate to an empty one")
        with closing(SqliteDatabase(data_dir)) as sqlite:
            sqlite.open(lambda channel, subject: None)
        source.change("ATTACH ? AS other", [str(data_dir.absolute() / STREAMS_FILE_NAME)])
        source.begin_write(set())
        for table in ("meta", "audit"):  # Each file has one. This is rolled back below.
            source.change(f"INSERT OR IGNORE INTO {table} SELECT * FROM other.{table}", ())
        catalog.upgrade(tx, 0)
        counts = _copy(source, target, report)
        source.rollback()
        catalog.settle(tx)
        tx.change(f"ANALYZE {', '.join(counts)}")
        target.commit()
        # The history goes on in PostgreSQL. Served again, the old file must not pass for it.
        schema.forget_epoch(OpenTransaction(source))
    return counts


def _copy(source: SqliteConnection, target: PostgresConnection, report: Progress) -> dict[str, int]:
    counts = {
        table: source.query(f"SELECT COUNT(*) FROM {table}", ())[0][0]
        for table in (*schema.table_names(), *schema.table_names(streams=True))
    }
    done, total = 0, 2 * sum(counts.values())

    def summed(doing: str, rows: Iterable[Row], checksum: list[int]) -> Iterator[Row]:
        """The sum of the rows' hashes does not depend on their order."""
        nonlocal done
        for row in rows:
            checksum[0] += int.from_bytes(hashlib.sha256(msgspec.msgpack.encode(row)).digest())
            done += 1
            if done % _REPORT_ROWS == 0:
                report(doing, done, total)
            yield row
        report(doing, done, total)

    for table in counts:
        sent, found = [0], [0]
        target.change(f"DELETE FROM {table}", ())
        target.load(table, summed(f"copying {table}", source.scan(table), sent))
        rows = sum(1 for _ in summed(f"verifying {table}", target.scan(table), found))
        if (rows, found) != (counts[table], sent):
            raise DatabaseFailed(f"the copy of {table} differs from it, so nothing was migrated")
    return counts
