import asyncio
import logging
import signal
import ssl
from urllib.parse import urlsplit

import pytest

from broker import Conflict, InvalidRequest, Station
from broker.doors.http import WebServer
from tests.doors.http.clients import Script, events, refusal, sign_in_token, waits
from tests.processes import until


async def test_a_port_in_use_is_a_conflict(station, tmp_path):
    taken = urlsplit(station.http_url).netloc
    with pytest.raises(Conflict, match=f"{taken} is in use"):
        await Station(tmp_path / "second", port=0, http=taken).start()
    async with Station(tmp_path / "second", port=0, http="127.0.0.1:0") as second:
        assert second.http_url != station.http_url


async def test_off_loopback_it_needs_tls_or_a_proxy(tmp_path):
    with pytest.raises(InvalidRequest, match="--behind-proxy"):
        await Station(tmp_path / "data", port=0, http="0.0.0.0:0").start()
    options = {"http": "127.0.0.1:0", "behind_proxy": True, "advertise": "station.example"}
    async with Station(tmp_path / "data", port=0, **options) as station:
        assert station.http_url == "https://station.example"


async def test_tls_serves_the_stations_certificate(tmp_path):
    async with Station(tmp_path / "data", port=0, http="127.0.0.1:0", http_tls=True) as station:
        trust = ssl.create_default_context(
            cadata=station._state().served.current.chain_pem.decode()
        )
        async with Script(station.http_url, verify=trust) as client:
            client.headers["Origin"] = station.http_url
            token = {"token": await sign_in_token(station)}
            answer = await client.post(station.http_url + "/ui/session", json=token)
            assert "Secure" in answer.headers["set-cookie"].split("; ")
            assert (await client("GET", "/station"))["http_url"].startswith("https://127.0.0.1:")


async def test_closing_ends_waits_and_leaves_nothing_behind(tmp_path):
    def shared_state():
        loggers = [logging.getLogger(name) for name in ("", "uvicorn.error", "uvicorn.access")]
        return (
            [(each.level, list(each.handlers), each.propagate) for each in loggers],
            [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
        )

    before, tasks = shared_state(), asyncio.all_tasks()
    async with (
        Station(tmp_path / "data", port=0, http="127.0.0.1:0") as station,
        Script(station.http_url, station.url) as client,
        client.stream("GET", "/rooms/lobby/events") as stream,
    ):
        assert shared_state() == before
        polling = asyncio.create_task(client.get("/rooms/lobby/messages?wait=3600"))
        await until(lambda: waits(station) == 2)
        await station.close()
        assert asyncio.all_tasks() - {polling} == tasks
        assert refusal(await polling)[:2] == (503, "unavailable")
        assert [event["event"] async for event in events(stream)] == ["error"]


async def test_closing_one_that_never_started_does_nothing(station, ada):
    options = {"certificate": None, "behind_proxy": False, "advertise": None}
    await WebServer(station._backend, ("127.0.0.1", 0), **options).close()
    assert station._backend.store.on_commit is not None


@pytest.mark.parametrize("limits", [{"silence_seconds": 0.25}])
async def test_silent_and_trickling_peers_are_let_go(dial):
    stalled = await dial()
    stalled.request("POST", "/rooms", b"{", Content_Length=50)
    silent, trickling = await dial(), await dial()
    trickling.writer.write(b"GET / HTTP/1.1\r\nX: ")
    hung_up = asyncio.gather(trickling.reader.read(), return_exceptions=True)
    while not hung_up.done():
        trickling.writer.write(b"x")
        await asyncio.wait([hung_up], timeout=0.05)
    assert await silent.reader.read() == b""
    status, answer = await stalled.answer()
    assert (status, answer["error"]["message"][:16]) == (400, "the body stalled")
    assert await stalled.reader.read() == b""


@pytest.mark.parametrize("limits", [{"connections": 2}])
async def test_one_connection_too_many_is_told_the_limit(station, dial):
    for _ in range(2):
        (held := await dial()).request("GET", "/rooms/lobby/messages?wait=3600")
    await until(lambda: waits(station) == 2)
    (surplus := await dial()).request("GET", "/me")
    status, answer = await surplus.answer()
    assert (status, answer["error"]["code"]) == (429, "too_many")
    assert "the limit is 2 HTTP connections" in answer["error"]["message"]
    held.vanish()
    await until(lambda: waits(station) == 1)
    (later := await dial()).request("GET", "/me")
    assert (await later.answer())[0] == 200
