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

    def use_model(self, more=""):
        (self.home / ".codex/config.toml").write_text(f"""
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ apps = false, plugins = false, daemon_updates = false }}
model_providers.scripted = {{ name = "scripted", base_url = "{self.model.url}/v1" }}
projects."{self.project}".trust_level = "trusted"

{more}""")

    def set_up(self):
        self.use_model(self.printed("mcp", "--name", "ada", "--print-config", "codex"))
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


async def test_a_headless_claude_ends_though_it_inherited_another_entry_point(tmp_path, home, room):
    with Model() as model:
        host = ClaudeCode(tmp_path, home, model)
        host.set_up()
        host.env["CLAUDE_CODE_ENTRYPOINT"] = "claude-vscode"
        try:
            once = await asyncio.create_subprocess_exec(
                *host.once, stdin=subprocess.PIPE, cwd=host.project, env=host.env
            )
            await asyncio.wait_for(once.communicate(b"Post a greeting"), 45)
        finally:
            host.stop()
    await says(room, "hello")


@pytest.fixture
def both_hosts(tmp_path, home):
    """Neither has been told of the station."""
    with Model() as model:
        host = Codex(tmp_path, home, model)
        host.use_model()
        ClaudeCode.use_model(host)
        host.env["PATH"] += f":{Path(sys.executable).parent}"
        yield host
        (tmp_path / "requests.json").write_text(json.dumps(model.requests, indent=1))
        host.stop()


@pytest.mark.timeout(300)
async def test_the_readmes_team_works_is_stopped_by_its_budget_and_goes_on(both_hosts, join):
    host, blocks = both_hosts, re.findall(r"```\w+\n(.*?)```", README.read_text(), re.DOTALL)
    [file], [command] = ([b for b in blocks if cue in b] for cue in ("[agents.", "station team up"))
    (host.project / "team.toml").write_text(file)
    settings = (host.home / ".codex/config.toml").read_text()
    shell = await asyncio.create_subprocess_shell(command, cwd=host.project, env=host.env)
    assert await asyncio.wait_for(shell.wait(), 45) == 0
    key = json.loads(host.printed("keys", "create", "grace", "--human", "--json"))
    room = await (await join(key["url"])).open_room("team")
    host.printed("room", "budget", "team", "4")

    async def until_held(after_seq):
        said = []
        async with asyncio.timeout(120):
            async for entry in room.messages(after_seq):
                said.append(f"{entry.author.name} {entry.kind}")
                if entry.kind == "run_held":
                    return said, entry.seq
        raise AssertionError("the room has closed")

    task = (await room.say("@ada write it", kind="task_handed_over")).message
    said, held = await until_held(task.seq)
    thanks = ["ada remark_made", "bob remark_made"]
    stop = ["station budget_spent", "ada run_held"]
    assert said == ["ada result_reported", "bob review_submitted", *thanks, *stop]
    digest = host.printed("digest")
    assert ("the budget is spent" in digest, 'by ada, "@bob done' in digest) == (True, True)

    host.printed("room", "resume", "team")
    said, _ = await until_held(held)
    assert said == ["local room_resumed", "station brake_released", *thanks * 2, *stop]
    await room.close()
    host.printed("team", "down", str(host.project))
    await until(lambda: not list(host.processes()))
    assert (host.home / ".codex/config.toml").read_text() == settings
    assert [each.name for each in host.project.rglob("*.json")] == []


async def test_a_guest_joins_with_the_lines_of_its_invitation(both_hosts, room):
    host = both_hosts
    invite = [*station_command(), "invite", "team", "kim"]
    invited = await asyncio.to_thread(
        subprocess.run, invite, capture_output=True, text=True, check=True
    )
    lines = [line for line in invited.stderr.splitlines() if line.startswith("  ")]
    pasted = "\n".join(lines).replace("THE URL", invited.stdout.strip())
    host.env["STATION_HOME"] = str(host.home / "another-machine")
    options = {"cwd": host.project, "env": host.env}
    assert await (await asyncio.create_subprocess_exec("sh", "-ec", pasted, **options)).wait() == 0
    for command in (ClaudeCode.once, Codex.once):
        last_seq = (await room.info()).last_seq
        host.model.forget()
        once = await asyncio.create_subprocess_exec(*command, stdin=subprocess.PIPE, **options)
        await asyncio.wait_for(once.communicate(b"Post a greeting"), 45)
        assert (await says(room, "hello", last_seq, "kim")).author.guest == "kim"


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
