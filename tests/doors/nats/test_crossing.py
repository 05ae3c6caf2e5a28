"""NATS clients beside the station's own."""

import asyncio
import json
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime

import nats
import numpy as np
import pytest

from broker import Conflict, InvalidRequest, Limits, NoResponders, RemoteError, Station
from broker.transport.certificates import make_certificate
from station_protocol.urls import format_address
from tests.doors.nats.clients import settle, take
from tests.processes import PATIENCE, until


@dataclass
class Reading:
    celsius: float
    at: datetime


async def test_bytes_and_text_cross_as_they_are_and_other_values_as_json(station, join, client):
    node, other = await join(station), await client(station.nats_url)
    theirs, ours = await other.subscribe("out"), await node.subscribe("in", type=Reading)
    await settle(other)
    reading = Reading(21.5, datetime(2026, 1, 2, tzinfo=UTC))
    crossings = [
        (b"\xff\x00", b"\xff\x00"),
        ("é", "é".encode()),
        (None, b"null"),
        ({1: [b"\x00", float("nan")], None: True}, b'{"1":["AA==",null],"null":true}'),
        (np.array([[1, 2]], "u1"), b'{"dtype":"|u1","shape":[1,2],"data":"AQI="}'),
        (reading, b'{"celsius":21.5,"at":"2026-01-02T00:00:00Z"}'),
    ]
    for value, _ in crossings:
        await node.publish("out", value, headers={"k": "v"})
    got = await take(theirs, len(crossings))
    assert [(m.data, m.headers) for m in got] == [(body, {"k": "v"}) for _, body in crossings]
    await other.publish("in", got[-1].data, headers={"traceparent": "00-1"})
    event = await ours.get()
    assert (event.payload, event.headers) == (reading, {"traceparent": "00-1"})


async def test_a_nats_client_asks_one_member_of_a_service(station, join, client):
    asked = []

    async def add(event):
        asked.append(event.payload)
        return {"sum": sum(event.payload)}

    for _ in range(2):
        await (await join(station)).serve("add", add, type=list)
    asker = await client(station.nats_url)
    assert json.loads((await asker.request("add", b"[1, 2]", PATIENCE)).data) == {"sum": 3}
    failed = await asker.request("add", b'["x"]', PATIENCE)
    assert failed.data == b"" and failed.headers["Nats-Service-Error-Code"] == "500"
    assert failed.headers["Nats-Service-Error"].startswith("TypeError: unsupported operand")
    assert asked == [[1, 2], ["x"]]


async def test_a_node_asks_a_nats_client(station, join, client):
    node, service, asker = await join(station), *[await client(station.nats_url) for _ in "ab"]
    refusal = {"Nats-Service-Error": "too cold", "Nats-Service-Error-Code": "400"}

    async def answer(request):
        headers = refusal if request.data == b"-1" else None
        await service.publish(request.reply, b"got " + request.data, headers=headers)

    await service.subscribe("heat", cb=answer)
    await settle(service)
    assert await node.request("heat", {"to": 20}, timeout=PATIENCE) == b'got {"to":20}'
    with pytest.raises(RemoteError, match="400: too cold"):
        await node.request("heat", -1, timeout=PATIENCE)
    reply = await asker.request("heat", b"-1", PATIENCE)
    assert (reply.data, reply.headers) == (b"got -1", refusal)


async def test_a_nodes_request_fails_at_once_when_its_responder_goes(station, join, client):
    node, service = await join(station), await client(station.nats_url)
    requests = await service.subscribe("slow")
    await settle(service)
    asked = asyncio.create_task(node.request("slow", 1, timeout=PATIENCE))
    await take(requests, 1)
    await service.close()
    with pytest.raises(NoResponders):
        await asked


async def test_a_request_that_a_node_declines_gets_a_503_with_the_reason(station, join, wire):
    await (await join(station)).subscribe("full", capacity=1)
    asker = await wire(station.nats_url)
    asker.writer.write(b"SUB _INBOX.* 1\r\n" + b"PUB full _INBOX.a 0\r\n\r\n" * 600)
    assert b"HMSG _INBOX.a 1" in await asker.until(b"503 the responder on 'full' has no room")


async def test_a_nodes_reply_to_an_ordinary_subject_is_an_event(station, join, wire):
    node, asker, collector = await join(station), *[await wire(station.nats_url) for _ in "ab"]
    await node.serve("shout", lambda event: asyncio.sleep(0, event.payload.upper()))
    await collector.say(b"SUB results 1\r\n")
    asker.writer.write(b"PUB shout results 2\r\nhi\r\n")
    await asker.hang_up()
    assert await collector.until(b"HI\r\n") == b"MSG results 1 2\r\n"


