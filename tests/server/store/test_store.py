"""What both databases promise."""

import asyncio
import shutil
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broker.server.store import schema, threaded
from broker.server.store.open import open_store
from broker.server.store.postgres import connection
from station_protocol.errors import Conflict, InvalidRequest, TooMany, Unavailable

AWKWARD = [
    "",
    "\x00",
    "\x00a",
    "\x01",
    "\x01\x01",
    "\x01\x02",
    "\x02",
    "%s ? $1 '",
    "B",
    "a",
    "é😀",
]


@pytest.fixture
async def notes(store):
    await store.write("s", lambda tx: tx.change("CREATE TABLE notes (n BIGINT PRIMARY KEY)"))
    return store


def add(number, then=None):
    def job(tx):
        tx.change("INSERT INTO notes VALUES (?)", number)
        tx.announce("notes", str(number), local=number)
        if then is not None:
            raise then
        return number

    return job


def numbers(tx):
    return [n for (n,) in tx.all("SELECT n FROM notes ORDER BY n")]


def refuse(tx):
    raise Conflict("no")


async def test_writes_of_one_turn_share_a_commit_and_are_announced_before_their_results(notes):
    commits, heard = [], []
    notes.on_commit = commits.append
    notes.listen("notes", lambda subject, local: heard.append((subject, local, results[0].done())))
    results = [notes.write("s", add(n)) for n in range(40)]
    assert await asyncio.gather(*results) == await notes.read(numbers) == list(range(40))
    assert heard == [(str(n), n, False) for n in range(40)]
    assert len(commits) == 1


@pytest.mark.parametrize(("quick_seconds", "groups"), [(3600, 2), (0, 1)])
async def test_a_large_group_is_halved_only_while_commits_are_quick(
    notes, monkeypatch, quick_seconds, groups
):
    monkeypatch.setattr(threaded, "_QUICK_COMMIT_SECONDS", quick_seconds)
    await notes.write("s", add(-1))
    commits = []
    notes.on_commit = commits.append
    await asyncio.gather(*(notes.write("s", add(n)) for n in range(64)))
    assert await notes.read(numbers) == list(range(-1, 64))
    assert len(commits) == groups


async def test_a_job_that_fails_changes_nothing_and_spares_its_group(notes):
    heard = []
    notes.listen("notes", lambda subject, local: heard.append(local))
    jobs = [add(1), add(2, Conflict("late")), refuse, add(1), add(3, KeyError()), add(4)]
    results = await asyncio.gather(*(notes.write("s", job) for job in jobs), return_exceptions=True)
    assert [results[0], results[5]] == await notes.read(numbers) == heard == [1, 4]
    assert [type(results[n]) for n in (1, 2, 4)] == [Conflict, Conflict, KeyError]
    assert "unique" in str(results[3]).lower()


async def test_a_refusal_before_any_change_runs_nothing_again_and_waits_for_the_commit(notes):
    runs = []
    counted = notes.write("s", lambda tx: runs.append(add(1)(tx)))
    with pytest.raises(Conflict):
        await notes.write("s", refuse)
    assert counted.done()
    assert runs == [1]


async def test_a_shared_step_that_fails_is_blamed_on_its_own_job(notes):
    def deferring(number):
        return lambda tx: tx.before_commit(lambda: add(number)(tx))

    jobs = [notes.write("s", deferring(number)) for number in (1, 2**63, 3)]
    results = await asyncio.gather(*jobs, return_exceptions=True)
    assert [type(result) for result in results] == [type(None), InvalidRequest, type(None)]
    assert await notes.read(numbers) == [1, 3]


async def test_a_listener_that_fails_costs_nobody_their_result(notes, caplog):
    notes.listen("notes", lambda subject, local: 1 / 0)
    assert await notes.write("s", add(1)) == 1
    assert "ZeroDivisionError" in caplog.text


async def test_a_read_sees_one_snapshot_and_cannot_write(notes):
    started, written = threading.Event(), threading.Event()

    def twice(tx):
        before = numbers(tx)
        started.set()
        written.wait(30)
        return before, numbers(tx)

    reading = notes.read(twice)
    await asyncio.to_thread(started.wait, 30)
    await notes.write("s", add(1))
    written.set()
    assert await reading == ([], [])
    with pytest.raises(Unavailable):
        await notes.read(add(2))
    assert await notes.read(numbers) == [1]


