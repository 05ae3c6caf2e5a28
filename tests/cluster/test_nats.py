"""The ways to set NATS up: a password, TLS, and several servers."""

import sys

import pytest

from broker import InvalidRequest, Unauthorized
from broker.cluster.carrier import Carrier
from broker.transport.certificates import make_certificate
from tests.cluster.reading import heals
from tests.processes import until
from tests.servers import free_port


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
        Carrier(url, "prefix", "station")
    assert "s3cr" not in str(refusal.value)


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "nats.aio.client", None)
    with pytest.raises(InvalidRequest, match=r"quic-station\[cluster\]"):
        Carrier("nats://127.0.0.1", "prefix", "station")
