"""Stock clients, unmodified. Each case runs against a station and against nats-server."""

import asyncio
from pathlib import Path

import nats
import pytest
from faststream.nats import NatsBroker
from pydantic import BaseModel

from tests.doors.nats.clients import NodeChild, settle, take
from tests.processes import PATIENCE, until

RECONNECT = {"allow_reconnect": True, "reconnect_time_wait": 0.05, "max_reconnect_attempts": -1}


async def shout(request):
    await request.respond(request.data.upper())


async def test_nats_py_publishes_and_subscribes(server, client):
    reader, writer = await client(server.url), await client(server.url)
    one, rest = await reader.subscribe("a.*"), await reader.subscribe("a.>")
    await settle(reader)
    sent = [("a.b", b""), ("a.b.c", bytes(range(256))), ("a.é", b"\r\n" * 2**19), ("b", b"x")]
    for subject, payload in sent:
        await writer.publish(subject, payload)
    await writer.publish("a.h", b"%s", headers={"Trace-Id": "1 % 2", "empty": ""})
    assert [(m.subject, m.data) for m in await take(rest, 3)] == sent[:3]
    assert [(m.subject, m.data, m.headers) for m in await take(one, 3)] == [
        (*sent[0], None),
        (*sent[2], None),
        ("a.h", b"%s", {"Trace-Id": "1 % 2", "empty": ""}),
    ]


async def test_nats_py_gets_a_burst_whole_and_in_order(server, client):
    reader, writer = await client(server.url), await client(server.url)
    events = await reader.subscribe("n.*")
    await settle(reader)
    sent = [(f"n.{number // 100 % 3}", b"%200d" % number) for number in range(6000)]
    for subject, payload in sent:
        await writer.publish(subject, payload)
    await writer.close()
    assert [(m.subject, m.data) for m in await take(events, len(sent))] == sent


async def test_nats_py_shares_a_queue_group(server, client):
    *workers, writer = [await client(server.url) for _ in range(3)]
    queues = [await worker.subscribe("jobs", "workers") for worker in workers]
    await settle(*workers)
    for number in range(200):
        await writer.publish("jobs", b"%d" % number)
    await settle(writer, *workers)
    shares = [[int(m.data) for m in await take(each, each.pending_msgs)] for each in queues]
    assert all(shares) and sorted(shares[0] + shares[1]) == list(range(200))


@pytest.mark.parametrize("options", [{}, {"inbox_prefix": "mine"}])
async def test_nats_py_makes_and_serves_requests(server, client, options):
    service, asker = await client(server.url), await client(server.url, **options)
    await service.subscribe("shout", "q", cb=shout)
    await settle(service)
    assert (await asker.request("shout", b"a", PATIENCE, old_style=True)).data == b"A"
    reply = await asker.request("shout", b"b", PATIENCE, headers={"k": "v"})
    assert (reply.data, reply.headers) == (b"B", {"k": "v"})
    with pytest.raises(nats.errors.NoRespondersError):
        await asker.request("nobody", b"", PATIENCE)


async def test_nats_py_has_thousands_of_requests_in_flight_beside_a_watcher(server, client):
    node = await client(server.url)
    await node.subscribe("shout", cb=shout)
    await node.subscribe("*")
    asked = [node.request("shout", b"n%d" % number, PATIENCE) for number in range(2500)]
    assert [m.data for m in await asyncio.gather(*asked)] == [b"N%d" % n for n in range(2500)]


async def test_nats_py_gathers_a_reply_from_each_responder(server, client):
    asker, *services = [await client(server.url) for _ in range(4)]
    for service in services:
        await service.subscribe("all", cb=shout)
    await settle(*services)
    replies = await asker.subscribe(inbox := asker.new_inbox())
    await asker.publish("all", b"x", reply=inbox)
    assert [(m.subject, m.data) for m in await take(replies, 3)] == [(inbox, b"X")] * 3


async def test_nats_py_without_echo_leaves_its_own_events_to_others(server, client):
    quiet, other = await client(server.url, no_echo=True), await client(server.url)
    own = [await quiet.subscribe("a.*"), await quiet.subscribe("a.*", "q")]
    theirs = await other.subscribe("a.b", "q")
    await settle(other)
    for number in range(20):
        await quiet.publish("a.c" if number % 2 and number < 10 else "a.b")
    with pytest.raises(nats.errors.NoRespondersError):
        await quiet.request("a.c", b"", PATIENCE)
    await take(theirs, 15)
    await other.publish("a.c", b"theirs")
    assert [(await each.next_msg(PATIENCE)).data for each in own] == [b"theirs"] * 2


