import asyncio
from collections import Counter
from functools import partial

import msgpack
import pytest

from broker import (
    Closed,
    Forbidden,
    InvalidRequest,
    Limits,
    NoResponders,
    Station,
    TooLarge,
    TooMany,
)
from tests.processes import until

MIB = 1 << 20


async def drain(subscription):
    return [(await subscription.get()).payload for _ in range(subscription.pending)]


async def flush(*nodes):
    for node in nodes:
        await node.flush()


@pytest.fixture
async def ada(station, join):
    return await join(station, "ada")


@pytest.fixture
async def bob(station, join):
    return await join(station, "bob")


async def test_an_idle_reader_keeps_the_first_256_and_counts_the_rest(ada, bob):
    subscription = await bob.subscribe("t")
    for number in range(1000):
        await ada.publish("t", number)
    await flush(ada, bob)
    assert (subscription.pending, subscription.dropped) == (256, 744)
    assert await drain(subscription) == list(range(256))
    await ada.publish("t", "fresh")
    assert (await subscription.get(5)).payload == "fresh"
    assert subscription.dropped == 744


async def test_capacity_sizes_the_inbox(ada):
    small, large = await ada.subscribe("t", capacity=3), await ada.subscribe("t", capacity=900)
    for number in range(1000):
        await ada.publish("t", number)
    await ada.flush()
    assert (await drain(small), small.dropped) == ([0, 1, 2], 997)
    assert (large.pending, large.dropped) == (900, 100)


