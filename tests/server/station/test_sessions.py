"""What a station does with clients that do not keep to the protocol, or to their key."""

import asyncio

import msgpack
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from broker import Forbidden, Limits, NoResponders, Station
from station_protocol import frames
from station_protocol.frames import CONTROL_STREAM, PUBLISH_STREAM
from station_protocol.framing import pack
from tests.raw import RawClient

ONE = msgpack.packb([1])


def framed(body):
    return len(body).to_bytes(4) + body


@pytest.fixture
async def raw(station, exits):
    return await exits.enter_async_context(RawClient(station.url))


@pytest.fixture
async def bystander(station, join):
    """Sees everything, and must be undisturbed at the end."""
    node = await join(station)
    subscription = await node.subscribe(">")
    yield subscription
    await node.publish("t", "fine")
    assert (await subscription.get(5)).payload == "fine"
    assert subscription.interruptions == 0


@pytest.mark.parametrize(
    ("frame", "stream"),
    [
        (frames.Publish("t", ONE), PUBLISH_STREAM),
        (frames.Publish("t", ONE), CONTROL_STREAM),
        (frames.Subscribe(1, 1, ">"), CONTROL_STREAM),
        (frames.Login("key"), CONTROL_STREAM),
        (frames.Hello([99]), CONTROL_STREAM),
        ((5000).to_bytes(4), CONTROL_STREAM),
    ],
)
async def test_nothing_is_routed_before_the_login(raw, bystander, frame, stream):
    raw.send(frame, stream)
    if stream == CONTROL_STREAM:
        assert (await raw.next(frames.Frame)).code == "protocol_error"
    else:
        await asyncio.wait_for(raw.lost.wait(), 10)
    assert bystander.pending == 0


@pytest.mark.parametrize(("version", "older"), [(1, "client"), (3, "station")])
async def test_another_version_of_the_wire_is_told_what_to_upgrade(raw, version, older):
    raw.send(frames.Hello([version]))
    assert (await raw.next(frames.Goodbye)).message.endswith(f"upgrade the {older}")


async def test_a_client_that_never_logs_in_is_cut_off(tmp_path):
    async with (
        Station(tmp_path / "data", port=0, limits=Limits(auth_seconds=0.1)) as station,
        RawClient(station.url) as raw,
    ):
        assert await asyncio.wait_for(raw.lost.wait(), 4)


async def test_a_signature_made_for_another_station_proves_nothing(raw):
    raw.send(frames.Hello([frames.VERSION]))
    nonce, key = (await raw.next(frames.Challenge)).nonce, Ed25519PrivateKey.generate()
    signature = key.sign(frames.login_proof(nonce, "00" * 32))
    raw.send(frames.Login(raw.url.key, "ada", key.public_key().public_bytes_raw(), signature))
    assert (await raw.next(frames.Frame)).code == "unauthorized"


@pytest.mark.parametrize(
    ("frame", "stream"),
    [
        (b"\xff\xff\xff\xff", PUBLISH_STREAM),
        (framed(b"\xc1"), CONTROL_STREAM),
        (framed(msgpack.packb([99])), CONTROL_STREAM),
        (framed(msgpack.packb([22, 5, ONE])), PUBLISH_STREAM),
        (framed(b"\x94\x0a\x01\xa1x" + b"\x91" * 100_000), CONTROL_STREAM),
        (frames.Publish("t", b"\x92\x01"), PUBLISH_STREAM),
        (frames.Publish("t", b"\x91\x01\x02"), PUBLISH_STREAM),
        (frames.Publish("t", b"\x91\xdd\xff\xff\xff\xff"), PUBLISH_STREAM),
        (frames.Publish("t", b"\x91" * 5000 + b"\x01"), PUBLISH_STREAM),
        (frames.Publish(["t", "u"], ONE), PUBLISH_STREAM),
        (frames.Hello([frames.VERSION]), CONTROL_STREAM),
        (frames.Credit(10**9), CONTROL_STREAM),
        (frames.Chunk(b""), 6),
    ],
    ids=lambda value: ascii(value)[:24],
)
async def test_a_malformed_frame_ends_that_connection_alone(raw, bystander, frame, stream):
    await raw.log_in()
    raw.send(frame, stream)
    assert (await raw.next(frames.Goodbye)).code == "protocol_error"


