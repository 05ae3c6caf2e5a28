"""TLS on TCP and the local socket: when each is chosen, and whom it trusts."""

import asyncio
import socket
import stat
import subprocess
from contextlib import closing
from dataclasses import replace
from random import Random
from textwrap import dedent

import pytest

from broker import InvalidRequest, Station, Unauthorized, Unreachable, connect
from broker.transport import pending_logins
from broker.transport.local import SOCKET_NAME
from broker.transport.quic.engine import choose_engine, has_qh3
from chaos.relay import Relay, Weather
from station_protocol.urls import parse_url
from tests.processes import StationProcess, until
from tests.raw import RawClient
from tests.servers import free_port

MIB = 1 << 20


async def echo(node):
    async with await node.subscribe("echo") as events:
        await node.publish("echo", node.transport)
        return (await events.get(20)).payload


@pytest.fixture
def relay(station, exits):
    """A plain fixture has no running loop, so this gives the way to make one."""
    return lambda: exits.enter_context(closing(Relay(station.url, Random(1))))


async def test_quic_is_preferred_and_tcp_is_taken_where_udp_is_blocked(relay, join, monkeypatch):
    relay = relay()
    with monkeypatch.context() as patient:
        patient.setattr("broker.transport.dialer.HEAD_START_SECONDS", 5)
        node = await join(relay.url)
    events = await node.subscribe("t")
    assert await echo(node) == "quic"
    relay.weather = Weather(loss=1, tcp=False)
    await node.publish("t", "across")
    node._connection.session.link.close()
    assert (await events.get(20)).payload == "across"
    assert (node.transport, events.interruptions) == ("tcp", 0)
    assert await echo(await join(relay.url)) == "tcp"
    with pytest.raises(Unreachable, match="no answer"):
        await connect(relay.url, transport="quic", timeout=0.2)


async def test_no_greeting_is_missed_by_a_station_on_uvloop(process, monkeypatch):
    monkeypatch.setattr("broker.transport.dialer._AGAIN_SECONDS", 60)
    for _ in range(40):
        await (await connect(process.url, transport="tcp")).close()


async def test_tcp_works_on_a_python_that_lacks_a_socket_option(station, join, monkeypatch):
    monkeypatch.delattr(socket, "TCP_NOTSENT_LOWAT", raising=False)
    assert await echo(await join(station, transport="tcp")) == "tcp"


async def test_on_uvloop_a_broken_link_and_a_cancelled_dial_log_nothing(process, child):
    source = """
        import asyncio, os, sys, time, broker, uvloop

        async def main(url, station):
            logged = []
            asyncio.get_running_loop().set_exception_handler(lambda _, what: logged.append(what))
            for turns in range(12):
                dial = asyncio.ensure_future(broker.connect(url, transport="tcp"))
                for _ in range(turns):
                    time.sleep(0.01)
                    await asyncio.sleep(0)
                dial.cancel()
                await asyncio.wait([dial])
            node = await broker.connect(url, transport="tcp", timeout=0.1)
            os.kill(int(station), 9)
            for _ in range(5):
                time.sleep(0.02)
                node._connection.latest.link.write(0, b"lost")
                node._connection.latest.link.transmit()
            await node.close()
            print(logged)

        uvloop.run(main(*sys.argv[1:]))
        """
    assert await (await child(dedent(source), process.url, process.process.pid)).line() == "[]"


@pytest.mark.parametrize(("installed", "engine"), [("1.9.4", "aioquic"), ("2.2.0", "aioquic")])
def test_a_qh3_of_another_version_is_passed_over(monkeypatch, request, installed, engine):
    monkeypatch.setattr("importlib.metadata.version", lambda _: installed)
    has_qh3.cache_clear()
    request.addfinalizer(has_qh3.cache_clear)
    assert engine == choose_engine().NAME
    with pytest.raises(InvalidRequest, match="extra `fast`"):
        choose_engine("qh3")


async def test_both_ends_of_tcp_send_without_delay(station, join):
    node = await join(station, transport="tcp")
    for link in (node._connection.session.link, *station._running.server.sessions._links):
        options = link.socket.get_extra_info("socket")
        assert options.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


async def test_a_station_whose_tcp_port_is_taken_warns_and_serves_quic(tmp_path, join, caplog):
    with socket.create_server(("127.0.0.1", free_port())) as taken:
        async with Station(tmp_path / "data", port=taken.getsockname()[1]) as station:
            assert "cannot listen on TCP" in caplog.text
            assert await echo(await join(station)) == "quic"


