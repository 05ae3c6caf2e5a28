"""Rooms under crashes, freezes, lost answers and restores, with real processes."""

import asyncio
import itertools
import time

import pytest

from broker import Conflict, InvalidRequest, Limits, Station, Unreachable, connect
from tests.processes import until
from tests.server.rooms.harness import until_waiting
from tests.servers import free_port

WAITER = """
import asyncio, json, sys
from broker import connect

async def main(url, name, mode):
    async with connect(url, name=name) as node:
        room = node.room("demo")
        if mode == "abandon":
            await asyncio.gather(*(room.wait(3600, after_seq=2) for _ in range(100)))
        sent = await room.say("anyone?", wait_reply_seconds=100)
        print(json.dumps([sent.reply.text, sent.dropped]))

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.long
async def test_kills_amid_sends_lose_nothing_and_double_nothing(process, join):
    nodes = await asyncio.gather(*(join(process, f"n{n}") for n in range(4)))
    room = await nodes[0].open_room("demo")
    acknowledged, followed, stop = {}, [], False

    async def send(node, sender):
        for n in itertools.takewhile(lambda _: not stop, itertools.count()):
            text = f"{node.name} {sender} {n}"
            sent = await node.room("demo").say(text, idempotency_key=text if n % 2 else None)
            assert not sent.duplicate
            acknowledged[sent.message.seq] = text

    async def follow():
        async for message in room.messages():
            followed.append(message)

    async def until_more_is_sent():
        goal = len(acknowledged) + 100
        await until(lambda: len(acknowledged) >= goal)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(follow())
        senders = [tasks.create_task(send(node, n)) for node in nodes for n in range(8)]
        for _ in range(6):
            await until_more_is_sent()
            await process.restart()
        await until_more_is_sent()
        stop = True
        await asyncio.gather(*senders)
        await room.close()

    stored = [message async for message in room.messages()]
    assert followed == stored
    assert [message.seq for message in stored] == list(range(1, len(stored) + 1))
    assert {m.seq: m.text for m in stored if m.type == "message"} == acknowledged
    assert len(set(acknowledged.values())) == len(acknowledged)


async def test_waits_and_keys_outlive_a_crash(process, join):
    ada, bob, cy = [await join(process, name) for name in ("ada", "bob", "cy")]
    ours, theirs = await ada.open_room("demo"), await bob.open_room("demo")
    unanswered = await ours.say("its answer is lost", idempotency_key="k")
    quiet = await cy.open_room("quiet")
    asking = asyncio.create_task(ours.ask("port?", timeout=100))
    await until_waiting(cy, ada)
    waiting = asyncio.create_task(theirs.wait(100, after_seq=4))
    await until_waiting(cy, bob)
    started = time.monotonic()
    in_vain = asyncio.gather(quiet.wait(3), quiet.say("anyone?", wait_reply_seconds=3))
    await until_waiting(ada, cy)

    await process.kill()
    await asyncio.wait([in_vain], timeout=1.5)
    await process.start()
    back = time.monotonic()
    retries = await asyncio.gather(*(ours.say("again", idempotency_key="k") for _ in range(2)))
    assert [(each.message, each.duplicate) for each in retries] == [(unanswered.message, True)] * 2
    question = (await theirs.read(after_seq=3)).messages[0]
    answer = await cy.room("demo").say("4433", in_reply_to=question.message_id)
    assert await asking == answer.message
    assert (await waiting).messages[0].seq == 5

    assert [each.timed_out for each in await in_vain] == [True, True]
    # Had the waits started anew with the station, they would have lasted 3 s from its return.
    assert started + 3 <= time.monotonic() < back + 3


async def test_a_frozen_asker_gets_the_first_reply_and_drops_nothing(tmp_path, exits, join, child):
    limits = Limits(event_window=64 * 1024, silence_seconds=100)
    station = await exits.enter_async_context(Station(tmp_path / "data", port=0, limits=limits))
    ada, bob = await join(station, "ada"), await join(station, "bob")
    ours, theirs = await ada.open_room("demo"), await bob.open_room("demo")
    asker = await child(WAITER, station.url, "ada", "ask")
    await until_waiting(bob, ada)
    asker.freeze()
    await asyncio.gather(*(ours.say("x" * 1000) for _ in range(600)))
    for text in ("first", "second"):
        await theirs.say(text)
    asker.thaw()
    reply, dropped = await asker.json()
    assert (reply, dropped) == ("first", 0)
    await asker.process.wait()


async def test_abandoned_waits_are_freed_and_move_nothing(tmp_path, exits, join, child):
    limits = Limits(heartbeat_seconds=0.2, silence_seconds=1.5)
    station = await exits.enter_async_context(Station(tmp_path / "data", port=0, limits=limits))
    rooms = station._backend.rooms
    ada, bob = await join(station, "ada"), await join(station, "bob")
    ours, theirs = await ada.open_room("demo"), await bob.open_room("demo")

    waits = [asyncio.create_task(theirs.wait(3600, after_seq=2)) for _ in range(100)]
    await until(lambda: rooms.waiting == 100)
    for wait in waits:
        wait.cancel()
    await until(lambda: rooms.waiting == 0)
    await bob.close()

    vanishing = await child(WAITER, station.url, "bob", "abandon")
    await until(lambda: rooms.waiting == 100)
    vanishing.freeze()
    assert (await ada.ring("bob", "are you there?", timeout=0.1)).answer == "unreachable"
    await until(lambda: rooms.waiting == 0)
    assert [agent.state for agent in await ada.agents()] == ["online", "gone"]
    await vanishing.kill()

    # These are answered, to a node that is no longer there to take the result.
    vanishing = await child(WAITER, station.url, "bob", "abandon")
    await until(lambda: rooms.waiting == 100)
    vanishing.freeze()
    await ours.say("news")
    await until(lambda: rooms.waiting == 0)
    assert [member.read_seq for member in await ours.members()] == [0, 0]


async def test_a_restored_backup_is_an_error_and_never_other_messages(join, tmp_path):
    port = free_port()
    async with (
        Station(tmp_path / "data", port=port) as station,
        connect(station.url, name="bob") as bob,
    ):
        ada = await join(station, "ada")
        room = await ada.open_room("demo")
        await bob.open_room("demo")
        await station.backup(tmp_path / "backup")
        for text in ("one", "two", "three"):
            await room.say(text)
        feed = room.messages(after_seq=4)
        assert (await anext(feed)).text == "three"

    async with (
        Station(tmp_path / "backup", port=port) as station,
        connect(station.url, name="bob") as bob,
    ):
        with pytest.raises(InvalidRequest, match="restored from a backup"):
            await bob.room("demo").read(after_seq=5)
        for _ in range(4):
            await bob.room("demo").say("another history")
        for stale in (anext(feed), room.read(after_seq=5), room.say("x", after_seq=5)):
            with pytest.raises(Conflict, match="restored from a backup"):
                await stale
        assert len((await room.read(after_seq=0)).messages) == 6
        assert (await room.read(after_seq=5)).messages[0].text == "another history"
        await ada.close()


async def test_a_question_that_cannot_be_sent_keeps_its_deadline(station, join):
    node = await join(station, "ada")
    room = await node.open_room("demo")
    await station.close()
    async with asyncio.timeout(20):
        with pytest.raises(Unreachable, match="may or may not have been posted"):
            await room.ask("anyone?", timeout=0.01)
    assert not node._connection.subscriptions.open


async def test_a_wait_that_ends_in_an_outage_does_not_send_its_cursor_back(station, join):
    room = await (await join(station, "ada")).open_room("demo")
    await room.say("hello")
    assert (await room.read()).read_seq == 2
    await station.close()
    page = await room.wait(0.01)
    assert (page.timed_out, page.read_seq, page.next_after_seq) == (True, 2, 2)


async def test_following_a_room_outlasts_any_outage(join, tmp_path, monkeypatch):
    station = Station(tmp_path / "data", port=free_port())
    async with station:
        node = await join(station, "ada")
        room = await node.open_room("demo")
        entries = room.messages()
        assert (await anext(entries)).seq == 1
        monkeypatch.setattr(type(node._connection).persist, "__defaults__", (0.01,))
        following = asyncio.ensure_future(anext(entries))
    done, _ = await asyncio.wait([following], timeout=0.3)
    assert not done
    monkeypatch.setattr(type(node._connection).persist, "__defaults__", (60,))
    async with station:
        await room.say("back")
        assert (await following).text == "back"
        await entries.aclose()
