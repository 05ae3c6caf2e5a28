"""Fixtures for pytest, which finds them once this package is installed."""

from collections.abc import Iterator
from typing import Any

import pytest

from broker import sync


@pytest.fixture
def station_options() -> dict[str, Any]:
    """Override it to give the station options, such as `{"http": "127.0.0.1:0"}`."""
    return {}


@pytest.fixture
def station(
    station_options: dict[str, Any],
    tmp_path_factory: pytest.TempPathFactory,
    monkeypatch: pytest.MonkeyPatch,
) -> Iterator["sync.Station"]:
    """A new, empty station, which a bare `connect()` reaches: blocking or not, or in a child."""
    home = tmp_path_factory.mktemp("station")
    monkeypatch.setenv("STATION_HOME", str(home))
    monkeypatch.delenv("STATION_NAME", raising=False)
    with sync.Station(home / "data", **{"port": 0, **station_options}) as running:
        monkeypatch.setenv("STATION_URL", running.url)
        yield running
