"""`station team`: one process runs all the agents of a `team.toml`, and a station if need be."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, closing, suppress
from hashlib import sha256
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from broker import system
from broker.cli import jsonlines, options, programs, tables, terminal
from broker.cli.admin.owner import data_dir, is_running
from broker.cli.agents import logs, run, team_file
from broker.cli.client import Client
from broker.cli.command import command
from broker.cli.quantities import ago
from broker.cli.tables import Styled
from broker.client import home
from broker.client.tasks import until_first
from broker.doors.mcp import hosts
from broker.doors.mcp.names import digest, write_whole
from broker.server.store.lock import DirectoryLock
from station_protocol.errors import Conflict, Forbidden, NotFound, Unreachable
from station_protocol.operations.rooms import SetBudget
from station_protocol.operations.team import ListRuns, Run
from station_protocol.urls import DEFAULT_HTTP_PORT, DEFAULT_PORT

File = Annotated[Path, "[FILE]  The team's file."]

_FILE = Path("team.toml")
_LOOK_SECONDS = 0.1
_PATIENCE_SECONDS = 60


class _Online(msgspec.Struct):
    room: str
    names: list[str]


class _Status(msgspec.Struct):
    name: str
    state: str
    last_run: Run | None
    log: str | None


class _Place:
    """What is kept for one team's file. Its process holds the lock, and ends at the `stop` file."""

    def __init__(self, file: Path) -> None:
        self.file = file / _FILE if file.is_dir() else file
        self.path = home.home() / "teams" / sha256(bytes(self.file.resolve())).hexdigest()[:16]
        self.online, self.stop = self.path / "online.json", self.path / "stop"

    def lock(self) -> DirectoryLock:
        system.private_directory(self.path)
        try:
            lock = DirectoryLock(self.path)
        except Conflict:
            raise Conflict(f"the team of {self.file} is up; `station team down` stops it") from None
        for stale in (self.online, self.stop):
            stale.unlink(missing_ok=True)
        return lock

    def is_up(self) -> bool:
        try:
            DirectoryLock(self.path).close()
        except (Conflict, FileNotFoundError) as error:
            return isinstance(error, Conflict)
        return False

    def logs_of(self, name: str) -> Path:
        return self.path / (name if name.isascii() and name.isalnum() else digest(name))


@command("team up")
async def up(
    file: File = _FILE,
    detach: Annotated[bool, "-d  Return once the agents are online."] = False,
    url: options.Url = None,
    quiet: Annotated[bool, "Only log what happens."] = False,
) -> None:
    """Run the agents of a team.toml, and a station if none runs."""
    place = _Place(file)
    team = team_file.read(place.file)
    if detach:
        await _detach(place, url)
        _say_online(team, place)
        return
    async with AsyncExitStack() as stack:
        stack.enter_context(closing(place.lock()))
        stack.callback(place.online.unlink, missing_ok=True)
        tell = _teller(stack, place, quiet)
        if url is None and not os.environ.get("STATION_URL"):
            await _ensure_station(stack, tell)
        runners = [await _runner(stack, team, agent, place, url, tell) for agent in team.agents]
        if team.budget is not None:
            try:
                await Client(url).call(SetBudget(team.room, team.budget))
            except (Forbidden, NotFound):  # Only the station's own keys need not be members.
                await runners[0].node.call(SetBudget(team.room, team.budget))
        write_whole(place.online, _Online(team.room, [each.node.name for each in runners]))
        if not quiet:
            _say_online(team, place)
        await until_first(_until(place.stop.exists), *(each.serve() for each in runners))


@command("team status")
async def status(file: File = _FILE, url: options.Url = None, json: options.Json = False) -> None:
    """Show how each agent stands, its last run, and where that run's log is."""
    place = _Place(file)
    if not (place.is_up() and place.online.exists()):
        raise Unreachable(f"the team of {place.file} is not up; `station team up` starts it")
    online = msgspec.json.decode(place.online.read_bytes(), type=_Online)
    async with Client(url).connect() as node:
        states = {agent.name: agent.state for agent in await node.agents()}
        runs = {each.agent.name: each for each in await node.call(ListRuns(limit=1))}

    def of(name: str) -> _Status:
        last, kept = runs.get(name), logs.listed(place.logs_of(name))
        state = "running" if last and last.outcome == "running" else states.get(name, "gone")
        return _Status(name, state, last, str(kept[-1]) if kept else None)

    def row(each: _Status) -> tuple[object, ...]:
        colour = {"failed": "red", "gone": "red", "held": "yellow"}.get(each.state, "green")
        last = each.last_run and f"{ago(each.last_run.started_at)}: {each.last_run.summary}"
        last = (last or "none yet").removesuffix(": ")
        return Styled(each.name, "bold"), Styled(each.state, colour), last, each.log

    tables.show([*map(of, online.names)], json, "AGENT|STATE|LAST RUN|LOG", row, "no agents")


