"""Opens, upgrades and copies the two files: one for streams, and one for all else."""

import logging
import os
import secrets
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from broker.server.store import schema, terms
from broker.server.store.base import Row, Transaction
from broker.server.store.damage import aside
from broker.server.store.database import DatabaseFailed
from broker.server.store.migrations.v7_checksums import MOVED
from broker.server.store.sqlite.connection import SqliteConnection, Writer, new_file
from broker.server.store.sqlite.reserve import Reserve
from broker.server.store.sqlite.witness import COMMITS, Witness, dropped_commits
from broker.server.store.transaction import OpenTransaction, write_now
from broker.system import sync_directory
from station_protocol.errors import Conflict, Damaged, Unavailable

log = logging.getLogger("broker.store")

FILE_NAME, STREAMS_FILE_NAME = "station.db", "streams.db"


class _File:
    def __init__(self, path: Path, logs: terms.Logs, reserve: str) -> None:
        self.path, self.logs = path, logs
        self.reserve = Reserve(path, reserve)
        self.committing = threading.Lock()
        self.witness: Witness | None = None
        self._crashed = Path(f"{path}-wal").exists()

    def writer(self) -> Writer:
        yields = self.logs is terms.STREAMS
        return Writer(self.path, self.reserve, self.committing, self.witness, yields=yields)

    def version(self, key: str) -> int:
        """It writes nothing, unless SQLite must undo what a crash left of making the file."""
        self.reserve.release_if_full()
        if self._crashed:
            write_again(Path(f"{self.path}-wal"))
        options = "mode=ro" if self._crashed else "immutable=1"  # That way makes no file either.
        if Path(f"{self.path}-journal").exists():
            options = "mode=rw"
        with closing(SqliteConnection(self.path, options)) as link:
            tx = OpenTransaction(link)
            tables = tx.all("SELECT name FROM sqlite_master WHERE type = 'table'")
            if tables and ("meta",) not in tables:
                raise Conflict(f"{self.path} is not a station's store; choose another directory")
            return schema.check_version(tx, key) if tables else 0

    def find_loss(self, writer: Writer) -> str | None:
        """Before the first write, which would overwrite what is left of the log."""
        dropped = 0
        with suppress(DatabaseFailed):
            if self._crashed:
                ((_, taken, _),) = writer.query("PRAGMA wal_checkpoint(PASSIVE)", ())
                dropped = dropped_commits(self.path, taken) if taken >= 0 else 0
        tx, (noun, table, name, *_) = OpenTransaction(writer), self.logs
        self.witness = Witness(self.path)
        self.witness.seed = int(schema.get_meta(tx, "witness") or 0)
        noted, lost = self.witness.noted(), []
        behind = noted.pop(COMMITS, 0) > int(schema.get_meta(tx, "commits") or 0)
        for its_id, seq in noted.items():
            with suppress(Damaged):
                row = tx.one(f"SELECT {name}, last_seq FROM {table} WHERE id = ?", its_id)
                if row and row[0] and row[1] < seq:
                    lost.append(f"seqs {row[1] + 1} to {seq} of the {noun} {row[0]!r}")
        if not (lost or behind or dropped):
            return None
        count = f"{dropped} or more " if dropped else ""
        loss = f"{self.path.name} has lost its last {count}acknowledged commits"
        loss += f", with {' and '.join(lost)}" if lost else ""
        log.error("%s: its log was damaged, or an older file was put back; old cursors end", loss)
        return loss

    def begin_term(self, writer: Writer, loss: str | None) -> str:
        here, boot = terms.place(self.path.parent), terms.boot() or ""

        def begin(tx: Transaction) -> None:
            if loss:
                terms.forget(tx, self.logs)
            if loss or schema.get_meta(tx, "witness") is None:
                schema.set_meta(tx, "witness", str(secrets.randbits(32)))
            cut = self._crashed and schema.get_meta(tx, "boot") not in (None, boot)
            copied = schema.get_meta(tx, "place") not in (None, here)
            terms.begin(tx, self.logs, doubtful=cut or copied)
            schema.set_meta(tx, "boot", boot)
            schema.set_meta(tx, "place", here)

        try:
            write_now(writer, begin)
        except (Unavailable, Damaged) as error:
            if loss:
                raise
            log.warning("%s goes on in its last term: %s", self.path.name, error.message)
        self.witness = self.witness or Witness(self.path)
        self.witness.seed = int(schema.get_meta(OpenTransaction(writer), "witness") or 0)
        return terms.current(OpenTransaction(writer), self.logs)