async def test_nats_py_publishes_thousands_with_a_reply_that_never_comes(server, client):
    reader, writer = await client(server.url), await client(server.url)
    events = await reader.subscribe("a")
    await writer.subscribe("_INBOX.>")
    await settle(reader)
    for number in range(3001):
        await writer.publish("a", b"%d" % number, reply="_INBOX.r" * (number < 3000))
    await writer.drain()
    assert [int(m.data) for m in await take(events, 3001)] == list(range(3001))


@pytest.mark.parametrize("inbox", ["_INBOX.late", "late"])
async def test_nats_py_subscribes_to_replies_after_it_has_asked(server, client, inbox):
    service, helper, asker = [await client(server.url) for _ in range(3)]
    requests = await service.subscribe("a")
    await settle(service)
    await asker.publish("a", reply=inbox)
    (request,) = await take(requests, 1)
    replies = await asker.subscribe(inbox)
    await settle(asker)
    for sender, part in [(service, b"1"), (service, b"2"), (helper, b"3")]:
        await sender.publish(request.reply, part)
        await settle(sender)
    assert [m.data for m in await take(replies, 3)] == [b"1", b"2", b"3"]


async def test_nats_py_stays_connected_after_odd_names_and_has_an_id(server, client):
    node, other = [await client(server.url, skip_subject_validation=True) for _ in "ab"]
    await node.subscribe("x" * 300)
    await node.subscribe("x." * 20 + "x")
    files = await node.subscribe("files.report*", "billing.")
    await node.publish("files.report1")
    await node.publish("files.report*")
    assert (await files.next_msg(PATIENCE)).subject == "files.report*"
    assert None is not node.client_id != other.client_id


async def test_nats_py_drains(server, client):
    reader, seen = await client(server.url), []

    async def note(message):
        seen.append(message.data)

    await reader.subscribe("a", cb=note)
    for _ in range(100):
        await reader.publish("a", b"x")
    await settle(reader)
    await reader.drain()
    assert len(seen) == 100 and reader.is_closed


async def test_nats_py_is_refused_without_the_token(server, client):
    with pytest.raises(nats.errors.Error, match="Authorization Violation"):
        await client("nats://wrong@" + server.url.partition("@")[2])


async def test_nats_py_reconnects(server, client):
    node = await client(server.url, **RECONNECT)
    await node.subscribe("shout", cb=shout)
    assert (await node.request("shout", b"a", PATIENCE)).data == b"A"
    await server.stop()
    await until(lambda: node.is_reconnecting)
    await server.start()
    await until(lambda: node.is_connected)
    assert (await node.request("shout", b"b", PATIENCE)).data == b"B"


class Order(BaseModel):
    item: str
    count: int


async def test_faststream_publishes_shares_a_group_serves_and_reconnects(server, exits):
    broker = NatsBroker(server.url, logger=None, connect_timeout=PATIENCE, **RECONNECT)
    orders, jobs = asyncio.Queue(), asyncio.Queue()

    @broker.subscriber("orders.*")
    async def on_order(order: Order):
        orders.put_nowait(order)

    def worker(name):
        @broker.subscriber("jobs", queue="workers")
        async def on_job(number: int):
            jobs.put_nowait((name, number))

    @broker.subscriber("total")
    async def total(order: Order):
        return {"total": 3 * order.count}

    async def works():
        await broker.publish(Order(item="tea", count=2), "orders.new")
        assert await orders.get() == Order(item="tea", count=2)
        for number in range(40):
            await broker.publish(number, "jobs")
        names, numbers = zip(*[await jobs.get() for _ in range(40)], strict=True)
        assert set(names) == {"a", "b"} and sorted(numbers) == list(range(40))
        reply = await broker.request(Order(item="tea", count=2), "total", timeout=PATIENCE)
        assert await reply.decode() == {"total": 6}

    worker("a")
    worker("b")
    connection = await broker.connect()
    exits.push_async_callback(broker.stop)
    await broker.start()
    await works()
    await server.stop()
    await until(lambda: connection.is_reconnecting)
    await server.start()
    await until(lambda: connection.is_connected)
    await works()


async def test_javascript_publishes_shares_a_group_serves_and_reconnects(server):
    passed = ["publishes", "group", "requests", "noResponders", "count", "noEcho"]
    async with NodeChild(Path(__file__).with_name("cases.mjs"), server.url) as node:
        assert await node.json() == passed
        await server.stop()
        await server.start()
        assert await node.json() == passed
        assert await node.process.wait() == 0
