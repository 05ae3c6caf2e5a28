"""Renewals, reloads and warnings, on a real `station serve`."""

import asyncio
import json
import runpy
import signal
import ssl
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from broker import Station, Unauthorized, connect
from broker.server.datadir import DataDir
from broker.transport.certificates import load_certificate, load_chain, make_certificate, pin_of
from station_protocol.urls import parse_url
from tests.cli.conftest import cli, spawn  # noqa: F401
from tests.processes import until

# ruff: noqa: F811

make_authority = runpy.run_path(Path(__file__).parents[3] / "certs" / "demo.py")["make_authority"]


def write_expired(path):
    made, now = make_certificate([]), datetime.now(UTC)
    key = serialization.load_pem_private_key(made.key_pem, None)
    name = x509.load_pem_x509_certificate(made.chain_pem).subject
    dates = (now - timedelta(days=9), now - timedelta(days=2))
    expired = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates)
    pem = expired.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    path.write_bytes(pem + made.key_pem)


async def pin_on_https(port):
    pem = await asyncio.to_thread(ssl.get_server_certificate, ("127.0.0.1", port))
    return pin_of(x509.load_pem_x509_certificate(pem.encode()))


async def test_an_expired_certificate_is_warned_of_until_sighup_loads_the_next(
    spawn, cli, join, tmp_path
):
    write_expired(file := tmp_path / "station.pem")
    ports = ("--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--http-tls")
    serve = await spawn("serve", *ports, "--cert", file, "--log-format", "json")
    https = (await serve.out()).split()[-1]
    warning = json.loads(await serve.err())
    assert (warning["level"], warning["logger"]) == ("warning", "broker.server.certificate")
    assert "expired on" in warning["message"] and datetime.fromisoformat(warning["time"]).tzinfo
    old = (await cli("url")).out.strip()

    async def verdicts():
        (check,) = [c for c in (await cli("doctor", "--json")).lines if c["check"] == "pin"]
        bearer = {"Authorization": f"Bearer {parse_url(old).key}"}
        async with httpx.AsyncClient(verify=False, trust_env=False, headers=bearer) as http:
            metrics = (await http.get(f"{https}/metrics")).text
        return check["status"], "station_certificate_expires_soon 1.0" in metrics

    assert await verdicts() == ("warn", True)
    nodes = [await join(old, transport=each) for each in ("quic", "tcp", "local")]
    links = [node._connection.session.link for node in nodes]

    file.write_text("half a file")
    serve.process.send_signal(signal.SIGHUP)
    assert "the old certificate stays" in json.loads(await serve.err())["message"]
    await join(old)

    renewed = make_certificate([])
    file.write_bytes(renewed.chain_pem + renewed.key_pem)
    serve.process.send_signal(signal.SIGHUP)
    assert renewed.pin in json.loads(await serve.err())["message"]
    new = (await cli("url")).out.strip()
    assert parse_url(new).pins == (renewed.pin,) == (await pin_on_https(int(https.split(":")[2])),)
    for transport in ("quic", "tcp", "local"):
        await join(new, f"on-{transport}", transport=transport)
    with pytest.raises(Unauthorized, match="not the URL's"):
        await join(old)
    for node, link in zip(nodes, links, strict=True):
        await node.flush()
        assert node._connection.session.link is link
    assert await verdicts() == ("ok", False)


async def test_a_url_that_names_the_authority_outlasts_a_renewal(cli, join, exits, home, tmp_path):
    make_authority(ours := tmp_path / "ours")
    files = {"cert": ours / "station.pem", "key": ours / "station.key"}
    station = await exits.enter_async_context(Station(home / "data", port=0, **files))
    assert "--ca FILE" in (await cli("url")).err
    (authority,) = load_chain(ours / "ca.pem")
    (der := tmp_path / "ca.der").write_bytes(authority.public_bytes(serialization.Encoding.DER))
    (wide := tmp_path / "wide.pem").write_text((ours / "ca.pem").read_text(), "utf-16")
    urls = [await cli("url", "--ca", der), await cli("keys", "create", "k", "--ca", wide)]
    before = load_certificate(*files.values()).pin
    readme = (Path(__file__).parents[3] / "certs" / "README.md").read_text()
    renewal = "openssl req" + readme.split("openssl req")[2].partition("```")[0]
    await asyncio.to_thread(subprocess.run, renewal, shell=True, cwd=ours, check=True)
    await station.reload_certificate()
    assert before not in station.url
    for url in urls:
        assert "pin=" not in url.out and "pin" not in url.err
        await join(url.out)
    assert "?" not in (await cli("url", "--no-pin")).out


