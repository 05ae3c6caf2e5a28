"""Each kind of key tries each operation at each door where the station checks it.

The library, the blocking client, the command line and MCP on stdio are all sessions. A door finds
what it offers in the product's own tables, so a new operation, route or tool fails these tests
until `rights.py` says what it needs.
"""

import asyncio
import json
import re
from contextlib import asynccontextmanager, closing
from functools import partial

import msgspec
import pytest
from msgspec.structs import fields

from broker import Forbidden, Station, StationError, TooMany, Unauthorized
from broker.client.connection.connection import Connection
from broker.client.node import Node
from broker.doors.http.app import App
from broker.doors.http.site import Site
from broker.doors.mcp.tools import TOOLS
from station_protocol import frames
from station_protocol.errors import from_wire
from station_protocol.grants import Grants
from station_protocol.operations.base import OPERATIONS
from station_protocol.urls import parse_url
from tests.doors.doors import Mcp
from tests.doors.http.clients import Script
from tests.doors.mcp.agents import ACCEPT, request
from tests.doors.nats.clients import Wire, nats_url
from tests.raw import RawClient
from tests.server.operating.rights import KINDS, NEED_OF, SAMPLES, arguments

ABOUT_THE_KEY = re.compile("this key|the owner's key|whoever made the stream")


def sample(name):
    kind = OPERATIONS[name]
    return msgspec.convert(arguments(name, [f.name for f in fields(kind) if f.required]), kind)


@asynccontextmanager
async def session(station, url):
    """Frames go out as they are, past the checks that a client makes for itself."""
    connection = await Connection.open(url)
    connection.welcome.grants = Grants()
    async with Node(connection) as node, RawClient(url) as raw:
        await raw.log_in()

        async def exchange(*sent):
            for frame in sent:
                raw.send(frame, frames.PUBLISH_STREAM)
            answers = [await raw.next(frames.Result | frames.Failure)]
            while answers[-1].id != sent[-1].id:
                answers.append(await raw.next(frames.Result | frames.Failure))
            if isinstance(answers[0], frames.Failure):
                raise answers[0].error()

        async def append(name):
            if refused := (await connection.call(sample(name)))[0].refusal:
                raise refused.error()

        one = b"\x91\x01"
        yield {name: partial(connection.call, sample(name)) for name in OPERATIONS} | {
            **{name: partial(append, name) for name in ("stream.append", "queue.submit")},
            "topic.publish": partial(exchange, frames.Publish("jobs.a", one), frames.Flush(1)),
            "topic.request": partial(exchange, frames.Request(2, "jobs.b", one)),
            "topic.events": partial(node.subscribe, "jobs.a"),
            "topic.group": partial(node.subscribe, "jobs.a", group="workers"),
            "room.subscribe": partial(node.subscribe, "agents.room.team.a"),
            "artifact.put": partial(node.put, b"x"),
            "artifact.get": partial(node.get, "0" * 64),
        }


def raised(body):
    if error := body.get("error"):
        raise from_wire(error["code"], error["message"], {})


@asynccontextmanager
async def http(station, url, *, browser=False):
    async def attempt(route):
        form = route.form
        given = arguments(route.name, form.in_path)
        path = route.path.format(**given)
        own = {name: f.attribute for name, f in form.fields.items() if name not in form.in_path}
        values = arguments(route.name, [own[n] for n in own if form.fields[n].required])
        values = {name: values[own[name]] for name in own if own[name] in values}
        if route.name == "queue.schedule":
            values["payload"] = 1
        if route.name == "stream.settle":
            values["action"] = "ack"
        if route.name.startswith("topic.request"):
            path = path.replace("jobs.a", "jobs.b")
        content = {"content": b"1"} if route.takes_octets else {}
        content["json" if form.in_body else "params"] = values
        async with client.stream(route.method, station.http_url + path, **content) as answer:
            if answer.is_error:
                raised(json.loads(await answer.aread()))
            return "event-stream" in answer.headers.get("content-type", "") or await answer.aread()

    routes = App(station._backend, Site("127.0.0.1", None, False, None)).routes
    async with Script(station.http_url, None if browser else url) as client:
        if browser:
            token = {"token": parse_url(url).key}
            answer = await client.post(station.http_url + "/ui/session", json=token)
            raised(answer.json() if answer.is_error else {})
            client.headers["Origin"] = station.http_url
        yield {r.name: partial(attempt, r) for r in routes if r.name and r.admits != "anyone"}


@asynccontextmanager
async def mcp(station, url):
    async def call(tool, **arguments):
        used.add(tool)
        body = request(1, tool, **arguments)
        answer = await client.post(
            station.http_url + "/mcp?results=full", json=body, headers=ACCEPT
        )
        body = json.loads(answer.text.rpartition("data:")[2])
        raised(body if answer.is_error else body["result"]["structuredContent"])
        return body["result"]["structuredContent"]

    used, door = set(), Mcp()
    async with Script(station.http_url, url) as client:
        door.agent, client.call = client, call
        offers = {name: partial(door, sample(name)) for name in door.table}
        offers["work.wait_any"] = partial(call, "wait_for_messages", timeout_seconds=0.001)
        offers["room.send"] = partial(call, "send_message", room="team.a", body="x")
        offers["room.give"] = partial(call, "mesh_give_task", room="team.a", to=["x"], text="x")
        offers["room.lane"] = partial(call, "mesh_lane", room="team.a", lane="x")
        offers["artifact.put"] = partial(call, "mesh_put", content="x")
        offers["artifact.get"] = partial(call, "mesh_get", id="0" * 64)
        offers["every tool"] = lambda: not set(TOOLS) - used
        yield offers


