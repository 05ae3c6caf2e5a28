"""Stored bytes that change: what is refused, what is still served, and what a repair leaves."""

import hashlib
import logging
import sqlite3
from contextlib import closing

import httpx
import psycopg
import pytest

from broker import Conflict, Damaged, Station, connect
from broker.server.verifying import verify_stopped
from station_protocol.operations.admin import Verify
from tests.cli.conftest import cli  # noqa: F401
from tests.processes import until
from tests.server.streams.reading import history, seqs

FILE = b"a file with amount=100 in it"


async def fill(data, store=None):
    async with Station(data, port=0, store=store) as station, connect(station.url) as node:
        orders, room = await node.open_stream("orders"), await node.open_room("ops")
        await orders.append("orders.a", "first")
        await orders.append_many("orders.a", ["amount=100", "of one batch"])
        await orders.append("orders.b", "last")
        for text in ("first", "amount=100", "last"):
            said = await room.say(text)
        return said.message.seq - 1, await node.put(FILE)


def change(data, store, old, new):
    if store is None:
        for file in data.glob("*.db"):
            file.write_bytes(file.read_bytes().replace(old, new))
        return
    with psycopg.connect(store, autocommit=True) as session:
        for table, column in (("stream_runs", "payloads"), ("artifact_parts", "content")):
            for (value,) in session.execute(f"SELECT {column} FROM {table}").fetchall():
                sql = f"UPDATE {table} SET {column} = %s WHERE {column} = %s"
                session.execute(sql, (value.replace(old, new), value))
        session.execute(
            "UPDATE entries SET body = replace(body, %s, %s)", (old.decode(), new.decode())
        )


async def test_a_changed_byte_is_named_spares_the_rest_and_is_set_aside(tmp_path, store_url):
    entry, artifact = await fill(tmp_path, store_url)
    change(tmp_path, store_url, b"amount=100", b"amount=900")
    async with Station(tmp_path, port=0, store=store_url) as station, connect(station.url) as node:
        orders, room = node.stream("orders"), node.room("ops")
        reader = orders.records()
        assert (await reader.get(30)).payload == "first"
        with pytest.raises(Damaged, match="'orders' is damaged at seqs 2 to 3") as raised:
            await reader.get(30)
        assert seqs(await history(orders, raised.value.details["last_seq"])) == [4]
        assert (await room.read(after_seq=0)).messages[-1].text == "first"
        with pytest.raises(Damaged, match=f"'ops' is damaged at seq {entry};"):
            await room.read(after_seq=entry - 1)
        assert [each.text for each in (await room.read(after_seq=entry)).messages] == ["last"]
        with pytest.raises(Damaged, match=artifact):
            await node.get(artifact)
        with pytest.raises(Damaged, match="no backup"):
            await station.backup(tmp_path / "backup")
        assert await station._backend.health() == {"store": False}

        async with connect(station.owner_url) as owner:
            found = await owner._connection.call(Verify(repair=True))
        assert (len(found.repaired), found.damage, found.records) == (3, [], 2)
        assert [(each.seq, each.missed) for each in await history(orders)] == [(1, 0), (4, 2)]
        kinds = [each.kind for each in (await room.read(after_seq=entry - 1)).messages]
        assert kinds == ["entry_lost", "remark_made"]
        assert await node.get(await node.put(FILE)) == FILE
        assert await orders.append("orders.a", "more") == 5
        assert await station._backend.health() == {"store": True}
    assert b"amount=900" in next(tmp_path.glob("damaged/*entries.jsonl")).read_bytes()


@pytest.mark.parametrize(
    "harm",
    [
        "UPDATE stream_runs SET payloads = x'91' || substr(payloads, 2) WHERE last_seq = 3",
        "UPDATE stream_runs SET topics = CAST(x'ff' AS TEXT) WHERE last_seq = 3",
        "DELETE FROM stream_runs WHERE last_seq = 3",
    ],
    ids=["a batch's length", "no text", "a missing row"],
)
async def test_no_record_shifts_or_goes_silently_and_a_purge_clears_it(tmp_path, harm):
    await fill(tmp_path)
    with closing(sqlite3.connect(tmp_path / "streams.db", isolation_level=None)) as file:
        file.execute(harm)
    async with Station(tmp_path, port=0) as station, connect(station.url) as node:
        orders = node.stream("orders")
        with pytest.raises(Damaged, match="seqs 2 to 3"):
            await history(orders)
        assert [(each.seq, each.payload) for each in await history(orders, 3)] == [(4, "last")]
        await orders.purge(before_seq=4)
        assert seqs(await history(orders)) == [4]


