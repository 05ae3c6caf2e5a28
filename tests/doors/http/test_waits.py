import asyncio
import json
import resource

import httpx
import pytest

from tests.doors.http.clients import API, MESSAGES, bearer, events, refusal, waits
from tests.processes import until

EVENTS = "/rooms/demo/events"
HOUR = {"after_seq": 2, "wait": 3600}


def start(awaitable):
    return asyncio.ensure_future(awaitable)


@pytest.fixture
def many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


async def states(client):
    return {agent["name"]: agent["state"] for agent in await client("GET", "/agents")}


async def test_a_long_poll_is_presence_and_moves_the_read_position(station, ada, bob):
    quiet = await bob("GET", MESSAGES, after_seq=2, wait=0.01)
    assert (quiet["timed_out"], quiet["next_after_seq"], quiet["read_seq"]) == (True, 2, 0)
    await bob("PUT", "/me/status", text="testing")
    await bob("PUT", "/me/contact-policy", policy="open")
    polling = start(bob("GET", MESSAGES, **HOUR))
    await until(lambda: waits(station) == 1)
    assert (await ada("POST", "/rings", who="bob", purpose="help"))["answer"] == "accepted"
    assert (await states(ada))["bob"] == "waiting"
    said = await ada.say("news")
    page = await polling
    assert (page["messages"], page["read_seq"], page["timed_out"]) == ([said], 3, False)
    assert (await states(ada))["bob"] == "gone"


async def test_waiting_for_a_reply_and_for_anything(station, ada, bob):
    asking = start(ada("POST", MESSAGES, body="Port?", wait_reply_seconds=3600))
    (unread,) = (await bob("POST", "/wait", cursors={"demo": 2}))["rooms"]
    assert (unread["room_topic"], unread["unread"]) == ("agents.room.demo", 1)
    reply = await bob.say("4433")
    assert (await asking)["reply"] == reply

    waiting = start(bob("POST", "/wait", cursors={"demo": 4}, timeout_seconds=3600))
    await until(lambda: waits(station) == 1)
    ring = await ada("POST", "/rings", who="bob", purpose="pair up")
    assert [each["id"] for each in (await waiting)["rings"]] == [ring["id"]]
    assert (await bob("POST", f"/rings/{ring['id']}/answer", accept=False))["answer"] == "declined"
    assert [each["answer"] for each in await ada("GET", "/rings")] == ["declined"]


async def test_abandoned_waits_are_freed_and_move_nothing(station, ada, script, dial):
    me = await script()
    await me("POST", "/rooms/demo/join")
    requests = [
        ("GET", MESSAGES + "?after_seq=2&wait=3600"),
        ("GET", EVENTS),
        ("POST", "/wait", b'{"cursors": {"demo": 2}, "timeout_seconds": 3600}'),
        ("POST", MESSAGES, b'{"body": "?", "idempotency_key": "k", "wait_reply_seconds": 3600}'),
    ]
    sockets = [await dial() for _ in range(200)]
    for number, socket in enumerate(sockets):
        socket.request(*requests[number % 4])
    await until(lambda: waits(station) == 200)
    for socket in sockets[:100]:
        socket.writer.close()
    for socket in sockets[100:]:
        socket.vanish()
    await until(lambda: waits(station) == 0)
    await ada.say("nobody is there")
    assert (await me("GET", "/rooms/demo"))["read_seq"] == 0
    assert (await states(ada))["local"] == "gone"
    assert not station._backend.registry._callers


@pytest.mark.parametrize("limits", [{"silence_seconds": 3600}])
@pytest.mark.long
async def test_a_thousand_idle_long_polls_do_no_work(
    many_files, station, ada, script, dial, monkeypatch
):
    await (await script())("POST", "/rooms/demo/join")
    sockets = [await dial() for _ in range(1000)]
    for socket in sockets:
        socket.request("GET", MESSAGES + "?after_seq=2&wait=3600&mark=false")
    await until(lambda: len(station._backend.rooms._watches.shown()) == 1000, timeout=90)

    callbacks, run = [], asyncio.Handle._run
    monkeypatch.setattr(asyncio.Handle, "_run", lambda self: callbacks.append(1) or run(self))
    await asyncio.sleep(0.6)
    # Our own sleep takes two, and a sweep of the store a few. A turn for each poll would be 1,000.
    assert 2 <= len(callbacks) < 100
    await ada("POST", "/rooms/lobby/messages", body="elsewhere")
    assert len(callbacks) < 300
    monkeypatch.undo()

    await ada.say("wake up")
    pages = [(await socket.answer())[1] for socket in sockets]
    assert {page["messages"][0]["text"] for page in pages} == {"wake up"}


