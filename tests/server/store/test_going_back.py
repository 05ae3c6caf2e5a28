"""A store that goes back in time says so, and refuses the cursors that it cannot vouch for."""

import asyncio
import shutil
import sqlite3
import threading
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from broker import Conflict, Station, connect
from broker.server.store import terms
from broker.server.store.open import open_store
from broker.server.store.schema import get_meta, set_meta
from station_protocol.operations.streams import ReadRecords
from tests.server.streams.reading import history, seqs


@asynccontextmanager
async def served(data):
    async with Station(data, port=0) as station, connect(station.url) as node:
        yield station, await node.open_stream("orders"), await node.open_room("ops")


async def write(orders, room, count):
    """Returns a cursor at the end of each."""
    for number in range(count):
        seq, sent = await orders.append("orders.a", number), await room.say(str(number))
    return (seq, (await orders.info()).epoch), (sent.message.seq, sent.epoch)


async def refused(orders, room, cursors):
    (seq, epoch), (entry, its_epoch) = cursors
    found = await asyncio.gather(
        history(orders, seq, epoch=epoch),
        room.read(after_seq=entry, epoch=its_epoch),
        return_exceptions=True,
    )
    return [isinstance(each, Conflict) and each.details["reason"] == "restored" for each in found]


def copy(source, target):
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("*.sock"))


@pytest.mark.parametrize("taken", ["stopped", "running"])
async def test_a_copy_that_is_put_back_refuses_the_cursors_that_went_further(tmp_path, taken):
    data, kept = tmp_path / "data", tmp_path / "kept"
    async with served(data) as (_, orders, room):
        shared = await write(orders, room, 3)
        if taken == "running":
            copy(data, kept)
            further = await write(orders, room, 3)
    if taken == "stopped":
        copy(data, kept)
        async with served(data) as (_, orders, room):
            further = await write(orders, room, 3)
    copy(kept, data)
    async with served(data) as (_, orders, room):
        await write(orders, room, 5)
        first_epochs = [(seq, old[1]) for (seq, _), old in zip(further, shared, strict=True)]
        assert await refused(orders, room, further) == [True, True]
        assert await refused(orders, room, first_epochs) == [True, True]
        assert await refused(orders, room, shared) == [False, False]


async def test_an_epoch_lasts_through_restarts_but_a_readers_own_is_exact(tmp_path):
    async with served(tmp_path) as (_, orders, room):
        (_, epoch), (_, its_epoch) = await write(orders, room, 2)
    async with served(tmp_path) as (_, orders, room):
        (seq, _), (entry, _) = await write(orders, room, 2)
        assert await refused(orders, room, [(seq, epoch), (entry, its_epoch)]) == [False, False]
        call = orders._connection.call
        assert (await call(ReadRecords("orders", 2, epoch=epoch, exact=True))).runs
        with pytest.raises(Conflict):
            await call(ReadRecords("orders", 3, epoch=epoch, exact=True))


async def test_old_terms_are_forgotten_and_later_ones_still_know_their_ends(tmp_path, monkeypatch):
    def start(tx):
        terms.begin(tx, terms.STREAMS, doubtful=True)
        tx.change("UPDATE streams SET last_seq = last_seq + 1")
        return "0" * 32 + terms.current(tx, terms.STREAMS)

    def look(tx):
        ((log,),) = tx.all("SELECT id FROM streams")
        held = [
            [seq for seq in range(9) if terms.holds(tx, terms.STREAMS, log, epochs[-1], each, seq)]
            for each in epochs[2:5]
        ]
        return held, len(tx.all("SELECT * FROM stream_term_ends"))

    monkeypatch.setattr(terms, "KEPT_TERMS", 2)
    async with served(tmp_path) as (station, _, _):
        store = station._backend.store.streams
        epochs = [await store.write("s", start) for _ in range(6)]
        assert await store.read(look) == ([[], [*range(5)], [*range(6)]], 3)


@pytest.mark.parametrize("harm", ["a flipped bit", "that and a power cut", "a removed log"])
async def test_commits_that_the_log_has_lost_are_reported(tmp_path, caplog, harm):
    data, killed = tmp_path / "data", tmp_path / "killed"
    async with served(data):
        pass
    async with served(data) as (_, orders, room):
        early, _ = await write(orders, room, 1)
        await write(orders, room, 19)
        copy(data, killed)
    wal = bytearray((killed / "streams.db-wal").read_bytes())
    wal[len(wal) // 2] ^= 1
    (killed / "streams.db-wal").write_bytes(wal * (harm != "a removed log"))
    if "power" in harm:
        (killed / "streams.db-acked").unlink()
    async with served(killed) as (station, orders, room):
        left = seqs(await history(orders))
        assert left == [*range(1, len(left) + 1)] != [*range(1, 21)]
        said = (
            "or more" if "power" in harm else f"seqs {len(left) + 1} to 20 of the stream 'orders'"
        )
        assert said in caplog.text
        assert said in (await station.audit(action="store.loss"))[0].detail
        with pytest.raises(Conflict):
            await history(orders, early[0], epoch=early[1])
    caplog.clear()
    async with served(killed):
        assert "lost" not in caplog.text


async def test_a_backup_is_of_one_moment_in_both_files(tmp_path):
    async def count():
        for number in range(1, 2**32):
            for part in (store, store.streams):
                await part.write("s", lambda tx, n=number: set_meta(tx, "n", str(n)))

    store = await open_store(tmp_path / "data")
    counting = asyncio.create_task(count())
    for number in range(5):
        await store.backup(tmp_path / str(number))
        backup = await open_store(tmp_path / str(number))
        found = [int(await part.read(lambda tx: get_meta(tx, "n")) or 0) for part in backup.files]
        await backup.close()
        assert found[0] - found[1] in (0, 1)
    counting.cancel()
    await store.close()


async def test_one_connection_at_a_time_may_write_or_checkpoint_a_file(tmp_path, monkeypatch):
    """With two, SQLite before 3.51.3 can lose a commit as it resets its log."""
    writers, most, lock = Counter(), Counter(), threading.Lock()

    class Counted(sqlite3.Connection):
        def __init__(self, uri, /, **options):
            super().__init__(uri, **options)
            self.path, self.writes = uri.split("?")[0], not uri.endswith(("=ro", "immutable=1"))
            with lock:
                writers[self.path] += self.writes
                most[self.path] = max(most[self.path], writers[self.path])

        def close(self):
            super().close()
            with lock:
                writers[self.path] -= self.writes

    monkeypatch.setattr(sqlite3, "connect", Counted)
    async with served(tmp_path / "data") as (station, orders, room):
        await asyncio.gather(write(orders, room, 5), station.backup(tmp_path / "backup"))
        await asyncio.gather(orders.purge(), room.redact(3), history(orders))
    assert {"station.db", "streams.db"} <= {path.rpartition("/")[2] for path in most}
    assert max(most.values()) == 1
