import asyncio

import pytest

from broker.doors.mcp import server
from broker.doors.mcp.call import RESULT_BYTES, size
from tests.doors.mcp.agents import waits
from tests.processes import until

every_door = pytest.mark.parametrize("door", ["quic", "http", "legacy"])
HOUR = {"timeout_seconds": 3600}


@every_door
async def test_long_waits_report_progress_while_other_calls_are_answered(
    agent, station, join, monkeypatch
):
    monkeypatch.setattr(server, "PROGRESS_SECONDS", 0.02)
    ada, room = await agent("ada"), (await join(station, "bob")).room("lobby")
    reports = {"wait_for_messages": [], "mesh_say": []}

    def start(tool, **arguments):
        async def report(progress, _total, _message):
            reports[tool].append(progress)

        return asyncio.create_task(ada.client.call_tool(tool, arguments, progress_callback=report))

    waiting = start("wait_for_messages", room="lobby", **HOUR)
    asking = start("mesh_say", room_topic="lobby", text="q" * 16384, wait_reply_seconds=3600)
    await until(lambda: waits(station) == 2 and all(len(each) > 2 for each in reports.values()))
    assert all(each == sorted(set(each)) for each in reports.values())
    states = {each["name"]: each["state"] for each in (await ada("mesh_agents"))["agents"]}
    assert states["ada"] == "waiting"

    answer = (await room.say("a" * 16384)).message
    asked = (await asking).structured_content
    assert (asked["reply"]["text"], asked["timed_out"]) == (answer.text, False)
    assert (asked["duplicate"], asked["message"]["text_shortened"]) == (False, True)
    assert size(asked) <= RESULT_BYTES
    assert (await waiting).structured_content["last_seq"] == answer.seq


@every_door
async def test_cancelled_waits_are_freed_and_move_nothing(agent, station, join):
    ada, room = await agent("ada"), (await join(station, "bob")).room("lobby")
    calls = [ada.start("wait_for_messages", room="lobby", **HOUR) for _ in range(10)]
    calls.append(ada.start("wait_for_messages", **HOUR))
    calls.append(ada.start("mesh_say", room_topic="lobby", text="?", wait_reply_seconds=3600))
    await until(lambda: waits(station) == len(calls))
    for call in calls:
        call.cancel()
    await until(lambda: waits(station) == 0)
    await room.say("for ada")
    page = await ada("read_messages", room="lobby")
    assert [message["text"] for message in page["messages"]] == ["?", "for ada"]


async def test_a_wait_that_times_out_returns_its_cursor(agent):
    ada = await agent("ada")
    sent = await ada("mesh_say", room_topic="lobby", text="anyone?", wait_reply_seconds=0.05)
    assert (sent["reply"], sent["timed_out"], sent["duplicate"]) == (None, True, False)
    page = await ada("wait_for_messages", room="lobby", after_seq=1, timeout_seconds=0.05)
    assert (page["messages"], page["timed_out"], page["next_after_seq"]) == ([], True, 1)
    assert (await ada("wait_for_messages", timeout_seconds=0))["timed_out"]


async def test_an_outcome_that_did_not_fit_is_told_by_the_next_wait(
    agent, station, join, monkeypatch
):
    ada, bob = await agent("ada"), await join(station, "bob")
    rung = [(await ada("mesh_ring", who="bob", purpose="a word"))["id"] for _ in range(2)]
    for ring in rung:
        await bob.answer_ring(ring, False)
    monkeypatch.setattr("broker.doors.mcp.call.PAGE_BYTES", 1)
    told = [(await ada("wait_for_messages", timeout_seconds=1))["rings"] for _ in rung]
    assert sorted(ring["id"] for (ring,) in told) == sorted(rung)
    assert (await ada("wait_for_messages", timeout_seconds=0))["timed_out"]


async def test_a_wait_without_a_room_gives_cursors_and_rings(agent, station, join):
    ada, bob = await agent("ada"), await join(station, "bob")
    waiting = ada.start("wait_for_messages", **HOUR)
    await until(lambda: waits(station) == 1)
    assert (await bob.ring("ada", "a word")).answer == "deferred"
    (ring,) = (await waiting)["rings"]
    topic = (await ada("mesh_answer_ring", id=ring["id"], accept=True))["room_topic"]
    cursor = (await ada("read_messages", room=topic))["next_after_seq"]
    await bob.room(topic).say("thanks")
    for _ in range(2):
        (unread,) = (await ada("wait_for_messages", **HOUR))["rooms"]
        assert (unread["room_topic"], unread["after_seq"], unread["unread"]) == (topic, cursor, 1)

    await bob.set_contact_policy("open")
    assert (await ada("mesh_ring", who="bob", purpose="again"))["answer"] == "accepted"
    await ada("mesh_set_status", text="busy", contact_policy="closed")
    waiting = ada.start("wait_for_messages", room="lobby", **HOUR)
    await until(lambda: waits(station) == 1)
    assert (await bob.ring("ada", "once more")).answer == "declined"
    assert {each.name: each.status for each in await bob.agents()}["ada"] == "busy"
    waiting.cancel()


@every_door
async def test_revoking_a_key_ends_its_wait_with_the_reason(agent, station):
    ada = await agent("ada", await station.create_key("team"))
    waiting = ada.start("wait_for_messages", room="lobby", **HOUR)
    await until(lambda: waits(station) == 1)
    await station.revoke_key("team")
    assert (await waiting)["error"]["code"] == "unauthorized"
    await until(lambda: waits(station) == 0)
