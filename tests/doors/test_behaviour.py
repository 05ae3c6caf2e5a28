"""One suite through every door. Ada comes in by the door, and the others by the library."""

import asyncio

import pytest

from broker import Conflict, Forbidden, InvalidRequest, NotFound, Station, sync
from station_protocol.operations import work
from station_protocol.operations.messages import Read, Say, Wait
from station_protocol.operations.rooms import Invite, Join, Leave
from tests.doors.doors import Blocking, Cli, Http, Library, Mcp
from tests.doors.http.clients import Script
from tests.doors.mcp.agents import Agent, over_quic

pytestmark = pytest.mark.parametrize("door", [Library, Blocking, Cli, Http, Mcp])


@pytest.fixture
async def station(tmp_path, exits):
    return await exits.enter_async_context(Station(tmp_path / "data", port=0, http="127.0.0.1:0"))


@pytest.fixture
async def bob(station, join):
    return await (await join(station, "bob")).open_room("demo")


@pytest.fixture
async def ada(door, station, bob, join, exits, capfdbinary):
    """A member of `demo`, whose join is seq 2."""
    if door is Library:
        ada = Library(await join(station, "ada"))
    elif door is Blocking:
        ada = Blocking(await asyncio.to_thread(sync.connect, station.url, name="ada"))
        exits.push_async_callback(asyncio.to_thread, ada.node.close)
    elif door is Cli:
        ada = Cli(("--url", station.url, "--name", "ada"), capfdbinary)
    elif door is Http:
        ada = Http(await exits.enter_async_context(Script(station.http_url, station.url, "ada")))
    else:
        ada = Mcp(await exits.enter_async_context(Agent(over_quic(station.url, "ada"))))
    await ada(Join("demo"))
    return ada


def seqs(entries):
    return [entry["seq"] for entry in entries]


async def test_a_read_marks_what_it_showed_and_no_more(ada, bob):
    for text in ("@ada stop", "a", "b", "c"):
        await bob.say(text)
    assert seqs((await ada(Read("demo", 3, limit=1)))["messages"]) == [4]
    assert seqs((await ada(Read("demo", before_seq=3)))["messages"]) == [1, 2]
    assert seqs((await ada(Wait("demo", timeout_seconds=30)))["messages"]) == [5, 6]
    assert seqs((await ada(work.GetPending()))["mentions"]) == [3]
    await ada(Read("demo", 2, limit=1))
    owing = await ada(work.GetPending())
    assert (owing["mentions"], owing["unread"]) == ([], [])


async def test_a_wait_says_whether_its_reply_answers_the_message(ada, bob, station, join):
    async def asked(say, *replies):
        last = (await bob.info()).last_seq
        waiting = asyncio.create_task(ada(say))
        question = (await bob.wait(after_seq=last)).messages[0].seq
        for room, text, direct in replies:
            await room.say(text, in_reply_to=question if direct else None)
        return await waiting

    cy = await (await join(station, "cy")).open_room("demo")
    replies = [(cy, "yes, delete it", False), (cy, "no", True), (bob, "4433", True)]
    for options, text, answered in [
        ({}, "yes, delete it", False),
        ({"direct": True}, "no", True),
        ({"direct": True, "to": ("bob",)}, "4433", True),
    ]:
        sent = await asked(Say("demo", "port?", wait_reply_seconds=30, **options), *replies)
        assert (sent["reply"]["text"], sent["answered"]) == (text, answered)
    poll = Say("demo", "?", "question_asked", to=("bob", "cy"), count=2, wait_reply_seconds=30)
    assert [each["text"] for each in (await asked(poll, *replies))["replies"]] == ["no", "4433"]


async def test_a_task_from_lane_to_review(ada, bob):
    task = (await bob.say("fix it", kind="task_handed_over", to=["ada"])).message.seq
    declined = await ada(work.UpdateTask("demo", task, "decline", note="busy"))
    assert (declined["state"], declined["waiting_on"]) == ("declined", ["bob"])
    with pytest.raises(Conflict, match="declined"):
        await ada(work.UpdateTask("demo", task, "accept"))
    await bob.update_task(task, "reassign", to="ada")
    assert (await ada(work.UpdateTask("demo", task, "accept")))["assignee"]["name"] == "ada"

    await ada(Say("demo", "mine", "lane_claimed", lane="src", ttl=60))
    await ada(work.MoveHead("demo", "aaaaaaa1", lane="src"))
    await ada(Say("demo", "done at aaaaaaa1", "result_reported", task))
    await ada(Say("demo", "free", "lane_released", lane="src"))
    result = await bob.say("also bbbbbbb2", kind="result_reported", in_reply_to=task)
    await ada(work.SubmitReview("demo", "approve", result=result.message.seq))
    state = await ada(work.GetOverview("demo"))
    assert (state["tasks"], state["lanes"], state["heads"]) == ([], [], {"src": "aaaaaaa1"})
    assert [each["commit"] for each in state["verdicts"]] == ["bbbbbbb2"]


async def test_a_refusal_names_its_cure_in_the_doors_own_words(ada, door):
    agents, join, reply_to = {
        Cli: ("`station agents`", "`station room join`", "--reply-to"),
        Http: ("GET /api/v1/agents", "POST /api/v1/rooms/{room}/join", "reply_to"),
        Mcp: ("mesh_agents", "mesh_join_room", "in_reply_to"),
    }.get(door, ("agents()", "join()", "in_reply_to"))
    for op, error, words in [
        (Invite("demo", "agents()"), NotFound, f"called 'agents()'; {agents} lists"),
        (Say("demo", "x", "answer_given"), InvalidRequest, f"needs {reply_to}:"),
        (Read("demo"), Forbidden, f"join first, with {join}"),
    ]:
        if error is Forbidden:
            await ada(Leave("demo"))
        with pytest.raises(error) as refusal:
            await ada(op)
        assert words in refusal.value.message
