"""What a database must offer, so that one implementation of the store can run on it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from broker.server.store.base import Dialect, Row
from station_protocol.errors import InvalidRequest

Announcement = tuple[str, str, object]
"""A channel, a subject, and what only this process's listeners get."""


class DatabaseFailed(Exception):
    """The database is at fault, not the job. The message is fit for a client."""


class Collided(DatabaseFailed):
    """The transaction was undone, and a second try may work."""


class DiskFull(DatabaseFailed):
    """A job that deletes may still get through, if it runs apart from those that add."""


class Connection(Protocol):
    """Used by one thread at a time. It connects when needed, and again after a failure."""

    dialect: Dialect
    free_bytes: int

    def begin_read(self) -> None: ...

    def begin_write(self, scopes: set[str]) -> None: ...

    def query(self, sql: str, params: Sequence[Any]) -> list[Row]: ...

    def change(self, sql: str, params: Sequence[Any]) -> int: ...

    def undo(self) -> None:
        """Take back every change, but stay in the transaction and keep its scopes."""

    def commit(
        self, announcements: Sequence[Announcement] = (), reached: dict[int, int] | None = None
    ) -> None: ...

    def rollback(self) -> None:
        """End the transaction, if there is one. Never raises."""

    def shrink(self, spare_bytes: int) -> bool:
        """Outside a transaction: give some free space back, and say whether there is more."""

    def checkpoint(self) -> None:
        """Outside a transaction: copy what the write-ahead log holds into the database."""

    def empty_log(self, patience: float) -> bool:
        """Outside a transaction. False if readers still needed it after that many seconds."""

    def close(self) -> None: ...


class Database(Protocol):
    shared: bool
    readers: int
    """How many reading threads are worth having, for each part."""
    lineage: str
    terms: list[str]
    """The present one of rooms, and that of streams."""
    losses: list[str]

    def open(self, heard: Callable[[str | None, str | None], None]) -> None:
        """Bring the schema up to date, and begin a term.

        Any thread may then call `heard(channel, subject)` for another station's announcement,
        or `heard(None, None)` if some may have been missed.
        """

    def connection(self, *, writes: bool, streams: bool = False) -> Connection: ...

    def backup(self, to: Path) -> None: ...

    def close(self) -> None: ...


def unfit_value(error: Exception) -> InvalidRequest:
    """The refusal of a parameter that no database can hold."""
    if isinstance(error, UnicodeError):
        return InvalidRequest("the text holds a lone surrogate; send valid Unicode")
    return InvalidRequest("a value is too large to store; numbers must be below 2**63")
