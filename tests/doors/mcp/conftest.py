import pytest

from broker import Station
from broker.doors.mcp import quic_gateway
from tests.doors.mcp.agents import Agent, over_http, over_quic


@pytest.fixture(autouse=True)
def patient_gateway(monkeypatch):
    """A loaded machine must not pass for a lost station."""
    for limit in ("_DIAL_SECONDS", "_OPEN_SECONDS", "_REDIAL_SECONDS"):
        monkeypatch.setattr(quic_gateway, limit, 30)


@pytest.fixture
async def station(tmp_path, exits):
    return await exits.enter_async_context(Station(tmp_path / "data", port=0, http="127.0.0.1:0"))


@pytest.fixture(params=["quic", "http"])
def door(request):
    return request.param


@pytest.fixture
def agent(station, door, exits):
    """`await agent(name, url)` comes in by `door`: quic, http, or legacy (HTTP before 2026)."""

    async def agent(name, url=None):
        url = url or station.url
        if door == "quic":
            opening = over_quic(url, name)
        else:
            opening = over_http(station.http_url, url, name, "auto" if door == "http" else door)
        return await exits.enter_async_context(Agent(opening))

    return agent
