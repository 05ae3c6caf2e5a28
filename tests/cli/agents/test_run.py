"""`station run`, with scripts in the place of agents."""

import asyncio
import json
import signal
import sys
from contextlib import aclosing

import pytest

from broker.cli.agents import run, waking
from broker.cli.client import Client
from broker.client.home import RUN_NAME
from broker.doors.mcp.quic_gateway import QuicGateway
from tests.processes import PATIENCE, until

PROGRAM = """
import json, os, socket, sys
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as test:
    test.sendall(json.dumps([os.environ["STATION_NAME"], sys.stdin.read()]).encode() + b"\\n")
    sys.exit(int(test.recv(1) or 1))
"""


class Program:
    """Each run shows the test its news, and then ends as it is told."""

    def __init__(self):
        self.runs = asyncio.Queue()

    async def next(self):
        reader, self._writer = await asyncio.wait_for(self.runs.get(), PATIENCE)
        name, self.news = json.loads(await reader.readline())
        assert name == "ada"
        return [line.partition("@ada ")[2] for line in self.news.splitlines() if line[:1] == "#"]

    def end(self, code):
        self._writer.write(str(code).encode())
        self._writer.close()


@pytest.fixture
async def program(exits):
    program = Program()
    server = await asyncio.start_server(lambda *ends: program.runs.put_nowait(ends), "127.0.0.1", 0)
    exits.callback(server.close)
    program.words = [sys.executable, "-S", "-c", PROGRAM, str(server.sockets[0].getsockname()[1])]
    return program


@pytest.fixture
async def runner(room, program, exits, monkeypatch):
    monkeypatch.setattr(waking, "_FIRST_PAUSE", 0.01)
    node = await exits.enter_async_context(Client(name="ada").connect())

    def start(**options):
        told = []
        task = asyncio.create_task(
            run.Runner(node, program.words, None, tell=told.append, **options).serve()
        )
        exits.push_async_callback(asyncio.wait, [task])
        exits.callback(task.cancel)
        return node, told

    return start


async def test_one_run_at_a_time_gathers_what_came_and_a_failed_one_loses_nothing(
    room, program, runner
):
    ada, told = runner(attempts=2)
    await room.say("not for her")
    await room.say("@ada one")
    assert await program.next() == ["one"]
    assert "others' words" in program.news
    for text in ("two", "three"):
        await room.say(f"@ada {text}")
    program.end(0)
    assert await program.next() == ["two", "three"]
    await ada.room("demo").read()
    program.end(1)
    assert await program.next() == ["two", "three"]
    program.end(1)
    await until(lambda: "stays pending" in told[-1])
    assert len((await ada.pending()).mentions) == 2
    await room.say("@ada four")
    assert await program.next() == ["two", "three", "four"]
    program.end(0)


async def test_who_may_wake_it_and_how_often_is_limited(station, join, room, program, runner):
    _, told = runner(authors=["cy"], per_hour=2)
    cy = await join(station, "cy")
    await room.say("@ada from bob")
    await cy.room("demo").say("@ada from cy")
    assert await program.next() == ["from cy"]
    program.end(0)
    ring = await cy.ring("ada", "a word")
    assert (await program.next(), ring.id in program.news) == ([], True)
    program.end(0)
    await cy.room("demo").say("@ada once too often")
    await until(lambda: "2 runs in an hour" in told[-1])
    assert program.runs.empty()
    async with asyncio.timeout(PATIENCE):
        while {each.name: each.state for each in await cy.agents()}["ada"] != "held":
            pass
    assert "2 runs in an hour" in (await room.read()).messages[-1].text


async def test_a_person_is_not_kept_waiting_by_the_runs_per_hour(
    station, join, room, program, runner
):
    _, told = runner(per_hour=1)
    await room.say("@ada one")
    await program.next()
    program.end(0)
    await room.say("@ada two")
    await until(lambda: "1 runs in an hour" in told[-1])
    await (await join(await station.create_key("grace", human=True))).room("demo").say("@ada now")
    assert await program.next() == ["two", "now"]
    program.end(0)


async def test_a_program_that_hangs_is_ended_and_whoever_asked_is_told(room, program, runner):
    program.words = ["sleep", "600"]
    runner(timeout=0.1)
    await room.say("@ada do it", kind="task_handed_over")
    page = await room.wait(PATIENCE, mentions_only=True)
    assert page.messages[-1].text.endswith("took over 0 s, and ended by signal 15 (run 1 of 1)")


async def test_what_runs_under_a_runner_is_braked_and_lifts_nothing(room, cli, monkeypatch):
    monkeypatch.setattr("broker.server.rooms.membership.brakes.DEFAULT_BUDGET", 1)
    monkeypatch.setenv(RUN_NAME, "ada")
    await cli("say", "demo", "one", "--name", "ada")
    await cli("say", "demo", "two", "--name", "another", code=8)
    for words in ("room resume demo", "room budget demo 9", "keys create me --human"):
        await cli(*words.split(), code=5)
    monkeypatch.delenv(RUN_NAME)
    await cli("room", "resume", "demo")


async def test_the_command_keeps_its_name_online_and_a_stop_leaves_the_news_pending(
    room, program, spawn, cli
):
    command = await spawn("run", "--name", "ada", "--room", "new", "--", *program.words)
    await command.err("ada is online")
    assert "another `station run`" in (await cli("run", "--name", "ada", "--", "true", code=8)).err
    assert "no program" in (await cli("run", "--name", "ada", "--", "no such", code=2)).err
    await room.say("@ada do it", kind="task_handed_over", to=["ada"])
    assert await program.next() == ["do it"]
    assert "bob task_handed_over to ada:" in program.news
    assert (await command.end(signal.SIGTERM)).code == 143
    program.end(0)
    assert len((await cli("pending", "--name", "ada", "--json")).json["mentions"]) == 1


async def test_a_program_under_run_speaks_as_that_name_whatever_its_set_up_says(monkeypatch):
    async with aclosing(QuicGateway(None, "ada")):
        monkeypatch.setenv(RUN_NAME, "ada")
        async with aclosing(QuicGateway(None, "bob")) as gateway:
            assert gateway.name == "ada"


async def test_findings_in_a_markdown_fence_are_refused_by_that_name(room, cli):
    review = ("review", "demo", "ok", "--findings", "-", "--name", "ada")
    assert "fence" in (await cli(*review, stdin=b'```json\n[{"text": "a"}]\n```\n', code=2)).err
    await cli(*review, stdin=json.dumps([{"text": "a\n```\nb\n```"}], indent=1).encode())
