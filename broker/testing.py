"""Fixtures for pytest, which finds them once this package is installed."""

from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from typing import Any

import pytest

from broker import connect, sync
from broker.sync.portal import Portal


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


@pytest.fixture
def station_worker(station: "sync.Station") -> Iterator[Callable[..., None]]:
    """`station_worker("images", resize)` runs that handler, async or not, until the test ends.

    It makes the queue if it is not there. Further arguments are those of `Queue.work`.
    """

    async def start(queue: str, *arguments: Any, **options: Any) -> None:
        node = await nodes.enter_async_context(connect(station.url))
        worker = await (await node.open_queue(queue)).work(*arguments, **options)
        nodes.push_async_callback(worker.close, 0)

    portal, nodes = Portal(), AsyncExitStack()
    try:
        yield lambda *arguments, **options: portal.run(start(*arguments, **options))
        portal.run(nodes.aclose())
    finally:
        portal.close()
