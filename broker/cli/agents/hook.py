"""`station hook`: what an agent host runs to show what is pending, and to wake an idle session."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from broker.cli import options, pipes, reading, terminal
from broker.cli.agents import waking
from broker.cli.client import Client, connect_soon
from broker.cli.failures import redact
from broker.client.home import RUN_NAME, home
from broker.doors.mcp import brief, hosts, name_records, notices
from station_protocol.errors import InvalidRequest, StationError
from station_protocol.operations.work import GetPending, Wanted

_SHOW_SECONDS = 8
_LOOK_SECONDS = 1.0
_WAKE = 2
"""The exit code by which a hook of Claude Code wakes its session."""
_DETACHED = "STATION_HOOK_DETACHED"


class Event(msgspec.Struct):
    """What the host writes to a hook's stdin."""

    session_id: str = ""
    cwd: str = "."


class State(msgspec.Struct):
    """One for each name, so that only its newest waiter waits."""

    session: str = ""
    waiter: int = 0
    wakings: waking.Wakings = msgspec.field(default_factory=waking.Wakings)


async def hook(
    host: Annotated[str, typer.Argument(metavar="HOST", help="claude-code or codex.")],
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="As in the set-up of `station mcp`."),
    ] = None,
    url: options.Url = None,
    print_config: Annotated[
        bool, typer.Option("--print-config", help="Print the host's hooks that run this.")
    ] = False,
    wake: Annotated[
        bool, typer.Option("--wake", help="Wait until the name is wanted, and wake the session.")
    ] = False,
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
    # A session that is not interactive would wait for this hook instead of ending.
    elif not (
        host == "claude-code" and os.environ.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk")
    ):
        try:
            await _wake(host, name, url, authors, per_hour)
        except StationError as error:  # Its own exit code might be the one that wakes.
            raise StationError(error.message) from None


async def _show(name: str | None, url: str | None) -> None:
    """A failure goes to stdout too, or the agent would take silence for "nothing is pending"."""
    try:
        async with asyncio.timeout(_SHOW_SECONDS):
            name = _name_of(await _event(), name)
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
    event, parent = await _event(), os.getppid()
    if host == "codex" and _DETACHED not in os.environ:
        await asyncio.to_thread(_detach, event, _name_of(event, name))
        return
    name = os.environ.get(_DETACHED) or _name_of(event, name)
    file = home() / "hooks" / f"{name_records.digest(name)}.json"
    state = _load(file)
    if state.session != event.session_id:
        state = State(event.session_id)
    state.waiter = os.getpid()
    name_records.write_whole(file, state)
    found: list[Wanted] = []

    def in_charge() -> bool:
        return _load(file).waiter == os.getpid() and (host == "codex" or os.getppid() == parent)

    async def wait() -> None:
        await asyncio.sleep(state.wakings.delay(per_hour))
        async with connect_soon(Client(url, name).connect, hosts.WAKE_SECONDS) as node:
            found.append(await state.wakings.next(node, authors))

    async def until_replaced() -> None:
        deadline = time.monotonic() + hosts.WAKE_SECONDS
        while in_charge() and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(_LOOK_SECONDS)

    await pipes.until_first(wait(), until_replaced())
    if found and in_charge():
        state.wakings.pass_over(found[0])
        state.wakings.times.append(time.time())
        name_records.write_whole(file, state)
        await _tell(host, event, _summons(name, found[0]))


async def _tell(host: str, event: Event, summons: str) -> None:
    if host == "claude-code":
        terminal.note(summons)
        raise typer.Exit(_WAKE)
    queue = ("codex", "queue", "--thread", event.session_id, "--message", summons)
    await (await asyncio.create_subprocess_exec(*queue)).wait()


def _summons(name: str, wanted: Wanted) -> str:
    """It holds nobody's words, as a host may show it to the model as its operator's."""
    calls = [notices.pointers(wanted.messages)] if wanted.messages else []
    calls += [f"a ring from {ring.caller.label}; see mesh_pending" for ring in wanted.rings[:1]]
    return f"{name} is wanted at the station: {'. Also '.join(calls)}"


def _detach(event: Event, name: str) -> None:
    """Codex waits for its hooks to end, so another process does the waiting."""
    nowhere = subprocess.DEVNULL
    waiter = subprocess.Popen(
        [*hosts.station_command(), *sys.argv[1:]],
        stdin=subprocess.PIPE,
        stdout=nowhere,
        stderr=nowhere,
        env={**os.environ, _DETACHED: name},
        start_new_session=True,
    )
    assert waiter.stdin is not None
    with waiter.stdin:
        waiter.stdin.write(msgspec.json.encode(event))


async def _event() -> Event:
    given = b"" if sys.stdin.isatty() else await reading.stdin_bytes()
    try:
        return msgspec.json.decode(given, type=Event) if given.strip() else Event()
    except msgspec.DecodeError as error:
        raise InvalidRequest(f"stdin is not a hook's event ({error})") from None


def _name_of(event: Event, given: str | None) -> str:
    wanted = name_records.wanted_name(given)
    name = name_records.of_session(wanted, Path(event.cwd).resolve(), os.getppid())
    if name is None:
        raise InvalidRequest("no `station mcp` has run in this directory; give the hook --name")
    return name


def _load(file: Path) -> State:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(file.read_bytes(), type=State)
    return State()
