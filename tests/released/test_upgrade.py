"""An upgrade of the release's store that is killed leaves it to be upgraded whole."""

import signal

import pytest

from broker import Station
from broker.store.schema import MIGRATIONS
from tests.processes import Child
from tests.released.programs.records import survey
from tests.released.sources import broken, program

DIES = """
import asyncio, os, signal, sys
from pathlib import Path
from broker.store import schema, sqlite
from broker.store.open import open_store

moment, data, *url = sys.argv[1:]
set_meta, run_script = schema.set_meta, sqlite.SqliteConnection._run_script

def die():
    os.kill(os.getpid(), signal.SIGKILL)

def after_a_step(tx, name, value):
    set_meta(tx, name, value)
    if (name, value) == ("version", moment):
        die()

def amid_the_rewrite(connection, sql):
    if moment == "rewrite" and "VACUUM" in sql:
        connection._cursor.connection.set_progress_handler(die, 2000)
    run_script(connection, sql)

schema.set_meta, sqlite.SqliteConnection._run_script = after_a_step, amid_the_rewrite
asyncio.run(open_store(Path(data), *url))
"""


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
async def test_a_killed_upgrade_is_done_whole_at_the_next_start(database, request, home, released):
    data = home / "data"
    url = [request.getfixturevalue("postgres").new_database()] if database == "postgres" else []
    async with program(released, "records", data, *url) as writer:
        written = await writer.json()
    for moment in ["rewrite"] * (not url) + [2, len(MIGRATIONS)]:
        async with Child("-c", DIES, moment, data, *url) as upgrade:
            assert await upgrade.process.wait() == -signal.SIGKILL, moment
    async with Station(data, port=0, http="127.0.0.1:0", store=next(iter(url), None)) as station:
        assert broken(written["survey"], await survey(station)) == []
