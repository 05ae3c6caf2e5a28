"""What a station remembers of the commits that it has seen, to tell whether any were lost.

Each station numbers its commits, and stores the number with each one. A database whose number
for a station is below one that was acknowledged, or announced, has lost history.
"""

import os
import secrets
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec

from broker.server.store import schema, terms
from broker.server.store.base import Transaction

FILE_NAME = "commits"


class _Saved(msgspec.Struct):
    station: str = msgspec.field(default_factory=lambda: secrets.token_hex(8))
    epoch: str | None = None
    seen: dict[str, int] = {}
    boot: str | None = ""
    """The file is not flushed for each commit, so it is whole only within this boot. None: ever."""
    place: str | None = None


class Marks:
    """Kept in the data directory, so that it outlasts the process. Any thread may use it."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / FILE_NAME
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._size = 0
        with suppress(OSError):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.committing = threading.Lock()
        self._boot, self._place = terms.boot() or secrets.token_hex(8), terms.place(directory)
        try:
            self._saved = msgspec.json.decode(self._path.read_bytes(), type=_Saved)
        except (OSError, msgspec.DecodeError):
            self._saved = _Saved()
        self.station = self._saved.station
        self.is_copy = self._saved.place not in (None, self._place)
        self._whole = self._saved.boot in (None, self._boot)
        self._next = 0

    def is_whole(self, epoch: str | None) -> bool:
        """Whether it holds all that this station has seen of that history."""
        return self._whole and self._saved.epoch == epoch

    def seen(self, epoch: str | None) -> dict[str, int]:
        with self._lock:
            return dict(self._saved.seen) if self._saved.epoch == epoch else {}

    def begin(self, epoch: str, last: int) -> None:
        """Follow this history, in which the station's last commit had that number."""
        self._next = last
        self._saved = _Saved(self.station, epoch, self.seen(epoch), self._boot, self._place)
        self._whole, self.is_copy = True, False
        with suppress(OSError):
            self._path.touch(mode=0o600)
            self._file, self._size = self._path.open("r+b", 0), self._path.stat().st_size
        self.save(flush=True)

    def next(self) -> tuple[int, str]:
        """The number of a commit, and the SQL that stores it."""
        self._next += 1
        return self._next, (
            f"INSERT INTO meta VALUES ('{_name(self.station)}', '{self._next}') ON CONFLICT (name) "
            f"DO UPDATE SET value = GREATEST(meta.value::bigint, {self._next})::text;"
        )

    def note(self, station: str, number: int) -> None:
        with self._lock:
            news = number > self._saved.seen.get(station, 0)
            if news:
                self._saved.seen[station] = number
        if news:
            self.save()

    def save(self, *, flush: bool = False) -> None:
        with self._lock, suppress(OSError):
            if self._file is not None:
                content = msgspec.json.encode(self._saved).ljust(self._size)
                self._file.seek(0)
                self._size = self._file.write(content)
                if flush:
                    os.fsync(self._file.fileno())

    def close(self) -> None:
        self._saved.boot = None
        self.save(flush=True)
        with self._lock:
            file, self._file = self._file, None
        if file is not None:
            file.close()


def stored(tx: Transaction, station: str) -> int:
    return int(schema.get_meta(tx, _name(station)) or 0)


def _name(station: str) -> str:
    return f"commits:{station}"
