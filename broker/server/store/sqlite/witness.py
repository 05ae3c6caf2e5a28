"""Notices acknowledged commits that are gone. SQLite drops its log from the first bad frame on."""

import mmap
import struct
import sys
import zlib
from contextlib import suppress
from pathlib import Path

COMMITS = -1
"""In place of a log's id: the count of commits, which the file keeps in its `meta`."""

_BYTES = 4096
_SLOT = struct.Struct("<qqI")
_SLOTS = _BYTES // _SLOT.size
_WAL_HEADER = struct.Struct(">8xI4x8s8x")
_FRAME_HEADER = struct.Struct(">4xI8s8s")


class Witness:
    """One page beside the database, with how far each log has been acknowledged.

    It is never synced, so it costs a commit nothing. After a power cut it may say too little,
    and never too much.
    """

    def __init__(self, database: Path) -> None:
        self.seed = 0
        """Changes after a loss, which voids what was noted before."""
        self._slots: list[int | None] = [COMMITS, *[None] * (_SLOTS - 1)]
        self._places, self._next = {COMMITS: 0}, 0
        path = Path(f"{database}-acked")
        try:
            path.touch(mode=0o600)
            with path.open("r+b", 0) as file:
                file.write(bytes(_BYTES - len(file.read(_BYTES))))
                self._page = mmap.mmap(file.fileno(), _BYTES)
        except (OSError, ValueError):  # A full disk.
            self._page = mmap.mmap(-1, _BYTES)

    def noted(self) -> dict[int, int]:
        found: dict[int, int] = {}
        for log, seq, crc in _SLOT.iter_unpack(self._page[: _SLOTS * _SLOT.size]):
            if seq and crc == self._crc(log, seq):
                found[log] = max(seq, found.get(log, 0))
        return found

    def knows(self, reached: dict[int, int]) -> bool:
        return bool(reached) and reached.keys() <= self._places.keys()

    def note(self, reached: dict[int, int]) -> None:
        for log, seq in reached.items():
            if (place := self._places.get(log)) is None:
                place = self._next = self._next % (_SLOTS - 1) + 1
                if (evicted := self._slots[place]) is not None:
                    del self._places[evicted]
                self._slots[place], self._places[log] = log, place
            _SLOT.pack_into(self._page, place * _SLOT.size, log, seq, self._crc(log, seq))

    def close(self) -> None:
        self._page.close()

    def _crc(self, log: int, seq: int) -> int:
        return zlib.crc32(_SLOT.pack(log, seq, self.seed))


def dropped_commits(database: Path, taken: int) -> int:
    """How many commits of the write-ahead log were synced, past the `taken` frames that are sound.

    A commit was, if the next frame's checksum goes on from its own: none begins before that.
    One that failed, or that a crash tore, has no such frame.
    """
    count = 0
    with suppress(OSError, struct.error), Path(f"{database}-wal").open("rb") as wal:
        header = wal.read(_WAL_HEADER.size)
        page_bytes, salt = _WAL_HEADER.unpack(header)
        order = ">" if header[3] & 1 else "<"
        if header[24:] != _checksum(header[:24], order, bytes(8)):
            order = "<" if sys.byteorder == "little" else ">"
            page_bytes, salt = _BYTES, _FRAME_HEADER.unpack(wal.read(_FRAME_HEADER.size))[1]
        size, after_commit = _FRAME_HEADER.size + page_bytes, None
        wal.seek(_WAL_HEADER.size + taken * size)
        while len(frame := wal.read(size)) == size:
            pages, its_salt, stored = _FRAME_HEADER.unpack_from(frame)
            if after_commit:
                count += stored == _checksum(frame[:8] + frame[24:], order, after_commit)
            # Another salt is of an earlier round of the log.
            after_commit = stored if pages and its_salt == salt else None
    return count


def _checksum(content: bytes, order: str, before: bytes) -> bytes:
    low, high = struct.unpack(">II", before)
    for first, second in struct.iter_unpack(f"{order}II", content):
        low = (low + first + high) % 2**32
        high = (high + second + low) % 2**32
    return struct.pack(">II", low, high)
