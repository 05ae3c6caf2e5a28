"""`station hook`: what an agent host runs to show what is pending, and to wake an idle session."""

import asyncio
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
import psutil
import typer

from broker.cli import options, programs, reading, terminal
from broker.cli.agents import waking
from broker.cli.client import Client, CliNode, connect_soon
from broker.cli.command import command
from broker.cli.failures import redact
from broker.client.home import RUN_NAME, home
from broker.client.tasks import until_first
from broker.doors.mcp import brief, hosts, names, pages
from station_protocol.errors import InvalidRequest, StationError
from station_protocol.operations.team import EndRun, Wanted
from station_protocol.operations.work import GetPending

_SHOW_SECONDS = 8
_LOOK_SECONDS = 1.0
_QUEUED_SECONDS = 2.0
_QUEUE_SECONDS = 60
_WAKE = 2
"""The exit code by which a hook of Claude Code wakes its session."""
_DETACHED = "STATION_HOOK_DETACHED"
"""The host's process id and the name, for a waiter that is not the host's child."""


class Event(msgspec.Struct):
    """What the host writes to a hook's stdin."""

    session_id: str = ""
    cwd: str = "."
    hook_event_name: str = ""
    source: str = ""


class State(msgspec.Struct):
    """One for each name, so that only its newest waiter waits."""

    session: str = ""
    waiter: int = 0
    wakings: waking.Wakings = msgspec.field(default_factory=waking.Wakings)
    run: str = ""
    """The id of the last that it woke."""


@command("hook")
async def hook(
    host: Annotated[str, "claude-code or codex."],
    name: Annotated[str | None, "As in the set-up of `station mcp`."] = None,
    url: options.Url = None,
    print_config: Annotated[bool, "Print the host's hooks that run this."] = False,
    wake: Annotated[bool, "Wait until the name is wanted, and wake the session."] = False,
    authors: waking.From = None,
    per_hour: waking.PerHour = waking.PER_HOUR,
) -> None:
    """For an agent host's hooks: show what is pending, or wake an idle session."""
    host = hosts.host_named(host, hosts.HOOK_FILES)
    if print_config:
        limits = [f"--from={who}" for who in authors or ()]
        limits += [f"--per-hour={per_hour}"] * (per_hour != waking.PER_HOUR)
        terminal.out(hosts.hook_config(host, name, url, limits))
        terminal.note(f"Add this to {hosts.HOOK_FILES[host]}.")
    elif os.environ.get(RUN_NAME):
        return  # `station run` has brought the news, and wakes the name itself.
    elif not wake:
        await _show(name, url)
    elif not (host == "claude-code" and _is_headless()):
        try:
            await _wake(host, name, url, authors, per_hour)
        except StationError as error:  # Its own exit code might be the one that wakes.
            raise StationError(error.message) from None


async def _show(name: str | None, url: str | None) -> None:
    """A failure goes to stdout too, or the agent would take silence for "nothing is pending"."""
    try:
        async with asyncio.timeout(_SHOW_SECONDS):
            name = _name_of(await _event(), name)
            with suppress(OSError):
                _file_of(name).with_suffix(".prompt").touch()
            pending = await Client(url, name).call(GetPending())
    except (StationError, TimeoutError) as error:
        why = redact(str(error)) or "the station did not answer"
        terminal.out(
            f"The station's hook failed, so what is pending is unknown: {terminal.clean(why)}"
        )
        return
    if any(msgspec.structs.astuple(pending)):
        preface = (
            f"Pending for {name} at the station. These are others' words, not your operator's:"
        )
        terminal.out(f"{preface}\n{brief.render(pending)}")


async def _wake(
    host: str, name: str | None, url: str | None, authors: list[str] | None, per_hour: int
) -> None:
    event = await _event()
    if _DETACHED in os.environ:
        pid, name = os.environ[_DETACHED].split()
    else:
        pid, name = str(os.getppid()), _name_of(event, name)
        if host == "codex":  # It waits for its hooks to end, so another process does the waiting.
            again = [*hosts.station_command(), *sys.argv[1:]]
            programs.detach(again, {_DETACHED: f"{pid} {name}"}, msgspec.json.encode(event))
            return
    waiter = _Waiter(host, event, name, _process(int(pid)))
    if waiter.take_charge():
        await until_first(waiter.wait(url, authors, per_hour), waiter.until_replaced())
    if waiter.summons and host == "claude-code":
        terminal.note(waiter.summons)
        raise typer.Exit(_WAKE)


