"""What a program is told when the world is not as it assumed, through the library and HTTP."""

import asyncio
import random
import re
from pathlib import Path

import httpx
import pytest

from broker import Conflict, Station, TooMany, Unavailable, connect
from broker.server.rooms import bounds
from station_protocol.urls import parse_url
from tests.processes import until
from tests.servers import Postgres

MANUAL = Path(__file__).parents[3] / "docs" / "rooms.md"


@pytest.mark.long
async def test_the_manuals_reader_sees_every_entry_however_it_is_killed(
    station, join, child, monkeypatch
):
    recipe = re.search(
        r"## A reader that may crash.*?```python\n(.*?)```", MANUAL.read_text(), re.S
    )
    monkeypatch.setenv("STATION_URL", station.url)
    room = await (await join(station, "ada")).open_room("demo")
    await asyncio.gather(*(room.say("x") for _ in range(400)))
    chance, seen = random.Random(0), []
    # Each entry waits for our word, so that the kills land inside and between pages.
    source = recipe[1].replace("print(entry.seq, entry.text)", "print(entry.seq); input()")
    for steps in [chance.randint(1, 49), 50, chance.randint(51, 150), 51, 1000]:
        reader = await child(source)
        for _ in range(steps):
            seen.append(int(await reader.line()))
            reader.tell()
            if seen[-1] == 402:
                break
        await reader.kill()
    assert sorted(set(seen)) == list(range(1, 403))
    assert 402 < len(seen) <= 402 + 4 * 50


async def test_a_saved_epoch_refuses_a_cursor_from_another_history(tmp_path):
    async with Station(tmp_path / "data", port=0) as station, connect(station.url) as node:
        room = await node.open_room("demo")
        await station.backup(tmp_path / "backup")
        await room.say("one")
        saved = await room.read()
    async with Station(tmp_path / "backup", port=0) as station, connect(station.url) as node:
        room, cursor = node.room("demo"), {"after_seq": saved.next_after_seq, "epoch": saved.epoch}
        for _ in range(3):
            await room.say("another history")
        for call in (
            room.read(**cursor),
            room.wait(1, **cursor),
            anext(room.messages(**cursor)),
            room.mark_read(2, epoch=saved.epoch),
        ):
            with pytest.raises(Conflict, match="restored from a backup"):
                await call


async def test_a_read_gives_its_page_while_the_store_refuses_writes(
    tmp_path, exits, join, monkeypatch
):
    station = await exits.enter_async_context(Station(tmp_path / "d", port=0, http="127.0.0.1:0"))
    await (await join(station)).open_room("demo")

    async def refuse(_scope, _job):
        raise Unavailable("the disk is full")

    monkeypatch.setattr(station._backend.store, "write", refuse)
    key = {"Authorization": f"Bearer {parse_url(station.url).key}"}
    async with httpx.AsyncClient(headers=key, trust_env=False, verify=False) as http:
        page = (await http.get(f"{station.http_url}/api/v1/rooms/demo/messages")).json()
    assert (len(page["messages"]), page["read_seq"]) == (1, 0)


async def test_a_feed_that_is_behind_outlasts_a_restart_of_postgresql(tmp_path, exits, join):
    server = exits.enter_context(Postgres())
    station = Station(tmp_path / "data", port=0, store=server.new_database())
    room = await (await join(await exits.enter_async_context(station), "ada")).open_room("demo")
    await asyncio.gather(*(room.say("x") for _ in range(300)))
    await room.close()
    feed = room.messages()
    seqs = [(await anext(feed)).seq for _ in range(200)]
    await asyncio.to_thread(server.stop)
    following = asyncio.ensure_future(anext(feed))
    with pytest.raises(Unavailable):
        await room.info()
    await asyncio.to_thread(server.start)
    seqs += [(await following).seq, *[entry.seq async for entry in feed]]
    assert seqs == list(range(1, 303))


async def test_as_many_questions_as_calls_may_wait_at_once(station, join):
    ada, bob = await join(station, "ada"), await join(station, "bob")
    ours, theirs = await ada.open_room("demo"), await bob.open_room("demo")
    count = ada.limits.calls
    asking = asyncio.gather(*(ours.ask(str(n), to=["bob"]) for n in range(count)))
    await until(lambda: station._backend.rooms.waiting == count, 60)
    assert not ada._connection.subscriptions.open
    await asyncio.gather(*(theirs.say("yes", in_reply_to=3 + n) for n in range(count)))
    assert len({answer.in_reply_to for answer in await asking}) == count


async def test_ask_many_returns_a_quorum_or_what_there_is(station, join):
    ada, bob, cy = [await (await join(station, n)).open_room("demo") for n in ("ada", "bob", "cy")]
    asked = {"to": ["bob", "cy"], "idempotency_key": "k"}
    quorum = asyncio.create_task(ada.ask_many("ship?", count=1, **asked))
    answer = await bob.say("yes", in_reply_to=(await cy.wait(after_seq=3)).messages[0].seq)
    assert await quorum == await ada.ask_many("ship?", timeout=0.05, **asked) == [answer.message]


async def test_closed_rooms_and_the_lobby_do_not_count(station, join, monkeypatch):
    monkeypatch.setattr(bounds, "ROOMS_PER_MEMBER", 2)
    node = await join(station, "ada")
    for _ in range(3):
        await (await node.open_room()).close()
    for _ in range(2):
        await node.open_room()
    with pytest.raises(TooMany):
        await node.open_room()
    assert (await node.room("lobby").say("still here")).message.seq == 1


async def test_what_was_not_taken_as_given_is_logged(station, join, caplog):
    node = await join(station, "ada")
    for purpose in ("ship it", "", "ship it", "sink it"):
        room = await node.open_room("demo", purpose=purpose)
    with pytest.raises(TimeoutError, match="no member is called @bbo"):
        await room.ask("@bbo port?", timeout=0.01)
    assert [each.message for each in caplog.records if each.levelname == "WARNING"] == [
        "demo exists with the purpose 'ship it'; you joined it as it is",
        "agents.room.demo: no member is called @bbo",
    ]


async def test_a_revoked_key_verifies_nothing(station, join):
    room = await (await join(station, "ada")).open_room("demo")
    ci = (await join(await station.create_key("ci", trusted=True))).room("demo")
    await room.say("12/12", kind="result_reported", in_reply_to=1)
    await ci.say("12/12", kind="claim_confirmed", in_reply_to=2)
    assert (await room.claim_status(2)).status == "verified"
    await station.revoke_key("ci")
    found = await room.claim_status(2)
    assert (found.status, "revoked" in found.reason) == ("corroborated", True)
