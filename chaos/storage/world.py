"""One store through many starts. An acknowledged write is served whole, or its loss is reported.

Nothing false is ever served. Where no stored byte was harmed, nothing may be lost or reported.
"""

import asyncio
import hashlib
import json
import re
import shutil
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from msgspec.msgpack import decode, encode

from broker.server.core.caller import KEEPER, Caller
from broker.server.core.clock import Clock
from broker.server.core.table import Table
from broker.server.rooms.artifacts.artifacts import Artifacts
from broker.server.rooms.membership.membership import ensure_lobby
from broker.server.rooms.service import Rooms
from broker.server.store.open import open_store
from broker.server.streams.service import Streams
from broker.server.verifying import Verifier, verify_stopped
from chaos.storage.disk import Disk
from chaos.storage.machine import Machine
from station_protocol.errors import Conflict, Damaged, InvalidRequest, StationError, Unavailable
from station_protocol.grants import Grants
from station_protocol.limits import Limits
from station_protocol.operations.admin import Verify
from station_protocol.operations.messages import Read, Say
from station_protocol.operations.rooms import OpenRoom
from station_protocol.operations.streams import Append, Batch, OpenStream, ReadRecords
from station_protocol.participants import Author
from station_protocol.topics import LOBBY
from tests.server.store.stored import make

FAULTS = (
    *("power cuts", "kills", "during recovery", "during an upgrade", "failed fsyncs"),
    *("writes to a full disk", "flipped bits", "truncations", "zeroed pages", "clock steps"),
)
RELEASES = ("c16c88a", "0da2a50")
_ROOM = "demo"
_VALUE = re.compile(rb"(?:value [0-9a-f]{16})+")
_STARTS, _WRITES, _PATIENCE = 8, 24, 60


class Books:
    """What one log must hold."""

    def __init__(self) -> None:
        self.acked: dict[int, Any] = {}
        self.in_doubt: list[Any] = []
        self.missing: dict[int, Any] = {}
        """Acknowledged, and lost from a store that is known to be damaged. A repair may find it."""
        self.epoch: str | None = None


