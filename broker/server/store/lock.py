"""The claim of one process on a data directory."""

import os
import sys
from pathlib import Path
from typing import BinaryIO

from station_protocol.errors import Conflict


class DirectoryLock:
    """Held from creation until `close`. The system lets go of it if the process dies."""

    def __init__(self, directory: Path) -> None:
        self._file = (directory / "lock").open("ab")
        try:
            _set_lock(self._file, held=True)
        except OSError:
            self._file.close()
            raise Conflict(
                f"another station is already using {directory}; "
                "stop it, or choose another directory with --data"
            ) from None

    def close(self) -> None:
        with self._file:
            # Closing is not enough if a forked child still has the file open.
            _set_lock(self._file, held=False)


def sync_directory(directory: Path) -> None:
    if sys.platform != "win32":  # Windows cannot open a directory to flush it.
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


if sys.platform == "win32":
    import msvcrt

    def _set_lock(file: BinaryIO, *, held: bool) -> None:
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK if held else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _set_lock(file: BinaryIO, *, held: bool) -> None:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if held else fcntl.LOCK_UN)
