"""Sending and fetching artifacts. A transfer that loses its link starts again on the next."""

import asyncio
import hashlib
import io
import os
import secrets
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import BinaryIO

from broker.client.connection.connection import Connection, T
from broker.client.connection.session import Session
from broker.transport.transfer import Transfer
from station_protocol.errors import InvalidRequest, NotFound, ProtocolError, TooLarge
from station_protocol.frames import Download, Result, Upload
from station_protocol.framing import unpack
from station_protocol.limits import CHUNK_BYTES
from station_protocol.operations.artifacts import LabelArtifact, check_label

Progress = Callable[[int, int], None]
"""Called with the bytes done and the bytes in all."""
Content = bytes | bytearray | memoryview | os.PathLike[str]


class Artifacts:
    def __init__(self, connection: Connection, progress: Progress = lambda *_: None) -> None:
        self._connection = connection
        self._progress = progress
        # Half the limit, because the station sees a transfer's end a little after we do.
        self._places = asyncio.Semaphore(max(1, connection.welcome.limits.transfers // 2))

    async def put(self, content: Content, name: str | None = None, ttl: float | None = None) -> str:
        """A file goes under its own name, unless it is given another."""
        check_label(name, ttl)
        if name is None and isinstance(content, os.PathLike):
            name = "".join(filter(str.isprintable, Path(content).name)).strip() or None
        self._connection.welcome.grants.check_rooms()
        if not isinstance(content, bytes | bytearray | memoryview | os.PathLike):
            raise InvalidRequest(
                f"put() takes bytes or a Path, not {type(content).__name__}; "
                "encode text, and wrap a file's name in Path()"
            )
        async with self._places:
            with _open(content) as source:
                size, limit = source.seek(0, io.SEEK_END), self._connection.welcome.limits
                if size > limit.artifact_bytes:
                    raise TooLarge(
                        f"the artifact is {size} bytes; the limit is {limit.artifact_bytes} bytes"
                    )
                sha256 = await _digest(source)
                await self._connection.persist(partial(self._upload, source, size, sha256))
        if name is not None or ttl is not None:
            await self._connection.call(LabelArtifact(sha256, name, ttl))
        return sha256

    async def get(self, artifact: str) -> bytes:
        content = io.BytesIO()
        await self._fetch(artifact, content)
        return content.getvalue()

    async def save(self, artifact: str, to: Path) -> Path:
        """`to` is replaced only by content that is whole and checked."""
        try:
            if to.is_dir():
                raise InvalidRequest(f"{to} is a directory; name the file to write")
            draft = to.with_name(f".{secrets.token_hex(8)}.part")
            with ExitStack() as cleanup:
                file = cleanup.enter_context(draft.open("xb"))
                cleanup.callback(draft.unlink, missing_ok=True)
                await self._fetch(artifact, file)
                file.flush()
                # Replacing a file makes some file systems write the new one out first.
                return await asyncio.to_thread(draft.replace, to)
        except OSError as error:
            raise InvalidRequest(f"cannot write {to}: {error.strerror}") from None

    async def _fetch(self, artifact: str, sink: BinaryIO) -> None:
        self._connection.welcome.grants.check_rooms()
        if not (isinstance(artifact, str) and len(artifact) == 64 and artifact.isalnum()):
            raise InvalidRequest("an artifact's id is the 64 hex digits that put() returned")
        async with self._places:
            await self._connection.persist(partial(self._download, artifact.lower(), sink))

    async def _upload(self, source: BinaryIO, size: int, sha256: str, session: Session) -> None:
        transfer = session.open_transfer()
        try:
            transfer.send(Upload(size, sha256))
            done = source.seek(0)
            while done < size:
                chunk = source.read(min(CHUNK_BYTES, size - done))
                if not chunk:
                    raise InvalidRequest("the file shrank while it was being sent; send it again")
                await transfer.send_bytes(chunk)
                done += len(chunk)
                self._progress(done, size)
            await _result(transfer, str)
        finally:
            transfer.finish()

    async def _download(self, artifact: str, sink: BinaryIO, session: Session) -> None:
        transfer = session.open_transfer()
        try:
            transfer.send(Download(artifact))
            size, digest = await _result(transfer, int), hashlib.sha256()
            sink.seek(0)  # A second try overwrites what the first one wrote.
            async for chunk in transfer.receive_bytes(size):
                digest.update(chunk)
                sink.write(chunk)
                self._progress(sink.tell(), size)
        finally:
            transfer.finish()
        if digest.hexdigest() != artifact:
            raise ProtocolError(f"the station's copy of {artifact} is damaged; put it again")


def _open(content: Content) -> BinaryIO:
    if not isinstance(content, os.PathLike):
        return io.BytesIO(bytes(content))
    path = Path(content)
    if not path.is_file():
        raise NotFound(f"{path} is not a file")
    try:
        return path.open("rb")
    except OSError as error:
        raise InvalidRequest(f"cannot read {path}: {error.strerror}") from None


async def _digest(source: BinaryIO) -> str:
    digest = hashlib.sha256()
    source.seek(0)
    while chunk := source.read(4 * CHUNK_BYTES):
        digest.update(chunk)
        await asyncio.sleep(0)
    return digest.hexdigest()


async def _result(transfer: Transfer, kind: type[T]) -> T:
    frame = await transfer.receive()
    if not isinstance(frame, Result):
        raise ProtocolError("the station did not answer the transfer")
    value: T = unpack(frame.value, kind)
    return value
