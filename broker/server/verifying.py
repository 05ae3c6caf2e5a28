"""Checks every stored record, entry and artifact, and sets the damaged ones aside."""

import asyncio
import hashlib
import sqlite3
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from broker.server.core.caller import Caller
from broker.server.core.janitor import Janitor
from broker.server.core.table import rule
from broker.server.rooms.artifacts import parts as artifacts
from broker.server.rooms.artifacts.artifacts import SCOPE as ARTIFACTS
from broker.server.rooms.log import entries
from broker.server.store.base import Row, Store, T, Transaction
from broker.server.store.damage import aside, checksum
from broker.server.store.open import open_store
from broker.server.store.sqlite.salvage import flaw, salvage
from broker.server.streams import pruning, reading
from broker.server.streams.context import scope_of
from broker.server.streams.groups.sql import COPY, OUTCOME
from broker.server.streams.log import Log
from broker.server.streams.sql import catalog, runs
from station_protocol.errors import Conflict, Damaged
from station_protocol.limits import MIB
from station_protocol.operations.admin import Verified, Verify

_DAY = 86_400
_ROWS_AT_ONCE = 128
_REST_FACTOR = 9
"""In the background it rests so much longer than it works."""
_START = (-(2**63), 0)
_COUNT_COPIES = (
    "UPDATE stream_groups SET copied_bytes ="
    " (SELECT COALESCE(SUM(size), 0) FROM stream_copies WHERE group_id = id)"
)


class _Table(NamedTuple):
    """Its `columns` begin with its `key`, and end with the checksum of the others."""

    name: str
    key: str
    columns: str
    owners: str

    def page(self, tx: Transaction, after: Row) -> tuple[Row, list[Row]]:
        """The key up to which it has looked, and the rows that fail their check."""
        where = f"({self.key}) > (?, ?) ORDER BY {self.key} LIMIT {_ROWS_AT_ONCE}"
        rows = tx.all(f"SELECT {self.columns} FROM {self.name} WHERE {where}", *after)
        return rows[-1][:2] if rows else (), [row for row in rows if checksum(row[:-1]) != row[-1]]


_RUNS = _Table("stream_runs", "stream, last_seq", runs.COLUMNS, "streams")
_COPIES = _Table("stream_copies", "group_id, seq", COPY, "stream_groups")
_TICKETS = _Table(
    "queue_tickets",
    "group_id, seq",
    f"group_id, seq, {', '.join(OUTCOME)}, checksum",
    "stream_groups",
)
_ENTRIES = _Table("entries", "room, seq", "room, seq, body, checksum", "rooms")


async def verify_stopped(directory: Path, url: str | None, op: Verify) -> Verified:
    """For whoever holds the directory's lock. Only then can a file be rebuilt."""
    rebuilt = await asyncio.to_thread(salvage, directory) if op.repair and not url else []
    store = await open_store(directory, url, mesh=url is not None)
    try:
        found = await Verifier(store, directory).verify(repair=op.repair)
    finally:
        await store.close()
    found.repaired[:0] = rebuilt
    (found.repaired if op.repair else found.damage).extend(store.losses)
    return found


class Verifier:
    """Its janitor reads a SQLite store once a day, so that health shows what nobody reads."""

    def __init__(self, store: Store, directory: Path) -> None:
        self._store, self._directory = store, directory
        self.janitor = Janitor(self._scrub)

    async def verify(self, *, repair: bool = False) -> Verified:
        check = await _Check(self._store).run()
        repaired = list(check.found.damage) if repair else []
        if repaired:
            if check.flawed:
                raise Conflict("the store's file must be rebuilt; stop the station, and repair it")
            await self._repair(check)
            check = await _Check(self._store).run()
        self._store.damage.clear()
        for each in check.found.damage:
            self._store.note_damage(each)
        return msgspec.structs.replace(check.found, repaired=repaired)

    async def require_sound(self) -> None:
        if damage := (await self.verify()).damage:
            raise Damaged(f"no backup was made, as {damage[0]}")

    @rule
    async def _verify(self, caller: Caller, op: Verify) -> Verified:
        return await self.verify(repair=op.repair)

    async def _scrub(self) -> float | None:
        if self._store.shared:
            return None
        await _Check(self._store, background=True).run()
        return _DAY

    async def _repair(self, check: "_Check") -> None:
        store = self._store
        for table in (_RUNS, _COPIES, _TICKETS):
            await self._set_rows_aside(store.streams, table)
        await self._set_rows_aside(store, _ENTRIES)
        await store.streams.write("repair", lambda tx: tx.change(_COUNT_COPIES))
        for name, lost in check.streams.items():
            await store.streams.write(scope_of(name), partial(_mend_stream, name=name, lost=lost))
        for topic, lost in check.rooms.items():
            now = int(time.time() * 1000)
            await store.write(topic, partial(entries.mend, topic=topic, lost=lost, now=now))
        for artifact in check.artifacts:
            await store.write(ARTIFACTS, partial(artifacts.remove, artifact_id=artifact))

    async def _set_rows_aside(self, store: Store, table: _Table) -> None:
        """Those that fail their check are saved to a file, as JSON, before they are deleted."""
        path = aside(self._directory, f"{table.name}.jsonl")
        after: Row = _START

        def step(tx: Transaction) -> Row:
            last, bad = table.page(tx, after)
            for row in bad:
                path.touch(mode=0o600)
                with path.open("ab") as file:
                    file.write(msgspec.json.encode(row) + b"\n")
                tx.change(f"DELETE FROM {table.name} WHERE ({table.key}) = (?, ?)", *row[:2])
            return last

        while after := await store.write("repair", step):
            pass
        owner = table.key.partition(",")[0]
        orphans = f"DELETE FROM {table.name} WHERE {owner} NOT IN (SELECT id FROM {table.owners})"
        await store.write("repair", lambda tx: tx.change(orphans))