@command("team down")
async def down(file: File = _FILE, json: options.Json = False) -> None:
    """Stop the agents, their programs, and the station if they started it."""
    place = _Place(file)
    if was_up := place.is_up():
        place.stop.touch()
        await _until(lambda: not place.is_up(), f"the team has not stopped; see {place.path}")
    words = "the team is down" if was_up else f"the team of {place.file} was not up"
    jsonlines.done(json, words, stopped=was_up)


async def _detach(place: _Place, url: str | None) -> None:
    place.lock().close()
    again = [*hosts.station_command(), "team", "up", "--quiet", "--", str(place.file)]
    errors = place.path / "errors.log"
    process = programs.detach(again, {"STATION_URL": url} if url else {}, errors=errors)
    try:
        late = f"the agents have not come online; see {errors}"
        await _until(lambda: place.online.exists() or process.poll() is not None, late)
    except BaseException:
        process.terminate()
        raise
    if process.poll() is not None:
        said = errors.read_text(errors="replace").strip().splitlines() or ["the team has ended"]
        terminal.note(said[-1], "red")
        raise typer.Exit(process.returncode or 1)
    process.returncode = 0  # Nobody is to wait for it, or to warn that it still runs.


async def _until(holds: Callable[[], bool], late: str | None = None) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not holds():
        if late and time.monotonic() > deadline:
            raise Unreachable(late)
        await asyncio.sleep(_LOOK_SECONDS)


def _teller(stack: AsyncExitStack, place: _Place, quiet: bool) -> Callable[[str], None]:
    handler = RotatingFileHandler(place.path / "team.log", "a", logs.LOG_BYTES, 1, "utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logging.root.addHandler(stack.enter_context(closing(handler)))
    stack.callback(logging.root.removeHandler, handler)

    def tell(text: str) -> None:
        handler.handle(logging.makeLogRecord({"msg": text}))
        if not quiet:
            terminal.note(text)

    return tell


async def _ensure_station(stack: AsyncExitStack, tell: Callable[[str], None]) -> None:
    """On the usual ports or, if another program has those, on free ones."""
    from broker.server.station import Station

    directory = data_dir(None)
    for port, http_port in ((DEFAULT_PORT, DEFAULT_HTTP_PORT), (0, 0)):
        if is_running(directory):
            return
        with suppress(*[Conflict] * bool(port)):
            station = Station(directory.path, port=port, http=f"127.0.0.1:{http_port}")
            await stack.enter_async_context(station)
            tell(f"started a station in {directory.path}, which stops with the team")
            return


async def _runner(
    stack: AsyncExitStack,
    team: team_file.Team,
    agent: team_file.Agent,
    place: _Place,
    url: str | None,
    tell: Callable[[str], None],
) -> run.Runner:
    online = run.online(Client(url, agent.name), [team.room], agent.authors)
    node = await stack.enter_async_context(online)
    others = ", ".join(each.name for each in team.agents if each is not agent)
    where = team.room + f", with {others}" * bool(others)
    return run.Runner(
        *(node, hosts.with_station(agent.command), url, agent.authors),
        *(agent.per_hour, agent.attempts, agent.timeout, tell),
        role=f"{agent.role}\nYou work in the room {where}. Take on the tasks given you there.",
        cwd=agent.cwd,
        env={"STATION_HOME": str(home.home().absolute()), **agent.env},
        logs=place.logs_of(agent.name),
    )


def _say_online(team: team_file.Team, place: _Place) -> None:
    names = ", ".join(each.name for each in team.agents)
    terminal.note(f"Online in the room {team.room}: {names}. Logs are in {place.path}", "green")
    task = f"station say {team.room} '@{team.agents[0].name} …' --kind task_handed_over"
    for step in ("station ui", task, "station digest", "station team down"):
        terminal.note(f"  {step}", "cyan")
