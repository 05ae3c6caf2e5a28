"""A real standby is promoted, level with its primary or behind it."""

import asyncio
import subprocess
from contextlib import suppress

import psycopg
import pytest

from broker import Conflict, Station, Unavailable
from broker.server.store.open import open_store
from broker.server.store.postgres import marks
from broker.server.store.schema import set_meta
from tests.processes import until
from tests.servers import Nats, Postgres, Server


class Standby(Postgres):
    def __init__(self, primary):
        Server.__init__(self)
        self.fsync, self.password, self.account = False, primary.password, primary.account
        if self.account:
            subprocess.run(["chown", str(self.account["user"]), self.directory], check=True)
        copy = ["-d", primary.url("postgres"), "-D", "data", "-R", "--no-sync", "-c", "fast"]
        subprocess.run(
            [self.program("pg_basebackup"), *copy], cwd=self.directory, check=True, **self.account
        )


class Pair:
    def __init__(self, primary, standby):
        self.primary, self.standby = primary, standby
        one = primary.new_database()
        self.url = one.replace("@", f"@127.0.0.1:{standby.port},")

    def ask(self, server, sql):
        with psycopg.connect(server.url("postgres"), autocommit=True) as session:
            return session.execute(sql).fetchone()[0]

    async def level(self):
        written = self.ask(self.primary, "SELECT pg_current_wal_flush_lsn()")
        replayed = f"SELECT pg_last_wal_replay_lsn() >= '{written}'"
        await until(lambda: self.ask(self.standby, replayed))

    async def fail_over(self):
        await asyncio.to_thread(self.primary.kill)
        await asyncio.to_thread(self.standby.start)
        assert await asyncio.to_thread(self.ask, self.standby, "SELECT pg_promote()")


@pytest.fixture
def pair(exits):
    primary = exits.enter_context(Postgres())
    return Pair(primary, exits.enter_context(Standby(primary)))


async def said(room, text):
    async with asyncio.timeout(60):
        while True:
            with suppress(Unavailable):
                return await room.say(text, idempotency_key=text)
            await asyncio.sleep(0.05)


async def mesh_of_two(pair, tmp_path, exits):
    nats = exits.enter_context(Nats())
    return [
        await exits.enter_async_context(
            Station(tmp_path / name, port=0, http="127.0.0.1:0", store=pair.url, backplane=nats.url)
        )
        for name in "ab"
    ]


@pytest.mark.long
async def test_with_a_level_standby_clients_carry_on(pair, tmp_path, exits, join):
    one, two = await mesh_of_two(pair, tmp_path, exits)
    room = await (await join(one, "ada")).open_room("ops")
    feed = (await (await join(two, "bob")).open_room("ops")).messages(after_seq=0)
    first = await said(room, "before")
    await asyncio.to_thread(pair.primary.restart)  # The URL names the standby first.
    await said(room, "restarted")
    await pair.level()
    await pair.fail_over()
    assert (await said(room, "promoted")).epoch[:32] == first.epoch[:32]
    texts = []
    async for entry in feed:
        texts += [entry.text] * (entry.type == "message")
        if entry.text == "promoted":
            break
    assert texts == ["before", "restarted", "promoted"]


@pytest.mark.long
async def test_with_a_standby_that_is_behind_a_new_epoch_begins(pair, tmp_path, exits, join):
    """The station that wrote the lost entries is gone, and one that only heard of them remains."""
    one, two = await mesh_of_two(pair, tmp_path, exits)
    ada, bob = await join(one, "ada"), await join(two, "bob")
    room, ours = await ada.open_room("ops"), await bob.open_room("ops")
    kept, ports = await said(room, "kept"), (two.address, two.http_url)
    feed = ours.messages(after_seq=kept.message.seq)
    await pair.level()
    await asyncio.to_thread(pair.standby.stop)
    for text in ("one", "two", "three"):
        await said(room, text)
        assert (await anext(feed)).text == text
    await ada.close()
    await one.close()
    await pair.fail_over()
    await until(lambda: two._backend.store.lineage != kept.epoch[:32])
    assert (two.address, two.http_url) == ports
    after = await said((await join(two, "cyd")).room("lobby"), "hello")
    with pytest.raises(Conflict, match="read the room again"):
        await anext(feed)
    page = await ours.read(after_seq=0)
    assert [each.text for each in page.messages if each.type == "message"] == ["kept"]
    await one.start()
    assert one._backend.store.epoch == after.epoch == page.epoch != kept.epoch
    sub = await bob.subscribe("news")
    await (await join(one)).publish("news", "one mesh again")
    assert (await sub.get(30)).payload == "one mesh again"


@pytest.mark.long
async def test_a_station_that_was_down_meanwhile_judges_by_what_it_saw(pair, tmp_path):
    urls = {name: Pair(pair.primary, pair.standby).url for name in ("level", "behind", "unsure")}

    async def epoch(name, write=False):
        store = await open_store(tmp_path / name, urls[name])
        if write:
            await store.write("s", lambda tx: set_meta(tx, "n", "1"))
        await store.close()
        return store.lineage

    before = {name: await epoch(name, write=True) for name in urls}
    await pair.level()
    await asyncio.to_thread(pair.standby.stop)
    await epoch("behind", write=True)
    (tmp_path / "unsure" / marks.FILE_NAME).unlink()
    await pair.fail_over()
    after = {name: await epoch(name) for name in urls}
    assert [after[name] == before[name] for name in urls] == [True, False, False]
    assert after == {name: await epoch(name) for name in urls}


@pytest.mark.long
async def test_tls_is_used_even_if_the_home_cannot_be_read(pair, tmp_path, monkeypatch):
    server = pair.primary
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=s -keyout server.key -out server.crt"
    await asyncio.to_thread(
        subprocess.run, make.split(), cwd=server.directory / "data", check=True, **server.account
    )
    with psycopg.connect(server.url("postgres"), autocommit=True) as session:
        session.execute("ALTER SYSTEM SET ssl = on")
    await asyncio.to_thread(server.restart)
    # Root may read any directory, but nobody can follow a link to itself.
    (tmp_path / "loop").symlink_to("loop")
    monkeypatch.setenv("HOME", str(tmp_path / "loop"))
    encrypted = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
    assert pair.ask(server, encrypted) is False
    store = await open_store(tmp_path, pair.url)
    assert await store.read(lambda tx: tx.one(encrypted)) == (True,)
    await store.close()