class World:
    def __init__(self, directory: Path, chance: Random, release: str | None = None) -> None:
        """It begins with what that `release` stored, or with nothing."""
        self.figures, self.broken = Counter[str](), list[str]()
        self._data, self._chance, self._release = directory.resolve(), chance, release
        self._disk = Disk(self._data, chance)
        self._machine = Machine(self._disk, chance)
        self._disk.met = lambda fault: self.figures.update([fault])
        self._stream, self._room = Books(), Books()
        self._artifacts: dict[str, bytes] = {}
        self._harmed = self._unwitnessed = self._has_logs = False
        self._story: list[str] = []
        self._caller = _caller("a" * 64)
        self._start = "during an upgrade" if release else "during recovery"

    async def run(self) -> None:
        if self._release:
            self._unpack()
        with self._disk.mounted(), self._machine.running():
            for start in range(_STARTS):
                try:
                    async with asyncio.timeout(_PATIENCE):
                        await self._live(first=not start)
                except Exception as error:
                    if not (self._harmed and isinstance(error, Damaged)):
                        self._break(f"{error!r}")
                    self.figures["starts refused"] += 1
                    return
                finally:
                    self.figures["trace"] = self._disk.trace
                if self.broken:
                    return

    def _unpack(self) -> None:
        archive = make.HERE / f"{self._release}-sqlite.tar.xz"
        shutil.unpack_archive(archive, self._data, filter="data")
        survey = json.loads((self._data / "served.json").read_text())["survey"]
        for jobs in survey.get("streams", [])[:1]:
            self._stream.acked = {each["seq"]: each["payload"] for each in jobs["records"]}
        entries = survey["ada"][_ROOM]["entries"].values()
        self._caller = _caller(next(iter(entries))["from"])
        self._room.acked = {it["seq"]: it["text"] for it in entries if it["type"] == "message"}

    async def _live(self, *, first: bool) -> None:
        chance, disk = self._chance, self._disk
        while chance.random() < (0.8 if first and self._release else 0.3) and not self._harmed:
            disk.lasts = chance.randrange(chance.choice((30, 300, 900) if first else (20, 60)))
            with suppress(Unavailable):
                await (await open_store(self._data)).close()
            if not disk.dead:
                self._start = "during recovery"
            self._end(self._start)
        self._start = "during recovery"
        if self._harmed and not await self._survives():
            self._story.append("repair")
            self.figures["repairs"] += 1
            found = await verify_stopped(self._data, None, Verify(repair=True))
            if found.damage:
                raise Damaged(found.damage[0])
            async with self._served():
                await self._read_back(repaired=found.repaired)
                await self._open_logs()
        self._harmed = self._unwitnessed = False
        async with self._served():
            await self._read_back()
            await self._open_logs()
            disk.lasts = chance.randrange(700) if chance.random() < 0.9 else None
            for _ in range(_WRITES):
                if not disk.dead:
                    await self._write()
            disk.full, disk.failing_syncs = False, 0
            if disk.lasts is not None and chance.random() < 0.7:
                disk.lasts = -1
        self._end("")
        if chance.random() < 0.4:
            self._harm()

    async def _open_logs(self) -> None:
        await self._rooms._runner.write(LOBBY, KEEPER, ensure_lobby)
        await self._call(OpenStream("jobs"))
        await self._call(OpenRoom(_ROOM))
        self._has_logs = True

    def _end(self, counted_as: str) -> None:
        disk, cut = self._disk, self._chance.random() < 0.6
        if disk.dead:
            self._story.append(f"{'cut' if cut else 'kill'} {counted_as}")
            self.figures[counted_as or ("power cuts" if cut else "kills")] += 1
            if cut:
                disk.cut_power()
                self._machine.boots += 1
                self._unwitnessed = True
                for witness in self._data.glob("*-acked"):  # It is never synced.
                    witness.write_bytes(b"")
        disk.lasts = None

    def _harm(self) -> None:
        chance = self._chance
        files = [each for each in self._data.iterdir() if each.name.endswith((".db", "-wal"))]
        for file in chance.choices(sorted(each for each in files if each.stat().st_size), k=1):
            content = bytearray(file.read_bytes())
            fault = chance.choice(["flipped bits"] * 6 + ["truncations", "zeroed pages"])
            at = chance.randrange(len(content))
            if fault == "truncations":
                del content[at:]
            elif fault == "zeroed pages":
                content[at // 4096 * 4096 : at // 4096 * 4096 + 4096] = bytes(4096)
            else:
                # Most of a file is empty, so aim at a value, or at what is stored just before one.
                if chance.random() < 0.7 and (values := [*_VALUE.finditer(content, 200)]):
                    at = chance.choice(values).start() + chance.randrange(
                        *chance.choice(((0, 16), (-200, 0)))
                    )
                content[at] ^= 1 << chance.randrange(8)
            file.write_bytes(content)
            self.figures[fault] += 1
            self._story.append(f"{fault} in {file.name} at {at}")
        self._disk.settle()
        self._harmed = True

    async def _survives(self) -> bool:
        """Whether a harmed store can go on without a repair."""
        with suppress(Damaged):
            async with self._served():
                sound = not (await Verifier(self._store, self._data).verify()).damage
                await self._read_back()
                if sound:
                    await self._open_logs()
                return sound and not self._store.damage
        return False

    @asynccontextmanager
    async def _served(self) -> AsyncIterator[None]:
        """With no janitor running, so that a seed decides what is written when."""
        async with AsyncExitStack() as parts:
            self._store = store = await open_store(self._data)
            parts.push_async_callback(store.close)
            machine = self._machine
            limits, clock = Limits(), lambda: machine.wall
            self._table, self._files = Table(limits), Artifacts(store, limits, self._data, clock)
            clocks = Clock(clock, lambda: machine.elapsed)
            self._rooms = Rooms(store, limits, deliver=lambda *_: None, clock=clocks)
            self._rooms.enter(self._table)
            Streams(store.streams, limits, deliver=print, clock=clock).enter(self._table)
            yield

    def _call(self, op: Any) -> Awaitable[Any]:
        return self._table.call(self._caller, op)

    async def _write(self) -> None:
        chance, disk, machine = self._chance, self._disk, self._machine
        machine.wall, machine.elapsed = machine.wall + 0.25, machine.elapsed + 0.25
        machine.shows_full = chance.random() < 0.5
        disk.full, disk.failing_syncs = chance.random() < 0.1, int(chance.random() < 0.25)
        if chance.random() < 0.15:
            machine.wall += chance.uniform(-3600, 3600)
            self.figures["clock steps"] += 1
        kind = chance.choices((self._append, self._say, self._put), (12, 7, 1))[0]
        for outcome in await asyncio.gather(
            *(kind() for _ in range(1 if kind == self._put else chance.choice((1, 1, 3)))),
            return_exceptions=True,
        ):
            if outcome is not None and not isinstance(outcome, Unavailable):
                raise outcome
            self.figures["writes acked"] += outcome is None
        disk.refused |= disk.full and machine.shows_full and kind == self._append and not disk.dead
        self.figures["writes to a full disk"] += disk.refused
        disk.refused = False

    def _value(self) -> str:
        return f"value {self._chance.getrandbits(64):016x}" * self._chance.choice((1, 1, 1, 9, 99))

    async def _append(self) -> None:
        books, values = self._stream, [self._value() for _ in range(self._chance.choice((1, 4)))]
        books.in_doubt += values
        (answer,) = await self._call(Append("jobs", [Batch("jobs.a", encode(values))]))
        self._note(books, answer.seq, values)

    async def _say(self) -> None:
        self._room.in_doubt.append(text := self._value())
        self._note(self._room, (await self._call(Say(_ROOM, text))).message.seq, [text])

    async def _put(self) -> None:
        async def chunks() -> AsyncIterator[bytes]:
            yield content

        content = self._value().encode()
        self._artifacts[await self._files.put(self._caller, chunks())] = content

    def _note(self, books: Books, first: int, values: list[str]) -> None:
        for seq, value in enumerate(values, first):
            if seq in books.acked:
                self._break(f"seq {seq} was acknowledged twice")
            books.acked[seq] = value
            books.in_doubt.remove(value)

    async def _read_back(self, repaired: list[str] | None = None) -> None:
        told = [*self._store.losses, *(repaired or ())]
        self.figures["losses reported"] += bool(self._store.losses)
        if self._has_logs or self._stream.acked:
            await self._compare(self._stream, self._records, told)
        if self._has_logs or self._room.acked:
            await self._compare(self._room, self._entries, told)
        for artifact in list(self._artifacts):
            try:
                parts = (await self._files.open(self._caller, artifact))[1]
                if hashlib.sha256(b"".join([part async for part in parts])).hexdigest() != artifact:
                    self._break(f"the artifact {artifact} was served with false content")
            except StationError as error:
                self._require_harm(error)
                del self._artifacts[artifact]
        if told:
            self._require_harm(told)

    async def _compare(self, books: Books, read: Callable[..., Any], told: list[str]) -> None:
        """`read` gives the values after a seq, where to go on, how many it missed and an epoch."""
        served: dict[int, Any] = {}
        after, named, epoch = 0, list[range](), None
        while after is not None:
            try:
                values, reached, missed, epoch = await read(after)
                named.append(range(after + 1, after + 1 + missed))
                served |= values
            except StationError as error:
                self._require_harm(error)
                reached = error.details.get("last_seq") if isinstance(error, Damaged) else None
                named.append(range(after + 1, (reached or 2**62) + 1))
            after = reached if reached != after else None
        known = books.missing | books.acked
        for seq, value in served.items():
            if value != known[seq] if seq in known else value not in books.in_doubt:
                self._break(f"seq {seq} was served with the false value {value!r:.60}")
        lost = [seq for seq in books.acked if seq not in served]
        if lost:
            self._require_harm(f"seqs {lost[0]} to {lost[-1]} are lost")
        silent = [seq for seq in lost if not any(seq in seqs for seqs in named)]
        if silent and not (told or self._store.damage):
            # A log whose end is harmed while the power is off looks like one that the cut tore.
            check = partial(read, silent[-1], books.epoch)
            if not (self._unwitnessed and await _is_refused(check)):
                self._break(f"seqs {silent[0]} to {silent[-1]} are lost, and nobody was told")
        books.missing |= {seq: books.acked[seq] for seq in silent}
        books.acked = served | {seq: books.acked[seq] for seq in lost if seq not in silent}
        if not self._store.damage:
            books.acked, books.in_doubt, books.missing = served, [], {}
        books.epoch = epoch

    async def _records(self, after: int, epoch: str | None = None) -> Any:
        page = await self._call(ReadRecords("jobs", after, epoch=epoch))
        pairs = (zip(run.numbers(), decode(run.payloads), strict=True) for run in page.runs)
        values = dict(pair for run in pairs for pair in run)
        return values, page.next_after_seq, page.missed, page.epoch

    async def _entries(self, after: int, epoch: str | None = None) -> Any:
        page = await self._call(Read(_ROOM, after, limit=200, mark=False, epoch=epoch))
        values = {entry.seq: entry.text for entry in page.messages if entry.type == "message"}
        return values, page.next_after_seq, page.first_seq - 1 if page.pruned else 0, page.epoch

    def _require_harm(self, found: object) -> None:
        if not self._harmed:
            self._break(f"though no stored byte was harmed: {found}")

    def _break(self, promise: str) -> None:
        self.broken.append(f"{promise} (after {', '.join(self._story[-4:])})")


def _caller(id: str) -> Caller:
    return Caller(Author(id, "ada", "human"), "local", Grants(), owner=True)


async def _is_refused(read: Callable[[], Awaitable[object]]) -> bool:
    try:
        await read()
    except (Conflict, InvalidRequest):  # The cursor is of another history, or past the end.
        return True
    return False
