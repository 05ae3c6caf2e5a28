"""Requests end to end: at one station, and from one station of a mesh to another."""

import asyncio

import pytest

from broker import InvalidPayload, NoResponders, RemoteError

LONG = 60
"""A time-out that no test here may reach."""


def fail(event):
    raise KeyError(event.payload)


async def test_headers_errors_and_types(stations, join):
    asker, server = await join(stations[0]), await join(stations[1], "server")

    async def shout(event):
        await event.reply(event.payload.upper(), {"seen": event.headers["trace"]})

    await server.serve("shout", shout, type=str)
    await server.serve("fail", fail)
    reply = await asker.request_event("shout", "é", timeout=LONG, headers={"trace": "1"}, type=str)
    assert (reply.payload, reply.headers, reply.sender) == ("É", {"seen": "1"}, server.id)
    with pytest.raises(InvalidPayload, match="does not fit int"):
        await asker.request("shout", "a", timeout=LONG, headers={"trace": "1"}, type=int)
    for topic, kind, words in [("fail", "KeyError", "7"), ("shout", "InvalidPayload", "fit str")]:
        with pytest.raises(RemoteError) as raised:
            await asker.request(topic, 7, timeout=LONG)
        assert (raised.value.type, words in raised.value.message) == (kind, True)
        assert "Traceback" not in str(raised.value) and raised.value.details == {"type": kind}


async def test_a_request_to_many_ends_when_each_has_answered(stations, join):
    asker, *servers = [await join(stations[n % 2]) for n in range(4)]
    await asker.subscribe(">", answers=False)
    for number, server in enumerate(servers):
        await server.serve("who", lambda _, number=number: number)
        await server.serve("who", lambda _: "group", group="named")
    async with asyncio.timeout(LONG / 2):
        replies = await asker.request_many("who", timeout=LONG)
        assert sorted(map(str, replies)) == ["0", "1", "2", "group"]
        assert sorted(await asker.request_many("who", timeout=LONG, type=int)) == [0, 1, 2]
        await servers[0].serve("who", fail)
        mixed = await asker.request_many("who", timeout=LONG, return_exceptions=True)
        assert sorted(type(each).__name__ for each in mixed) == ["RemoteError", *["int"] * 3, "str"]
        await servers[0].subscribe("who")  # It never answers.
        assert len(await asker.request_many("who", timeout=LONG, count=2)) == 2
    with pytest.raises(NoResponders):
        await asker.request_many("nobody", timeout=LONG)


async def test_a_request_fails_at_once_when_nobody_will_answer(stations, join):
    asker, server = await join(stations[0]), await join(stations[1])
    watcher = await server.subscribe(">", answers=False, capacity=1)
    with pytest.raises(NoResponders, match="nobody answers"):
        await asker.request("job", "unheard", timeout=LONG)
    seen = await watcher.get(LONG)
    assert (seen.payload, seen.is_request) == ("unheard", False)

    requests = await server.subscribe("job", capacity=2)
    asked = [asyncio.create_task(asker.request("job", n, timeout=LONG)) for n in range(3)]
    with pytest.raises(NoResponders, match="no room") as full:
        await asked[2]
    await (await requests.get(LONG)).reply("done")
    assert await asked[0] == "done", "the watcher's full inbox is nothing to the asker"
    await (await join(stations[0])).subscribe("job", answers=False)
    await server.close()
    with pytest.raises(NoResponders, match="went away") as gone:
        await asked[1]
    assert (full.value.details, gone.value.details) == ({"reason": "full"}, {"reason": "gone"})


async def test_a_request_fails_when_its_responder_is_killed(stations, join, child):
    source = """
import os, sys
from broker import sync
service = sync.connect(sys.argv[1], transport="quic").serve("job", lambda _: os._exit(1))
print("ready", flush=True)
service.wait()
"""
    await (await child(source, stations[1].url)).line()
    with pytest.raises(NoResponders, match="went away"):
        await (await join(stations[0])).request("job", timeout=LONG)


async def test_a_responder_that_is_only_busy_keeps_its_request(station, join, child):
    source = """
import asyncio, sys, time
from broker import connect
async def main():
    node = await connect(sys.argv[1], transport="quic")
    service = await node.serve("job", lambda _: time.sleep(0.8) or node.connected)
    print("ready", flush=True)
    await service.wait()
asyncio.run(main())
"""
    await (await child(source, station.url)).line()
    node = await join(station)
    async with node.watch_presence() as watch:
        assert await node.request("job", timeout=LONG) is True
        await join(station, "marker")
        assert [(await watch.get(LONG)).state for _ in range(2)] == ["online"] * 2


async def test_a_request_that_the_backplane_has_no_room_for(mesh, join, monkeypatch):
    asker, server = [await join(station) for station in await mesh.stations(2)]
    await server.serve("job", print)
    monkeypatch.setattr("broker.server.mesh.peer.Peer.full", True)
    with pytest.raises(NoResponders, match="no room"):
        await asker.request("job", timeout=LONG)
