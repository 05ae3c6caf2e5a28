"""Real Claude Code and Codex with the printed set-up, against a scripted model. See `make hosts`.

Each has a home of its own, with telemetry and updates off.
"""

import asyncio
import fcntl
import json
import os
import pty
import re
import signal
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from broker import Station
from broker.doors.mcp.hosts import station_command
from tests.hosts.model import Model
from tests.processes import until

MODULES = Path(os.environ["STATION_HOSTS"]).absolute() / "node_modules"
README = Path(__file__).parents[2] / "README.md"
KEY = "scripted-" + "0" * 20


class Host:
    """A project directory, and a home, that are set up for the agent `ada`."""

    def __init__(self, root, home, model):
        self.project, self.home, self.model = root / "project", root / "user", model
        for directory in (
            self.project / ".claude",
            self.home / ".codex",
            root / "bin",
            root / "tmp",
        ):
            directory.mkdir(parents=True)
        (root / "bin/claude").symlink_to(next(MODULES.glob("@anthropic-ai/claude-code-*/claude")))
        self.env = {
            "PATH": f"{root / 'bin'}:{MODULES / '.bin'}:{os.environ['PATH']}",
            "HOME": str(self.home),
            "TMPDIR": str(root / "tmp"),
            "TERM": "xterm-256color",
            "STATION_HOME": str(home),
        }
        subprocess.run(["git", "init", "-q"], cwd=self.project, check=True)

    def printed(self, *words):
        command = [*station_command(), *words]
        return subprocess.run(
            command, env=self.env, check=True, capture_output=True, text=True
        ).stdout

    def processes(self):
        """Those that this test started, however they detached themselves."""
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("HOME") == str(self.home):
                    yield process

    def stop(self):
        for process in list(self.processes()):
            with suppress(psutil.Error):
                process.send_signal(signal.SIGKILL)

    def waiting_hooks(self):
        return [each for each in self.processes() if "--wake" in each.cmdline()]


class ClaudeCode(Host):
    once = ("claude", "-p", "--allowedTools", "mcp__station")
    interactive = ("claude", "Post a greeting", "--allowedTools", "mcp__station")

    def set_up(self):
        (self.project / ".mcp.json").write_text(
            self.printed("mcp", "--name", "ada", "--print-config", "claude-code")
        )
        hooks = self.printed("hook", "claude-code", "--name", "ada", "--print-config")
        (self.project / ".claude/settings.local.json").write_text(hooks)
        # What a user has answered by the time that they work with it.
        answered = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [KEY[-20:]], "rejected": []},
            "projects": {str(self.project): {"hasTrustDialogAccepted": True}},
        }
        (self.home / ".claude.json").write_text(json.dumps(answered))
        (self.home / ".claude").mkdir()
        (self.home / ".claude/settings.json").write_text('{"enabledMcpjsonServers": ["station"]}')
        self.use_model()

    def use_model(self):
        self.env |= {"ANTHROPIC_BASE_URL": self.model.url, "ANTHROPIC_API_KEY": KEY}
        self.env["ENABLE_TOOL_SEARCH"] = "false"  # The script does not look its tools up.
        for off in (
            "DISABLE_TELEMETRY",
            "DISABLE_AUTOUPDATER",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
        ):
            self.env[off] = "1"


class Codex(Host):
    once = ("codex", "exec")
    interactive = ("codex", "Post a greeting")

    def set_up(self):
        (self.home / ".codex/config.toml").write_text(f"""
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ apps = false, plugins = false, daemon_updates = false }}
model_providers.scripted = {{ name = "scripted", base_url = "{self.model.url}/v1" }}
projects."{self.project}".trust_level = "trusted"

{self.printed("mcp", "--name", "ada", "--print-config", "codex")}""")
        hooks = self.printed("hook", "codex", "--name", "ada", "--print-config")
        (self.home / ".codex/hooks.json").write_text(hooks)


@pytest.fixture(autouse=True)
def cut_off():
    up = [name for name, interface in psutil.net_if_stats().items() if interface.isup]
    assert up == ["lo"], "run this through `make hosts`, which gives it a network of its own"


