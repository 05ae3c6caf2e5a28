"""The claim of one process on a data directory."""

from pathlib import Path

from filelock import FileLock, Timeout

from station_protocol.errors import Conflict


class DirectoryLock:
    """Held from creation until `close`. The system lets go of it if the process dies."""

    def __init__(self, directory: Path) -> None:
        self._lock = FileLock(directory / "lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise Conflict(
                f"another station is already using {directory}; "
                "stop it, or choose another directory with --data"
            ) from None

    def close(self) -> None:
        self._lock.release()