async def test_the_nats_port_serves_the_reloaded_certificate(tmp_path):
    async with Station(tmp_path, port=0, nats="127.0.0.1:0", nats_tls=True) as station:
        DataDir(tmp_path).replace_certificate(renewed := make_certificate([]))
        await station.reload_certificate()
        reader, writer = await asyncio.open_connection(*station.nats_address)
        await reader.readline()
        trusting = ssl.create_default_context(cadata=renewed.chain_pem.decode())
        await writer.start_tls(trusting, server_hostname="localhost")
        shown = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
        writer.transport.abort()
    assert pin_of(x509.load_der_x509_certificate(shown)) == renewed.pin


async def test_the_manuals_authority_passes_the_strict_checks_of_python_3_13(tmp_path):
    make_authority(ours := tmp_path / "ours")
    files = {"cert": ours / "station.pem", "key": ours / "station.key"}
    strict = ssl.create_default_context(cafile=ours / "ca.pem")
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    async with (
        Station(tmp_path / "data", port=0, http="127.0.0.1:0", http_tls=True, **files) as station,
        httpx.AsyncClient(verify=strict, trust_env=False) as http,
    ):
        assert (await http.get(f"{station.http_url}/healthz")).status_code == 200


@pytest.mark.parametrize("transport", ["quic", "tcp"])
async def test_a_busy_service_loses_nothing_through_a_rotation_and_a_reload(
    transport, station, join, tmp_path
):
    datadir = DataDir(tmp_path / "data")
    both = f"&pin={datadir.stage_certificate().pin}"
    (file := tmp_path / "url").write_text(await station.create_key("service") + both)
    service = await join(f"file:{file}", "ada", transport=transport, overflow="wait")
    reader = await join(station.url + both, transport=transport)
    events, own = await reader.subscribe("ticks"), await service.subscribe("ticks", capacity=256)
    room, said, stop = await service.open_room("ops"), [], False

    async def publish():
        number = 0
        while not stop:
            await service.publish("ticks", number)
            await asyncio.sleep(0)
            number += 1
        return number

    async def send():
        while not stop:
            said.append((await room.say(str(len(said)))).message.text)

    async def read(subscription, into):
        async for event in subscription:
            into.append(event.payload)

    async def a_few_more():
        sends, ticks = len(said), len(heard)
        await until(lambda: len(said) > sends + 3 and len(heard) > ticks + 50)

    heard, echoed = [], []
    async with asyncio.TaskGroup() as tasks:
        readers = [tasks.create_task(read(*each)) for each in ((events, heard), (own, echoed))]
        publisher, sender = tasks.create_task(publish()), tasks.create_task(send())
        await a_few_more()
        link = service._connection.session.link
        datadir.promote_certificate()
        await station.reload_certificate()
        await a_few_more()
        file.write_text(await station.rotate_key("service"))
        await a_few_more()
        assert not link.closed
        file.write_text(await station.rotate_key("service", grace=0))
        await until(lambda: link.closed)
        await a_few_more()
        stop = True
        total, _ = await publisher, await sender
        await service.flush()
        await until(lambda: len(heard) == len(echoed) == total)
        for each in readers:
            each.cancel()
    assert heard == echoed == list(range(total))
    assert (service.unconfirmed, own.interruptions, own.dropped, events.dropped) == (0, 0, 0, 0)
    stored = []
    while page := (await room.read(after_seq=len(stored) + 1, limit=200)).messages:
        stored += [each.text for each in page]
    assert stored == said


async def test_a_node_with_only_the_old_secret_is_told_why_it_ended(station, join):
    node = await join(await station.create_key("service"))
    await station.rotate_key("service", grace=0)
    await until(lambda: node._connection.error)
    assert "was rotated" in node._connection.error.message


async def test_a_node_without_a_disk_takes_its_identity_from_a_variable(
    station, cli, monkeypatch, tmp_path
):
    secret = (await cli("names", "identity", "ada")).out
    async with connect(station.url, name="ada") as first:
        pass
    (tmp_path / "no disk").write_text("")
    monkeypatch.setenv("STATION_HOME", str(tmp_path / "no disk"))
    monkeypatch.setenv("STATION_IDENTITY", secret)
    async with connect(station.url, name="ada") as again:
        assert again.id == first.id
    monkeypatch.setenv("STATION_IDENTITY", "qsk_not-an-identity")
    assert (
        "64 hex digits" in (await cli("rooms", "--url", station.url, "--name", "ada", code=2)).err
    )