@pytest.fixture(params=[ClaudeCode, Codex])
def host(request, tmp_path, home):
    with Model() as model:
        host = request.param(tmp_path, home, model)
        host.set_up()
        yield host
        (tmp_path / "requests.json").write_text(json.dumps(model.requests, indent=1))
        host.stop()


@pytest.fixture
async def room(home, exits, join):
    station = await exits.enter_async_context(Station(home / "data", port=0))
    return await (await join(await station.create_key("grace", human=True))).open_room("team")


async def says(room, text, after_seq=0, name="ada"):
    async with asyncio.timeout(45):
        async for message in room.messages(after_seq):
            if (message.author.name, message.text) == (name, text):
                return message
    raise AssertionError("the room has closed")


async def answers_a_mention(room, name="ada"):
    ping = (await room.say(f"@{name} ping")).message
    assert (await says(room, "pong", ping.seq, name)).in_reply_to == ping.message_id


async def test_it_posts_and_station_run_wakes_it(host, room):
    options = {"cwd": host.project, "env": host.env}
    once = await asyncio.create_subprocess_exec(*host.once, stdin=subprocess.PIPE, **options)
    await asyncio.wait_for(once.communicate(b"Post a greeting"), 45)
    assert once.returncode == 0
    await says(room, "hello")
    run = (*station_command(), "run", "--name", "ada", "--", *host.once)
    runner = await asyncio.create_subprocess_exec(*run, **options)
    await answers_a_mention(room)
    runner.terminate()
    await runner.wait()


async def test_the_readmes_team_starts_as_written(tmp_path, home, exits, join):
    """Pasted at once, for a Claude Code that has been asked nothing yet."""
    blocks = re.findall(r"```sh\n(.*?)```", README.read_text(), re.DOTALL)
    [lines] = [block for block in blocks if "station run " in block]
    host = ClaudeCode(tmp_path, home, exits.enter_context(Model()))
    exits.callback(host.stop)
    host.use_model()
    host.env["PATH"] += f":{Path(sys.executable).parent}"
    shell = await asyncio.create_subprocess_exec(
        "sh", "-ec", lines, cwd=host.project, env=host.env, start_new_session=True
    )
    assert await asyncio.wait_for(shell.wait(), 45) == 0
    key = json.loads(host.printed("keys", "create", "grace", "--human", "--json"))
    room = await (await join(key["url"])).open_room("team")
    async with asyncio.timeout(45):
        async for _ in room.messages(0):
            if {"ada", "bob"} <= {member.name for member in await room.members()}:
                break
    for name in ("ada", "bob"):
        await answers_a_mention(room, name)


async def test_its_hook_wakes_an_idle_session_and_does_not_pile_up(host, room, tmp_path):
    screen, device = pty.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), device)
    session = await asyncio.create_subprocess_exec(
        *host.interactive, cwd=host.project, env=host.env, start_new_session=True, **streams
    )
    shown = bytearray()

    def look():
        shown.extend(new := os.read(screen, 65536))
        if b"\x1b[6n" in new:  # It asks where the cursor is.
            os.write(screen, b"\x1b[1;1R")
        if b"kind=permission:id=startup/hooks" in new:  # Codex asks once about the hooks.
            asyncio.get_running_loop().call_later(1, os.write, screen, b"2")
            asyncio.get_running_loop().call_later(2, os.write, screen, b"\r")
        (tmp_path / "screen").write_bytes(re.sub(rb"\x1b\[[0-9;?]*[a-zA-Z]", b" ", shown))

    asyncio.get_running_loop().add_reader(screen, look)
    try:
        await says(room, "hello")
        for turn in (1, 2):
            await until(
                lambda turn=turn: host.model.idle >= turn and len(host.waiting_hooks()) == 1
            )
            await answers_a_mention(room)
    finally:
        asyncio.get_running_loop().remove_reader(screen)
        session.kill()
        await session.wait()
        os.close(screen)
        os.close(device)
