"""Uses the library, on the station in the default data directory, which it has restarted once."""

import asyncio
import hashlib
import os
from contextlib import aclosing, contextmanager
from pathlib import Path

import broker
import broker.sync

PATIENCE = 50


@contextmanager
def raises(kind):
    try:
        yield
    except kind:
        return
    raise AssertionError(f"no {kind.__name__} was raised")


async def take(subscription, count):
    return [(await subscription.get(timeout=PATIENCE)).payload for _ in range(count)]


async def topics(ada, bob):
    payloads = [b"\0\xff", "ünï", 21.5, None, {"a": [1, 2]}, bytes(ada.limits.payload_bytes - 8)]
    async with await bob.subscribe("sensors.*.temp") as sub:
        await ada.publish("sensors.a.other", "unwanted")
        for payload in payloads:
            await ada.publish("sensors.a.temp", payload)
        assert await take(sub, len(payloads)) == payloads
        await ada.publish("sensors.b.temp", 1)
        event = await anext(sub)
        assert (event.topic, event.sender, event.is_request) == ("sensors.b.temp", ada.id, False)
    with raises(broker.Forbidden):
        await ada.publish("agents.lobby", "x")


async def more_than_a_window_of_credit(ada, bob):
    async with await bob.subscribe("bulk") as sub:
        for _ in range(12):
            for number in range(50):
                await ada.publish("bulk", [number, bytes(16_000)])
            assert [number for number, _ in await take(sub, 50)] == list(range(50))


async def groups(ada, bob):
    members = [await node.subscribe("jobs.>", group="workers") for node in (ada, bob)]
    for number in range(100):
        await ada.publish("jobs.resize", number)
    await ada.flush()
    await bob.flush()
    shares = [await take(member, member.pending) for member in members]
    assert all(shares)
    assert sorted(shares[0] + shares[1]) == list(range(100))


async def requests(ada, bob):
    with raises(broker.NoResponders):
        await ada.request("svc.add", [1, 2])
    async with await bob.subscribe("svc.add", group="adders") as sub:
        asking = asyncio.create_task(ada.request("svc.add", [1, 2], timeout=PATIENCE))
        event = await sub.get()
        assert event.is_request
        await event.reply(sum(event.payload))
        assert await asking == 3
        with raises(TimeoutError):
            await ada.request("svc.add", [], timeout=0.05)


async def drops(ada, bob):
    usual, small = await bob.subscribe("flood"), await bob.subscribe("flood", capacity=8)
    for number in range(1000):
        await ada.publish("flood", number)
    await ada.flush()
    await bob.flush()
    assert [(sub.pending, sub.dropped) for sub in (usual, small)] == [(256, 744), (8, 992)]
    assert await take(small, 8) == list(range(8))
    assert (ada.unconfirmed, usual.interruptions) == (0, 0)


async def shared_room(ada, bob, name):
    return await ada.open_room(name, purpose="ship it"), await bob.open_room(name)


async def next_message(room):
    while True:
        for entry in (await room.wait(PATIENCE)).messages:
            if entry.type == "message" and entry.mentions:
                return entry


async def rooms(ada, bob):
    hers, his = await shared_room(ada, bob, "talk")
    sent = await hers.say("hello @nobody", idempotency_key="once", after_seq=0)
    assert (sent.unseen_before_send, sent.unresolved_mentions) == (1, ["@nobody"])
    again = await hers.say("other words", idempotency_key="once")
    assert (again.duplicate, again.message) == (True, sent.message)
    with raises(broker.Conflict):
        await his.say("blind", require_read=True)
    assert [room.room_topic for room in (await bob.wait_any(PATIENCE)).rooms] == [his.topic]
    page = await his.read()
    assert (page.messages[-1], page.read_seq, page.has_more) == (sent.message, 3, False)
    assert (await his.wait(0.01)).timed_out
    await his.react(sent.message.message_id, "👍")
    assert [member.name for member in await his.members()] == ["ada", "bob"]
    assert "hello @nobody" in await his.transcript()
    await hers.close()
    assert [entry.seq async for entry in his.messages()] == [1, 2, 3, 4, 5]
    with raises(broker.Closed):
        await his.say("late")

    secret = await ada.open_room("secret", private=True)
    with raises(broker.NotFound):
        await bob.room("secret").join()
    await secret.invite("bob")
    await bob.room("secret").join()
    await secret.remove("bob")
    assert "secret" not in [room.name for room in await bob.rooms()]


