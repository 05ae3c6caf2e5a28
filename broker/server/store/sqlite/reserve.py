"""Disk space that is set aside, because SQLite needs some to start, and even to delete."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from station_protocol.limits import KIB, MIB

_LEAST, _MOST = 128 * KIB, 8 * MIB
"""The most is twice what the log holds between checkpoints: to empty it, and to fill it again."""
_MARGIN = 256 * MIB
"""What streams leave free for all else, or a quarter of a smaller disk."""


class Reserve:
    """A file about as large as the store, which is given up when the disk is full.

    It goes by halves, so that some is left if another program takes what was freed.
    """

    def __init__(self, store: Path, name: str) -> None:
        self.released = False
        self._path = store.with_name(name)
        self._files = (store, Path(f"{store}-wal"))
        disk = shutil.disk_usage(store.parent).total
        self._most, self._margin = min(_MOST, disk // 8), min(_MARGIN, disk // 4)
        self.log_pages = max(16, self._most // 2 // 4096)
        self._held = _size(self._path)

    def release_if_full(self) -> None:
        while self.free() < _LEAST and self.release():
            pass

    def release(self) -> bool:
        """False if there was nothing left to give."""
        held, self.released = self._held, True
        self._resize(held // 2 if held > _LEAST else 0)
        return self._held < held

    def free(self) -> int:
        return shutil.disk_usage(self._path.parent).free

    def spare(self, used: int) -> int:
        """What a store that uses so many bytes may add, if it is to leave the margin free."""
        unfilled = self._most - self._held
        return self.free() + _size(self._files[0]) - used - unfilled - self._margin

    def keep_up(self) -> int | None:
        """Follow the store's growth. If there is no room, returns by how much it may still grow."""
        if self._held >= self._most:
            return None
        wanted = self._wanted()
        if self.released and (free := self.free()) < 2 * wanted:
            return max(0, free - wanted // 2)
        if self._held < wanted:
            self._resize(min(self._most, wanted * 3 // 2))
        self.released = False
        return None

    def trim(self) -> None:
        if self._held > (wanted := self._wanted()):
            self._resize(wanted)

    def refill(self) -> None:
        """For the next start, from the space that closing the log has freed."""
        self._resize(min(self._wanted(), self._held + self.free()))

    def _wanted(self) -> int:
        return min(self._most, _LEAST + sum(map(_size, self._files)))

    def _resize(self, size: int) -> None:
        with suppress(OSError):
            self._path.touch(mode=0o600)
            with self._path.open("ab", 0) as file:
                if size > self._held:
                    file.write(os.urandom(size - self._held))  # Zeros might be compressed away.
                else:
                    file.truncate(size)
        self._held = _size(self._path)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0
