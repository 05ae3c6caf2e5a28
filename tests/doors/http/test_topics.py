import msgpack
import pytest

from broker import NoResponders
from station_protocol import frames
from tests.doors.http.clients import events, refusal
from tests.processes import until

JSON, OCTETS = "application/json", "application/octet-stream"


async def test_the_body_is_the_payload(station, script, join):
    http, node = await script("curl"), await join(station)
    subscription = await node.subscribe("t.*")
    stream = await node.open_stream("kept", ["t.kept"])
    for media_type, body, payload in [
        (JSON + "; charset=utf-8", b'\xef\xbb\xbf{"a": [1.5]}', {"a": [1.5]}),
        ("application/x-www-form-urlencoded", "é=1".encode(), "é=1"),
        ("text/plain", b"\xff", b"\xff"),
        (OCTETS, b"text", b"text"),
    ]:
        headers = {
            "content-type": media_type,
            "Station-Header-Unit": "°C".encode(),
            "traceparent": "0",
        }
        assert (await http.post("/topics/t.kept", content=body, headers=headers)).status_code == 204
        event = await subscription.get(30)
        assert (event.payload, event.headers) == (payload, {"unit": "°C", "traceparent": "0"})
        assert (await stream.last("t.kept")).payload == payload
    assert event.sender == (await http("GET", "/me"))["id"]


async def test_a_slash_or_a_percent_sign_is_part_of_the_topic(station, script, join):
    http, node = await script("curl"), await join(station)
    subscription = await node.subscribe("t.*")
    for written, topic in [("t.a%2Frequest", "t.a/request"), ("t.%252F%C3%A9", "t.%2Fé")]:
        assert (await http.post(f"/topics/{written}", content=b"1")).status_code == 204
        assert (await subscription.get(30)).topic == topic


async def test_refusals(station, script):
    http = await script(url=await station.create_key("sensor", publish=["a.>"]))
    for path, body, status in [
        ("b.c", b"1", 403),
        ("b.c/request", b"1", 403),
        ("agents.lobby", b"1", 403),
        ("a.*", b"1", 400),
        ("a.b", b"{", 400),
        ("a.b", b"[" * 300 + b"]" * 300, 413),
        ("a.b", b'"\\ud83d"', 400),
        ("a.b", b" " * (2**20 + 1), 413),
        ("a.b/request?timeout=nan", b"1", 400),
        ("a.b/request", b"1", 404),
    ]:
        answer = await http.post(f"/topics/{path}", content=body, headers={"content-type": JSON})
        assert answer.status_code == status, (path, answer.text)
    for path in ("/topics/a.b/events", "/presence/events"):
        assert refusal(await http.get(path))[:2] == (403, "forbidden")
    assert (station.stats().published, station.stats().connections) == (0, 0)


async def test_requests(station, script, join, caplog):
    caplog.set_level("CRITICAL", "broker.client")
    http, node = await script(), await join(station)
    await node.serve("add", lambda event: sum(event.payload))
    await node.subscribe("silent")
    reply = {"payload": 3, "encoding": "json", "sender": node.id, "headers": {}}
    assert (await http.post("/topics/add/request", json=[1, 2])).json() == reply
    failed = await http.post("/topics/add/request", json=7)
    assert (failed.status_code, failed.json()["error"]["type"]) == (502, "TypeError")
    assert refusal(await http.post("/topics/silent/request?timeout=0.01"))[:2] == (504, "timeout")
    await (await join(station)).serve("add", lambda _: 1 / 0)
    many = (await http.post("/topics/add/request-many?timeout=50", json=[1, 2])).json()
    assert reply in many
    assert [each["error"]["type"] for each in many if each != reply] == ["ZeroDivisionError"]
    assert station._backend.dispatcher.requests.open == {}


async def test_an_event_stream(station, script, join):
    node = await join(station)
    http = await script(url=await station.create_key("panel", subscribe=["t.>"], serve=["t.>"]))
    async with (
        node.watch_presence() as watch,
        http.stream("GET", "/topics/t.>/events", headers={"last-event-id": "live"}) as response,
    ):
        stream = events(response)
        assert (await anext(stream))["event"] == "interrupted"
        assert (await watch.get(30)).name == "panel"
        await node.publish("t.a", b"\xff", {"a": "b"})
        assert (await anext(stream))["data"] == {
            "topic": "t.a",
            "payload": "/w==",
            "encoding": "base64",
            "sender": node.id,
            "headers": {"a": "b"},
        }
        with pytest.raises(NoResponders):
            await node.request("t.b", "two\nlines")
        assert (await anext(stream))["data"]["payload"] == "two\nlines"
        # Deeper than our own client would send.
        deep = frames.Publish("t.c", b"\x91" * 700 + msgpack.packb(1))
        node._connection.session.write(deep)
        assert (await anext(stream))["data"]["encoding"] == "msgpack"
        await station.revoke_key("panel")
        assert (await anext(stream))["data"]["error"]["code"] == "unauthorized"
        assert (await watch.get(30)).state == "offline"
    assert station.stats().subscriptions == 0


@pytest.mark.parametrize("limits", [{"event_window": 65_536}])
@pytest.mark.parametrize("discard", ["newest", "oldest"])
async def test_a_slow_reader_is_told_of_each_drop(station, script, join, discard):
    http, node, count = await script(), await join(station), 300
    async with http.stream("GET", f"/topics/t/events?capacity=4&discard={discard}") as response:
        await node.publish_many("t", [f"{number:100000}" for number in range(count)])
        await node.flush()
        numbers, dropped, stream = [], 0, events(response)
        while len(numbers) + dropped < count:
            data = (await anext(stream))["data"]
            dropped = data.get("dropped", dropped)
            numbers += [int(data["payload"])] if "payload" in data else []
        assert numbers == sorted(set(numbers))
        assert discard == "newest" or numbers[-1] == count - 1
        assert 0 < dropped == station.stats().dropped == count - len(numbers)
    await until(lambda: station.stats().subscriptions == 0)
    await node.close()
    assert station.stats().waiting_bytes == 0


async def test_who_comes_and_goes(station, script, join):
    first = await join(station, "first")
    async with (await script()).stream("GET", "/presence/events") as response:
        stream = events(response)
        change = {"id": first.id, "name": "first", "kind": "agent"}
        assert (await anext(stream))["data"] == {**change, "state": "online", "initial": True}
        await first.close()
        assert (await anext(stream))["data"] == {**change, "state": "offline", "initial": False}
