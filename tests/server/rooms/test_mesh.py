"""Two services on one PostgreSQL database keep every rule between them."""

import asyncio
import contextlib

import pytest

from broker.server.core.peers import Alone
from broker.server.rooms.log import delivery
from broker.server.store.open import open_store
from station_protocol.errors import Conflict, Forbidden
from station_protocol.operations.messages import MarkRead, Say, Search, Wait
from station_protocol.operations.presence import AnswerRing, RingPeer
from station_protocol.operations.rooms import DeleteRoom, Join, Leave, OpenRoom, Remove, SetBudget
from station_protocol.operations.work import WaitAny
from tests.server.rooms.harness import Clock, Site, answer_everything, outcomes


class Neighbours:
    """Puts each question straight to the other services of this process."""

    def __init__(self, everyone):
        self.everyone, self.answers = everyone, {}
        everyone.append(self)

    def answer(self, question, respond):
        self.answers[question] = respond

    async def ask(self, question, body):
        return [other.answers[question](body) for other in self.everyone if other is not self]


@pytest.fixture
async def sites(postgres, tmp_path):
    url, clock, everyone, started = postgres.new_database(), Clock(), [], []
    async with contextlib.AsyncExitStack() as stack:
        for name in ("east", "west"):
            store = await open_store(tmp_path / name, url, mesh=True)
            stack.push_async_callback(store.close)
            site = Site(store, clock, peers=Neighbours(everyone))
            started.append(await stack.enter_async_context(site))
        yield started


async def test_races_across_stations_have_one_winner(sites):
    team = await sites[0].team(*(f"n{n}" for n in range(10)))
    team = [person.at(sites[n % 2]) for n, person in enumerate(team)]
    for turn in range(3):
        cursor = (await team[0].last()).seq
        for op in (
            Say("demo", "first", after_seq=cursor, require_read=True),
            Say("demo", "mine", "lane_claimed", lane=f"part/{turn}", ttl=10),
        ):
            won, lost = await outcomes(person(op) for person in team)
            assert (len(won), {type(error) for error in lost}) == (1, {Conflict})
        keyed = Say("demo", "once", idempotency_key=f"key {turn}")
        sent = await asyncio.gather(*(team[0].at(site)(keyed) for site in sites * 3))
        assert len({each.message.seq for each in sent}) == 1

    sites[0].clock.seconds += 10
    await asyncio.gather(*(site.rooms.sweep() for site in sites))
    assert [entry.kind for entry in await team[0].log()].count("lane_released") == 3


async def test_each_station_delivers_the_same_entries_to_the_same_members(sites, monkeypatch):
    monkeypatch.setattr(delivery, "_ENTRIES_AT_ONCE", 3)
    east, west = sites
    ada, bob, cy = await east.team("ada", "bob", "cy")

    async def come_and_go(person):
        for _ in range(5):
            await asyncio.gather(person(Leave("demo")), person.say(), person.say())

    await asyncio.gather(come_and_go(bob), come_and_go(cy.at(west)))
    last = await ada.say("the end")
    for site in sites:
        await site.until_delivered(lambda entry: entry == last)
        assert site.received_by(ada) == await ada.log()
    for person in (bob, cy):
        assert east.received_by(person) == west.received_by(person) != await ada.log()


async def test_waits_rings_presence_and_deadlocks_span_stations(sites):
    east, west = sites
    (ada,) = await east.team("ada")
    bob = await west.person("bob")
    bob.attend()
    ring = await ada(RingPeer("bob", "join us", "demo"))
    answers = await asyncio.gather(
        bob(AnswerRing(ring.id, True)), bob.at(east)(AnswerRing(ring.id, False))
    )
    assert (ring.answer, answers[0]) == ("deferred", answers[1])
    await bob(Join("demo"))

    asking = ada.begin(Say("demo", "@bob?", "question_asked", wait_reply_seconds=60, direct=True))
    await bob.until_waiting(ada)
    question = await bob.last()
    east.clock.seconds += 1
    stuck = await bob(Say("demo", "@ada?", "question_asked", wait_reply_seconds=60))
    assert "bob waits on ada" in stuck.deadlock
    answer = await bob.say("yes", "answer_given", question)
    assert (await asking).reply == answer

    waiting = bob.begin(Wait("demo", answer.seq))
    await ada.until_waiting(bob)
    await ada(Remove("demo", "bob"))
    with pytest.raises(Forbidden):
        await waiting


async def test_a_ring_crosses_stations_that_cannot_ask_each_other(sites, monkeypatch):
    east, west = sites
    ada, bob = await east.person("ada"), await west.person("bob")
    assert (await ada(RingPeer("bob", "hello?"))).answer == "unreachable"
    monkeypatch.setattr(Neighbours, "ask", Alone.ask)
    bob.attend()
    assert (await ada(RingPeer("bob", "hello?"))).answer == "deferred"


async def test_agents_on_several_stations_stop_at_one_budget(sites):
    team = await sites[0].team("ada", "bob", "cy")
    await team[0](SetBudget("demo", 20))
    spread = [person.at(sites[n % 2]) for n, person in enumerate(team)]
    assert await asyncio.gather(*map(answer_everything, spread)) == ["budget"] * 3
    assert len(await spread[1](Search("thanks", limit=50))) == 20


async def test_a_station_reads_only_the_rooms_that_its_own_clients_follow(sites, monkeypatch):
    east, west = sites
    monkeypatch.setattr(west.rooms._delivery, "_subscribed", lambda topic: False)
    ada, bob = await east.team("ada", "bob")
    await ada(OpenRoom("other"))
    for wait in (WaitAny(), Wait("demo")):
        last = await bob(MarkRead("demo", (await bob.last()).seq))
        waiting = bob.at(west).begin(wait)
        await ada.until_waiting(bob)
        await ada.say(room="other")
        await ada.say()
        assert not (await waiting).timed_out
        assert west.received_by(bob)[-1].seq == last + 1
    assert west.received_by(ada, "agents.room.other") == []


async def test_a_new_room_of_a_deleted_ones_name_is_delivered_from_its_start(sites):
    east, west = sites
    (ada,) = await east.team("ada")
    await asyncio.gather(*(ada.say() for _ in range(5)))
    await ada(DeleteRoom("demo"))
    await west.until_delivered(lambda entry: entry.kind == "room_closed")
    await ada(OpenRoom("demo"))
    again = await ada.say("again")
    await west.until_delivered(lambda entry: entry == again)
