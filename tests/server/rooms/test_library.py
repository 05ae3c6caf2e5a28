"""What rooms promise, through the public library and real QUIC."""

import asyncio

import pytest

from broker import (
    Closed,
    Conflict,
    Forbidden,
    InvalidRequest,
    NotFound,
    Station,
    TooLarge,
    connect,
)
from station_protocol.frames import Result
from tests.server.rooms.harness import outcomes, until_waiting


@pytest.fixture
def team(station, join):
    """`await team("ada", "bob")` gives their nodes, and then their handles on one room."""

    async def team(*names):
        nodes = await asyncio.gather(*(join(station, name) for name in names))
        first = await nodes[0].open_room("demo")
        return nodes, [first, *await asyncio.gather(*(n.open_room("demo") for n in nodes[1:]))]

    return team


@pytest.mark.long
async def test_an_instant_responder_is_never_missed(team):
    _, (asker, responder) = await team("ada", "bob")

    async def respond():
        async for message in responder.messages():
            if message.kind == "question_asked":
                await responder.say(message.text, in_reply_to=message.message_id)

    responding = asyncio.create_task(respond())
    for n in range(1000):
        sent = await asker.say(str(n), kind="question_asked", wait_reply_seconds=30)
        assert (sent.reply.text, sent.reply.in_reply_to) == (str(n), sent.message.message_id)
    await asker.close()
    await responding


async def test_races_for_the_last_word_and_for_a_lane_have_one_winner(team):
    nodes, rooms = await team(*(f"n{n}" for n in range(50)))
    for turn in range(5):
        cursor = (await rooms[0].info()).last_seq
        sends = (room.say("mine", after_seq=cursor, require_read=True) for room in rooms[:20])
        (sent,), lost = await outcomes(sends)
        assert [[missed.seq for missed in error.missed] for error in lost] == [[cursor + 1]] * 19
        assert (await rooms[0].info()).last_seq == sent.message.seq

        claims = (room.say("mine", kind="lane_claimed", lane="src") for room in rooms)
        (sent,), lost = await outcomes(claims)
        assert [error.holder for error in lost] == [sent.message.author] * 49, turn
        winner = next(node for node in nodes if node.id == sent.message.sender).room("demo")
        await winner.say("done", kind="lane_released", in_reply_to=sent.message.message_id)


async def test_a_reader_far_behind_gets_each_seq_once_and_in_order(team):
    _, (writer, reader) = await team("ada", "bob")
    stalled = reader.messages()
    assert (await anext(stalled)).seq == 1
    for _ in range(20):
        await asyncio.gather(*(writer.say("x") for _ in range(500)))
    await writer.close()
    assert [message.seq async for message in stalled] == list(range(2, 10_004))
    assert (await reader.info()).read_seq == 0


async def test_no_subscription_shows_a_room_to_a_non_member(station, join):
    ada, bob, eve = [await join(station, name) for name in ("ada", "bob", "eve")]
    patterns = (">", "agents.>", "agents.room.*", "*.room.secret", "agents.room.secret")
    spying = [await eve.subscribe(pattern) for pattern in patterns]
    spying.append(await eve.subscribe("agents.room.secret", group="spies"))
    live = await bob.subscribe("agents.room.>")
    room = await ada.open_room("secret", private=True)
    await room.invite("bob")
    await room.say("before")
    feed = (await bob.open_room("secret", private=True)).messages()
    await room.say("during")
    assert [(await anext(feed)).seq for _ in range(4)] == [1, 2, 3, 4]
    await room.remove("bob")
    assert [message.kind async for message in feed] == ["participant_left"]
    await room.say("after")

    await asyncio.gather(bob.flush(), eve.flush())
    assert [(each.pending, each.dropped) for each in spying] == [(0, 0)] * 6
    texts = [(await live.get()).payload["text"] for _ in range(live.pending)]
    assert texts == ["bob joined", "during", "ada removed bob"]
    for node in (bob, eve):
        with pytest.raises(NotFound):
            await anext(node.room("secret").messages())
        with pytest.raises(NotFound):
            await node.room("secret").say("hello?", wait_reply_seconds=30)
        with pytest.raises(Forbidden):
            await node.publish("agents.room.secret", "forged")


@pytest.mark.parametrize("name", ["demo", "agents.lobby"])
async def test_leaving_ends_a_members_feeds_and_waits(team, name):
    (ada, bob), _ = await team("ada", "bob")
    room = bob.room(name)
    feed = room.messages()
    await anext(feed)
    asking = asyncio.create_task(room.ask("anyone?"))
    await until_waiting(ada, bob)
    await room.leave()
    with pytest.raises(Closed):
        await asking
    await ada.room(name).say("not for bob")
    assert "not for bob" not in [message.text async for message in feed]
    assert not (await room.info()).joined