async def test_values_come_back_as_they_went_in_and_in_one_order(store):
    def fill(tx):
        for text in reversed(AWKWARD):
            schema.set_meta(tx, f"y{text}", text)
        tx.change("INSERT INTO artifact_parts VALUES ('?', ?, ?, 0)", 2**63 - 1, b"\x00\xff")
        tx.change("INSERT INTO artifact_uploads VALUES ('u', ?, ? + ?)", True, 30_000, 30_000)

    def look(tx):
        return (
            tx.all("SELECT value FROM meta WHERE name >= 'y' AND name < 'z' ORDER BY name"),
            tx.one("SELECT * FROM artifact_parts"),
            repr(tx.one("SELECT SUM(reserved), MAX(expires_at) FROM artifact_uploads")),
        )

    await store.write("s", fill)
    texts = [(text,) for text in AWKWARD]
    assert await store.read(look) == (texts, ("?", 2**63 - 1, b"\x00\xff", 0), "(1, 60000)")
    with pytest.raises(InvalidRequest, match="surrogate"):
        await store.write("s", lambda tx: schema.set_meta(tx, "t", "\ud83d"))
    with pytest.raises(InvalidRequest, match=r"2\*\*63"):
        await store.read(lambda tx: tx.all("SELECT 1 FROM artifacts WHERE size > ?", 2**63))


@settings(derandomize=True, deadline=None, database=None)
@given(st.text("\x00\x01\x02a", max_size=5), st.text("\x00\x01\x02a", max_size=5))
def test_escaping_nul_keeps_text_order_and_prefixes(a, b):
    x, y = connection.stored(a), connection.stored(b)
    assert "\x00" not in x
    assert (connection.loaded(x), x < y, x.startswith(y)) == (a, a < b, a.startswith(b))


async def test_queues_are_bounded_and_close_finishes_what_was_queued(notes, monkeypatch):
    monkeypatch.setattr(threaded, "QUEUED_JOBS", 2)
    writes = [notes.write("s", add(n)) for n in range(3)]
    reads = [notes.read(lambda tx: "read") for _ in range(3)]
    writes[0].cancel()
    assert isinstance(writes[2].exception(), TooMany)
    assert isinstance(reads[2].exception(), TooMany)
    await notes.close()
    assert (writes[1].result(), reads[1].result()) == (1, "read")
    with pytest.raises(Unavailable, match="stopping"):
        await notes.read(numbers)
    assert not await notes.healthy()
    assert "station-store" not in [thread.name for thread in threading.enumerate()]


async def test_the_epoch_lasts_and_each_restore_of_a_backup_gets_its_own(
    store, store_url, tmp_path
):
    await store.write("s", lambda tx: schema.set_meta(tx, "kept", "a\x00b"))
    await store.backup(tmp_path / "backup")
    await store.close()
    again = await open_store(tmp_path / "data", store_url)
    await again.close()
    epochs = {again.lineage}
    assert epochs == {store.lineage}
    for place in (tmp_path / "one", tmp_path / "two"):
        shutil.copytree(tmp_path / "backup", place)
        restored = await open_store(place)
        assert await restored.read(lambda tx: schema.get_meta(tx, "kept")) == "a\x00b"
        await restored.close()
        epochs.add(restored.lineage)
    assert len(epochs) == 3


async def test_a_later_release_upgrades_in_one_step_and_an_earlier_one_then_refuses(
    store, store_url, tmp_path, monkeypatch
):
    await store.close()
    step = "CREATE TABLE notes (n BIGINT PRIMARY KEY) WITHOUT ROWID"
    with monkeypatch.context() as later:
        released = schema.MIGRATIONS
        later.setattr(schema, "MIGRATIONS", (*released, (step, "SELECT n FROM nowhere")))
        with pytest.raises(Exception, match="nowhere"):
            await open_store(tmp_path / "data", store_url)
        later.setattr(schema, "MIGRATIONS", (*released, (step,)))
        upgraded = await open_store(tmp_path / "data", store_url)
        assert (upgraded.lineage, await upgraded.read(numbers)) == (store.lineage, [])
        await upgraded.close()
    with pytest.raises(Conflict, match="newer release"):
        await open_store(tmp_path / "data", store_url)


async def test_inserts_that_share_a_statement_still_each_learn_their_own_outcome(notes):
    def insert(number):
        sql = "INSERT INTO notes VALUES (?) ON CONFLICT (n) DO NOTHING"
        return notes.write("s", lambda tx: tx.insert(sql, number))

    def count():
        return notes.write("s", lambda tx: tx.one("SELECT COUNT(*) FROM notes")[0])

    assert await asyncio.gather(*map(insert, range(7)), count()) == [*[True] * 7, 7]
    outcomes = await asyncio.gather(
        *map(insert, [7, 3, 7, 2**63, 8]), count(), return_exceptions=True
    )
    assert isinstance(outcomes.pop(3), InvalidRequest)
    assert outcomes == [True, False, False, True, 9]