async def test_a_stopping_station_warns_and_takes_what_was_on_its_way(station, join, wire):
    await (await join(station)).open_stream("jobs", ["jobs"])
    client = await wire(station.nats_url, protocol=1)
    stopping = asyncio.create_task(station.close())
    notice = json.loads((await client.until(b"\r\nPING\r\n")).removeprefix(b"INFO "))
    assert notice["ldm"] and notice["server_id"] == client.info["server_id"]
    assert await client.say(b"PUB jobs 0\r\n\r\n") == b""
    assert await client.last_words(b"PONG\r\n") == b""
    client.close()
    await stopping


async def test_jetstream_fails_at_once_even_beside_a_subscriber_to_all(station, client):
    node = await client(station.nats_url)
    await node.subscribe(">")
    with pytest.raises(nats.js.errors.ServiceUnavailableError):
        await node.jetstream(timeout=PATIENCE).add_stream(name="jobs")


async def test_what_a_stream_captures_is_stored_before_the_pong(station, join, wire):
    stream = await (await join(station)).open_stream("jobs", ["jobs.>"])
    payload = bytes(1000)
    await (await wire(station.nats_url)).say(b"PUB jobs.a 1000\r\n%b\r\n" % payload * 5000)
    record = await stream.last("jobs.a")
    assert (record.seq, record.payload) == (5000, payload)


async def test_a_slow_reader_loses_a_counted_number_and_is_told(start, join, wire):
    station = await start(limits=Limits(inbox_bytes=2**20))
    node, reader = await join(station), await wire(station.nats_url)
    await reader.say(b"SUB a 1\r\n")
    reader.writer.transport.pause_reading()
    sent = 0
    while not station.stats().dropped:
        await node.publish_many("a", [bytes(30_000)] * 20)
        await node.flush()
        sent += 20
    dropped = station.stats().dropped
    reader.writer.transport.resume_reading()
    heard = await reader.say()
    assert heard.count(b"MSG a 1") == sent - dropped == station.stats().delivered
    assert heard.count(b"Station-Dropped: %d\r\n" % dropped) == 1
    assert station.stats().waiting_bytes < 30_000


async def test_a_run_with_large_headers_reaches_many_subscriptions_whole(station, join, wire):
    node, reader = await join(station), await wire(station.nats_url)
    await reader.say(b"SUB a 1\r\nSUB a 2\r\n")
    await node.publish_many("a", [b"x"] * 300, headers={"k": "v" * 8000})
    await node.flush()
    heard = await reader.say()
    assert heard.count(b"HMSG a 1") == heard.count(b"HMSG a 2") == 300


async def test_a_silent_client_is_pinged_and_then_given_up(start, wire):
    station = await start(limits=Limits(silence_seconds=0.4, resume_seconds=0))
    silent = await wire(station.nats_url, log_in=False)
    silent.writer.write(silent.connect())
    assert await silent.reader.read() == b"PING\r\n" * 4 + b"-ERR 'Stale Connection'\r\n"
    assert station.stats().connections == 0


async def test_a_user_and_password_give_a_name_that_presence_shows(station, join, client):
    changes = aiter((await join(station)).watch_presence())
    sensor = await client(station.nats_url.replace("//", "//attic:"))
    while (change := await anext(changes)).name != "attic":
        pass
    await sensor.close()
    assert (change.state, (await anext(changes)).state) == ("online", "offline")
    await until(lambda: station.stats().connections == 1)


async def test_tls_serves_the_stations_certificate(start, tmp_path, client, wire):
    certificate = make_certificate([])
    (tmp_path / "own.pem").write_bytes(certificate.key_pem + certificate.chain_pem)
    station = await start(nats_tls=True, cert=tmp_path / "own.pem")
    trust = ssl.create_default_context(cadata=certificate.chain_pem.decode())
    node = await client(station.nats_url, tls=trust)
    events = await node.subscribe("a")
    await node.publish("a", bytes(2**20))
    assert (await events.next_msg(PATIENCE)).data == bytes(2**20)
    plain = await wire(station.nats_url, log_in=False)
    assert plain.info["tls_required"]
    assert b"PONG" not in await plain.last_words(plain.connect() + b"PING\r\n")


async def test_the_port_is_off_by_default_and_needs_tls_off_loopback(station, tmp_path):
    async with Station(tmp_path / "plain", port=0) as plain:
        assert plain.nats_url is plain.nats_address is None
    with pytest.raises(InvalidRequest, match="in the clear; add --nats-tls"):
        await Station(tmp_path / "open", port=0, nats="0.0.0.0:0").start()
    with pytest.raises(Conflict, match="is in use"):
        await Station(tmp_path / "open", port=0, nats=format_address(station.nats_address)).start()
    for options in ({"nats": True}, {"nats_tls": True}):
        with pytest.raises(InvalidRequest, match="nats"):
            Station(tmp_path, **options)
