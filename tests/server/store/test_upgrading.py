"""What each release stored opens whole, even if its upgrade is killed. See `stored/make.py`."""

import json
import re
import shutil
import signal

import psycopg
import pytest

from broker import Conflict, Station
from broker.server.store import schema
from broker.server.store.migrate import migrate
from broker.server.store.postgres.catalog import lock_database
from tests.processes import Child
from tests.server.store.stored import make
from tests.server.streams.reading import history, seqs, take

OLD, LAST = make.RELEASES
DIES = """
import asyncio, os, signal, sys
from pathlib import Path
from broker.server.store import schema
from broker.server.store.open import open_store
from broker.server.store.sqlite.connection import SqliteConnection

moment, data, *url = sys.argv[1:]

def dying(owner, name, when):
    def call(*arguments):
        if when(*arguments):
            os.kill(os.getpid(), signal.SIGKILL)
        return real(*arguments)
    real = getattr(owner, name)
    setattr(owner, name, call)

dying(schema, "set_meta", lambda tx, *pair: " ".join(pair) == moment)
dying(SqliteConnection, "change", lambda _, sql, params: moment in sql)
dying(Path, "replace", lambda *_: moment == "rename")
asyncio.run(open_store(Path(data), *url))
"""


def broken(before, after, path=""):
    """Where `after` is not `before` with more keys in its dicts, as readable lines."""
    if isinstance(before, dict) and isinstance(after, dict):
        pairs = [(key, value, after.get(key, "<missing>")) for key, value in before.items()]
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        pairs = zip(range(len(before)), before, after, strict=True)
    else:
        return [] if before == after else [f"{path}: was {before!r}, is {after!r}"]
    return [line for key, was, now in pairs for line in broken(was, now, f"{path}/{key}")]


@pytest.fixture
def unpack(request, tmp_path):
    def unpack(release, database):
        make.take_identities()
        shutil.unpack_archive(make.HERE / f"{release}-{database}.tar.xz", tmp_path, filter="data")
        url = None
        if database == "postgres":
            url = request.getfixturevalue("postgres").new_database()
            with psycopg.connect(url) as session:
                session.execute(re.sub(r"(?m)^\\.*", "", (tmp_path / "dump.sql").read_text()))
        return url, json.loads((tmp_path / "served.json").read_text())

    return unpack


async def check(data, url, served, join):
    streams = bool(served["epochs"]["jobs"])
    async with Station(data, port=0, http="127.0.0.1:0", store=url) as station:
        assert broken(served["survey"], await make.survey(station, streams=streams)) == []
        assert (await station._backend.verifier.verify()).damage == []
        ada = await join(station, "ada")
        room = ada.room("demo")
        again = await room.say("anything", idempotency_key="once")
        assert (again.duplicate, again.message.text) == (True, "283/283 pass")
        assert await ada.get(again.message.refs[0]) == make.FILE
        assert again.message in await room.search("283 pass")
        # A dump that is loaded starts a history of its own.
        epochs = {} if (data / "dump.sql").exists() else served["epochs"]
        assert (await room.read(after_seq=3, epoch=epochs.get("demo"))).messages[0].seq == 4
        if streams:
            jobs = ada.stream("jobs")
            assert seqs(await history(jobs, 138, epoch=epochs.get("jobs"))) == [139, 140]
            assert await jobs.append_many("jobs.a", range(70), idempotency_key="once") == range(
                1, 71
            )
            assert await jobs.append("jobs.b", "onwards", expect_seq=140) == 141
            assert sorted(seqs(await take(jobs.consume("workers"), 137))) == [*range(5, 142)]
        await ada.close()


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
@pytest.mark.parametrize("release", make.RELEASES)
async def test_what_a_release_stored_opens_whole(release, database, unpack, tmp_path, join):
    await check(tmp_path, *unpack(release, database), join)


@pytest.mark.long
@pytest.mark.parametrize("release", make.RELEASES)
async def test_it_moves_to_postgresql_whole(release, unpack, tmp_path, postgres, join):
    _, served = unpack(release, "sqlite")
    await migrate(tmp_path, url := postgres.new_database())
    await check(tmp_path, url, served, join)


@pytest.mark.long
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
@pytest.mark.parametrize("release", make.RELEASES)
async def test_a_killed_upgrade_is_done_at_the_next_start(
    release, database, unpack, tmp_path, join
):
    url, served = unpack(release, database)
    moments = ["version 2"] * (release == OLD) + ["old.stream_topics"] * (not url)
    moments += ["streams_version 2", f"version {len(schema.MIGRATIONS)}"] + ["rename"] * (not url)
    for moment in moments:
        async with Child("-c", DIES, moment, tmp_path, *filter(None, [url])) as upgrade:
            assert await upgrade.process.wait() == -signal.SIGKILL, moment
    await check(tmp_path, url, served, join)


async def test_a_mesh_of_the_last_release_is_upgraded_only_once_it_has_stopped(unpack, tmp_path):
    url, _ = unpack(LAST, "postgres")
    with psycopg.connect(url, autocommit=True) as old_station:
        lock_database(old_station, mesh=True)
        with pytest.raises(Conflict, match="stop all other stations"):
            await Station(tmp_path, port=0, store=url).start()
        version = old_station.execute("SELECT value FROM meta WHERE name = 'version'").fetchone()
        assert version == ("6",)
