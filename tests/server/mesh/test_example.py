"""`make cluster`, as a user runs it."""

import asyncio
import tempfile
from pathlib import Path

import httpx
import psutil
import pytest

from station_protocol.urls import parse_url
from tests.processes import Child

SCRIPT = Path(__file__).parents[3] / "examples" / "cluster.py"


@pytest.mark.long
async def test_it_prints_one_url_reports_its_health_and_cleans_up(join, exits, monkeypatch):
    scratch = Path(exits.enter_context(tempfile.TemporaryDirectory()))
    scratch.chmod(0o755)  # PostgreSQL may run under another account.
    monkeypatch.setenv("TMPDIR", str(scratch))
    cluster = Child(SCRIPT)
    await cluster.start()
    try:
        url = await cluster.line()
        assert (len(parse_url(url).addresses), len(parse_url(url).pins)) == (3, 1)
        subscription = await (await join(url, "ada")).subscribe("news")
        await (await join(url, "bob")).publish("news", "hello")
        assert (await subscription.get(10)).payload == "hello"

        children = psutil.Process(cluster.process.pid).children()
        (nats,) = (child for child in children if child.name() == "nats-server")
        station = next(child for child in children if "serve" in child.cmdline())
        ports = {port for _, port in parse_url(url).addresses}
        listening = (each.laddr for each in station.net_connections() if each.status == "LISTEN")
        (http,) = (each for each in listening if each.port not in ports)
        async with httpx.AsyncClient(trust_env=False) as client, asyncio.timeout(30):
            healthz = f"http://127.0.0.1:{http.port}/healthz"
            assert (await client.get(healthz)).status_code == 200
            nats.kill()
            while (answer := await client.get(healthz)).status_code == 200:
                pass
            assert answer.status_code == 503
            assert answer.json()["parts"] == {"store": "ok", "backplane": "down"}
    finally:
        status = await cluster.terminate()
    assert status == 0
    assert not any(child.is_running() for child in children)
    assert not list(scratch.iterdir())
