"""Requests and replies of one turn travel together, and behave as if each had gone alone."""

import asyncio
from collections import Counter

import pytest

from broker import Limits, NoResponders, RemoteError, Station, TooMany
from broker.server.sessions.asking import Asking
from station_protocol import frames
from tests.processes import until

LONG = 60


def ask_all(node, topic, count, timeout=LONG):
    asked = (node.request(topic, number, timeout=timeout) for number in range(count))
    return asyncio.gather(*asked, return_exceptions=True)


def halve(event):
    if event.payload % 10 == 7:
        raise ValueError(event.payload)
    return event.payload / 2


@pytest.mark.parametrize("copies", [1, 3])
async def test_each_gets_its_own_answer(stations, join, copies, monkeypatch, caplog):
    caplog.set_level("CRITICAL")
    batches = Counter()
    for name in ("requests", "replies"):

        def counted(self, frame, name=name, handle=getattr(Asking, name)):  # noqa: B008
            batches[name] += 1
            return handle(self, frame)

        monkeypatch.setattr(Asking, name, counted)
    askers = [await join(station) for station in stations]
    watcher = await askers[1].subscribe("t", answers=False, capacity=1000)
    services = [await (await join(stations[1])).serve("t", halve) for _ in range(copies)]
    for answers in await asyncio.gather(*(ask_all(each, "t", 90) for each in askers)):
        assert [each.message if isinstance(each, RemoteError) else each for each in answers] == [
            str(number) if number % 10 == 7 else number / 2 for number in range(90)
        ]
    await askers[1].flush()
    await until(lambda: sum(service.handled for service in services) == 180)
    assert all(abs(service.handled - 180 / copies) <= 1 for service in services)
    assert len(await watcher.get_many()) == 180
    assert batches["requests"] and batches["replies"]
    assert not any(station._backend.dispatcher.requests.open for station in stations)


async def test_events_requests_and_replies_keep_their_order(station, join):
    ada, bob = await join(station), await join(station)
    seen, log = await bob.subscribe(">"), []

    async def step(number):
        if number % 5 == 4:
            await ada.publish("t", number)
        else:
            await ada.request("t", number, timeout=LONG)
            log.append(number)

    steps = asyncio.gather(*map(step, range(20)))
    events = [await seen.get(LONG) for _ in range(20)]
    assert [event.payload for event in events] == list(range(20))
    echoes = await ada.subscribe("echo")
    for event in events:
        await (event.reply(None) if event.is_request else bob.publish("echo", event.payload))
    await bob.close()
    await steps
    await ada.flush()
    assert (log, echoes.pending) == ([n for n in range(20) if n % 5 != 4], 4)


async def test_each_is_refused_cancelled_or_timed_out_by_itself(tmp_path, exits, join):
    station = await exits.enter_async_context(Station(tmp_path, port=0, limits=Limits(calls=20)))
    node, waiting = await join(station), station._backend.dispatcher.requests.open
    assert {type(each) for each in await ask_all(node, "t", 10)} == {NoResponders}
    requests = await node.subscribe("t")
    answers = ask_all(node, "t", 30)
    for _ in range(20):
        await (await requests.get(LONG)).reply(0)
    assert Counter(map(type, await answers)) == {int: 20, TooMany: 10}
    assert {type(each) for each in await ask_all(node, "t", 10, timeout=0.05)} == {TimeoutError}
    await node.flush()
    await requests.get_many()
    asked = [asyncio.create_task(node.request("t", n, timeout=LONG)) for n in range(5)]
    await asyncio.sleep(0)
    asked.pop(2).cancel()
    await node.flush()
    await until(lambda: len(waiting) == 4)
    for request in await requests.get_many():
        await request.reply(request.payload)
    assert await asyncio.gather(*asked) == [0, 1, 3, 4]
    assert waiting == {}


async def test_what_an_inbox_cannot_keep_of_a_batch_is_declined(station, join):
    node = await join(station)
    requests = await node.subscribe("t", capacity=20)
    requests.inbox.capacity = 4  # The station believes in more room than there is.
    kept = [asyncio.create_task(node.request("t", timeout=LONG)) for _ in range(5)]
    with pytest.raises(NoResponders):
        await kept.pop()
    await (await requests.get()).reply(None)
    late = [asyncio.create_task(node.request("t", timeout=LONG)) for _ in range(6)]
    errors = await asyncio.gather(*late[1:], return_exceptions=True)
    assert [each.details for each in errors] == [{"reason": "full"}] * 5
    for request in await requests.get_many():
        await request.reply(None)
    await asyncio.gather(*kept, late[0])


async def test_a_key_may_not_reply_in_a_batch_where_it_may_not_alone(station, join):
    asker, server = await join(station), await join(station)
    spy = await join(await station.create_key("spy", subscribe=["t"]))
    seen, requests = await spy.subscribe("t"), await server.subscribe("t")
    answers = ask_all(asker, "t", 2)
    addresses = [(await seen.get(LONG)).asker.address for _ in range(2)]
    spy._connection.session.write(frames.Replies(addresses, b"\x92\xc2\xc2"))
    await until(lambda: spy.unconfirmed == 2)
    for _ in range(2):
        await (await requests.get(LONG)).reply(True)
    assert await answers == [True, True]
