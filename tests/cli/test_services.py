import shlex
import sys

import pytest

from broker import NoResponders, RemoteError
from tests.processes import PATIENCE


async def test_headers_errors_and_a_request_to_many(station, cli, join):
    async def echo(event):
        await event.reply(event.payload, event.headers)

    def fail(_):
        raise ValueError("no \x1b[2J\ngood")

    first, second = await join(station, "first"), await join(station, "second")
    await first.serve("t", echo)
    asked = await cli("request", "t", "x", "-H", "a: b:c", "--header", "d=é", "--json")
    assert asked.json["headers"] == {"a": "b:c", "d": "é"}
    for bad in ("a", "a b:c"):
        await cli("pub", "t", "x", "-H", bad, code=2)
    assert "1 of 2" in (await cli("request", "t", "-c", 2, code=124)).err
    await second.serve("t", fail)
    many = await cli("request", "t", "x", "--many", "--json", code=13)
    assert (many.json["sender"], "1 of 2 responders" in many.err) == (first.id, True)
    await first.close()
    failed = await cli("request", "t", code=13)
    assert "the responder raised ValueError: no " in failed.err and "\x1b" not in failed.err


async def test_sub_shows_headers_and_holds_up_no_request(station, spawn, cli, join):
    sub = await spawn("sub", ">", "--json", "-c", 2)
    await sub.err("subscribed")
    with pytest.raises(NoResponders):
        await (await join(station)).request("t", timeout=PATIENCE)
    await cli("pub", "t", "x", "-H", "trace:1")
    assert [line.get("headers") for line in (await sub.end()).lines] == [None, {"trace": "1"}]


async def test_a_command_that_fails_is_a_remote_error(station, spawn, join):
    source = "import json, os; exit(int(json.loads(os.environ['STATION_HEADERS'])['code']))"
    command = shlex.join([sys.executable, "-c", source])
    await (await spawn("reply", "t", "--command", command, "-H", "by:me")).err("subscribed")
    node = await join(station)
    with pytest.raises(RemoteError, match="CommandFailed: the command exited with 3"):
        await node.request("t", headers={"code": "3"}, timeout=PATIENCE)
    reply = await node.request_event("t", headers={"code": "0"}, timeout=PATIENCE)
    assert reply.headers == {"by": "me"}


async def test_presence(station, cli, join):
    await join(await station.create_key("sensor", publish=["t"]))
    assert (await cli("presence", "--timeout", "50ms")).out == "sensor online\n"
