import asyncio
from collections import Counter

import pytest

from broker.server.rooms.log import tallies
from broker.server.rooms.runner import Settings
from broker.server.rooms.work import pending
from station_protocol.errors import Closed, Conflict, InvalidRequest, Unavailable
from station_protocol.operations.messages import (
    MarkRead,
    React,
    Read,
    Say,
    Transcript,
    Wait,
)
from station_protocol.operations.rooms import CloseRoom, DescribeRoom, Leave, OpenRoom
from station_protocol.operations.work import GetPending, ListLanes, MoveHead, SubmitReview, WaitAny
from tests.server.rooms.harness import DEMO, Site


def seqs(page):
    return [entry.seq for entry in page.messages]


async def test_paging_both_ways_and_the_read_position(site):
    (ada,) = await site.team("ada")
    await asyncio.gather(*(ada.say("x" * 1000) for _ in range(9)))
    for op, expected, has_more, read_seq in [
        (Read("demo", limit=3, mark=False), [1, 2, 3], True, 0),
        (Read("demo", limit=3), [1, 2, 3], True, 3),
        (Read("demo", limit=3), [4, 5, 6], True, 6),
        (Read("demo", 3, limit=3), [4, 5, 6], True, 6),
        (Read("demo", 0, limit=1), [1], True, 6),
        (Read("demo", before_seq=99, limit=2), [9, 10], True, 6),
        (Read("demo", before_seq=3), [1, 2], False, 6),
        (Read("demo", before_seq=0), [], False, 6),
        (Read("demo", before_seq=11, max_bytes=3000), [9, 10], True, 6),
        (Read("demo", 6, 9), [7, 8], False, 6),
        (Read("demo", max_bytes=1), [7], True, 7),
        (Read("demo", 10), [], False, 7),
        (Read("demo"), [8, 9, 10], False, 10),
    ]:
        page = await ada(op)
        assert (seqs(page), page.has_more, page.read_seq) == (expected, has_more, read_seq), op
        assert not page.pruned
    assert (page.next_after_seq, await ada(MarkRead("demo", 2))) == (10, 10)
    for op in (Read("demo", 11), Wait("demo", 11), MarkRead("demo", 11)):
        with pytest.raises(InvalidRequest, match="past the end"):
            await ada(op)
    for op in (Read("demo", epoch="old"), Say("demo", "x", epoch="old")):
        with pytest.raises(Conflict) as refusal:
            await ada(op)
        assert refusal.value.details["reason"] == "restored"

    assert (await ada(Transcript("demo"))).count("ada (agent)") == 9
    short = await ada(Transcript("demo", 2500))
    assert "before #9 are left out" in short
    assert len(short.encode()) <= 2500


async def test_only_what_is_unseen_ends_a_wait_and_only_a_message_a_reply_wait(site):
    ada, bob, cy = await site.team("ada", "bob", "cy")
    asking = bob.begin(Say("demo", "port?", "question_asked", wait_reply_seconds=60, direct=True))
    await ada.until_waiting(bob)
    question = await ada.last()
    saying = cy.begin(Say("demo", "anyone?", wait_reply_seconds=60))
    await ada.until_waiting(cy)
    waiting = ada.begin(Wait("demo", 5))
    await ada.until_waiting(ada)

    await bob(React("demo", question.message_id, "+1"))
    await ada(SubmitReview("demo", "approve"))
    await ada(MoveHead("demo", "1111111"))
    page = await waiting
    assert (seqs(page), page.read_seq, page.timed_out) == ([6, 7, 8], 8, False)
    chatter = await ada.say("hm")
    answer = await ada.say("4433", "answer_given", question)
    assert ((await saying).reply, (await asking).reply) == (chatter, answer)
    assert (await bob(DescribeRoom("demo"))).read_seq == 0

    alone = await ada(Say("demo", "hello?", wait_reply_seconds=0.01))
    assert (alone.reply, alone.timed_out) == (None, True)
    page = await ada(Wait("demo", timeout_seconds=0.01))
    assert (page.messages, page.timed_out, page.next_after_seq) == ([], True, 8)

    asking = bob.begin(Say("demo", "still there?", wait_reply_seconds=60))
    await ada.until_waiting(bob)
    await ada(CloseRoom("demo"))
    with pytest.raises(Closed):
        await asking


async def test_an_idle_wait_does_not_touch_the_store_and_ends_with_the_service(site, monkeypatch):
    ada, bob = await site.team("ada", "bob")
    await ada(Read("demo"))
    await bob(OpenRoom("other", private=True))
    waits = [ada.begin(Wait("demo")), ada.begin(WaitAny())]
    await bob.until_waiting(ada)
    await bob.log("other")
    reads = []
    read = site.store.read
    monkeypatch.setattr(site.store, "read", lambda job: reads.append(job) or read(job))
    await bob.say(room="other")
    await ada.say()
    await asyncio.wait(waits, timeout=0.1)
    assert reads == []
    await site.rooms.close()
    for wait in waits:
        with pytest.raises(Unavailable):
            await wait
    assert site.rooms.waiting == 0