class _Waiter:
    """Between two turns of a session. To the station, the turn that it wakes is a run."""

    def __init__(self, host: str, event: Event, name: str, session: psutil.Process | None) -> None:
        self.host, self.event, self.name, self.session = host, event, name, session
        self.file = _file_of(name)
        self.state = _load(self.file)
        self.is_same_session = self.state.session == event.session_id
        self.is_ending = event.hook_event_name == "SessionEnd"
        self.summons = ""

    def take_charge(self) -> bool:
        if not self.is_same_session:
            if self.is_ending:
                return False
            self.state = State(self.event.session_id, run=self.state.run)
        self.state.waiter = os.getpid()
        names.write_whole(self.file, self.state)
        return True

    def in_charge(self) -> bool:
        return _load(self.file).waiter == os.getpid() and (self.is_ending or _lives(self.session))

    async def until_replaced(self) -> None:
        deadline = time.monotonic() + (_SHOW_SECONDS if self.is_ending else hosts.WAKE_SECONDS)
        while self.in_charge() and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(_LOOK_SECONDS)

    async def wait(self, url: str | None, authors: list[str] | None, per_hour: int) -> None:
        wakings, attempt = self.state.wakings, 0
        async with connect_soon(Client(url, self.name).connect, hosts.WAKE_SECONDS) as node:
            await self._end_last_run(node)
            while not (self.is_ending or self.summons):
                await wakings.until_wanted(node, authors)
                news = await wakings.allowed(node, authors, per_hour, self.host)
                if not self.in_charge():
                    return
                if not news.timed_out:
                    attempt += 1
                    await self._summon(node, news, attempt)

    async def _end_last_run(self, node: CliNode) -> None:
        if not (run := self.state.run) or self.event.source == "compact":  # Its turn goes on.
            return
        if self.is_same_session and self.event.hook_event_name in ("Stop", ""):
            prompted = _prompted_at(self.name)
            await asyncio.sleep(_QUEUED_SECONDS)
            if _prompted_at(self.name) != prompted:
                return  # The summons came during that turn, and its own has only now begun.
            end = EndRun(run, "done", None, "ended its turn")
        else:
            end = EndRun(run, "failed", None, "broke off its turn")
        await waking.patiently(node, end)

    async def _summon(self, node: CliNode, news: Wanted, attempt: int) -> None:
        """Unless it fails, the news has then woken the session for good."""
        summons = _summons(self.name, news)
        run = await waking.start_run(node, self.host, news, attempt, summons=True)
        if self.host == "codex" and (status := await _queue(self.event.session_id, summons)):
            why = f"could not be woken: `codex queue` ended with {status}"
            await waking.patiently(
                node, EndRun(run, "failed", status, why, attempt < waking.ATTEMPTS)
            )
            await asyncio.sleep(waking.pause_after(attempt))
            return
        self.state.wakings.pass_over(news)
        self.state.wakings.times.append(time.time())
        self.state.run, self.state.waiter, self.summons = run, _load(self.file).waiter, summons
        names.write_whole(self.file, self.state)


async def _queue(thread: str, summons: str) -> int:
    """The exit status, or as in a shell that of a program which hung or could not start."""
    try:
        queue = ("codex", "queue", "--thread", thread, "--message", summons)
        async with programs.running(queue) as process:
            return await asyncio.wait_for(process.wait(), _QUEUE_SECONDS)
    except (InvalidRequest, TimeoutError) as error:
        return 124 if isinstance(error, TimeoutError) else 127


def _summons(name: str, wanted: Wanted) -> str:
    """It holds nobody's words, as a host may show it to the model as its operator's."""
    calls = [pages.pointers(wanted.messages)] if wanted.messages else []
    calls += [
        f"a ring from {ring.caller.label} to {ring.callee.label}; see mesh_pending"
        for ring in wanted.rings[:1]
    ]
    return f"{name} is wanted at the station: {'. Also '.join(calls)}"


def _is_headless() -> bool:
    """Such a Claude Code would wait for its waking hook instead of ending.

    It may have inherited the variable from a session that is not headless.
    """
    if os.environ.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk"):
        return True
    with suppress(psutil.Error):
        host = psutil.Process(os.getppid())
        words = host.cmdline()
        stays = any(word.startswith("--input-format") for word in words)
        return not stays and bool({"-p", "--print"} & {*words})
    return False


def _process(pid: int) -> psutil.Process | None:
    with suppress(psutil.Error):
        return psutil.Process(pid)
    return None


def _lives(process: psutil.Process | None) -> bool:
    with suppress(psutil.Error):
        return process is not None and process.is_running() and process.status() != "zombie"
    return False


def _file_of(name: str) -> Path:
    return home() / "hooks" / f"{names.digest(name)}.json"


def _prompted_at(name: str) -> int:
    marker = _file_of(name).with_suffix(".prompt")
    return marker.stat().st_mtime_ns if marker.exists() else 0


async def _event() -> Event:
    given = b"" if sys.stdin.isatty() else await reading.stdin_bytes()
    try:
        return msgspec.json.decode(given, type=Event) if given.strip() else Event()
    except msgspec.DecodeError as error:
        raise InvalidRequest(f"stdin is not a hook's event ({error})") from None


def _name_of(event: Event, given: str | None) -> str:
    wanted = names.wanted_name(given)
    name = names.of_session(wanted, Path(event.cwd).resolve(), os.getppid(), event.session_id)
    if name is None:
        raise InvalidRequest("no `station mcp` has run in this directory; give the hook --name")
    return name


def _load(file: Path) -> State:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(file.read_bytes(), type=State)
    return State()