@pytest.mark.parametrize("transport", ["tcp", "local"])
async def test_a_transfer_does_not_hold_up_small_messages(station, exits, transport):
    client = await exits.enter_async_context(RawClient(station.url, None, transport))
    await client.log_in()
    (far,) = station._running.server.sessions._links
    arrived = []
    client.on_data = lambda stream, data, end: arrived.append((stream, len(data)))
    client.link.pause(True)
    for _ in range(512):
        far.write(4, bytes(MIB // 16))
    far.transmit()
    assert far.backlog() > 16 * MIB
    far.write(3, b"event")
    client.link.pause(False)
    await until(lambda: not far.backlog())
    ahead = sum(size for _, size in arrived[: arrived.index((3, 5))])
    assert ahead < (1 if transport == "tcp" else 5) * MIB  # What the kernel held already.


@pytest.mark.parametrize("transport", ["tcp", "local"])
async def test_events_go_on_during_an_upload_and_a_download(station, join, transport):
    node, content = await join(station, transport=transport), Random(1).randbytes(8 * MIB)

    async def there_and_back():
        return await node.get(await node.put(content))

    transfer, echoes = asyncio.create_task(there_and_back()), 0
    while not transfer.done():
        echoes += await echo(node) == transport
    assert (transfer.result() == content, echoes > 2) == (True, True)


async def test_a_client_with_no_url_takes_the_socket_however_long_its_path(tmp_path, monkeypatch):
    home = tmp_path / ("long" * 40)
    monkeypatch.setenv("STATION_HOME", str(home))
    file = home / "data" / SOCKET_NAME
    async with Station(home / "data", port=0) as station:
        assert file.stat().st_mode == stat.S_IFSOCK | 0o600
        for options in ({}, {"url": station.url, "transport": "local"}):
            async with connect(name="ada", **options) as node:
                assert await echo(node) == "local"
    assert not file.exists()


async def test_a_socket_that_a_crash_left_is_replaced(home, exits, join):
    process = await exits.enter_async_context(StationProcess(home / "data"))
    node = await join(None)
    await process.kill()
    assert (home / "data" / SOCKET_NAME).exists()
    with pytest.raises(Unreachable, match="station serve"):
        await connect(transport="local")
    await process.start()
    await node.flush()
    assert await echo(await join(None)) == "local"


async def test_the_socket_asks_for_the_same_key_and_is_found_by_the_pin(station):
    url = parse_url(station.url)
    with pytest.raises(Unauthorized, match="key"):
        await connect(replace(url, key=url.key[:-4] + "AAAA").reveal(), transport="local")
    with pytest.raises(Unreachable, match="has the pin and the port"):
        await connect(replace(url, pins=("ab" * 32,)).reveal(), transport="local")


async def test_tcp_checks_the_pin_or_the_authority_before_it_sends_the_key(tmp_path, monkeypatch):
    def certify(name, options=""):
        command = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN={name} {options}"
        command += f" -keyout {name}.key -out {name}"
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
        return str(tmp_path / name)

    ours, theirs = (certify(name, "-addext keyUsage=keyCertSign") for name in ("ours", "theirs"))
    leaf = certify("leaf", "-CA ours -CAkey ours.key -addext subjectAltName=IP:127.0.0.1")
    heard = []
    async with Station(tmp_path / "data", port=0, cert=leaf, key=f"{leaf}.key") as station:
        url = parse_url(station.url)
        for trusting in (url, replace(url, pins=(), ca=ours)):
            async with connect(trusting.reveal(), transport="tcp") as node:
                assert await echo(node) == "tcp"
        monkeypatch.setattr(
            "broker.server.sessions.login.Login.on_data", lambda *data: heard.append(data)
        )
        for wrong, words in [
            (replace(url, pins=("ab" * 32,)), "not the URL's"),
            (replace(url, pins=(), ca=theirs), "not trusted"),
            (replace(url, pins=()), "not trusted"),
        ]:
            with pytest.raises(Unauthorized, match=words):
                await connect(wrong.reveal(), transport="tcp")
    assert not heard


@pytest.mark.parametrize("opening", [b"", b"\x16\x03\x01\x10\x00\x01", b"GET / HTTP/1.1\r\n\r\n"])
async def test_a_connection_that_never_shakes_hands_is_ended(station, join, monkeypatch, opening):
    with monkeypatch.context() as hasty:
        hasty.setattr(pending_logins, "HANDSHAKE_SECONDS", 0.05)
        reader, writer = await asyncio.open_connection(*station.address)
        with closing(writer):
            writer.write(opening)
            await asyncio.wait_for(asyncio.gather(reader.read(), return_exceptions=True), 20)
    await until(lambda: not len(station._running.server.sessions.pending_logins))
    assert await echo(await join(station, transport="tcp")) == "tcp"