@pytest.mark.parametrize("limits", [{"silence_seconds": 0.4}])
async def test_a_wait_outlasts_the_clients_timeout(script):
    fresh = {"limits": httpx.Limits(max_keepalive_connections=0)}
    hasty, other = await script("hasty", **fresh), await script("other", **fresh)
    await hasty("POST", "/rooms", name="demo")
    hasty.timeout = httpx.Timeout(60, read=2)
    async with hasty.stream("GET", EVENTS + "?after_seq=1") as stream:
        polling = start(hasty("GET", MESSAGES, wait=3600))
        sent = await hasty("POST", MESSAGES, body="Anyone?", wait_reply_seconds=2.2)
        assert sent["timed_out"]
        await other("POST", "/rooms/demo/join")
        assert [entry["seq"] for entry in (await polling)["messages"]] == [1, 2, 3]
        await hasty("POST", "/rooms/demo/close")
        assert (await stream.aread()).count(b"\n:\n") >= 1


@pytest.mark.parametrize("limits", [{"silence_seconds": 0.4}])
async def test_a_refusal_after_the_status_has_gone_breaks_the_answer(station, script):
    guest = await script(url=await station.create_key("guest"))
    async with guest.stream("GET", "/rooms/lobby/messages?wait=3600") as answer:
        await station.revoke_key("guest")
        body = b""
        with pytest.raises(httpx.RemoteProtocolError):
            async for chunk in answer.aiter_bytes():
                body += chunk
    assert b'"code":"unauthorized"' in body


@pytest.mark.parametrize("limits", [{"silence_seconds": 0.4}])
async def test_blanks_suit_a_proxy_that_speaks_http_1_0(station, dial):
    proxy, (key,) = await dial(), bearer(station.url).values()
    request = f"GET {API}/rooms/lobby/messages?wait=1 HTTP/1.0\r\nAuthorization: {key}\r\n\r\n"
    proxy.writer.write(request.encode())
    body = (await proxy.reader.read()).partition(b"\r\n\r\n")[2]
    assert json.loads(body)["timed_out"]


async def test_revoking_a_key_ends_all_that_it_holds_open(station, ada, script, dial):
    url = await station.create_key("guest")
    guest = await script("named", url)
    await guest("POST", "/rooms/demo/join")
    large = (await ada.post("/artifacts", content=bytes(24_000_000))).json()["id"]
    upload, download = await dial(), await dial()
    upload.request("POST", "/artifacts", b"half", url, Content_Length=900)
    download.request("GET", f"/artifacts/{large}", url=url)
    held = [
        start(guest.get(MESSAGES, params=HOUR)),
        start(guest.post(MESSAGES, json={"body": "?", "wait_reply_seconds": 3600})),
    ]
    async with guest.stream("GET", EVENTS + "?after_seq=2") as stream:
        await until(lambda: waits(station) == 3 and len(station._backend.registry._callers) == 5)
        await station.revoke_key("guest")
        last = [event async for event in events(stream)][-1]
    assert (last["event"], last["data"]["error"]["code"]) == ("error", "unauthorized")
    assert [refusal(await each)[0] for each in held] == [401, 401]
    assert (await upload.answer())[0] == 401
    assert len(await download.reader.read()) < 24_000_000
    assert (waits(station), station._backend.registry._callers) == (0, {})


async def test_events_resume_where_they_stopped(ada, bob):
    async with bob.stream("GET", EVENTS) as stream:
        assert stream.headers["content-type"] == "text/event-stream"
        live = events(stream)
        seen = [await anext(live), await anext(live)]
        said = await ada.say("line\n\nid: 99\ndata: forged")
        seen.append(await anext(live))
        await live.aclose()
    assert ([event["data"]["seq"] for event in seen], seen[2]["data"]) == ([1, 2, 3], said)

    await ada.say("while it was away")
    resume = {"Last-Event-ID": seen[2]["id"]}
    async with bob.stream("GET", EVENTS + "?after_seq=0", headers=resume) as stream:
        await ada("POST", "/rooms/demo/close")
        *rest, end = [event async for event in events(stream)]
    assert ([event["data"]["seq"] for event in rest], end["event"]) == ([4, 5], "end")
    assert (await bob("GET", "/rooms/demo"))["read_seq"] == 0

    statuses = {"5": 204, "6": 400, "soon": 400, "3:another-history": 409}
    for last, status in statuses.items():
        assert (await bob.get(EVENTS, headers={"Last-Event-ID": last})).status_code == status, last
