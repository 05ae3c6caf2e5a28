import asyncio
import re

import pytest

from broker import Forbidden, Station, Unauthorized
from broker.cli.admin.owner import Owner
from broker.transport.certificates import make_certificate
from station_protocol.urls import parse_url
from tests.processes import until


async def test_keys_of_a_running_station(station, cli, join):
    made = await cli("keys", "create", "sensors", "--publish", "a.>", "--publish", "b")
    assert made.out.count("\n") == 1
    assert "The rights of sensors: publish a.> b." in made.err
    assert "everything on all topics and in all rooms" in (await cli("keys", "create", "all")).err
    node = await join(made.out)
    await node.publish("b", 1)
    with pytest.raises(Forbidden):
        await node.subscribe("b")
    assert "publish a.> b" in (await cli("keys")).out
    await cli("keys", "revoke", "sensors")
    with pytest.raises(Unauthorized):
        await join(made.out)
    listed = (await cli("keys", "--json")).lines
    assert [key["name"] for key in listed if key["revoked_at"]] == ["sensors"]


async def test_keys_and_names_of_a_stopped_station(station, cli, join, home):
    await (await join(station, "ada")).close()
    port = station.address[1]
    await station.close()
    url = (await cli("keys", "create", "ci", "--trusted", "--json")).json["url"]
    assert (await cli("names", "list", "--json")).json["author"]["name"] == "ada"
    await cli("names", "release", "ada")
    async with Station(home / "data", port=port) as again:
        assert await again.list_names() == []
        await (await join(url, "ada")).close()


async def test_which_station_and_key_the_owner_means(station, cli, monkeypatch, join):
    await join(station, "ada")
    monkeypatch.setenv("STATION_NAME", "ada")
    monkeypatch.setenv("STATION_URL", station.url)
    assert (await cli("stats", "--json")).json["connections"] == 2
    monkeypatch.setenv("STATION_URL", await station.create_key("agent"))
    assert "station url --owner" in (await cli("stats", code=5)).err
    await cli("stats", "--url", station.url, code=5)
    made = await cli("keys", "create", "remote", "--url", station.owner_url)
    assert (await join(made.out)).name == "remote"


async def test_rotation_shuts_nobody_out(station, cli, join, home):
    old, port = station.url, station.address[1]
    await cli("certs", "promote", code=6)
    staged = (await cli("certs", "rotate", "--json")).json
    assert parse_url(old).pins == (staged["pin"],)
    urls = [(await cli("url")).out, (await cli("keys", "create", "before")).out]
    assert (await cli("certs", "promote", "--json")).json["pin"] == staged["next_pin"]
    urls.append((await cli("url")).out)
    for url in urls:
        assert parse_url(url).pins == (staged["pin"], staged["next_pin"])
    await station.close()
    async with Station(home / "data", port=port):
        await (await join(urls[1])).close()
        with pytest.raises(Unauthorized):
            await join(old)


async def test_a_new_certificate_leaves_no_old_pin(station, cli):
    await cli("certs", "rotate")
    await station.close()
    made = (await cli("certs", "new", "--host", "example.org", "--json")).json
    assert made["next_pin"] is None
    assert "example.org" in (await cli("certs")).out
    assert parse_url((await cli("url")).out).pins == (made["pin"],)


async def test_a_station_with_your_own_certificate_has_none_to_manage(cli, home, tmp_path):
    made, file = make_certificate(()), tmp_path / "own.pem"
    file.write_bytes(made.key_pem + made.chain_pem)
    async with Station(home / "data", port=0, cert=file):
        for command in ("show", "rotate"):
            refusal = (await cli("certs", command, code=6)).err
            assert "--cert" in refusal
            assert made.pin in refusal


async def test_backup_takes_a_relative_path(station, cli, join, tmp_path, monkeypatch):
    await (await join(station)).room("lobby").say("kept")
    monkeypatch.chdir(tmp_path)
    await cli("backup", "copy")
    await cli("backup", "copy", code=8)
    async with Station(tmp_path / "copy", port=0) as restored:
        assert (await cli("read", "lobby", "--json", "--url", restored.url)).json["text"] == "kept"


async def test_after_migrating_the_old_store_is_left_alone(station, cli, postgres, home):
    await station.create_key("ci")
    store = postgres.new_database()
    await cli("migrate", "--store", store, code=8)
    await station.close()
    assert sum((await cli("migrate", "--store", store, "--json")).json["rows"].values()) >= 3
    assert "--store" in (await cli("keys", "revoke", "ci", code=3)).err
    await cli("keys", "revoke", "ci", "--store", store)
    assert (await cli("migrate", "--store", store, "--new-epoch", "--json")).json["epoch"]
    async with Station(home / "data", port=0, store=store) as moved:
        assert [key.name for key in await moved.list_keys() if key.revoked_at] == ["ci"]


async def test_stats_name_the_slow_reader(station, cli, join):
    node = await join(station, "slow")
    await node.subscribe("ticks")
    for number in range(1000):
        await node.publish("ticks", number)
    await node.flush()
    async with asyncio.timeout(60):
        while not station.stats().dropped:  # The client reports its inbox when it can.
            await node.flush()
    shown = " ".join((await cli("stats", "--count", 2, "--interval", "50ms")).out.split())
    assert "published 1,000 0" in shown
    assert re.search(r"slow 127\.0\.0\.1:\d+ ticks 256/256 ████████████ 744", shown)


async def test_ui_needs_http(station, cli):
    assert "--no-http" in (await cli("ui", code=6)).err


async def test_ui_waits_for_a_station_that_is_starting(cli, home, exits, monkeypatch):
    tries, find_url = [], Owner.find_url
    monkeypatch.setattr(Owner, "find_url", lambda self: tries.append(self) or find_url(self))
    monkeypatch.setattr("broker.cli.client.RETRY_SECONDS", 0.05)
    ui = asyncio.create_task(cli("ui"))
    await until(lambda: len(tries) > 1)
    station = await exits.enter_async_context(Station(home / "data", port=0, http="127.0.0.1:0"))
    assert (await ui).out.startswith(f"{station.http_url}/#sign-in=")


async def test_the_owner_needs_no_route_to_the_advertised_address(tmp_path):
    async with Station(tmp_path / "data", port=0), Owner(tmp_path / "data").connect() as connection:
        assert connection.transport == "local"


async def test_mcp_set_up(cli):
    outcome = await cli("mcp", "--print-config", "codex", "--name", "ada")
    assert '"mcp", "--name", "ada"]' in outcome.out
    assert "config.toml" in outcome.err


async def test_a_key_for_part_of_a_queue_is_shown_no_false_zero(station, cli, join):
    await (await (await join(station)).open_queue("work")).submit("work.secret", 1)
    url = (await cli("keys", "create", "clerk", "--publish", "work.mine")).out.strip()
    for listing in ("queues", "streams"):
        assert " - " in (await cli(listing, "list", "--url", url)).out
    assert "not shown" in (await cli("queues", "info", "work", "--url", url)).out
    assert "records" not in (await cli("streams", "info", "work", "--url", url)).out
