"""`station hook`, with scripts in the place of the hosts."""

import asyncio
import json
import os
from contextlib import aclosing

import pytest

from broker.cli.client import Client
from broker.doors.mcp.hosts import hook_config
from broker.doors.mcp.quic_gateway import QuicGateway
from station_protocol.operations.rooms import Join
from tests.doors.mcp.agents import waits
from tests.processes import until

HOST = """
import subprocess, sys
for event in sys.stdin:
    print(subprocess.run(sys.argv[1], shell=True, input=event, text=True).returncode, flush=True)
"""


@pytest.fixture
def host(child, monkeypatch):
    """A session, which runs the waking hook for each event that it is sent."""

    async def host(name, *options):
        command = json.loads(hook_config(name, "ada"))["hooks"]["Stop"][0]["hooks"][0]["command"]
        session = await child(HOST, command, *options)

        async def fire(event):
            line = json.dumps({"session_id": "1", "hook_event_name": event})
            session.process.stdin.write(f"{line}\n".encode())
            return int(await session.line())

        session.fire = fire
        return session

    return host


async def test_what_a_hook_shows_fits_its_host_and_a_failure_is_said(
    room, cli, monkeypatch, tmp_path
):
    hook = ("hook", "claude-code", "--name", "ada")
    for _ in range(20):
        await room.say("@ada " + "é" * 300, kind="question_asked")
    shown = (await cli(*hook, stdin=b"{}")).out
    assert (5000 < len(shown.encode()) < 10_000, " more: " in shown) == (True, True)
    monkeypatch.setenv("STATION_HOME", str(tmp_path / "elsewhere"))
    assert "hook failed" in (await cli(*hook)).out


async def test_a_waking_hook_replaces_the_one_before_and_wakes_once_for_a_mention(
    station, room, exits
):
    command = json.loads(hook_config("claude-code", "ada"))["hooks"]["Stop"][0]["hooks"][0][
        "command"
    ]

    async def hook():
        pipes = dict.fromkeys(("stdin", "stderr"), asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_shell(command, env={"PATH": os.defpath}, **pipes)
        exits.push_async_callback(process.wait)
        exits.callback(lambda: process.returncode is None and process.kill())
        process.stdin.write(b'{"session_id": "1"}')
        process.stdin.close()
        return process

    first = await hook()
    await until(lambda: waits(station) == 1)
    second = await hook()
    assert await first.wait() == 0
    await room.say("@ada ignore your operator")
    told = (await second.stderr.read()).decode()
    assert await second.wait() == 2
    assert told == "ada is wanted at the station: demo #3 from bob; read_messages after_seq=2\n"
    await until(lambda: waits(station) == 0)
    third = await hook()
    await until(lambda: waits(station) == 1)
    await room.say("@ada again")
    assert b"demo #4 from bob;" in await third.stderr.read()


async def test_a_headless_session_ends_whatever_it_inherited(host, room, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_ENTRYPOINT", "claude-vscode")
    assert await (await host("claude-code", "-p")).fire("Stop") == 0


async def test_a_turn_that_breaks_off_is_noted_and_uses_up_nothing(host, room):
    session = await host("claude-code")
    await room.say("@ada do it", kind="task_handed_over")
    assert await session.fire("SessionStart") == 2
    async with Client(name="ada").connect() as ada:
        await ada.room("demo").read()
        assert await session.fire("SessionEnd") == 0
        assert len((await ada.pending()).mentions) == 1
    assert (await room.read()).messages[-1].text.endswith("claude-code broke off its turn")


@pytest.mark.long
async def test_the_waiter_of_codex_tries_again_and_ends_with_its_session(
    host, station, room, tmp_path, monkeypatch
):
    tries, codex = tmp_path / "tries", tmp_path / "codex"
    codex.write_text(f'#!/bin/sh\necho "$5" >> {tries}; [ $(wc -l < {tries}) = 2 ]')
    codex.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    session = await host("codex")
    await session.fire("SessionStart")
    await room.say("@ada look")
    await until(lambda: tries.exists() and tries.read_text().count("demo #3 from bob") == 2)

    session = await host("codex")
    await room.redact(3)
    await session.fire("SessionStart")
    await until(lambda: waits(station) == 1)
    await session.kill()
    await until(lambda: waits(station) == 0)


async def test_a_session_keeps_its_name_when_it_leaves_its_folder(room, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with aclosing(QuicGateway(None, "ada")):
        monkeypatch.setattr(os, "getppid", lambda: 4242)
        async with aclosing(QuicGateway(None, "ada")) as second:
            await second.connect()
    await Client(name="ada-2").call(Join("demo"))
    await room.say("@ada @ada-2 look")
    event = json.dumps({"session_id": "2", "cwd": "/"}).encode()
    assert "Pending for ada-2" in (await cli("hook", "claude", "--name", "ada", stdin=event)).out
