"""Artifacts: files kept in the store under the SHA-256 of their content.

An upload is spooled to a nameless file and checked there, so a broken or repeated one never
reaches the store. It is then copied in small writes, between which other jobs get their turn.
"""

import asyncio
import contextlib
import hashlib
import secrets
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path
from typing import IO

from broker.server.core.caller import Caller
from broker.server.core.janitor import Janitor
from broker.server.rooms.artifacts import files, parts
from broker.server.rooms.artifacts.parts import LEAST_CHARGE
from broker.server.store.base import Store, T, Transaction
from broker.server.store.damage import checksum
from station_protocol.errors import InvalidRequest, NotFound, StationError, TooLarge, Unavailable
from station_protocol.limits import KIB, MIB, Limits
from station_protocol.operations import artifacts as ops

PART_BYTES = 256 * KIB
LEASE_SECONDS = 120
"""How long an upload keeps its share of the quota after its station was last heard of."""

SCOPE = "artifacts"
_RESERVE_BYTES = 4 * MIB
_WRITE_BYTES = 4 * PART_BYTES
_SWEEP_SECONDS = 30
_SWEEP_PARTS = 16
_FOR_EVER = 2**62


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


class Artifacts:
    def __init__(
        self, store: Store, limits: Limits, spool_dir: Path, clock: Callable[[], float] = time.time
    ) -> None:
        self._store = store
        self._limits = limits
        self._spool_dir = spool_dir
        self._clock = clock
        self._reserved: dict[str, int] = {}
        """This station's uploads under way."""
        self._janitor = Janitor(self._tend)

    async def start(self) -> None:
        """Clear what a crash left. If cancelled, the next start goes on with that."""
        self._spool_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.suppress(StationError):
            await sweep(self._store, self._now() if self._store.shared else _FOR_EVER)
        self._janitor.start(_SWEEP_SECONDS)

    async def close(self) -> None:
        await self._janitor.close()

    async def put(
        self,
        caller: Caller,
        chunks: AsyncIterator[bytes],
        *,
        size: int | None = None,
        sha256: str | None = None,
    ) -> str:
        """Store the content and return its id. Cancelling stores all of it or nothing."""
        caller.grants.check_rooms()
        sha256 = None if sha256 is None else ops.artifact_id(sha256)
        if size is not None and size < 0:
            raise InvalidRequest(f"an artifact's size cannot be {size}")
        self._check_size(size or 0)
        upload = secrets.token_hex(16)
        # Content that is here already takes no quota, but must still be what it claims to be.
        known = sha256 is not None and await self._exists(sha256)
        try:
            async with contextlib.aclosing(Spool(self._spool_dir, keep=not known)) as spool:
                if not known:
                    await self._reserve(upload, size or 0)
                async for piece in _pieces(chunks, lambda total: self._check_size(total, size)):
                    if not known:
                        await self._reserve(upload, spool.size + len(piece), _RESERVE_BYTES)
                    await spool.append(piece)
                artifact_id = spool.verified(size, sha256)
                is_new = not (known or await self._exists(artifact_id))
                await self._keep(upload, spool if is_new else None, artifact_id, caller.author.id)
                return artifact_id
        finally:
            await self._discard(upload)

    async def open(self, caller: Caller, artifact_id: str) -> tuple[int, AsyncIterator[bytes]]:
        """The size and the content. It holds nothing open, so may be cancelled or left unread."""
        caller.grants.check_rooms()
        artifact_id = ops.artifact_id(artifact_id)
        found = await self._store.read(
            lambda tx: files.may_fetch(tx, caller, artifact_id) and parts.locate(tx, artifact_id)
        )
        if not found:
            raise NotFound(f"there is no artifact {artifact_id}; upload it first")
        return found[0], self._content(artifact_id, *found)

    async def _content(self, artifact: str, size: int, upload: str) -> AsyncIterator[bytes]:
        number, of_it = 0, partial(parts.part, artifact_id=artifact, upload_id=upload)
        while size > 0:
            part = await self._store.read(partial(of_it, number=number))
            if part is None:
                raise Unavailable("a part of this artifact is gone, as it was removed")
            if len(part) != min(size, PART_BYTES):
                raise parts.damaged(artifact)
            yield part
            size, number = size - len(part), number + 1

    def _check_size(self, size: int, declared: int | None = None) -> None:
        if size > (limit := self._limits.artifact_bytes):
            raise TooLarge(f"the artifact is larger than the limit of {limit} bytes; split it")
        if declared is not None and size > declared:
            raise InvalidRequest(f"the upload is longer than the {declared} bytes it announced")

    async def _reserve(self, upload: str, needed: int, ahead: int = 0) -> None:
        """Take `needed` bytes of the quota, and some `ahead` to save writes if there is plenty."""
        needed, quota = max(needed, LEAST_CHARGE), self._limits.artifact_quota
        held, lease = self._reserved.setdefault(upload, 0), self._lease()
        if needed <= held:
            return

        def reserve(tx: Transaction) -> int:
            free = quota - parts.bytes_used(tx, but_for=upload)
            if needed > free:
                raise TooLarge(
                    f"the station's quota of {quota} bytes for artifacts has too little left; "
                    "ask its owner to raise it"
                )
            amount = needed + ahead if free - needed > 64 * ahead else needed
            note = parts.renew if held else parts.begin
            note(tx, upload, amount, lease)
            return amount

        self._reserved[upload] = await self._store.write(SCOPE, reserve)

    async def _keep(self, upload: str, spool: Spool | None, artifact: str, author: str) -> None:
        """With no `spool`, the content was found to be here already."""
        size = spool.size if spool else 0

        def add(tx: Transaction, offset: int, content: bytes) -> None:
            parts.renew(tx, upload, max(size, LEAST_CHARGE), self._lease())
            for start in range(0, len(content), PART_BYTES):
                row = (upload, (offset + start) // PART_BYTES, content[start : start + PART_BYTES])
                tx.change("INSERT INTO artifact_parts VALUES (?, ?, ?, ?)", *row, checksum(row))

        def finish(tx: Transaction) -> bool:
            is_first = parts.locate(tx, artifact) is None
            if is_first and spool is None:
                raise Unavailable("the stored copy was removed during the upload; send it again")
            if is_first:
                parts.renew(tx, upload, max(size, LEAST_CHARGE), self._lease())
                parts.finish(tx, upload, artifact, size, author, self._now())
            files.note_put(tx, artifact, author, self._now())
            return is_first

        if spool is not None:
            for offset in range(0, size, _WRITE_BYTES):
                content = await spool.read(offset, _WRITE_BYTES)
                await self._store.write(SCOPE, partial(add, offset=offset, content=content))
        if await self._store.write(SCOPE, finish):
            del self._reserved[upload]

    async def _discard(self, upload: str) -> None:
        """If this fails or is cancelled, the lease runs out and a sweep does the rest."""
        if self._reserved.pop(upload, None) is not None:
            with contextlib.suppress(StationError):
                await _erase(self._store, upload, _FOR_EVER)

    async def _tend(self) -> float:
        """Keep the leases of the uploads under way, and erase those that have run out."""
        uploads, lease = list(self._reserved), self._lease()
        sql = "UPDATE artifact_uploads SET expires_at = ? WHERE id = ? AND expires_at > 0"

        def extend(tx: Transaction) -> None:
            for upload in uploads:
                tx.change(sql, lease, upload)

        with contextlib.suppress(StationError):
            if uploads:
                await self._store.write(SCOPE, extend)
            await sweep(self._store, self._now())
        return _SWEEP_SECONDS

    async def _exists(self, artifact_id: str) -> bool:
        return await self._store.read(lambda tx: parts.locate(tx, artifact_id)) is not None

    def _now(self) -> int:
        return int(self._clock() * 1000)

    def _lease(self) -> int:
        return self._now() + LEASE_SECONDS * 1000


async def _pieces(
    chunks: AsyncIterator[bytes], check_total: Callable[[int], None]
) -> AsyncIterator[bytes]:
    """Gathers small chunks, as each piece costs a trip to a thread."""
    total, pending = 0, bytearray()
    async for chunk in chunks:
        total += len(chunk)
        check_total(total)
        pending += chunk
        if len(pending) >= PART_BYTES:
            yield bytes(pending)
            pending.clear()
    if pending:
        yield bytes(pending)


async def sweep(store: Store, now: int) -> None:
    """Erase the content of abandoned uploads and of removed artifacts. Safe to cancel."""
    sql = "SELECT id FROM artifact_uploads WHERE expires_at < ?"
    for upload in await store.read(lambda tx: tx.column(sql, now)):
        await _erase(store, upload, now)


async def _erase(store: Store, upload: str, now: int) -> None:
    while await store.write(SCOPE, lambda tx: parts.shrink(tx, upload, now, _SWEEP_PARTS)):
        pass
