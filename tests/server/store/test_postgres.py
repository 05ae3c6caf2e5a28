"""What only a shared database has to get right."""

import asyncio
import signal
import subprocess
import sys

import psycopg
import pytest

from broker.server.store import schema
from broker.server.store.migrate import new_epoch
from broker.server.store.open import open_store
from broker.server.store.postgres import catalog, listener
from station_protocol.errors import Conflict, InvalidRequest, Unavailable
from tests.servers import free_port


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
async def opened(url, tmp_path):
    stores = []

    async def open_one(at=url, mesh=True):
        stores.append(await open_store(tmp_path, at, mesh))
        return stores[-1]

    yield open_one
    for store in stores:
        await store.close()


def hearing(store):
    heard = asyncio.Queue()
    store.listen("c", lambda *announcement: heard.put_nowait(announcement))
    return heard


def count(name):
    def job(tx):
        value = int(schema.get_meta(tx, name) or 0) + 1
        schema.set_meta(tx, name, str(value))
        return value

    return job


async def test_scopes_exclude_each_other_across_stations_in_any_order(opened):
    stores = await asyncio.gather(opened(), opened(), opened())
    assert len({store.lineage for store in stores}) == 1

    async def work(store, scopes):
        rounds = [
            await asyncio.gather(*(store.write(s, count(s)) for s in scopes)) for _ in "12345"
        ]
        return [value for values in rounds for value in values]

    results = await asyncio.gather(*map(work, stores, ["abc", "cba", "bca"]))
    assert sorted(value for values in results for value in values) == sorted([*range(1, 16)] * 3)


async def test_announcements_reach_each_station_once(opened):
    one, two = await opened(), await opened()
    here, there = hearing(one), hearing(two)
    subjects = ["a", "a", "it's \\ 100% \x00 é", "x" * 9000]
    await one.write("s", lambda tx: [tx.announce("c", subject, 7) for subject in subjects])
    assert [await there.get() for _ in subjects] == [(s, None) for s in [*subjects[:3], None]]
    await two.write("s", lambda tx: tx.announce("c", "last"))
    assert [await here.get() for _ in range(5)] == [*((s, 7) for s in subjects), ("last", None)]


@pytest.mark.parametrize(("first", "second"), [(False, False), (False, True), (True, False)])
async def test_a_second_station_is_refused_unless_both_are_in_a_mesh(
    opened, monkeypatch, first, second
):
    store = await opened(mesh=first)
    with monkeypatch.context() as patch, pytest.raises(Conflict, match="--backplane"):
        patch.setattr(catalog, "LOCK_MS", 10)
        await opened(mesh=second)
    await store.close()
    assert await (await opened(mesh=second)).healthy()


@pytest.mark.parametrize(("harm", "cure"), [("kill", "start"), ("freeze", "thaw")])
async def test_an_outage_fails_calls_clearly_and_heals(opened, postgres, monkeypatch, harm, cure):
    store = await opened()
    heard = hearing(store)
    assert await store.write("s", count("n")) == 1
    monkeypatch.setattr(listener, "ANSWER_SECONDS", 0.1)
    getattr(postgres, harm)()
    try:
        calls = [store.write("s", count("n")) for _ in range(300)]
        for error in await asyncio.gather(*calls, return_exceptions=True):
            assert isinstance(error, Unavailable)
            assert "PostgreSQL does not answer" in str(error)
        assert not await store.healthy()
    finally:
        monkeypatch.undo()
        getattr(postgres, cure)()
    assert await heard.get() == (None, None)
    assert await store.write("s", count("n")) == 2
    assert await store.healthy()


STUCK = """
import asyncio, os, signal, sys
from broker.server.store.open import open_store
from broker.server.store.schema import set_meta

def job(tx):
    # The real limit, cut short to save the test's time.
    name = "idle_in_transaction_session_timeout"
    assert tx.one("SELECT current_setting(?)", name) == ("5s",)
    set_meta(tx, "n", "100")
    tx.one("SELECT set_config(?, '500ms', true)", name)
    print("inside", flush=True)
    # Sent to the process instead, it could let this thread run on and commit.
    signal.raise_signal(int(sys.argv[2]))

async def main():
    await (await open_store(os.environ["STATION_HOME"], sys.argv[1], mesh=True)).write("s", job)

asyncio.run(main())
"""


