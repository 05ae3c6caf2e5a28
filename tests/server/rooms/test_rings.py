import asyncio

import pytest

from broker.server.rooms import bounds
from station_protocol.errors import Conflict, Forbidden, NotFound, TooMany
from station_protocol.operations.messages import Read
from station_protocol.operations.presence import (
    AnswerRing,
    HearRing,
    ListRings,
    MarkOutcomes,
    RingPeer,
    SetContactPolicy,
)
from station_protocol.operations.rooms import (
    CloseRoom,
    DescribeRoom,
    Invite,
    Join,
    ListMembers,
    OpenRoom,
    Remove,
)
from station_protocol.operations.work import GetPending, WaitAny
from tests.server.rooms.harness import DEMO

SOME_ID = "1" * 32
RING = RingPeer("bob", "pair on auth")


async def test_the_contact_policy_answers_once_the_node_has_heard(site):
    (ada,) = await site.team("ada")
    bob, _ = await site.person("bob"), await site.person("cy")
    await bob(SetContactPolicy("open"))
    assert (await ada(RING)).answer == "unreachable"

    heard = asyncio.Queue()
    bob.attend(heard.put_nowait)
    silent = await ada(RingPeer("bob", "hello?", timeout_seconds=0.01))
    await bob(HearRing(await heard.get()))
    assert (await bob(AnswerRing(silent.id, True))).answer == silent.answer == "unreachable"

    for policy, allow, answer in [
        ("closed", (), "declined"),
        ("allowlist", ("cy",), "declined"),
        ("allowlist", ("cy", "ada"), "accepted"),
        ("ask", (), "deferred"),
        ("open", (), "accepted"),
    ]:
        await bob(SetContactPolicy(policy, allow))
        ringing = ada.begin(RING)
        await bob(HearRing(await heard.get()))
        ring = await ringing
        assert (ring.answer, ring.room_topic is not None) == (answer, answer == "accepted")
    room = await bob(DescribeRoom(ring.room_topic))
    assert (room.private, room.member_count, room.purpose) == (True, 2, "pair on auth")

    with pytest.raises(Forbidden, match="join first"):
        await bob(RingPeer("ada", "hello", "demo"))
    with pytest.raises(NotFound):
        await ada(RingPeer("nobody", "hello"))


async def test_a_deferred_ring_is_answered_once_and_its_caller_is_told(site):
    ada, bob, eve = [await site.person(name) for name in ("ada", "bob", "eve")]
    await ada(OpenRoom("demo", private=True))
    bob.attend()
    woken = bob.begin(WaitAny())
    await ada.until_waiting(bob)
    call = RingPeer("bob", "pair on auth", "demo", ring_id=SOME_ID)
    ring = await ada(call)
    assert (ring.answer, ring.room_topic) == ("deferred", None)
    assert await ada(call) == ring
    assert (
        (await woken).rings == (await bob(GetPending())).rings == await bob(ListRings()) == [ring]
    )
    for stranger in (eve, ada):
        with pytest.raises(NotFound):
            await stranger(AnswerRing(ring.id, True))

    told = ada.begin(WaitAny())
    await bob.until_waiting(ada)
    accepted = await bob(AnswerRing(ring.id, True))
    assert (accepted.answer, accepted.room_topic) == ("accepted", DEMO)
    assert await bob(AnswerRing(ring.id, False)) == accepted
    assert (await told).rings == await ada(ListRings()) == [accepted]
    assert (await bob(ListRings()), len(await bob(ListMembers("demo")))) == ([], 2)
    await ada(Read("demo"))
    assert (await ada(WaitAny(0))).timed_out


async def test_only_its_caller_marks_an_outcome_and_only_once_there_is_one(site):
    ada, bob = [await site.person(name) for name in ("ada", "bob")]
    bob.attend()
    ring = await ada(RingPeer("bob", "a word"))
    await ada(MarkOutcomes([ring.id, SOME_ID]))
    declined = await bob(AnswerRing(ring.id, False))
    await bob(MarkOutcomes([ring.id]))
    for _ in range(2):
        assert (await ada(WaitAny(0, mark=False))).rings == [declined]
    await ada(MarkOutcomes([ring.id]))
    assert (await ada(WaitAny(0))).timed_out


async def test_deferred_rings_are_bounded_and_lapse_after_a_day(site, monkeypatch):
    monkeypatch.setattr(bounds, "PENDING_RINGS", 2)
    (ada,) = await site.team("ada")
    bob = await site.person("bob")
    bob.attend()
    into_room, _ = await ada(RingPeer("bob", "join us", "demo")), await ada(RING)
    with pytest.raises(TooMany, match="2 pending rings"):
        await ada(RING)
    await ada(CloseRoom("demo"))
    with pytest.raises(Conflict, match="no longer"):
        await bob(AnswerRing(into_room.id, True))

    await site.pass_time(86_399)
    assert len(await bob(ListRings())) == 2
    await site.pass_time(1)
    assert await bob(ListRings()) == []
    assert [ring.answer for ring in (await ada(GetPending())).rings] == ["unreachable"] * 2
    await site.pass_time(86_400)
    assert await ada(ListRings()) == []
    assert (await ada(RING)).answer == "deferred"


@pytest.mark.parametrize("before", [[], [Invite], [Invite, Join]], ids=len)
async def test_a_removal_voids_every_earlier_way_in(site, before):
    ada, bob = [await site.person(name) for name in ("ada", "bob")]
    await ada(OpenRoom("demo", private=True))
    attendance = bob.attend()
    deferred, elsewhere = await ada(RingPeer("bob", "join us", "demo")), await ada(RING)
    attendance.close()
    heard = asyncio.Queue()
    attendance = bob.attend(heard.put_nowait)
    await bob(SetContactPolicy("open"))
    ringing = ada.begin(RingPeer("bob", "join us", "demo"))
    unheard = await heard.get()
    for step in before:
        await (ada(Invite("demo", "bob")) if step is Invite else bob(Join("demo")))

    await ada(Remove("demo", "bob"))
    await bob(HearRing(unheard))
    assert (await ringing).answer == "unreachable"
    assert await bob(ListRings()) == [elsewhere]
    with pytest.raises(Forbidden, match="removed"):
        await bob(AnswerRing(deferred.id, True))
    for op in (Join("demo"), Read("demo")):
        with pytest.raises(NotFound):
            await bob(op)

    bob.attend()
    assert (await ada(RingPeer("bob", "come back", "demo"))).answer == "accepted"