async def replies(ada, bob):
    hers, his = await shared_room(ada, bob, "replies")
    asking = asyncio.create_task(hers.ask("@bob which port?", timeout=PATIENCE))
    question = await next_message(his)
    assert [item.seq for item in (await bob.pending()).questions] == [question.seq]
    await his.say("one moment")
    await his.say("8080", kind="answer_given", in_reply_to=question.message_id)
    assert (await asking).text == "8080"

    saying = asyncio.create_task(hers.say("@bob ready?", wait_reply_seconds=PATIENCE))
    await next_message(his)
    await his.say("yes")
    assert (await saying).reply.text == "yes"
    assert (await hers.say("anyone?", wait_reply_seconds=0.2)).timed_out
    await his.leave()


async def rings(ada, bob):
    await bob.set_status("reviewing")
    assert ("bob", "reviewing") in [(agent.name, agent.status) for agent in await ada.agents()]
    ring = await ada.ring("bob", "pair on it")
    assert (ring.answer, [each.id for each in await bob.rings()]) == ("deferred", [ring.id])
    accepted = await bob.answer_ring(ring.id, True)
    assert [each.answer for each in (await ada.wait_any(PATIENCE)).rings] == ["accepted"]
    assert len(await ada.room(accepted.room_topic).members()) == 2
    await bob.set_contact_policy("closed")
    assert (await ada.ring("bob", "again")).answer == "declined"


async def work(ada, bob):
    hers, his = await shared_room(ada, bob, "work")
    claim = (await hers.say("mine", kind="lane_claimed", lane="src/api", ttl=300)).message
    with raises(broker.Conflict):
        await his.say("mine", kind="lane_claimed", lane="src")
    assert [(lane.lane, lane.holder.name) for lane in await his.lanes()] == [("src/api", "ada")]
    await hers.say("done", kind="lane_released", in_reply_to=claim.message_id)
    assert await his.lanes() == []

    task = (await his.say("test it", kind="task_handed_over")).message.message_id
    result = (await hers.say("9/9", kind="result_reported", in_reply_to=task)).message.message_id
    await his.say("9/9 here", kind="claim_confirmed", in_reply_to=result)
    assert (await his.claim_status(result)).status == "corroborated"

    await hers.move_head("9fceb02")
    review = await his.submit_review("request_changes", [{"text": "Off by one", "line": 41}])
    assert review.commit == (await his.info()).head == "9fceb02"
    assert (await hers.answer_finding(review.findings[0].id, "Fixed")).status == "answered"
    await his.resolve_finding(review.findings[0].id)
    assert [(each.line, each.status) for each in await hers.findings()] == [(41, "resolved")]


async def artifacts(ada, bob):
    content = os.urandom(3_000_000)
    ref = await ada.put(content)
    assert (ref, await bob.get(ref)) == (hashlib.sha256(content).hexdigest(), content)
    copy = await bob.get(ref, to=Path(os.environ["STATION_HOME"], "copy"))
    assert await bob.put(copy) == ref
    assert (await ada.room("lobby").say("the log", refs=[ref])).message.refs == [ref]
    with raises(broker.NotFound):
        await bob.get("0" * 64)


def blocking():
    with broker.sync.connect(name="cy") as cy, cy.subscribe("greet.>") as sub:
        cy.publish("greet.cy", "hello")
        cy.flush()
        assert (sub.pending, next(iter(sub)).payload) == (1, "hello")
        room = cy.open_room("blocking")
        sent = room.say("hello", refs=[cy.put(b"content")])
        assert next(room.messages(after_seq=1)) == sent.message
        assert cy.get(sent.message.refs[0]) == b"content"


async def restart(ada, bob):
    hers, his = await shared_room(ada, bob, "restart")
    sub = await bob.subscribe("after")
    asking = asyncio.create_task(hers.ask("@bob still there?", timeout=PATIENCE))
    question = await next_message(his)
    async with aclosing(his.messages(after_seq=question.seq - 1)) as feed:
        assert await anext(feed) == question
        print("restart the station")
        while not sub.interruptions:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await his.say("yes", kind="answer_given", in_reply_to=question.message_id)
        assert (await asking).text == (await anext(feed)).text == "yes"
    await bob.flush()
    await ada.publish("after", "back")
    assert (await take(sub, 1), sub.interruptions, ada.connected) == (["back"], 1, True)


async def main():
    async with broker.connect(name="ada") as ada, broker.connect(name="bob") as bob:
        for part in (topics, more_than_a_window_of_credit, groups, requests, drops):
            await part(ada, bob)
        for part in (rooms, replies, rings, work, artifacts):
            await part(ada, bob)
        await asyncio.to_thread(blocking)
        await restart(ada, bob)
    print("done")


asyncio.run(main())