async def test_a_zeroed_page_fails_every_check_until_the_file_is_rebuilt(home, cli, caplog):  # noqa: F811
    data, payloads = home / "data", [hashlib.sha512(bytes(n)).hexdigest() for n in range(200)]
    async with Station(data, port=0) as station, connect(station.url) as node:
        orders = await node.open_stream("orders")
        for start in range(0, 200, 4):
            await orders.append_many("orders.a", payloads[start : start + 4])
    assert "200 records" in (await cli("verify")).out
    content = bytearray((data / "streams.db").read_bytes())
    page = content.index(payloads[100].encode()) // 4096 * 4096
    content[page : page + 4096] = bytes(4096)
    (data / "streams.db").write_bytes(content)

    async with Station(data, port=0, http="127.0.0.1:0") as station, connect(station.url) as node:
        await until(lambda: station._backend.store.damage)  # Though nobody has read it.
        with pytest.raises(Damaged, match="'orders' is damaged at seqs") as raised:
            await history(node.stream("orders"))
        first, last = (raised.value.details[end] for end in ("first_seq", "last_seq"))
        assert first <= 101 <= last < first + 40
        assert len(await history(node.stream("orders"), last)) == 200 - last
        async with httpx.AsyncClient(trust_env=False) as http:
            health = await http.get(f"{station.http_url}/healthz")
            key = {"Authorization": f"Bearer {(data / 'local.key').read_text().strip()}"}
            metrics = await http.get(f"{station.http_url}/metrics", headers=key)
        assert (health.status_code, "damaged" in health.text) == (503, True)
        assert "\nstation_store_damage 0" not in metrics.text
        assert "\nstation_store_damage " in metrics.text
        assert "station verify" in (await cli("doctor", code=12)).out
        await cli("backup", home / "backup", code=12)
        assert not (home / "backup").exists()
        assert "stop the station" in (await cli("verify", "--repair", code=Conflict.exit_code)).err
    assert f"seqs {first} to {last}" in (await cli("verify", "--data", data, code=12)).out
    assert "rebuilt streams.db" in (await cli("verify", "--repair")).out
    caplog.clear()
    async with Station(data, port=0) as station, connect(station.url) as node:
        records = await history(node.stream("orders"))
        assert [each.payload for each in records] == payloads[: first - 1] + payloads[last:]
        assert records[first - 1].missed == last - first + 1
        await cli("verify")
    assert not [each for each in caplog.records if each.levelno >= logging.ERROR]


async def test_a_lost_file_of_streams_is_refused_until_it_is_written_off(tmp_path):
    await fill(tmp_path)
    (tmp_path / "streams.db").unlink()
    with pytest.raises(Damaged, match=r"streams\.db is missing.*--repair"):
        await Station(tmp_path, port=0).start()
    found = await verify_stopped(tmp_path, None, Verify(repair=True))
    assert ("all streams are gone" in found.repaired[0], found.damage) == (True, [])
    assert (found.records, found.artifacts) == (0, 1)


async def test_workers_and_tickets_are_told_of_damage_and_go_on_after_a_repair(tmp_path):
    await fill(tmp_path)
    async with Station(tmp_path, port=0) as station, connect(station.url) as node:
        queue = await node.open_queue("q")
        ticket = await queue.submit("q.a", 100)
        worker = await queue.work(lambda job: f"amount={job.payload}")
        assert await ticket.result(30) == "amount=100"
        await worker.close()
    change(tmp_path, None, b"amount=100", b"amount=900")
    async with Station(tmp_path, port=0) as station, connect(station.url) as node:
        with pytest.raises(Damaged, match="result"):
            await node.queue("q").ticket(ticket.id).result(30)
        async with node.stream("orders").consume("workers") as consumer:
            await (await consumer.get(30)).ack()
            with pytest.raises(Damaged, match="seqs 2 to 3"):
                await consumer.get(30)
        found = await station._backend.verifier.verify(repair=True)
        assert (len(found.repaired), found.damage) == (4, [])
        job = await node.stream("orders").consume("workers").get(30)
        assert (job.seq, job.missed) == (4, 2)


async def test_a_repair_removes_an_artifact_whose_upload_seems_unfinished(tmp_path):
    """A damaged log can leave the tables at different moments."""
    await fill(tmp_path)
    with closing(sqlite3.connect(tmp_path / "station.db")) as file, file:
        file.execute("INSERT INTO artifact_uploads SELECT upload_id, size, 1 FROM artifacts")
        file.execute("DELETE FROM artifact_parts")
    found = await verify_stopped(tmp_path, None, Verify(repair=True))
    assert (len(found.repaired), found.damage, found.artifacts) == (1, [], 0)


@pytest.mark.parametrize("file", ["station.db", "streams.db"])
async def test_a_log_that_ends_before_its_rows_gives_no_seq_twice(tmp_path, file):
    entry, _ = await fill(tmp_path)
    is_room = file == "station.db"
    with closing(sqlite3.connect(tmp_path / file, isolation_level=None)) as database:
        table = "rooms" if is_room else "streams"
        database.execute(f"UPDATE {table} SET last_seq = last_seq - 1 WHERE last_seq > 1")
    async with Station(tmp_path, port=0) as station, connect(station.owner_url) as node:

        async def add():
            if is_room:
                return (await node.room("ops").say("more")).message.seq
            return (await node.stream("orders").append_many("orders.a", ["more", "too"]))[0]

        with pytest.raises(Damaged, match="verify --repair"):
            await add()
        assert await station._backend.health() == {"store": False}
        await node._connection.call(Verify(repair=True))
        assert await add() == (entry + 3 if is_room else 5)  # In a room, its joining comes first.
