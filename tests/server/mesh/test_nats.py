"""The ways to set NATS up: a password, TLS, and several servers."""

import asyncio
import gc
import sys

import pytest
import uvloop

from broker import InvalidRequest, Unauthorized, Unavailable
from broker.server.mesh.nats_client import NatsClient
from broker.transport.certificates import make_certificate
from tests.processes import until
from tests.server.mesh.reading import heals
from tests.servers import Nats, free_port


async def test_tls_checks_the_server(mesh, join, tmp_path, monkeypatch):
    certificate, pem = make_certificate(["127.0.0.1"]), tmp_path / "nats.pem"
    pem.write_bytes(certificate.chain_pem + certificate.key_pem)
    nats = mesh.own_nats(f'tls {{ cert_file: "{pem}", key_file: "{pem}" }}')
    nats.url = nats.url.replace("nats://", "tls://")
    stations = await mesh.stations(2)
    await mesh.until_health(stations, store=True, backplane=False)
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    await heals(await join(stations[0]), await (await join(stations[1])).subscribe("news"))


async def test_a_station_whose_nats_server_dies_moves_to_another(mesh, join):
    ports = free_port(), free_port()
    route = 'cluster {{ name: mesh, listen: "127.0.0.1:{}", routes: ["nats://127.0.0.1:{}"] }}'
    second, first = (mesh.own_nats(route.format(*pair)) for pair in (ports, ports[::-1]))
    second.stop()
    both = f"{first.url},{second.url}"
    first.url = both
    ada = await join(await mesh.station())
    second.start()
    mesh.nats = second
    subscription = await (await join(await mesh.station())).subscribe("news")
    await heals(ada, subscription)
    before = subscription.interruptions
    first.kill()
    await until(lambda: subscription.interruptions > before)
    await heals(ada, subscription)


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
@pytest.mark.parametrize("pings", [False, True])
def test_a_reset_amid_writes_is_an_outage_and_leaves_nothing(new_loop, pings, caplog):
    async def write_until_reset(nats, pause):
        async with NatsClient(nats.url, "prefix", "me").connected(errors.append) as connection:
            await connection.listen("me", print)
            nats.freeze()
            await connection.send("you", b"unread, so that the socket is reset")
            await asyncio.sleep(0.01)
            nats.kill()
            while True:
                await connection.send("you", b"late")
                for _ in range(pause):
                    await asyncio.sleep(0)
                await (connection.round_trip(0.2) if pings else asyncio.sleep(0))

    async def main(nats):
        for pause in range(3):
            nats.start()
            with pytest.raises(Unavailable):
                await write_until_reset(nats, pause)
            await until(lambda: len(asyncio.all_tasks()) == 1, 5)

    errors = []
    with Nats() as nats, asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(main(nats))
    gc.collect()
    assert (errors, caplog.text) == ([], "")


async def test_a_password_is_used_and_never_shown(mesh, join, caplog):
    nats = mesh.own_nats('authorization { user: station, password: "s3cr@t/word" }')
    address = nats.url.removeprefix("nats://")
    nats.url = f"nats://station:wr0ng@{address}"
    with pytest.raises(Unauthorized, match="user and password") as refusal:
        await mesh.station()
    nats.url = f"nats://station:s3cr%40t%2Fword@127.0.0.1:{free_port()},{address}"
    stations = await mesh.stations(2)
    await heals(await join(stations[0]), await (await join(stations[1])).subscribe("news"))
    nats.stop()
    await until(lambda: "no connection to NATS" in caplog.text)
    assert not any(word in f"{caplog.text}{refusal.value}" for word in ("wr0ng", "s3cr"))


@pytest.mark.parametrize(
    "url",
    ["", "127.0.0.1", "http://u:s3cr@127.0.0.1", "nats://u:s3cr@t@127.0.0.1", "nats://u:s3cr"],
)
def test_a_malformed_url_is_refused_without_being_quoted(url):
    with pytest.raises(InvalidRequest, match="nats://USER") as refusal:
        NatsClient(url, "prefix", "station")
    assert "s3cr" not in str(refusal.value)


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "nats.aio.client", None)
    with pytest.raises(InvalidRequest, match=r"quic-station\[cluster\]"):
        NatsClient("nats://127.0.0.1", "prefix", "station")


async def test_a_tls_url_sends_nothing_to_a_server_without_tls():
    heard = asyncio.Queue()

    async def greet(reader, writer):
        writer.write(b'INFO {"server_id": "plain", "auth_required": true, "max_payload": 1024}\r\n')
        heard.put_nowait(await reader.read(4096))
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        url = f"tls://station:s3cret@127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(Unavailable, match="secure connection"):
            async with NatsClient(url, "prefix", "station").connected(print):
                pass
        assert await heard.get() == b""


def test_a_nats_py_that_would_send_the_password_in_clear_is_refused(monkeypatch):
    monkeypatch.setattr("nats.aio.client.__version__", "2.16.1")
    with pytest.raises(InvalidRequest, match=r"nats-py 2\.17"):
        NatsClient("tls://127.0.0.1", "prefix", "station")


async def test_an_event_crosses_an_account_whose_limit_is_below_the_servers(mesh, join):
    account = "users: [{user: a, password: b}], limits: {max_payload: 65536}"
    nats = mesh.own_nats(f"accounts {{ small {{ {account} }} }}")
    nats.url = nats.url.replace("//", "//a:b@")
    one, two = await mesh.stations(2)
    sub = await (await join(two)).subscribe("big")
    await (await join(one)).publish("big", b"x" * 200_000)
    assert (len((await sub.get(10)).payload), sub.interruptions) == (200_000, 0)
