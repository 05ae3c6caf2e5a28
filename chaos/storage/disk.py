"""A disk under SQLite that knows what was synced, and fails when it is told to.

It wraps SQLite's own file methods. The real files play the system's cache, and are never synced.
"""

import _sqlite3
import ctypes
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_void_p
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from unittest.mock import patch

from broker.server.store.sqlite import database

SECTOR = 512

_Write = CFUNCTYPE(c_int, c_void_p, c_void_p, c_int, c_int64)
_Truncate = CFUNCTYPE(c_int, c_void_p, c_int64)
_Sync = CFUNCTYPE(c_int, c_void_p, c_int)
_Open = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_int, c_void_p)
_Delete = CFUNCTYPE(c_int, c_void_p, c_void_p, c_int)
_Randomness = CFUNCTYPE(c_int, c_void_p, c_int, c_void_p)


class _Methods(ctypes.Structure):
    """`sqlite3_io_methods`, version 3."""

    _fields_ = (
        ("version", c_int),
        ("close_and_read", c_void_p * 2),
        ("write", _Write),
        ("truncate", _Truncate),
        ("sync", _Sync),
        ("rest", c_void_p * 13),
    )


class _Vfs(ctypes.Structure):
    """`sqlite3_vfs`, version 3."""

    _fields_ = (
        ("sizes", c_int * 3),
        ("next", c_void_p),
        ("name", c_char_p),
        ("data", c_void_p),
        ("open", _Open),
        ("delete", _Delete),
        ("paths_and_libraries", c_void_p * 6),
        ("randomness", _Randomness),
        ("rest", c_void_p * 7),
    )


@dataclass
class _File:
    descriptor: int
    """While it is open, no new file gets the number of this one."""
    synced: bytearray
    unsynced: list[tuple[int, bytes | None]] = field(default_factory=list)
    """Each write with its offset, or a new size with None."""

    def apply(self, offset: int, data: bytes | None) -> None:
        self.synced.extend(bytes(max(0, offset - len(self.synced))))
        self.synced[offset : None if data is None else offset + len(data)] = data or b""