@pytest.mark.parametrize("harm", [signal.SIGKILL, signal.SIGSTOP])
async def test_a_station_that_stops_inside_a_transaction_loses_its_locks(opened, url, harm):
    store = await opened()
    other = await asyncio.create_subprocess_exec(
        sys.executable, "-c", STUCK, url, str(int(harm)), stdout=subprocess.PIPE
    )
    try:
        assert await other.stdout.readline() == b"inside\n"
        assert await store.write("s", count("n")) == 1
    finally:
        if harm == signal.SIGSTOP:
            other.kill()
        await other.wait()


async def test_a_restored_dump_gets_a_new_epoch(opened, url, postgres):
    store = await opened()
    await store.write("s", count("n"))
    dump = subprocess.check_output([postgres.program("pg_dump"), "--clean", "--if-exists", url])  # noqa: ASYNC221
    with pytest.raises(Conflict, match="stop it first"):
        await new_epoch(url)
    await store.close()
    epochs = [store.lineage]
    for target in (postgres.new_database(), url):
        subprocess.check_output([postgres.program("psql"), "-q", target], input=dump)  # noqa: ASYNC221
        restored = await opened(target)
        assert await restored.write("s", count("n")) == 2
        await restored.close()
        epochs.append(restored.lineage)
    epochs.append(await new_epoch(url))
    assert (await opened()).lineage == epochs[-1]
    assert len(set(epochs)) == 4


async def test_a_running_station_does_not_serve_another_history(opened, url):
    store = await opened()
    with psycopg.connect(url) as connection:
        connection.execute("ALTER TABLE meta RENAME TO old; CREATE TABLE meta AS TABLE old")
    with pytest.raises(Unavailable, match="restart the station"):
        await store.write("s", count("n"))


async def test_another_programs_database_is_refused(opened, url):
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE rooms (beds int)")
    with pytest.raises(Conflict, match="another program"):
        await opened()


@pytest.mark.parametrize(
    ("template", "error", "cause"),
    [
        ("postgresql://station:hunter2@127.0.0.1:{port}/postgres", Unavailable, "authentication"),
        ("postgresql://station:hunter2@127.0.0.1:{unused}/postgres", Unavailable, "refused"),
        ("postgresql://station:a@hunter2@127.0.0.1:{port}/postgres", InvalidRequest, "malformed"),
        ("postgresql://127.0.0.1:hunter2/b@127.0.0.1:{port}/db", InvalidRequest, "malformed"),
        ("postgresql://station:hunter2%zz@127.0.0.1:{port}/postgres", InvalidRequest, "malformed"),
        ("mysql://station:hunter2@127.0.0.1:{port}/postgres", InvalidRequest, "postgresql://"),
    ],
)
async def test_errors_name_the_cause_and_never_the_password(
    postgres, tmp_path, template, error, cause
):
    with pytest.raises(error, match=cause) as raised:
        await open_store(tmp_path, template.format(port=postgres.port, unused=free_port()))
    assert "hunter2" not in str(raised.value)
    assert raised.value.__cause__ is None


async def test_without_the_extra_the_error_says_what_to_install(monkeypatch, tmp_path):
    for name in [name for name in sys.modules if name.startswith("broker.server.store.postgres")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(InvalidRequest, match=r"quic-station\[cluster\]"):
        await open_store(tmp_path, "postgresql://127.0.0.1/station")


async def test_another_host_is_not_reached_in_clear_unless_the_url_says_so(postgres, tmp_path):
    url = f"{postgres.new_database().replace('127.0.0.1', 'db.example.org')}?hostaddr=127.0.0.1"
    with pytest.raises(Unavailable, match=r"SSL was required.*add sslmode=disable"):
        await open_store(tmp_path, url)
    await (await open_store(tmp_path, f"{url}&sslmode=disable")).close()


async def test_a_server_may_keep_its_wal_to_itself_and_is_quoted_when_it_refuses(
    postgres, tmp_path
):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as session:
        session.execute(
            """ALTER FUNCTION pg_current_wal_lsn RENAME TO withheld;
            CREATE FUNCTION pg_current_wal_lsn() RETURNS pg_lsn AS
            $$ BEGIN RAISE 'wal_level must be logical' USING ERRCODE = '55000'; END $$
            LANGUAGE plpgsql"""
        )
    store = await open_store(tmp_path, url)
    try:
        with pytest.raises(Unavailable, match="wal_level must be logical"):
            await store.read(lambda tx: tx.one("SELECT pg_current_wal_lsn()"))
        assert await store.healthy()
    finally:
        await store.close()
