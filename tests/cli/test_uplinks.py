"""Uplinks as an operator sees them: the commands, the doctor and the metrics."""

import asyncio

import httpx

from broker import Station
from station_protocol.urls import parse_url


async def test_both_ends_show_state_backlog_and_error(cli, station, join, exits, tmp_path):
    assert "No uplinks" in (await cli("uplinks")).err
    url = (await cli("keys", "create", "plant7", "--leaf", "--publish", "plant7.>")).out.strip()
    assert (await cli("uplinks", "--json")).json["state"] == "down"
    site = Station(tmp_path / "site", port=0, http="127.0.0.1:0", uplink=url)
    await exits.enter_async_context(site)
    own = await (await join(site)).open_stream("plant7", forward=True)
    await own.append_many("plant7.a", range(3))
    async with asyncio.timeout(30):
        while (found := (await station.uplinks())[0]).backlog < 3 or "stream" not in found.error:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    device = await site.create_key("device", publish=["plant7.>"])
    for words in ([], ["--url", site.owner_url]):
        shown = (await cli("uplinks", *words)).out
        assert " up " in shown and " ms " in shown and "no stream above holds" in shown
        checks = [
            e for e in (await cli("doctor", "--json", *words)).lines if e["check"] == "uplink"
        ]
        assert [(e["status"], "backlog 3" in e["detail"]) for e in checks] == [("warn", True)]
        assert parse_url(url).key not in shown
    assert "forward, lag 3" in (await cli("streams", "info", "plant7", "--url", site.url)).out
    limited = (await cli("uplinks", "--json", "--url", device)).json
    assert (limited["state"], limited["name"], limited["error"]) == ("up", "", None)
    async with httpx.AsyncClient(trust_env=False) as http:
        key = {"Authorization": f"Bearer {parse_url(site.url).key}"}
        metrics = (await http.get(f"{site.http_url}/metrics", headers=key)).text
    labels = f'{{name="127.0.0.1:{station.address[1]}",side="above"}}'
    assert f"station_uplink_up{labels} 1.0" in metrics
    assert f"station_uplink_backlog{labels} 3.0" in metrics


async def test_a_bad_url_is_refused_at_once_and_not_repeated(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("STATION_UPLINK", "http://secret@127.0.0.1")
    refused = await cli("serve", "--data", tmp_path / "site", "--no-http", code=2)
    assert "not a station URL" in refused.err and "secret" not in refused.err