class Disk:
    def __init__(self, directory: Path, chance: Random) -> None:
        self.full = self.refused = False
        self.failing_syncs = 0
        self.lasts: int | None = None
        """How many more steps it takes before the process ends. After that nothing gets through."""
        self.trace = 0
        """A checksum of all that was written, in order. A replay has the same."""
        self.met: Callable[[str], None] = lambda fault: None
        self._directory, self._chance = directory, chance
        self._files: dict[int, _File] = {}
        self._open: dict[int, _File] = {}

    @property
    def dead(self) -> bool:
        return self.lasts is not None and self.lasts < 0

    def cut_power(self) -> None:
        """Of what was not synced, any sectors may have arrived, in any order."""
        chance = self._chance
        for path in sorted(self._directory.iterdir()):
            if path.is_dir():
                continue
            if path.name.endswith("-shm"):
                path.unlink()
            elif file := self._files.get(path.stat().st_ino):
                share = chance.choice((0, 0.5, 0.9, 1))
                pieces = [
                    (offset + at, data and data[at : at + SECTOR])
                    for offset, data in file.unsynced
                    for at in range(0, len(data or b"."), SECTOR)
                ]
                chance.shuffle(pieces)
                for piece in pieces[: round(share * len(pieces))]:
                    file.apply(*piece)
                path.write_bytes(file.synced)
        self.settle()

    def write_again(self, path: Path) -> None:
        """For the one write that does not go through SQLite."""
        if path.exists() and not self.dead and (file := self._files.get(path.stat().st_ino)):
            file.synced, file.unsynced = bytearray(path.read_bytes()), []

    def settle(self) -> None:
        """The files as they are now count as synced."""
        while self._files:
            os.close(self._files.popitem()[1].descriptor)

    @contextmanager
    def mounted(self) -> Iterator[None]:
        library = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
        library.sqlite3_vfs_find.restype = POINTER(_Vfs)
        real = library.sqlite3_vfs_find(None).contents
        ours, methods = _Vfs.from_buffer_copy(real), list[_Methods]()
        tables: dict[int, int] = {}

        def open_(_: int, name: int, handle: int, flags: int, granted: int) -> int:
            code = real.open(ctypes.addressof(real), name, handle, flags, granted)
            path = Path(os.fsdecode(ctypes.string_at(name))) if name else None
            if not code and path and path.parent == self._directory:
                self._track(path, handle)
                table = c_void_p.from_address(handle)
                if table.value not in tables:
                    methods.append(self._wrap(_Methods.from_address(table.value)))
                    tables[table.value] = ctypes.addressof(methods[-1])
                table.value = tables[table.value]
            return code

        def delete(_: int, name: int, sync: int) -> int:
            if self.dead and ctypes.string_at(name).startswith(bytes(self._directory)):
                return sqlite3.SQLITE_IOERR_DELETE
            return real.delete(ctypes.addressof(real), name, 0)

        def randomness(_: int, size: int, buffer: int) -> int:
            ctypes.memmove(buffer, self._chance.randbytes(size), size)
            return size

        ours.randomness = _Randomness(randomness)
        ours.name, ours.open, ours.delete = b"faulty", _Open(open_), _Delete(delete)
        library.sqlite3_vfs_register(ctypes.byref(ours), 1)
        library.sqlite3_randomness(0, None)  # It takes a new seed, for the salts of its logs.
        try:
            with patch.object(database, "write_again", self.write_again):
                yield
        finally:
            library.sqlite3_vfs_unregister(ctypes.byref(ours))
            library.sqlite3_vfs_register(ctypes.byref(real), 1)
            library.sqlite3_randomness(0, None)
            self.settle()
            _OUTLIVING.append((ours, methods))

    def _track(self, path: Path, handle: int) -> None:
        if (number := path.stat().st_ino) not in self._files:
            self._files[number] = _File(os.open(path, os.O_RDONLY), bytearray(path.read_bytes()))
        self._open[handle] = self._files[number]

    def _step(self) -> bool:
        if self.lasts is not None:
            self.lasts -= 1
        return not self.dead

    def _wrap(self, real: _Methods) -> _Methods:
        def write(handle: int, buffer: int, size: int, offset: int) -> int:
            file = self._open[handle]
            if not self._step():
                return sqlite3.SQLITE_IOERR_WRITE
            if self.full and offset + size > len(file.synced):
                self.refused = True
                return sqlite3.SQLITE_FULL
            file.unsynced.append((offset, data := ctypes.string_at(buffer, size)))
            self.trace = zlib.crc32(data, self.trace + offset)
            return real.write(handle, buffer, size, offset)

        def truncate(handle: int, size: int) -> int:
            if not self._step():
                return sqlite3.SQLITE_IOERR_TRUNCATE
            self._open[handle].unsynced.append((size, None))
            return real.truncate(handle, size)

        def sync(handle: int, flags: int) -> int:
            file = self._open[handle]
            if not self._step():
                return sqlite3.SQLITE_IOERR_FSYNC
            waiting, file.unsynced = file.unsynced, []
            if self.failing_syncs > 0:
                # As on Linux, the pages stay in the cache, and no later fsync writes them.
                self.failing_syncs -= 1
                self.met("failed fsyncs")
                return sqlite3.SQLITE_IOERR_FSYNC
            for piece in waiting:
                file.apply(*piece)
            return sqlite3.SQLITE_OK

        ours = _Methods.from_buffer_copy(real)
        ours.write, ours.truncate, ours.sync = _Write(write), _Truncate(truncate), _Sync(sync)
        return ours


_OUTLIVING: list[object] = []
"""A connection that the collector has yet to close still points at these."""