async def test_one_wait_covers_all_rooms_and_leaves_them_unread(site):
    ada, bob = await site.team("ada", "bob")
    await ada(Read("demo"))
    waiting = ada.begin(WaitAny())
    await bob.until_waiting(ada)
    said = await bob.say()
    for activity in (await waiting, await ada(WaitAny())):
        (room,) = activity.rooms
        assert (room.room_topic, room.after_seq, room.unread) == (DEMO, said.seq - 1, 1)
    assert (await ada(WaitAny(0.01, {"demo": said.seq}))).timed_out


async def test_following_gives_history_then_live_until_leaving_or_closing(site):
    ada, bob = await site.team("ada", "bob")
    await asyncio.gather(*(ada.say() for _ in range(250)))

    async def follow(person):
        return [entry.seq async for entry in site.rooms.follow(person.caller, "demo", 1)]

    staying = asyncio.create_task(follow(ada))
    leaving = site.rooms.follow(bob.caller, "demo", 251)
    assert (await anext(leaving)).seq == 252
    await bob(Leave("demo"))
    await ada.say("not for bob")
    assert [entry async for entry in leaving] == []
    await ada(CloseRoom("demo"))
    assert await staying == list(range(2, 256))
    assert ((await ada(DescribeRoom("demo"))).read_seq, site.rooms.waiting) == (0, 0)


async def test_retention_prunes_says_so_and_keeps_numbers_and_open_lanes(store, monkeypatch):
    monkeypatch.setattr(tallies, "BLOCK", 4)
    async with Site(store, settings=Settings(retention_seconds=100)) as site:
        ada, bob = await site.team("ada", "bob")
        claim = await ada.say("mine", "lane_claimed", lane="src")
        await asyncio.gather(*(bob.say() for _ in range(3)))
        await site.pass_time(60)
        await asyncio.gather(*(person.say() for person in [ada, bob, bob] * 4))
        await site.pass_time(60)

        page = await ada(Read("demo", mark=False))
        assert (seqs(page), page.pruned, page.first_seq) == (list(range(7, 19)), True, 7)
        assert (await ada(Read("demo", before_seq=9))).pruned
        assert not (await ada(Read("demo", 6, mark=False))).pruned
        assert [(await p(DescribeRoom("demo"))).unread for p in (ada, bob)] == [8, 4]

        await site.pass_time(200)
        page = await ada(Read("demo"))
        assert (page.messages, page.pruned, page.next_after_seq) == ([], True, 18)
        assert (await ada.say("again", "lane_claimed", lane="src")).seq == claim.seq
        assert (await ada.say("done", "lane_released", claim)).seq == 19
        assert await ada(ListLanes("demo")) == []
        assert [(await p(DescribeRoom("demo"))).unread for p in (ada, bob)] == [0, 1]


async def test_a_mention_or_a_persons_message_is_pending_until_it_has_been_shown(site):
    ada, bob = await site.team("ada", "bob")
    grace = await site.joiner("grace", "human")
    said = [await grace.say("stop"), await bob.say("@ada look"), await bob.say("@ada and here")]
    stop, look, here = (message.seq for message in said)
    last = (await bob.say()).seq
    for op, left in [
        (Read("demo", last - 1, limit=1), [stop, look, here]),
        (Read("demo", look - 1, limit=1, mark=False), [stop, look, here]),
        (Read("demo", look - 1, limit=1), [stop, here]),
        (Read("demo", before_seq=stop + 1), [here]),
        (MarkRead("demo", last), []),
    ]:
        await ada(op)
        assert [item.seq for item in (await ada(GetPending())).mentions] == left, op
        assert (await ada(DescribeRoom("demo"))).read_seq == last


async def test_one_rooms_skipped_mentions_do_not_hide_anothers(site, monkeypatch):
    monkeypatch.setattr(pending, "_COUNTED", 2)
    ada, bob = await site.team("ada", "bob")
    for member in (ada, bob):
        await member(OpenRoom("quiet"))
    for room, mentions in (("demo", 6), ("quiet", 1)):
        for text in ["@ada look"] * mentions + ["done"]:
            last = (await bob(Say(room, text))).message.seq
        await ada(Read(room, last - 1))
    found = Counter(item.room_topic for item in (await ada(GetPending())).mentions)
    assert found == {"agents.room.demo": 2, "agents.room.quiet": 1}
