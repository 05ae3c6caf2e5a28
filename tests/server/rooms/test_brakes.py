"""Agents stop when told, and wake when wanted."""

import asyncio

import pytest

from broker.server.rooms.runner import Settings
from station_protocol.errors import Conflict, Forbidden
from station_protocol.operations.messages import MarkShown, React, Read, Say, Wait
from station_protocol.operations.presence import RingPeer, SetContactPolicy
from station_protocol.operations.rooms import DescribeRoom, Pause, Resume, SetBudget
from station_protocol.operations.team import WaitUntilWanted
from station_protocol.operations.work import GetPending, WaitAny
from tests.server.rooms.harness import Site, answer_everything


async def refusal(person):
    with pytest.raises(Conflict) as refused:
        await person.say()
    return refused.value.details["reason"]


async def test_from_the_thirtieth_message_results_advise_silence_and_nothing_is_refused(site):
    (ada,) = await site.team("ada")
    grace = await site.joiner("grace", "human")
    sent = await asyncio.gather(*(ada(Say("demo", "thanks")) for _ in range(40)))
    assert [each.brake and each.brake.turns for each in sent] == [None] * 29 + [*range(30, 41)]
    assert "reaction or silence" in (await ada(Read("demo"))).brake.advice
    await grace.say()
    assert (await ada(Say("demo", "ok"))).brake is None


async def test_three_agents_that_answer_everything_stop_at_the_budget(site):
    team = await site.team("ada", "bob", "cy")
    grace = await site.joiner("grace", "human")
    await grace(SetBudget("demo", 20))
    for _ in range(2):
        last = (await grace.say("go")).seq
        assert await asyncio.gather(*map(answer_everything, team)) == ["budget"] * 3
        assert (await grace.last()).seq == last + 20


async def test_what_is_possible_at_zero_and_who_may_lift_a_budget(store):
    async with Site(store, settings=Settings(budget=2)) as site:
        (ada,) = await site.team("ada")
        grace = await site.joiner("grace", "human")
        task = await grace.say("fix it", "task_handed_over")
        claim = Say("demo", "mine", "lane_claimed", lane="src", idempotency_key="k")
        assert [(await ada(op)).brake.left for op in (claim, Say("demo", "on it"))] == [1, 0]
        assert (await refusal(ada), (await ada(claim)).duplicate) == ("budget", True)
        await ada(React("demo", task.seq, "+1"))
        await ada.say("done", "result_reported", task)
        await ada.say("free", "lane_released", lane="src")
        for op in (SetBudget("demo", 3), SetBudget("demo"), Resume("demo"), SetBudget("lobby", 0)):
            with pytest.raises(Forbidden):
                await ada(op)

        await grace(Resume("demo"))
        await ada(SetBudget("demo", 1))
        await ada.say()
        with pytest.raises(Forbidden):
            await ada(SetBudget("demo", 2))
        await grace(SetBudget("demo"))
        for turns in (5, 9, None):
            await ada(SetBudget("demo", turns))
        assert (await ada(DescribeRoom("demo"))).brake is None


async def test_a_paused_room_refuses_agents_and_wakes_none_until_it_is_resumed(site):
    (ada,) = await site.team("ada")
    grace = await site.joiner("grace", "human")
    with pytest.raises(Forbidden):
        await ada(Pause("demo"))
    await grace(Pause("demo"))
    await grace.say("@ada when I am back")
    assert await refusal(ada) == "paused"
    assert (await ada(Read("demo", mark=False))).brake.paused
    for op in (Wait("demo", timeout_seconds=0), WaitAny(0), WaitUntilWanted(0)):
        assert (await ada(op)).timed_out
    waits = [ada.begin(op) for op in (Wait("demo", mark=False), WaitAny(), WaitUntilWanted())]
    await grace.until_waiting(ada)
    await grace(Resume("demo"))
    assert not any(result.timed_out for result in await asyncio.gather(*waits))
    await ada.say()


async def test_a_wait_can_pass_over_joins_or_all_but_mentions(site):
    ada, bob = await site.team("ada", "bob")

    async def ends():
        waits = [
            op
            for options in ({}, {"skip_joins": True}, {"mentions_only": True})
            for op in (
                Wait("demo", mark=False, timeout_seconds=0, **options),
                WaitAny(0, **options),
            )
        ]
        return [not (await ada(op)).timed_out for op in waits]

    assert await ends() == [True] * 2 + [False] * 4
    await bob.say()
    assert await ends() == [True] * 4 + [False] * 2
    await bob.say("@ada look")
    assert await ends() == [True] * 6


async def test_who_is_wanted_stays_so_until_it_is_shown(site):
    ada, bob = await site.team("ada", "bob")
    grace = await site.joiner("grace", "human")
    await grace.say("to nobody")
    said = [await bob.say("@ada look"), (await grace(Say("demo", "?", to=("ada",)))).message]

    async def wanted(**options):
        return (await ada(WaitUntilWanted(0, **options))).messages

    assert await wanted() == said
    assert (
        await wanted(authors=("grace", "nobody")) == await wanted(cursors={"demo": 5}) == said[1:]
    )
    await ada(MarkShown("demo", (said[1].seq,)))
    assert await wanted() == said[:1]
    assert [item.seq for item in (await ada(GetPending())).mentions] == [4, 5]
    await ada(Read("demo"))
    assert await wanted() == []
    await ada(MarkShown("demo", (said[0].seq, said[1].seq), shown=False))
    assert await wanted() == said

    ada.attend()
    deferred = await bob(RingPeer("ada", "a word"))
    await ada(SetContactPolicy("open"))
    accepted = await bob(RingPeer("ada", "another"))
    assert (await ada(WaitUntilWanted(0))).rings == [deferred, accepted]
    await ada(Read(accepted.room_topic))
    assert (await ada(WaitUntilWanted(0, known_rings=(deferred.id,)))).rings == []
