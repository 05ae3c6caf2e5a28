import asyncio
import base64
import json
import os
import re
import shlex
import signal
import sys

import msgpack
import pytest

from broker import Limits, Station
from tests.processes import PATIENCE, until


@pytest.fixture
def listening(station, cli):
    """Starts a command that subscribes, and gives its task once it has."""

    async def listening(*words, **options):
        task = asyncio.create_task(cli(*words, **options))
        await until(lambda: station.stats().subscriptions or task.done())
        return task

    return listening


async def test_sub_can_discard_the_oldest(station, listening, join):
    task = await listening(
        "sub", "t", "--capacity", 1, "--discard", "oldest", "--count", 1, "--raw"
    )
    await (await join(station)).publish_many("t", ["old", "older", "new"])
    assert (await task).out == "new\n"


async def test_what_pub_sends(station, cli, join):
    node = await join(station)
    subscription = await node.subscribe("t")
    text = "é\r\nb\r\n"
    cases = [
        (["hello"], b"", ["hello"]),
        ([""], b"unread", [""]),
        (["x", "--count", 2], b"", ["x", "x"]),
        (["x", "--as", "bytes"], b"", [b"x"]),
        (['{"a": [1]}', "--as", "json"], b"", [{"a": [1]}]),
        ([], b"a\nb\n", ["a\nb"]),
        ([], b"\xff\x00\n", [b"\xff\x00\n"]),
        (["--as", "bytes"], text.encode("utf-16"), [text.encode("utf-16")]),
        (["--lines"], b"a\n\nb", ["a", "", "b"]),
        (["--lines"], b"", []),
        (["--lines", "--as", "json"], b"1\n\n[2]\n", [1, [2]]),
    ]
    for encoding in ("utf-8-sig", "utf-16", "utf-32"):
        cases.append(([], text.encode(encoding), ["é\r\nb"]))
        cases.append((["--lines"], text.encode(encoding), ["é", "b"]))
    for words, stdin, expected in cases:
        outcome = await cli("pub", "t", *words, "--json", stdin=stdin)
        await node.flush()
        got = [(await subscription.get()).payload for _ in range(subscription.pending)]
        assert (got, outcome.json["published"]) == (expected, len(expected)), (words, stdin)


async def test_pub_says_how_far_it_got(station, cli):
    outcome = await cli("pub", "t", "--lines", "--as", "json", stdin=b"1\n2\n{\n4\n", code=2)
    assert "line 3" in outcome.err
    assert "2 events before it" in outcome.err
    assert station.stats().published == 2
    await cli("pub", "t", stdin=b"x" * (2**20 + 1), code=7)
    assert "station say" in (await cli("pub", "agents.lobby", "x", code=5)).err


async def test_json_gives_each_payload_back_exactly(station, listening, join):
    values = ["a\x9b\u202e", b"a", b"\xff", None, {"a": [1.5]}, {1: 2}, [b"x"], float("inf")]
    sub = await listening("sub", "t.>", "--json", "--count", len(values))
    node = await join(station)
    for value in values:
        await node.publish("t.a", value)
    outcome = await sub
    decoders = {
        "json": lambda payload: payload,
        "utf-8": str.encode,
        "base64": base64.b64decode,
        "msgpack": lambda text: msgpack.unpackb(base64.b64decode(text), strict_map_key=False),
    }
    assert [decoders[line["encoding"]](line["payload"]) for line in outcome.lines] == values
    assert {(line["topic"], line["sender"]) for line in outcome.lines} == {("t.a", node.id)}
    assert outcome.raw.isascii()
    assert outcome.err == "subscribed to t.>\n"


async def test_an_event_is_one_harmless_line(station, listening, join):
    sub = await listening("sub", "t", "--count", 3)
    node = await join(station)
    for value in ("a\nt \x1b[2J[red]", b"\xff\x07", {"a": 1}):
        await node.publish("t", value)
    assert (await sub).out == 't a\\nt \\x1b[2J[red]\nt \\xff\\x07\nt {"a":1}\n'


async def test_timeout_fails_only_if_the_count_was_not_reached(station, cli):
    assert "received 0, dropped 0" in (await cli("sub", "t", "--timeout", "10ms")).err
    assert "0 of 1" in (await cli("sub", "t", "--timeout", "10ms", "-c", 1, code=124)).err


async def test_request(station, cli, join):
    await cli("request", "svc", code=9)
    subscription = await (await join(station)).subscribe("svc")
    asking = asyncio.create_task(cli("request", "svc", "[1, 2]", "--as", "json", "--raw"))
    event = await subscription.get(PATIENCE)
    await event.reply(bytes(event.payload))
    assert (await asking).raw == b"\x01\x02\n"
    await cli("request", "svc", "--timeout", "20ms", code=124)


UPPER = "import os; print(os.environ['STATION_TOPIC'], input().upper())"


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        (["pong"], "pong"),
        (["--echo"], "ping"),
        (["--command", shlex.join([sys.executable, "-c", UPPER])], "svc.a PING"),
    ],
)
async def test_reply(station, listening, join, how, expected):
    replying = await listening("reply", "svc.*", *how, "--count", 1, "--group", "workers")
    node = await join(station)
    await node.publish("svc.a", "no request")
    assert await node.request("svc.a", "ping", timeout=PATIENCE) == expected
    assert (await replying).out == "svc.a ping\n"


async def test_a_stalled_pipe_keeps_the_link_and_the_account(spawn, join, exits, tmp_path):
    limits = Limits(heartbeat_seconds=0.2, silence_seconds=3)
    station = await exits.enter_async_context(Station(tmp_path / "data", port=0, limits=limits))
    reader, writer = os.pipe()
    sub = await spawn("sub", "t", "--json", "--url", station.url, stdout=writer)
    os.close(writer)
    await sub.err("subscribed")
    node = await join(station)
    for number in range(5000):
        await node.publish("t", [number, "x" * 1000])
    await node.flush()
    # Only a loop that still runs can say this, and tell the station.
    await sub.err("dropped")
    await until(lambda: station.stats().dropped)
    outcome = await sub.end(signal.SIGINT)
    with os.fdopen(reader) as pipe:
        numbers = [json.loads(line)["payload"][0] for line in pipe]
    account = re.search(r"received (\d+), dropped (\d+), not printed (\d+)\n$", outcome.err)
    assert outcome.code == 130
    assert sum(map(int, account.groups())) == 5000
    assert numbers == list(range(int(account[1])))


async def test_sub_outlives_a_restart_and_ends_with_its_reader(station, spawn, join, home):
    reader, writer = os.pipe()
    sub = await spawn("sub", "t", stdout=writer)
    os.close(writer)
    await sub.err("subscribed")
    await station.close()
    await sub.err("interrupted")
    async with Station(home / "data", port=0):
        await sub.err("subscribed again")
        os.close(reader)
        assert await sub.end() == (141, b"", "received 0, dropped 0, 1 interruption\n")


async def test_pub_sends_each_line_as_it_comes(station, spawn, join):
    subscription = await (await join(station)).subscribe("t")
    pub = await spawn("pub", "t", "--lines")
    pub.process.stdin.write(b"first\n")
    assert (await subscription.get(PATIENCE)).payload == "first"
    assert await pub.end(signal.SIGINT) == (130, b"", "")
