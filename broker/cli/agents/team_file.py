"""Reads `team.toml`, and names each mistake with its line."""

import shutil
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import typer

from broker import system
from broker.cli import quantities
from broker.cli.agents import run, waking
from station_protocol.arguments import room_topic
from station_protocol.errors import InvalidRequest, StationError
from station_protocol.names import check_name, fold
from station_protocol.operations.rooms import check_names

S = TypeVar("S", bound=msgspec.Struct)
Positive = Annotated[int, msgspec.Meta(ge=1)]

EXAMPLE = """room = "team"

[agents.ada]
command = ["claude", "-p"]"""
_HINTS = {
    "```": "take away the ``` fence",
    "\u201c": "use straight quotes",
    "\xa0": "it holds a no-break space; type a plain one",
    ":\\": "write a Windows path in 'single' quotes",
}


class _Table(msgspec.Struct):
    room: str
    agents: dict[str, Any]
    budget: Annotated[int, msgspec.Meta(ge=0, lt=2**62)] | None = None


class _AgentTable(msgspec.Struct):
    command: list[str] | str
    role: str = ""
    cwd: str = "."
    env: dict[str, str | int | float] = {}
    timeout: float | str = run.TIMEOUT
    authors: list[str] | str = msgspec.field(name="from", default_factory=list)
    per_hour: Positive = waking.PER_HOUR
    attempts: Positive = waking.ATTEMPTS


class Agent(msgspec.Struct):
    name: str
    command: list[str]
    role: str
    cwd: Path
    env: dict[str, str]
    timeout: float
    authors: list[str]
    per_hour: int
    attempts: int


class Team(msgspec.Struct):
    room: str
    budget: int | None
    agents: list[Agent]


def read(path: Path) -> Team:
    try:
        text = path.read_text("utf-8-sig")
        return _Reader(path, text).team(tomllib.loads(text))
    except FileNotFoundError:
        example = " / ".join(filter(None, EXAMPLE.splitlines()))
        raise InvalidRequest(f"there is no {path}; write one, with the lines: {example}") from None
    except OSError as error:
        raise InvalidRequest(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidRequest(f"{path}, line {line}: this is not UTF-8; save it as that") from None
    except tomllib.TOMLDecodeError as error:
        hint = next((f"; {hint}" for sign, hint in _HINTS.items() if sign in text), "")
        raise InvalidRequest(f"{path} is not TOML: {error}{hint}") from None


class _Reader:
    def __init__(self, path: Path, text: str) -> None:
        self._path, self._lines = path, text.split("\n")

    def team(self, given: dict[str, Any]) -> Team:
        table = self._table(_Table, given)
        with self._at("room"):
            room_topic(table.room)
        agents: dict[str, Agent] = {}
        for name, each in table.agents.items():
            with self._at("agents", name):
                check_name(name)
                if fold(name) in agents:
                    raise ValueError("another agent has this name, in other capitals")
                if not isinstance(each, dict):
                    raise ValueError("each agent is a table; start it with [agents.NAME]")
            agents[fold(name)] = self._agent(name, self._table(_AgentTable, each, "agents", name))
        with self._at("agents"):
            if not agents:
                raise ValueError("there are none; start each with [agents.NAME]")
        return Team(table.room, table.budget, [*agents.values()])

    def _agent(self, name: str, table: _AgentTable) -> Agent:
        env = {key: str(value) for key, value in table.env.items()}
        with self._at("agents", name, "env"):
            if any(not key or "=" in key or "\0" in key + value for key, value in env.items()):
                raise ValueError("a variable has no name, = in its name, or a NUL character")
        with self._at("agents", name, "cwd"):
            cwd = self._path.absolute().parent / Path(table.cwd).expanduser()
            if not cwd.is_dir():
                raise ValueError(f"there is no directory {cwd}")
        with self._at("agents", name, "command"):
            given = table.command
            words = system.split_command(given) if isinstance(given, str) else given
            if not words or "\0" in "".join(words):
                raise ValueError('name a program, like ["claude", "-p"]')
            program = str(cwd / Path(words[0]).expanduser()) if "/" in words[0] else words[0]
            if shutil.which(program, path=env.get("PATH")) is None:
                hint = "give each word by itself" if " " in words[0] else "check its name and PATH"
                raise ValueError(f"there is no program {words[0]!r} to run; {hint}")
        with self._at("agents", name, "timeout"):
            if not (timeout := quantities.duration(table.timeout)):
                raise ValueError("it must be above 0")
        with self._at("agents", name, "from"):
            authors = table.authors
            authors = authors.replace(",", " ").split() if isinstance(authors, str) else authors
            check_names(tuple(authors), "from")
        role, limits = table.role.strip(), (table.per_hour, table.attempts)
        return Agent(name, [program, *words[1:]], role, cwd, env, timeout, authors, *limits)

    def _table(self, kind: type[S], given: dict[str, Any], *keys: str) -> S:
        fields = {field.encode_name: field for field in msgspec.structs.fields(kind)}
        for key, value in given.items():
            with self._at(*keys, key):
                if key in fields:
                    msgspec.convert(value, fields[key].type, strict=False)
                elif keys and key in _Table.__struct_fields__:
                    raise ValueError("move it above the first [agents.NAME]")
                else:
                    near = get_close_matches(key.lower(), fields, 1)
                    raise ValueError(f"it is unknown; use {' or '.join(near or fields)}")
        with self._at(*keys):
            if missing := [key for key in fields if fields[key].required and key not in given]:
                raise ValueError(f"{missing[0]} is missing")
        return msgspec.convert(given, kind, strict=False)

    @contextmanager
    def _at(self, *keys: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, RuntimeError, StationError, typer.BadParameter) as error:
            what = f"{'.'.join(keys)}: " * bool(keys)
            raise InvalidRequest(f"{self._path}, line {self._line(keys)}: {what}{error}") from None

    def _line(self, keys: tuple[str, ...]) -> int:
        """The parser keeps no positions, so this looks for the shortest start that has the keys."""
        without = 0
        for count in range(1, len(self._lines) + 1):
            with suppress(tomllib.TOMLDecodeError):
                found: Any = tomllib.loads("\n".join(self._lines[:count]))
                for key in keys:
                    found = found.get(key) if isinstance(found, dict) else None
                if found is not None:
                    break
                without = count
        return without + 1
