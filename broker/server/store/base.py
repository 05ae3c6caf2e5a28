"""The interface that SQLite and PostgreSQL share.

A *job* is a plain function of a `Transaction`. It runs off the event loop, and may be run again
if its transaction is rolled back, so it changes nothing but the database.
"""

from asyncio import Future
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sized
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

from msgspec import Struct, json

T = TypeVar("T")
Row = tuple[Any, ...]
Dialect = Literal["sqlite", "postgres"]

PLENTY = 2**62
NEW_EPOCH = "epoch"
"""The channel that names a new epoch. The store then refuses all calls, and must be opened anew."""


def marks(values: Sized) -> str:
    """The `(?, …)` for these parameters."""
    return f"({', '.join('?' * len(values))})"


def _lists(values: Iterable[object]) -> Iterator[list[object]]:
    """Each is padded to a power of two, so that the database prepares few statements."""
    rest = iter(values)
    while some := list(islice(rest, 256)):
        yield some + some[:1] * ((1 << (len(some) - 1).bit_length()) - len(some))


class Transaction(Protocol):
    """Runs SQL that both databases understand, with `?` for each parameter."""

    dialect: Dialect
    """For the little that they do not share: the full-text index."""
    memo: dict[Any, Any]
    """Lives as long as the transaction, so the jobs of one group commit can share look-ups."""
    reached: dict[int, int]
    """A job that adds to a room's or a stream's log notes its id and last `seq` here."""
    free_bytes: int
    """What streams may still add before they must leave the disk to all else."""

    def one(self, sql: str, *params: Any) -> Row | None: ...

    def all(self, sql: str, *params: Any) -> list[Row]: ...

    def value(self, sql: str, *params: Any) -> Any:
        """The first column of the first row, or None."""
        row = self.one(sql, *params)
        return None if row is None else row[0]

    def column(self, sql: str, *params: Any) -> list[Any]:
        return [row[0] for row in self.all(sql, *params)]

    def among(self, sql: str, *params: Any, values: Iterable[object]) -> list[Row]:
        """The rows of a query that ends in `IN`, for any number of values."""
        return [
            row
            for some in _lists(values)
            for row in self.all(f"{sql} {marks(some)}", *params, *some)
        ]

    def change_among(self, sql: str, *params: Any, values: Iterable[object]) -> None:
        for some in _lists(values):
            self.change(f"{sql} {marks(some)}", *params, *some)

    def pop_among(
        self, column: str, rows: str, *params: Any, values: Collection[object]
    ) -> list[Any]:
        """Delete the `rows`, a table and a condition that ends in `IN`. Returns that column."""
        found = self.among(f"SELECT {column} FROM {rows}", *params, values=values)
        self.change_among(f"DELETE FROM {rows}", *params, values=values)
        return [row[0] for row in found]

    def bodies(self, kind: type[T], sql: str, *params: Any) -> list[T]:
        """A column of JSON, decoded."""
        return [json.decode(row[0], type=kind) for row in self.all(sql, *params)]

    def put(self, table: str, key: str, /, **row: Any) -> None:
        """Add the row, or update the one that has its `key` columns. A struct is stored as JSON."""
        news = ", ".join(f"{name} = excluded.{name}" for name in row if name not in key.split(", "))
        self.change(
            f"INSERT INTO {table} ({', '.join(row)}) VALUES {marks(row)}"
            f" ON CONFLICT ({key}) DO UPDATE SET {news}",
            *(json.encode(v).decode() if isinstance(v, Struct) else v for v in row.values()),
        )

    def change(self, sql: str, *params: Any) -> int:
        """Insert, update or delete, and return the number of rows touched."""

    def insert(self, sql: str, *row: Any) -> bool:
        """Run `INSERT … VALUES (?, …)`, with any `ON CONFLICT`, and say whether it wrote a row.

        Such inserts in a row share one statement, which is far cheaper while conflicts are rare.
        """

    def before_commit(self, step: Callable[[], None]) -> None:
        """Run `step` once, after the last job of this transaction: for writes that they share."""

    def announce(self, channel: str, subject: str, local: object = None) -> None:
        """Once committed, tell the channel's listeners on every station, in commit order.

        `subject` is short. Listeners in this process also get `local`; the others get None.
        A station's own announcements may overtake those of another station.
        """


class Store(Protocol):
    """Streams have a writer of their own, and on SQLite a file. No transaction spans the two."""

    lineage: str
    """The same through every restart. A restored backup has a new one."""
    damage: dict[str, None]
    """What has been found damaged since the start, or the last repair."""
    problems: list[str]
    """What the last look at its health found, in words that anyone may read."""
    losses: list[str]
    """The acknowledged commits that were missing at the start."""
    shared: bool
    """Whether other stations may be using the same database."""
    on_commit: Callable[[float], None] | None
    """Called on the loop with the seconds that each commit took."""
    shortest_commit: float
    """In seconds, of those that changed something."""
    sibling_wrote_at: float
    """When the other part last began a commit, by `time.monotonic`."""

    @property
    def epoch(self) -> str:
        """What a cursor is saved with: the lineage, and the present term. See `terms`."""

    @property
    def streams(self) -> "Store":
        """The part that holds the tables of streams, and a `meta` and an `audit` for them."""

    @property
    def files(self) -> "list[Store]":
        """Both parts, or one where they have their tables in common."""

    def read(self, job: Callable[[Transaction], T]) -> Awaitable[T]:
        """Run `job` on one snapshot that holds every write acknowledged so far."""

    def write(
        self,
        scope: str,
        job: Callable[[Transaction], T],
        result: Future[T] | None = None,
        then: Callable[[], None] | None = None,
    ) -> Awaitable[T]:
        """Queue `job` now; its result comes once its changes are on disk.

        Jobs of one `scope` run one at a time across all stations, in this station's order. A job
        that raises changes nothing, and is cheapest if it raises before its first change. A failed
        database raises `Unavailable`. Cancelling the result may or may not stop the job.
        Whoever brings the `result` along is called by `then` once the job is out of the queue.
        """

    def listen(self, channel: str, listener: Callable[[str | None, object], None]) -> None:
        """Call `listener(subject, local)` on the loop for each announcement.

        A subject of None means that announcements may have been missed: look at everything again.
        """

    async def healthy(self) -> bool:
        """Whether both parts answer, take writes and are sound, within seconds. Safe to cancel."""

    def note_damage(self, what: str) -> None:
        """Each job that raises `Damaged` is noted without this."""

    async def shrink(self, spare_bytes: int = 0) -> None:
        """Give the disk back what deletions freed, but for `spare_bytes`. Safe to cancel."""

    def checkpoint(self) -> None:
        """Use a pause after a large write for the work that a later commit would have to do."""

    async def empty_log(self, patience: float) -> bool:
        """Leave no old copy of a row in the write-ahead log. Writes wait meanwhile.

        False if a reader still needed the log after `patience` seconds. Safe to cancel.
        """

    async def backup(self, to: Path) -> None:
        """Write one snapshot of both parts, as SQLite files, to a directory. Even if cancelled."""

    async def close(self) -> None:
        """Finish the queued jobs and let go of the database, even if cancelled."""
