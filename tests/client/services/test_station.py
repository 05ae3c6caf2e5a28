import threading
from pathlib import Path

import pytest

from broker import Closed, Conflict, sync
from tests.processes import PATIENCE, Child


def test_a_station_on_a_thread_leaves_nothing():
    threads = set(threading.enumerate())
    station = sync.Station()
    with pytest.raises(Closed, match="not running"):
        station.stats()
    with station, sync.connect(station.create_key("worker", serve=["t"])) as worker:
        directory = Path(station._inner._datadir.path)
        worker.serve("t", lambda event: -event.payload, concurrency=1)
        with sync.connect(station.url) as asker:
            assert asker.request("t", 1, timeout=PATIENCE) == -1
        with pytest.raises(Conflict, match="in use"):
            sync.Station(port=station.address[1]).start()
        assert station.stats().connections == 1
    with pytest.raises(Closed):
        station.stats()
    assert not directory.exists()
    for thread in set(threading.enumerate()) - threads:
        thread.join(30)
        assert not thread.is_alive()


def test_it_has_each_call_of_the_asynchronous_one():
    from broker import Station

    assert {name for name in dir(Station) if name[0] != "_"} <= set(dir(sync.Station))


@pytest.mark.long
async def test_the_fixture_in_a_project_of_its_own(tmp_path):
    (tmp_path / "pytest.ini").write_text("")
    (tmp_path / "test_mine.py").write_text("""
import asyncio, broker, pytest

def test_blocking(station):
    with broker.sync.connect(name="ada") as node:
        node.open_room("mine")

def test_jobs(station_worker):
    station_worker("images", lambda job: job.payload // 2)
    with broker.sync.connect() as node:
        assert node.queue("images").submit("images.resize", 8).result(60) == 4

@pytest.mark.parametrize("station_options", [{"max_payload": 5000}])
def test_async(station):
    async def main():
        async with broker.connect() as node:
            assert "mine" not in [room.name for room in await node.rooms()]
            assert node.limits.payload_bytes == 5000
    asyncio.run(main())
""")
    others = ("-p", "no:schemathesis", "-p", "no:hypothesispytest")  # They are slow to load.
    async with Child("-m", "pytest", "-q", *others, tmp_path / "test_mine.py") as child:
        output, _ = await child.process.communicate()
    assert b"3 passed" in output, output.decode()