class SqliteDatabase:
    shared = False
    readers = 2

    def __init__(self, directory: Path) -> None:
        self.lineage = ""
        self.terms = ["", ""]
        self.losses: list[str] = []
        self._directory = directory
        self._files: list[_File] = []
        self._opened = False

    def open(self, heard: Callable[[str | None, str | None], None]) -> None:
        path, streams_path = self._directory / FILE_NAME, self._directory / STREAMS_FILE_NAME
        if not path.exists():
            new_file(path)
        self._files = [
            main := _File(path, terms.ROOMS, "reserve"),
            streams := _File(streams_path, terms.STREAMS, "streams-reserve"),
        ]
        with _opening(path):
            version = main.version(schema.VERSION)
        with _opening(path), closing(main.writer()) as writer:
            loss = main.find_loss(writer) if version else None
            writer.allow_shrinking()
            if version < len(schema.MIGRATIONS):
                self._upgrade(writer, version)
            self.lineage = write_now(writer, schema.ensure_epoch)
            self.terms[0] = main.begin_term(writer, loss)
            self.losses += filter(None, [loss])
        if self._draft.exists():
            put_in_place(streams_path, self._draft)
        with _opening(streams_path):
            if not streams_path.exists() or not streams.version(schema.STREAMS_VERSION):
                raise Damaged(
                    f"{streams_path} is missing or empty; restore a backup, or go on without "
                    "streams after `station verify --repair`"
                )
            with closing(streams.writer()) as writer:
                loss = streams.find_loss(writer)
                write_now(writer, schema.upgrade_streams)
                self.terms[1] = streams.begin_term(writer, loss)
                self.losses += filter(None, [loss])
        self._opened = True

    def connection(self, *, writes: bool, streams: bool = False) -> SqliteConnection:
        file = self._files[streams]
        return file.writer() if writes else SqliteConnection(file.path, "mode=ro")

    def backup(self, to: Path) -> None:
        with ExitStack() as stack:
            sources = [
                stack.enter_context(closing(SqliteConnection(file.path, "mode=ro")))
                for file in self._files
            ]
            with self._files[1].committing:  # So that both snapshots are of one moment.
                for source in reversed(sources):
                    source.begin_read()
                    source.query("SELECT 1 FROM meta LIMIT 1", ())
            for file, source in zip(self._files, sources, strict=True):
                with closing(new_file(to / file.path.name)) as target:
                    source.copy_to(target)
                    source.close()
                    schema.forget_epoch(OpenTransaction(target))

    def close(self) -> None:
        for file in self._files:
            if file.witness is not None:
                file.witness.close()
            if self._opened:
                file.reserve.refill()

    @property
    def _draft(self) -> Path:
        return self._directory / f"{STREAMS_FILE_NAME}.new"

    def _upgrade(self, writer: Writer, version: int) -> None:
        """Streams are copied to a draft, which counts once the step that drops them is in."""
        upgrade = partial(schema.upgrade, version=version)
        if version <= schema.LAST_WITH_STREAMS:
            write_now(writer, partial(upgrade, until=schema.LAST_WITH_STREAMS))
            self._draft.unlink(missing_ok=True)
            if version or not (self._directory / STREAMS_FILE_NAME).exists():
                make_streams_file(self._draft, self._directory / FILE_NAME)
        # Overwriting the dropped tables would take their size in the log. `shrink` cuts them off.
        writer.change("PRAGMA secure_delete = FAST", ())
        write_now(writer, partial(upgrade, version=max(version, schema.LAST_WITH_STREAMS)))
        while version and writer.shrink(0):
            pass


def write_again(path: Path) -> None:
    """After a failed fsync, the system's cache may hold pages that it will never write.

    SQLite would copy them from its log, and a power cut then would leave the database half written.
    """
    with suppress(OSError), path.open("r+b") as file:
        while content := file.read(2**20):
            file.seek(-len(content), os.SEEK_CUR)
            file.write(content)
        file.flush()
        os.fsync(file.fileno())


def put_in_place(path: Path, draft: Path) -> None:
    """What was there is set aside."""
    kept = aside(path.parent, path.name) if path.exists() else None
    for end in ("-wal", "-shm", ""):
        with suppress(FileNotFoundError):
            old = Path(f"{path}{end}")
            old.replace(f"{kept}{end}") if kept else old.unlink()
    draft.replace(path)
    sync_directory(path.parent)


def make_streams_file(path: Path, source: Path | None = None) -> None:
    """With the streams of `source`, a store of the last version that had them."""
    with closing(new_file(path)) as target:
        target.run_script("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = MEMORY")
        if source is not None:
            target.change("ATTACH ? AS old", [f"{source.absolute().as_uri()}?mode=ro"])
        target.change("BEGIN", ())
        tx = OpenTransaction(target)
        for sql in schema.STREAMS_FILE:
            tx.change(sql)
        for table in MOVED if source else ():
            tx.change(f"INSERT INTO main.{table} SELECT * FROM old.{table}")
        target.commit()
    with closing(SqliteConnection(path, "mode=rw", ["PRAGMA journal_mode = MEMORY"])) as target:
        write_now(target, schema.upgrade_streams)
    sync_directory(path.parent)


def copy_into(path: Path, rows: Callable[[str], Iterable[Row]], *, streams: bool) -> None:
    """Make either file of a backup from the `rows` of each table."""
    if streams:
        make_streams_file(path)
    with closing(SqliteConnection(path, "mode=rw") if streams else new_file(path)) as target:
        target.begin_write(set())
        tx = OpenTransaction(target)
        if not streams:
            schema.upgrade(tx, 0)
        for table in ["meta"] * streams + schema.table_names(streams=streams):
            tx.change(f"DELETE FROM {table}")
            target.load(table, rows(table))
        schema.forget_epoch(tx)
        target.commit()


@contextmanager
def _opening(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, ValueError, TypeError) as error:
        raise Damaged(f"{path} cannot be opened ({error}); restore a backup") from None
