import re
from functools import partial

import pytest

from broker.server.datadir import DataDir
from broker.server.store import schema
from broker.server.store.migrate import migrate
from broker.server.store.open import open_store
from broker.server.store.postgres.connection import PostgresConnection
from station_protocol.errors import Conflict, NotFound, Unavailable

ROWS = 70
SAMPLES = {
    "TEXT": lambda n: f"{n} \x00\x01\t\n\\N é",
    "BIGINT": lambda n: 2**62 + n,
    "DOUBLE": lambda n: n / 3,
    "BLOB": lambda n: bytes([0, n, 255]),
}
OF_EACH_START = ("home", "timeline", "commits", "started", "boot", "place", "witness", "streams_v")


def fill(tables, tx):
    for table in tables:
        types = [re.split(r"\W", column[2])[0] for column in tx.all(f"PRAGMA table_info({table})")]
        for n in range(ROWS if "term" not in table else 0):
            marks = ", ".join("?" * len(types))
            tx.change(f"INSERT INTO {table} VALUES ({marks})", *(SAMPLES[t](n) for t in types))
    if "key_secrets" in tables:
        tx.change("INSERT INTO key_secrets (digest, key_id) VALUES ('', '')")


def contents(tables, tx):
    found = {
        table: set(tx.all(f"SELECT * FROM {table}")) for table in tables if "term" not in table
    }
    if "meta" in found:
        found["meta"] = {row for row in found["meta"] if not row[0].startswith(OF_EACH_START)}
    return found


async def look(data_dir, url=None, job=contents):
    store = await open_store(data_dir, url)
    try:
        main = await store.write("s", partial(job, schema.table_names()))
        streams = await store.streams.write("s", partial(job, schema.table_names(streams=True)))
        return store.lineage, main and main | streams
    finally:
        await store.close()


async def test_every_table_arrives_whole_with_its_epoch_and_only_once(tmp_path, postgres):
    url, steps = postgres.new_database(), []
    await look(tmp_path, job=fill)
    before = await look(tmp_path)
    counts = await migrate(tmp_path, url, lambda *step: steps.append(step))
    assert await look(tmp_path, url) == before
    assert all(counts[table] == len(before[1][table]) for table in before[1].keys() - {"meta"})
    assert steps[-1][1:] == (2 * sum(counts.values()),) * 2
    with pytest.raises(Conflict, match="empty"):
        await migrate(tmp_path, url)
    assert (await look(tmp_path))[0] != before[0], "the file left behind is another history"


async def test_a_migration_that_fails_leaves_both_sides_as_they_were(
    tmp_path, postgres, monkeypatch
):
    url = postgres.new_database()
    with pytest.raises(NotFound):
        await migrate(tmp_path, url)
    await look(tmp_path, job=fill)
    before = await look(tmp_path)
    running = DataDir(tmp_path)
    running.lock()
    with pytest.raises(Conflict, match="stop it"):
        await migrate(tmp_path, url)
    running.unlock()

    load = PostgresConnection.load

    def garbling(self, table, rows):
        load(
            self, table, ((*row[:2], b"?", 0) if table == "artifact_parts" else row for row in rows)
        )

    with monkeypatch.context() as patch:
        patch.setattr(PostgresConnection, "load", garbling)
        with pytest.raises(Unavailable, match="artifact_parts differs"):
            await migrate(tmp_path, url)
    await migrate(tmp_path, url)
    assert await look(tmp_path, url) == before
