"""Windows's Python, under Wine, beside this Linux. `make windows` runs these."""

import asyncio
import json
import os
import signal
import stat
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from broker import Station
from tests.platforms.test_portable import USE_EVERYTHING, USED
from tests.processes import PATIENCE, until

PYTHON = os.environ["WINDOWS_PYTHON"]


class Program:
    def __init__(self, process):
        self.process = process

    async def line(self, containing="", stream="stdout"):
        while True:
            line = await asyncio.wait_for(getattr(self.process, stream).readline(), PATIENCE)
            assert line, await self.process.stderr.read()
            if containing.encode() in line:
                return line.strip()

    async def end(self, *, ctrl_c=False):
        if ctrl_c:
            # Wine fails one of two sends that meet, as a busy loop's and the signal's may.
            await asyncio.sleep(0.3)
            self.process.send_signal(signal.SIGINT)  # Wine makes a Ctrl-C of it.
        out, err = await asyncio.wait_for(self.process.communicate(), PATIENCE)
        assert b"Traceback" not in err, err.decode(errors="replace")
        return self.process.returncode, out

    async def kill(self):
        with suppress(ProcessLookupError):
            self.process.kill()
        await self.process.wait()


@pytest.fixture
def windows(exits, tmp_path):
    async def windows(*words):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            "wine", PYTHON, "-u", *map(str, words), cwd=tmp_path, **pipes
        )
        exits.push_async_callback((program := Program(process)).kill)
        return program

    return windows


@pytest.fixture
def command(windows):
    return lambda *words: windows("-m", "broker", *words)


@pytest.fixture
async def station(home, exits):
    return await exits.enter_async_context(Station(home / "data", port=0))


@pytest.mark.parametrize("engine", ["aioquic", "qh3"])
async def test_a_windows_client_uses_a_linux_station(engine, station, windows, monkeypatch):
    monkeypatch.setenv("STATION_ENGINE", engine)
    source = f"""
import asyncio, json, sys, broker
{USE_EVERYTHING}
with broker.sync.connect() as node:
    node.publish("a", 1)
print(json.dumps([asyncio.run(use(sys.argv[1], each)) for each in ("quic", "tcp")]))
"""
    assert json.loads(await (await windows("-c", source, station.url)).line()) == [USED] * 2


async def test_a_linux_client_uses_a_windows_station_until_ctrl_c(command, home):
    (home / "data").mkdir(mode=0o755, parents=True)
    serve = await command("serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
    page = (await serve.line("station ready")).split()[-1].decode()
    url = (await (await command("url")).line()).decode()
    exec(f"import asyncio, broker\n{USE_EVERYTHING}", scope := {})
    assert [await scope["use"](url, each) for each in ("quic", "tcp")] == [USED] * 2
    async with httpx.AsyncClient(follow_redirects=True, trust_env=False) as browser:
        assert "text/html" in (await browser.get(page)).raise_for_status().headers["content-type"]
    assert not stat.S_IMODE((home / "data").stat().st_mode) & 0o007  # Wine maps the rest.
    assert (await serve.end(ctrl_c=True))[0] == 0
    assert not (home / "data/station.db-wal").exists()


async def test_commands_carry_any_text_through_a_code_page(station, join, command, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp437")
    node = await join(station)
    events = await node.subscribe("in")
    assert (await (await command("pub", "in", "é 世界 🙂")).end())[0] == 0
    assert (await events.get()).payload == "é 世界 🙂"
    plain, lines = await command("sub", "out"), await command("sub", "out", "--json")
    await until(lambda: station.stats().subscriptions == 3, PATIENCE)
    await node.publish("out", "é 世界")
    assert "é \\u4e16\\u754c" in (await plain.line()).decode("cp437")
    assert json.loads(await lines.line())["payload"] == "é 世界"
    assert (await plain.end(ctrl_c=True))[0] == 130


async def test_mcp_speaks_utf8_on_standard_input(station, join, command):
    mcp = await command("mcp", "--name", "ada")
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    say = {"name": "mesh_say", "arguments": {"room_topic": "lobby", "text": "世界"}}
    for message in (
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": say},
    ):
        line = json.dumps({"jsonrpc": "2.0"} | message, ensure_ascii=False)
        mcp.process.stdin.write(f"{line}\r\n".encode())
        if "id" in message:
            assert not json.loads(await mcp.line(f'"id":{message["id"]}'))["result"].get("isError")
    mcp.process.stdin.close()
    assert (await mcp.end())[0] == 0
    lobby = (await join(station)).room("lobby")
    assert (await lobby.read(after_seq=0)).messages[-1].text == "世界"


@pytest.mark.parametrize("ending", ["it exits", "ctrl-c", "a kill"])
async def test_a_runs_process_tree_ends_with(ending, station, join, command, tmp_path, exits):
    children = asyncio.Queue()
    server = await asyncio.start_server(lambda *child: children.put_nowait(child), "127.0.0.1", 0)
    exits.callback(server.close)
    address = server.sockets[0].getsockname()
    child = f"import socket; socket.create_connection({address}).recv(1)"
    (tmp_path / "agent.py").write_text(f"""
import pathlib, subprocess, sys, time
assert "wake up" in sys.stdin.read()
subprocess.Popen([sys.executable, "-c", {child!r}])
while not pathlib.Path("go").exists():
    time.sleep(0.05)
""")
    room = await (await join(station, "bob")).open_room("team")
    run = await command("run", "--name", "ada", "--room", "team", "--", PYTHON, "agent.py")
    async with asyncio.timeout(PATIENCE):
        while len(await room.members()) < 2:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
    await room.say("@ada wake up")
    reader, writer = await asyncio.wait_for(children.get(), PATIENCE)
    exits.callback(writer.close)
    if ending == "it exits":
        Path(tmp_path, "go").touch()
    else:
        await (run.end(ctrl_c=True) if ending == "ctrl-c" else run.kill())
    with suppress(ConnectionResetError):
        assert await asyncio.wait_for(reader.read(), PATIENCE) == b""


async def test_a_worker_does_the_jobs_of_a_queue(station, join, command, tmp_path):
    (tmp_path / "tasks.py").write_text("def double(job):\n    return 2 * job.payload\n")
    queue = await (await join(station)).open_queue("sums")
    worker = await command("work", "sums", "tasks:double", "--processes", "2")
    tickets = await queue.submit_many("sums.double", [1, 2, 3])
    assert [await each.result(timeout=PATIENCE) for each in tickets] == [2, 4, 6]
    await worker.end(ctrl_c=True)
    await until(lambda: station.stats().connections == 1, PATIENCE)