@pytest.mark.parametrize(("size", "count"), [(128, 10_000), (MIB, 90)])
async def test_a_stalled_subscription_costs_its_neighbour_nothing(ada, bob, size, count):
    stalled, prompt = await bob.subscribe("t"), await bob.subscribe("t")
    step = max(1, MIB // size)
    for start in range(0, count, step):
        batch = range(start, min(start + step, count))
        for number in batch:
            await ada.publish("t", number.to_bytes(size))
        assert [int.from_bytes((await prompt.get(20)).payload) for _ in batch] == list(batch)
    await bob.flush()
    assert prompt.dropped == 0
    assert stalled.pending + stalled.dropped == count
    assert stalled.pending * size <= bob.limits.inbox_bytes


async def test_under_overload_every_event_is_received_pending_or_dropped_in_order(station, join):
    reader = await join(station)
    writers = [await join(station, f"writer{number}") for number in range(3)]
    subscription, received = await reader.subscribe("load.*"), []

    async def read():
        async for event in subscription:
            received.append(event)
            await asyncio.sleep(0.001)

    async def write(node):
        for number in range(15_000):
            await node.publish(f"load.{number % 3}", [number, bytes(300)])
        await node.flush()

    reading = asyncio.create_task(read())
    await asyncio.gather(*map(write, writers))
    await reader.flush()
    assert subscription.dropped > 0
    assert len(received) + subscription.pending + subscription.dropped == 45_000
    await subscription.close()
    await reading
    for writer in writers:
        numbers = [event.payload[0] for event in received if event.sender == writer.id]
        assert numbers == sorted(set(numbers))


async def test_a_full_inbox_holds_up_neither_unsubscribing_nor_a_request(ada, bob):
    full = await bob.subscribe("t")
    requests = await ada.subscribe("svc")
    for _ in range(600):
        await ada.publish("t", bytes(20_000))
    asking = asyncio.create_task(bob.request("svc", "ping"))
    await (await requests.get(20)).reply("pong")
    assert await asking == "pong"
    await full.close()
    assert full.pending == 256


@pytest.mark.parametrize("way", ["get", "iterate"])
async def test_ten_times_the_byte_limits_pass_without_a_false_drop(tmp_path, join, way):
    limits = Limits(inbox_bytes=MIB, event_window=MIB, publish_window=MIB)
    async with Station(tmp_path / "small", port=0, limits=limits) as station:
        node = await join(station)
        subscription = await node.subscribe("t")
        for _ in range(110):
            await node.publish("t", bytes(100_000))
            await (subscription.get(10) if way == "get" else anext(subscription))
        await node.flush()
        assert (subscription.pending, subscription.dropped) == (0, 0)
        assert subscription.inbox.weigh() == 0
        assert not node._connection.outbox.in_doubt()


async def test_a_subscription_holds_as_soon_as_it_returns(ada, bob):
    for number in range(200):
        subscription = await ada.subscribe(f"t.{number}" if number % 2 else "t.*")
        await bob.publish(f"t.{number}", number)
        assert (await subscription.get(5)).payload == number
        await subscription.close()


@pytest.mark.parametrize("read", [lambda each: each.get(), lambda each: each.get(5), anext])
async def test_a_read_cancelled_in_the_turn_of_a_delivery_loses_nothing(ada, read, monkeypatch):
    subscription = await ada.subscribe("t")
    reading = asyncio.ensure_future(read(subscription))
    wake = subscription.inbox.wake
    monkeypatch.setattr(subscription.inbox, "wake", lambda: (wake(), reading.cancel()))
    await ada.publish("t", "kept")
    with pytest.raises(asyncio.CancelledError):
        await reading
    assert (await subscription.get(0)).payload == "kept"


async def test_reads_that_time_out_leave_nothing_behind(ada):
    subscription = await ada.subscribe("t")
    for _ in range(5):
        with pytest.raises(TimeoutError, match="no event on 't'"):
            await subscription.get(0.001)
    assert len(subscription.inbox._waiters) <= 2


async def test_the_late_reply_to_a_cancelled_request_is_ignored(station, ada, bob):
    requests = await bob.subscribe("svc")
    asking = asyncio.create_task(ada.request("svc", 1))
    first = await requests.get(5)
    asking.cancel()
    await until(lambda: not station._backend.dispatcher.requests.open)
    await first.reply("late")
    asking = asyncio.create_task(ada.request("svc", 2))
    await (await requests.get(5)).reply("prompt")
    assert await asking == "prompt"
    assert not ada._connection.session._answers


async def test_requests_fail_clearly(ada, bob):
    with pytest.raises(NoResponders, match="nobody answers requests on 'svc'"):
        await ada.request("svc", 1)
    subscription = await bob.subscribe("svc")
    with pytest.raises(TimeoutError, match="no reply on 'svc'"):
        await ada.request("svc", 1, timeout=0.05)
    await ada.publish("svc", "plain")
    request, plain = await subscription.get(5), await subscription.get(5)
    assert (request.is_request, plain.is_request) == (True, False)
    with pytest.raises(InvalidRequest, match="not a request"):
        await plain.reply(1)


async def test_only_the_asker_sees_a_reply_and_a_request_keeps_its_place(ada, bob):
    everything = await bob.subscribe(">")
    await ada.publish("svc", "before")
    asking = asyncio.create_task(ada.request("svc", "question"))
    assert (await everything.get(5)).payload == "before"
    await (await everything.get(5)).reply("secret")
    assert await asking == "secret"
    await bob.flush()
    assert everything.pending == 0


async def test_a_group_shares_the_events_and_others_get_them_all(station, join, ada):
    nodes = [await join(station) for _ in range(3)]
    members = [await node.subscribe("job.*", group="workers") for node in nodes]
    watcher = await ada.subscribe("job.>")
    for number in range(150):
        await ada.publish(f"job.{number % 3}", number)
        if number > 90:
            await ada.flush()
    await flush(ada, *nodes)
    shares = [await drain(member) for member in members]
    assert [len(share) for share in shares] == [50, 50, 50]
    assert all(share == sorted(share) for share in shares)
    assert Counter(number for share in shares for number in share) == Counter(range(150))
    assert await drain(watcher) == list(range(150))


@pytest.mark.parametrize(
    "payload",
    [
        b"",
        "",
        None,
        -1,
        2**64 - 1,
        1.5,
        {1: 2},
        {(1, 2): 3},
        {"a": [b"x"]},
        msgpack.ExtType(5, b""),
    ],
    ids=repr,
)
async def test_a_payload_arrives_as_it_was_published(ada, payload):
    subscription = await ada.subscribe("t")
    await ada.publish("t", payload)
    event = await subscription.get(5)
    assert (event.payload, type(event.payload)) == (payload, type(payload))


async def test_a_payload_is_frozen_when_published_and_not_shared_between_readers(ada):
    first, second = await ada.subscribe("t"), await ada.subscribe("t")
    value, buffer = [1], bytearray(b"a")
    await ada.publish("t", value)
    await ada.publish("t", buffer)
    value.append(2)
    buffer[0] = 0
    (await first.get(5)).payload.append(3)
    assert [(await second.get(5)).payload for _ in range(2)] == [[1], b"a"]


async def test_text_at_the_limit_arrives_and_one_byte_more_fails_at_the_sender(ada):
    subscription = await ada.subscribe("t")
    text = "é" * (MIB // 2)
    await ada.publish("t", text)
    assert (await subscription.get(20)).payload == text
    for too_much in (text + "a", bytes(MIB + 1), [text]):
        with pytest.raises(TooLarge, match=f"the limit is {MIB} bytes"):
            await ada.publish("t", too_much)
    await ada.flush()
    assert (subscription.pending, subscription.interruptions) == (0, 0)


@pytest.mark.parametrize(
    ("topic", "payload", "error", "words"),
    [
        ("a.*", 1, InvalidRequest, "wildcard"),
        ("a..b", 1, InvalidRequest, "empty token"),
        (["a"], 1, InvalidRequest, "must be a str"),
        ("é" * 128, 1, TooLarge, "255 bytes"),
        ("agents.lobby", 1, Forbidden, "belongs to rooms"),
        ("agents.room.x", 1, Forbidden, "belongs to rooms"),
        ("t", object(), InvalidRequest, "msgpack value"),
        ("t", 2**64, InvalidRequest, "msgpack value"),
        ("t", "\ud83d", InvalidRequest, "surrogate"),
    ],
    ids=lambda value: ascii(value)[:7],
)
async def test_a_bad_publish_is_refused_and_loses_nothing(ada, topic, payload, error, words):
    subscription = await ada.subscribe("t")
    await ada.publish("t", "before")
    with pytest.raises(error, match=words):
        await ada.publish(topic, payload)
    await ada.publish("t", "after")
    await ada.flush()
    assert await drain(subscription) == ["before", "after"]


async def test_past_a_limit_the_answer_is_quick_and_the_connection_lives(tmp_path, join):
    async with Station(
        tmp_path / "few", port=0, limits=Limits(subscriptions=1, calls=2)
    ) as station:
        node = await join(station)
        requests = await node.subscribe("svc")
        with pytest.raises(TooMany, match="1 subscriptions"):
            await node.subscribe("more")
        asking = [asyncio.create_task(node.request("svc", number)) for number in range(3)]
        with pytest.raises(TooMany, match="2 calls in flight"):
            await asking[2]
        for _ in range(2):
            await (await requests.get(5)).reply("yes")
        assert await asyncio.gather(*asking[:2]) == ["yes", "yes"]


async def test_a_cancelled_subscribe_leaves_nothing(station, ada):
    subscribing = asyncio.create_task(ada.subscribe("t"))
    await asyncio.sleep(0)
    subscribing.cancel()
    await asyncio.wait([subscribing])
    await ada.subscribe("other")
    assert [inbox.pattern for inbox in station.stats().inboxes] == ["other"]


async def test_closing_ends_readers_and_calls_but_keeps_what_is_pending(station, join):
    node = await join(station)
    idle, holding = await node.subscribe("idle"), await node.subscribe("t")
    await node.publish("t", 1)
    waiting = [asyncio.create_task(each) for each in (idle.get(), node.request("idle", timeout=60))]
    await node.flush()
    await waiting.pop(0)
    waiting.append(asyncio.create_task(idle.get()))
    await node.close()
    for work in (*waiting, node.publish("t", 2), node.flush(), node.subscribe("t"), node.rooms()):
        with pytest.raises(Closed):
            await work
    assert [event.payload async for event in holding] == [1]


async def test_the_owner_sees_a_slow_readers_own_inbox(station, ada, bob):
    await bob.subscribe("t")
    for number in range(1000):
        await ada.publish("t", number)
    await until(lambda: station.stats().dropped == 744)
    stats = station.stats()
    assert (stats.published, stats.routed, stats.delivered) == (1000, 1000, 256)
    (inbox,) = stats.inboxes
    assert (inbox.node, inbox.pattern, inbox.depth, inbox.dropped) == ("bob", "t", 256, 744)


async def test_a_subclass_of_str_or_float_is_taken_as_its_value(ada):
    class Text(str):
        pass

    class Seconds(float):
        pass

    subscription = await ada.subscribe("t")
    await ada.publish(Text("t"), 1)
    await ada.publish("t", 2)
    await ada.flush()
    assert await drain(subscription) == [1, 2]
    await ada.subscribe(Text("u"), group=Text("g"))
    room = await ada.open_room(Text("demo"))
    assert (await room.say(Text("hello"))).message.text == "hello"
    assert (await room.wait(Seconds(0))).timed_out


@pytest.mark.parametrize("timeout", [float("nan"), "1"])
async def test_a_time_out_that_is_no_number_is_refused(ada, timeout):
    subscription = await ada.subscribe("t")
    for call in (subscription.get, ada.flush, partial(ada.request, "t")):
        with pytest.raises(InvalidRequest, match="timeout"):
            await call(timeout=timeout)
    await ada.flush(float("inf"))
    assert subscription.pending == 0