async def test_what_cannot_be_sent_is_refused_and_uses_nothing_up(team):
    _, (room,) = await team("ada")
    for text, options, error in [
        ("\ud83d", {}, InvalidRequest),
        ("x", {"after_seq": 2**63}, InvalidRequest),
        ("x", {"after_seq": 2**63 - 1}, InvalidRequest),
        ("é" * 8192 + "!", {}, TooLarge),
    ]:
        with pytest.raises(error):
            await room.say(text, idempotency_key="k", **options)
    sent = await room.say("é" * 8192, idempotency_key="k")
    assert (sent.message.seq, sent.duplicate) == (2, False)

    first = await room.read(after_seq=1)
    assert first.messages == (await room.read(after_seq=1)).messages == [sent.message]
    typos = await room.say("@adda and @a\u200bda, not @Ada")
    assert typos.unresolved_mentions == ["@adda", "@a\u200bda"]
    assert typos.message.mentions == [member.id for member in await room.members()]


async def test_answers_of_the_largest_size_fit_the_wire(team):
    _, (room,) = await team("ada")
    await asyncio.gather(*(room.say("<a" * 8192) for _ in range(200)))
    page = await room.read(limit=200)
    assert page.has_more
    assert 1 < len(page.messages) < 200
    assert "are left out" in await room.transcript()
    for _ in range(5):
        await room.submit_review("comment", ["x" * 4096] * 100)
    assert len(await room.findings()) == 500


async def test_asking_in_a_circle_ends_the_newest_wait(team):
    (ada, bob), (ours, theirs) = await team("ada", "bob")
    first = asyncio.create_task(ours.ask("@bob which port?"))
    await until_waiting(bob, ada)
    with pytest.raises(Conflict, match=r"bob waits on ada.*ada waits on bob"):
        await theirs.ask("@ada which host?")
    (question,) = (await bob.pending()).questions
    await theirs.say("4433", kind="answer_given", in_reply_to=question.message_id)
    assert (await first).text == "4433"


async def test_all_but_presence_survives_a_restart(tmp_path):
    async with (
        Station(tmp_path / "data", port=0) as station,
        connect(station.url, name="ada") as ada,
        connect(station.url, name="bob") as bob,
    ):
        room = await ada.open_room("demo", private=True)
        await ada.set_contact_policy("allowlist", ["bob"])
        ring = await ada.ring("bob", "review this", room)
        assert ring.answer == "deferred"
        await room.move_head("9fceb02")
        task = (await room.say("fix it", kind="task_handed_over")).message
        ref = await ada.put(b"log")
        result = await room.say("ok", kind="result_reported", in_reply_to=task.message_id, refs=ref)
        await room.say("mine", kind="lane_claimed", lane="src", ttl=3600)
        await room.submit_review("comment", [{"text": "why?", "file": "a.py", "line": 3}])
        await room.read(limit=2)
        before = await ada.pending()

    async with (
        Station(tmp_path / "data", port=0) as station,
        connect(station.url, name="ada") as ada,
    ):
        assert await ada.pending() == before
        assert [(a.name, a.state) for a in await ada.agents()] == [
            ("ada", "online"),
            ("bob", "gone"),
        ]
        async with connect(station.url, name="bob") as bob:
            assert await bob.rings() == [ring]
            room = bob.room((await bob.answer_ring(ring.id, True)).room_topic)
            claim = result.message.message_id
            await room.say("same log", kind="claim_confirmed", in_reply_to=claim, refs=[ref])
            assert (await room.claim_status(claim)).status == "corroborated"
            assert (await bob.ring("ada", "a word")).answer == "accepted"
        assert (await ada.ring("bob", "a word")).answer == "unreachable"
        assert [each.answer for each in (await ada.wait_any()).rings] == ["accepted"]


async def test_a_rings_outcome_outlives_a_lost_answer_and_is_then_told_once(station, join):
    ada, bob = await join(station, "ada"), await join(station, "bob")
    declined = await bob.answer_ring((await ada.ring("bob", "a word")).id, False)
    session = ada._connection.session
    link, handle = session.link, session._handle

    def lose_the_answer(frame):
        if isinstance(frame, Result) and session.link is link:
            return link.close()
        return handle(frame)

    session._handle = lose_the_answer
    assert (await ada.wait_any(5)).rings == [declined]
    assert ada._connection.session.link is not link
    assert (await ada.wait_any(0)).timed_out


async def test_closing_a_node_ends_its_feeds_quietly(team):
    (ada,), (room,) = await team("ada")
    feed = room.messages()
    assert (await anext(feed)).seq == 1
    rest = asyncio.ensure_future(anext(feed, "ended"))
    await ada.flush()
    await ada.close()
    assert await rest == "ended"
    with pytest.raises(Closed):
        await anext(room.messages())


async def test_an_argument_of_the_wrong_type_is_refused_and_posts_nothing(team):
    (ada, bob), (room, _) = await team("ada", "bob")
    for call in (
        lambda: room.ask("x", timeout=None),
        lambda: room.say("x", kind=["remark_made"]),
        lambda: room.say("x", refs=5),
        lambda: room.submit_review("approve", 5),
        lambda: room.invite(None),
    ):
        with pytest.raises(InvalidRequest):
            await call()
    assert (await room.info()).last_seq == 2
    await bob.set_contact_policy("allowlist", allow=(await room.members())[0])
    assert (await ada.ring("bob", "hello")).answer == "accepted"