@pytest.mark.parametrize(
    ("frame", "stream", "code"),
    [
        (frames.Publish("agents.lobby", ONE), PUBLISH_STREAM, "forbidden"),
        (frames.Request(1, "agents.room.x", ONE), PUBLISH_STREAM, "forbidden"),
        (frames.Publish("a.*", ONE), PUBLISH_STREAM, "invalid_request"),
        (frames.Publish("t", msgpack.packb([bytes(1_100_000)])), PUBLISH_STREAM, "too_large"),
        (frames.Subscribe(1, 1, ">.a"), CONTROL_STREAM, "invalid_request"),
        (frames.Subscribe(1, 1, "a", None, -1), CONTROL_STREAM, "invalid_request"),
        (frames.Call(1, "no.such", pack({})), CONTROL_STREAM, "invalid_request"),
        (frames.Call(1, "room.say", pack({"room": 5})), CONTROL_STREAM, "invalid_request"),
        (frames.Call(1, "station.stats", pack({})), CONTROL_STREAM, "forbidden"),
        (frames.Call(1, "keys.list", pack({})), CONTROL_STREAM, "forbidden"),
    ],
    ids=lambda value: ascii(value)[:24],
)
async def test_a_refusal_leaves_the_connection_alive(raw, bystander, frame, stream, code):
    await raw.log_in()
    raw.send(frame, stream)
    assert (await raw.next(frames.Failure)).code == code
    raw.send(frames.Flush(2), PUBLISH_STREAM)
    assert (await raw.next(frames.Result)).id == 2


@pytest.mark.parametrize("odd", [b"\xa1\xff", b"\x81\x80\x01", b"\xd4\xff\x00"])
async def test_a_payload_that_python_cannot_hold_arrives_as_its_bytes(raw, bystander, odd):
    await raw.log_in()
    raw.send(frames.Publish("t", b"\x93\x01" + odd + b"\x02"), PUBLISH_STREAM)
    assert [(await bystander.get(5)).payload for _ in range(3)] == [1, odd, 2]


async def test_a_limited_key_gets_only_what_is_listed(station, join, exits):
    url = await station.create_key("sensor", publish=["sensors.>"], subscribe=["config.*"])
    node = await join(url)
    config = await node.subscribe("config.a")
    await node.publish("sensors.a", 1)
    for work in (
        node.publish("config.a", 1),
        node.request("svc"),
        node.subscribe("config.>"),
        node.subscribe("config.a", group="g"),
        node.subscribe("agents.lobby"),
        node.rooms(),
        node.put(b"x"),
    ):
        with pytest.raises(Forbidden, match="this key may not"):
            await work
    with pytest.raises(NoResponders):
        await (await join(station)).request("config.a")

    raw = await exits.enter_async_context(RawClient(url))
    await raw.log_in()
    for frame, stream in [
        (frames.Publish(["sensors.a", "config.a"], msgpack.packb([1, 2])), PUBLISH_STREAM),
        (frames.Subscribe(1, 1, ">"), CONTROL_STREAM),
        (frames.Download("0" * 64), 4),
    ]:
        raw.send(frame, stream)
        assert (await raw.next(frames.Failure)).code == "forbidden"
    await node.flush()
    assert config.pending == 0


async def test_a_key_that_may_only_read_a_request_cannot_answer_it(station, join, exits):
    asker, responder = await join(station), await join(station)
    requests = await responder.subscribe("svc")
    url = await station.create_key("watcher", subscribe=["svc"])
    raw = await exits.enter_async_context(RawClient(url))
    await raw.log_in()
    raw.send(frames.Subscribe(1, 1, "svc"))
    await raw.next(frames.Result)
    asking = asyncio.create_task(asker.request("svc", timeout=20))
    raw.send(frames.Reply((await raw.next(frames.Events)).reply_to, msgpack.packb(["forged"])))
    assert (await raw.next(frames.Failure)).code == "forbidden"
    await (await requests.get(5)).reply("true")
    assert await asking == "true"