class _Check:
    """One pass. It reads as clients do, a page at a time."""

    def __init__(self, store: Store, *, background: bool = False) -> None:
        self.found = Verified()
        self.flawed = False
        self.streams: dict[str, list[range]] = {}
        self.rooms: dict[str, list[range]] = {}
        self.artifacts: list[str] = []
        self._store, self._background = store, background

    async def run(self) -> "_Check":
        store = self._store
        for part, name in () if store.shared else ((store, "rooms"), (store.streams, "streams")):
            # A check of a whole file holds one snapshot for long, which makes its log grow.
            if found := await self._read(part, partial(flaw, table=name * self._background)):
                self.flawed = True
                self._note(f"the file that holds {name} is damaged ({found})")
        for check in (
            self._check_streams,
            self._check_jobs,
            self._check_rooms,
            self._check_artifacts,
        ):
            try:
                await check()
            except Damaged as error:
                self._note(error.message)
            except (sqlite3.Error, TypeError) as error:  # A table's or a row's shape is wrong.
                self._note(f"the store cannot be read whole ({error})")
        return self

    async def _check_streams(self) -> None:
        part = self._store.streams
        for stream in await self._read(part, catalog.every):
            page = partial(_stream_page, name=stream.name)
            count, lost = await self._check_log(part, page, stream.last_seq)
            self.found.records += count
            if not lost and (wrong := await self._read(part, partial(_miscount, name=stream.name))):
                self._note(wrong)
            elif not lost:
                continue
            self.streams[stream.name] = lost

    async def _check_jobs(self) -> None:
        for table, what in ((_COPIES, "record that a group kept"), (_TICKETS, "result")):
            after: Row = _START
            bad: list[Row] = []
            while after and not bad:
                after, bad = await self._read(self._store.streams, partial(table.page, after=after))
            for row in bad:
                self._note(f"the {what} for the job with seq {row[1]} is damaged")

    async def _check_rooms(self) -> None:
        for topic, room, last_seq, newest in await self._read(self._store, entries.ends):
            page = partial(_room_page, room=room)
            count, lost = await self._check_log(self._store, page, last_seq)
            self.found.entries += count
            if newest > last_seq:
                self._note(f"{topic} has entries up to seq {newest}, but ends at {last_seq}")
            if lost or newest > last_seq:
                self.rooms[topic] = lost

    async def _check_log(
        self, part: Store, page: Callable[..., tuple[int, int]], last_seq: int
    ) -> tuple[int, list[range]]:
        total, after, lost = 0, 0, []
        while after < last_seq:
            try:
                count, reached = await self._read(part, partial(page, after=after, last=last_seq))
                total += count
            except Damaged as error:
                self._note(error.message)
                reached = error.details.get("last_seq", last_seq)
                lost.append(range(error.details.get("first_seq", after + 1), reached + 1))
            after = max(reached, after + 1)
        return total, lost

    async def _check_artifacts(self) -> None:
        after = ""
        while some := await self._read(self._store, partial(artifacts.listed, after=after)):
            for artifact, size, upload in some:
                try:
                    await self._check_artifact(artifact, size, upload)
                    self.found.artifacts += 1
                except Damaged as error:
                    self._note(error.message)
                    self.artifacts.append(artifact)
            after = max(f"{after} ", *(str(row[0]) for row in some))

    async def _check_artifact(self, artifact: str, size: int, upload: str) -> None:
        digest = hashlib.sha256()

        def add(tx: Transaction, number: int) -> int:
            digest.update(part := artifacts.part(tx, artifact, upload, number) or b"")
            return len(part)

        number = 0
        while size > 0:
            if not (length := await self._read(self._store, partial(add, number=number))):
                return  # It has just been removed.
            size, number = size - length, number + 1
        if size or not str(artifact).endswith(digest.hexdigest()):
            raise artifacts.damaged(artifact)

    async def _read(self, part: Store, job: Callable[[Transaction], T]) -> T:
        began = time.perf_counter()
        found = await part.read(job)
        if self._background:
            await asyncio.sleep(_REST_FACTOR * (time.perf_counter() - began))
        return found

    def _note(self, damage: str) -> None:
        self.found.damage.append(damage)
        self._store.note_damage(damage)


def _stream_page(tx: Transaction, name: str, after: int, last: int) -> tuple[int, int]:
    """How many it has checked, and how far it has come."""
    if (stream := catalog.find(tx, name)) is None:
        return 0, last
    after, end = max(after, stream.first_seq - 1), min(last, stream.last_seq)
    found, through = reading.scan(tx, stream, after, end, 2**32)
    return sum(run.count for run in found), last if through >= end else through


def _room_page(tx: Transaction, room: int, after: int, last: int) -> tuple[int, int]:
    first = max(after + 1, entries.extent(tx, room)[1])
    found = entries.span(tx, room, first, min(last, first + _ROWS_AT_ONCE), 16 * MIB)
    return len(found), found[-1].seq if found else last


def _miscount(tx: Transaction, name: str) -> str | None:
    """What shows a missing row where gaps are usual, and a stream whose own row is damaged."""
    if stream := catalog.find(tx, name):
        first, last, records, _ = runs.totals(tx, stream.id)
        if records != stream.records or first < stream.first_seq or last > stream.last_seq:
            return f"the stream {name!r} should have {stream.records} records, and has {records}"
    return None


def _mend_stream(tx: Transaction, name: str, lost: list[range]) -> None:
    if log := Log.find(tx, name):
        log.write()
        pruning.write_off(tx, log.stream, lost)
