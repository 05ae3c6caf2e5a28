import logging
import signal

import pytest

import broker


def test_the_public_names():
    assert " ".join(broker.__all__) == (
        "Cancelled Closed Conflict Consumer Damaged DeadLetter Event Forbidden InvalidPayload "
        "InvalidRequest Job Limits Message NoResponders Node NotFound Origin Page "
        "PresenceChange PresenceWatch Queue QueueJob Reader Record RemoteError Room Sent "
        "Service Station StationError Status Stream Subscription Ticket TooLarge TooMany "
        "Unauthorized Unavailable Unconfirmed Unreachable Worker connect"
    )
    assert all(getattr(broker, name) for name in broker.__all__)


async def test_a_client_loads_no_web_mcp_cli_or_database_library(station, child):
    source = """
import json, sys
from broker import connect, sync
sync.connect(sys.argv[1]).close()
print(json.dumps(sorted({name.split(".")[0] for name in sys.modules})))
"""
    loaded = set(await (await child(source, station.url)).json())
    assert "msgpack" in loaded
    assert not loaded & {"starlette", "uvicorn", "mcp", "typer", "rich", "sqlite3", "psycopg"}
    assert not loaded & {"numpy", "pydantic"}


async def test_without_the_extra_fast_aioquic_does_everything(tmp_path, child):
    source = """
import sys
sys.modules["qh3"] = sys.modules["uvloop"] = None
import asyncio
from broker import Station, connect
from broker.transport.clock import new_loop

async def main():
    async with Station(sys.argv[1], port=0) as station, connect(station.url) as node:
        print((await node.room("lobby").say(station.stats().engine)).message.text)

new_loop().run_until_complete(main())
"""
    assert await (await child(source, tmp_path / "data")).line() == "aioquic"


async def test_an_embedded_station_leaves_signals_and_logging_alone(tmp_path):
    def state():
        handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
        return handlers, logging.root.handlers[:], logging.root.level

    before = state()
    async with broker.Station(tmp_path, port=0, http="127.0.0.1:0") as station:
        assert station.http_url.startswith("http://127.0.0.1:")
        assert state() == before


async def test_an_embedded_station_takes_the_artifact_quota(tmp_path, join):
    limits = broker.Limits(inbox_events=8)
    async with broker.Station(tmp_path, port=0, limits=limits, artifact_quota=1000) as station:
        node = await join(station)
        assert node.limits == broker.Limits(inbox_events=8, artifact_quota=1000)
        await node.close()


@pytest.mark.parametrize("http", [True, 0, 4480])
def test_http_must_be_an_address(tmp_path, http):
    with pytest.raises(broker.InvalidRequest, match="an address such as"):
        broker.Station(tmp_path, http=http)