@asynccontextmanager
async def nats(station, url):
    async def say(line):
        heard = (await wire.say(line)).decode()
        if "-ERR" in heard:
            raise Forbidden(heard)
        return heard

    with closing(await Wire.open(nats_url(station, url))) as wire:
        try:
            await say(wire.connect())
        except asyncio.IncompleteReadError as end:
            words = end.partial.decode()
            raise (Unauthorized if "Authorization" in words else TooMany)(words) from None
        yield {
            "topic.publish": partial(say, b"PUB jobs.a 1\r\n1\r\n"),
            "topic.request": partial(say, b"PUB jobs.b _INBOX.a 1\r\n1\r\n"),
            "topic.events": partial(say, b"SUB jobs.a 1\r\n"),
            "topic.group": partial(say, b"SUB jobs.a workers 2\r\n"),
        }


DOORS = {
    "session": session,
    "nats": nats,
    "http": http,
    "browser": partial(http, browser=True),
    "mcp": mcp,
}
LONG = partial(pytest.param, marks=pytest.mark.long)
OPEN_TO = {"browser": {"user"}, "mcp": set(KINDS) - {"user"}}


@pytest.fixture
async def station(tmp_path, exits):
    ports = {"port": 0, "http": "127.0.0.1:0", "nats": "127.0.0.1:0"}
    return await exits.enter_async_context(Station(tmp_path / "data", **ports))


async def refusal(attempt):
    """The error, if it was the key that was refused. Any other comes from a rule behind that."""
    try:
        await attempt()
    except StationError as error:
        assert type(error) is not StationError, error
        about_the_key = isinstance(error, Forbidden) and ABOUT_THE_KEY.search(error.message)
        return error if about_the_key or isinstance(error, Unauthorized | TooMany) else None
    except TimeoutError:
        pass
    return None


def test_the_table_names_every_operation():
    assert OPERATIONS.keys() <= NEED_OF.keys()


@pytest.mark.parametrize("door", ["session", "nats", *map(LONG, ["http", "browser", "mcp"])])
async def test_a_key_may_do_what_its_kind_allows_and_no_more(door, station, join):
    maker, wrong = await join(station), []
    for kind in sorted(OPEN_TO.get(door, KINDS)):
        options, meets = KINDS[kind]
        first = {"owner": station.owner_url, "local": station.url}
        url = first.get(kind) or await station.create_key(kind, **options)
        await maker.open_room(SAMPLES["room"])
        await maker.open_queue("jobs")
        async with DOORS[door](station, url) as offers:
            all_tried = offers.pop("every tool", lambda: True)
            for name in sorted(offers, key=list(NEED_OF).index):
                refused = await refusal(offers[name])
                if (refused is None) != (NEED_OF[name] in {*meets, "any key"}):
                    wrong.append(f"{kind}, {name}: {refused or 'allowed'}")
            assert all_tried()
        await refusal(maker.room(SAMPLES["room"]).delete)
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize("fate", ["revoked", "expired", "rotated"])
async def test_a_key_that_has_ended_may_do_nothing(door, fate, station):
    url = await station.create_key("gone", human=door == "browser", expires_in=600)
    if fate == "expired":
        station._backend.access._clock = lambda: 2**33
    else:
        await (station.revoke_key if fate == "revoked" else partial(station.rotate_key, grace=0))(
            "gone"
        )
    try:
        async with DOORS[door](station, url) as offers:
            offers.pop("every tool", None)
            refusals = [await refusal(attempt) for attempt in offers.values()]
    except Unauthorized as at_the_door:
        refusals = [at_the_door]
    assert all(isinstance(each, Unauthorized) and fate in each.message for each in refusals)


@pytest.mark.parametrize("door", DOORS)
async def test_each_bound_holds_at_each_door(door, station, join):
    station._backend.meters.now = lambda: 0
    maker = await join(station)
    await maker.open_room(SAMPLES["room"])
    await maker.open_stream("jobs", ["jobs.>"])
    counted = {
        "events": ["topic.publish", "topic.request", "stream.append"],
        "sends": ["room.say", "work.submit_review", "ring.start"],
        "stored": ["room.say", "artifact.put", "stream.append", "topic.publish"],
    }
    for bound, names in counted.items():
        for name in names:
            options = {f"max_{bound}": 1, "human": door == "browser"}
            url = await station.create_key(f"{bound}-{name}", **options)
            async with DOORS[door](station, url) as offers:
                if name in offers:
                    errors = [
                        await asyncio.gather(offers[name](), return_exceptions=True) for _ in "ab"
                    ]
                    assert f"--max-{bound}" in str(errors[1][0]), name
    url = await station.create_key("one", max_connections=1, human=door == "browser")
    await join(url)
    with pytest.raises(TooMany, match="--max-connections"):
        async with DOORS[door](station, url) as offers:
            await next(iter(offers.values()))()
