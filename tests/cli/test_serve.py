import re
import signal
import socket

import httpx
import pytest

from broker import TooLarge, Unauthorized, connect
from broker.client.home import local_url


async def test_a_station_from_ready_to_sigterm(spawn, cli, join, tmp_path):
    data = tmp_path / "data"
    anywhere = ("--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
    serve = await spawn("serve", "--data", data, *anywhere, "--artifact-quota", "1KiB")
    ready = await serve.out()
    found = re.fullmatch(r"station ready on quic://(\S+) and (http://\S+)\n", ready)
    assert found, ready
    url = (await cli("url", "--data", data)).out
    assert url == f"{local_url(data).reveal()}\n"
    assert found[1] in url
    with pytest.raises(TooLarge):
        await (await join(url)).put(bytes(2000))

    link = (await cli("ui", "--data", data, "--name", "grace")).out
    assert re.fullmatch(rf"{found[2]}/#sign-in=qsl_\S+\n", link)
    async with httpx.AsyncClient(trust_env=False) as http:
        assert (await http.get(f"{found[2]}/healthz")).status_code == 200

    assert await serve.end(signal.SIGTERM) == (0, b"", "")


async def test_ctrl_c_ends_a_station_quietly(spawn):
    serve = await spawn("serve", "--listen", "127.0.0.1:0", "--no-http")
    assert "ready" in await serve.out()
    assert await serve.end(signal.SIGINT) == (0, b"", "")


async def test_a_second_station_on_one_directory(station, spawn):
    outcome = await (await spawn("serve", "--listen", "127.0.0.1:0", "--no-http")).end()
    assert (outcome.code, outcome.out) == (8, "")
    assert re.fullmatch(r"station: another station is already using .*--data\n", outcome.err)


async def test_a_port_in_use(spawn):
    with socket.socket(type=socket.SOCK_DGRAM) as taken:
        taken.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        outcome = await (await spawn("serve", "--listen", address, "--no-http")).end()
    assert (outcome.code, outcome.out) == (8, "")
    assert re.fullmatch(rf"station: .*{address}.*in use.*\n", outcome.err)


async def test_behind_a_proxy_it_says_where_to_forward_to(spawn):
    anywhere = ("--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
    serve = await spawn("serve", *anywhere, "--behind-proxy", "--advertise", "station.example")
    ready = await serve.out()
    found = re.search(r" and (http://127\.0\.0\.1:\d+) \(as https://station\.example\)\n", ready)
    assert found, ready
    async with httpx.AsyncClient(trust_env=False) as http:
        assert (await http.get(f"{found[1]}/healthz")).status_code == 200


@pytest.mark.parametrize("engine", ["aioquic", "qh3"])
async def test_a_client_that_distrusts_it_leaves_nothing_in_the_log(spawn, cli, engine):
    serve = await spawn("serve", "--listen", "127.0.0.1:0", "--no-http", "--engine", engine)
    await serve.out()
    url = (await cli("url")).out
    for client_engine in ("aioquic", "qh3"):
        with pytest.raises(Unauthorized):
            await connect(url.partition("?")[0], engine=client_engine)
    await cli("pub", "still", "serving")
    assert await serve.end(signal.SIGTERM) == (0, b"", "")
