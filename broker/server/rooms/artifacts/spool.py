"""Holds an upload until it has been checked."""

import asyncio
import contextlib
import hashlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

from broker.server.store.base import T
from station_protocol.errors import InvalidRequest, Unavailable


class Spool:
    """A file with no name, which not even a crash leaves behind. Without `keep`, only a hash."""

    def __init__(self, directory: Path, *, keep: bool) -> None:
        self.size = 0
        self._hash = hashlib.sha256()
        try:
            self._file: IO[bytes] = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        except OSError as error:
            raise _failed(error) from None
        self._keep = keep

    async def append(self, piece: bytes) -> None:
        def append() -> None:
            self._hash.update(piece)
            if self._keep:
                self._file.write(piece)
                self._file.flush()

        await _off_loop(append)
        self.size += len(piece)

    def verified(self, size: int | None, sha256: str | None) -> str:
        """The content's id, if the content is what was announced."""
        if size not in (None, self.size):
            raise InvalidRequest(f"the upload ended at {self.size} of {size} bytes; send it again")
        if sha256 not in (None, actual := self._hash.hexdigest()):
            raise InvalidRequest(f"the upload's SHA-256 is {actual}, not {sha256}; send it again")
        return actual

    async def read(self, offset: int, size: int) -> bytes:
        def read() -> bytes:
            self._file.seek(offset)
            return self._file.read(size)

        return await _off_loop(read)

    async def aclose(self) -> None:
        """Freeing a large file takes a while. Cancelling does not stop it."""

        def close() -> None:
            with contextlib.suppress(OSError):  # It tries once more to write to a full disk.
                self._file.close()

        await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, close))


async def _off_loop(work: Callable[[], T]) -> T:
    try:
        return await asyncio.to_thread(work)
    except OSError as error:
        raise _failed(error) from None


def _failed(error: OSError) -> Unavailable:
    return Unavailable(
        f"the station cannot hold the upload ({error.strerror}); free some space on its disk"
    )
