"""Which name a `station mcp` speaks under, so that no two live ones are the same participant.

A `Record` says which working directory a name was last used in. So worktrees that share one set-up
keep their names, and a host's hook finds its session's.
"""

import os
import platform
import random
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from hashlib import sha256
from itertools import product
from pathlib import Path

import msgspec

from broker.client.home import RUN_NAME, home
from broker.server.store.lock import DirectoryLock
from station_protocol.errors import Conflict, InvalidRequest
from station_protocol.names import NAME_CHARS, check_name, fold

_TRIES = 256
_COLOURS = (
    "amber azure bronze coral crimson golden green hazel indigo ivory jade olive rusty silver teal "
    "violet"
)
_ANIMALS = (
    "badger beaver bison crane falcon ferret finch fox gecko hare heron ibis koala lark lemur lynx "
    "marten moose newt otter owl panda puffin raven robin seal swift tapir tern walrus wren yak"
)


class Record(msgspec.Struct):
    name: str
    directory: bytes
    host: int
    """The id of the process that started the server."""
    first_used: int
    """Orders the names, so that the first server to start gets the same one each time."""
    session: str = ""


def wanted_name(given: str | None) -> str | None:
    return os.environ.get(RUN_NAME) or (
        given if given is not None else os.environ.get("STATION_NAME") or None
    )


def load(wanted: str | None) -> list[Record]:
    """Those of one set-up, less any whose directory has gone."""
    found = []
    for file in _place(wanted).glob("*.json"):
        with suppress(OSError, msgspec.DecodeError):
            record = msgspec.json.decode(file.read_bytes(), type=Record)
            if Path(os.fsdecode(record.directory)).is_dir():
                found.append(record)
    return sorted(found, key=lambda record: record.first_used)


def save(wanted: str | None, name: str) -> None:
    first_used = next((each.first_used for each in load(wanted) if each.name == name), None)
    record = Record(name, bytes(Path.cwd()), os.getppid(), first_used or time.time_ns())
    write_whole(_place(wanted) / f"{digest(name)}.json", record)


def write_whole(file: Path, value: msgspec.Struct) -> None:
    """Another process sees the old content or the new, and never a part."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = file.with_suffix(f".{os.getpid()}")
    draft.write_bytes(msgspec.json.encode(value))
    draft.replace(file)


def of_session(wanted: str | None, directory: Path, host: int, session: str) -> str | None:
    """The name of the server that this host started, or else of the nearest directory.

    A session may leave its directory, so once its server is known, that is remembered.
    """
    records = load(wanted)
    near = [
        r for at in (directory, *directory.parents) for r in records if r.directory == bytes(at)
    ]
    known = [each for each in records if session and each.session == session]
    found = known or [each for each in (*near, *records) if each.host == host] or near
    if session and found and not known and found[0].host == host:
        found[0].session = session
        write_whole(_place(wanted) / f"{digest(found[0].name)}.json", found[0])
    return found[0].name if found else wanted


def digest(name: str) -> str:
    return sha256(fold(name).encode()).hexdigest()[:32]


def _place(wanted: str | None) -> Path:
    return home() / "mcp" / "names" / digest(wanted or "")


class Name:
    """The first name in its line that is free, held by locks that end with the process."""

    def __init__(self, wanted: str | None) -> None:
        if wanted is not None:
            check_name(wanted)
        self._wanted = wanted
        self._from_run = bool(os.environ.get(RUN_NAME))
        self._line = iter([wanted]) if wanted and self._from_run else _in_order(wanted)
        self.text = next(self._line)
        self._held: set[str] = set()
        self._locks = ExitStack()

    def hold(self, marks: Iterable[str]) -> None:
        """Take the name at the station known by `marks`, stepping on while another has it."""
        if self._from_run:  # `station run` holds it.
            return
        marks = sorted(marks)
        try:
            while not all(map(self._lock, marks)):
                self.step_on()
            save(self._wanted, self.text)
        except OSError as error:
            raise InvalidRequest(
                f"cannot hold a name in {home() / 'mcp'}: {error.strerror}; "
                "set STATION_HOME to a directory that this account may write to"
            ) from None

    def step_on(self) -> None:
        self.close()
        following = next(self._line, None)
        if following is None:
            raise Conflict(f"the names up to {self.text!r} are taken; choose another --name")
        self.text = following

    def close(self) -> None:
        self._held.clear()
        self._locks.close()

    def _lock(self, mark: str) -> bool:
        if mark not in self._held:
            digest = sha256(f"{mark} {fold(self.text)}".encode()).hexdigest()
            directory = home() / "mcp" / digest[:32]
            try:
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._locks.enter_context(closing(DirectoryLock(directory)))
            except Conflict:
                return False
            self._held.add(mark)
        return True


def _in_order(wanted: str | None) -> Iterator[str]:
    """First the names that were this directory's, and then those that are no other's.

    A name that has never had a second holder beside it goes with its agent to any directory.
    """
    records, here = load(wanted), bytes(Path.cwd())
    own = [record.name for record in records if record.directory == here]
    known = {fold(record.name) for record in records}
    if wanted is not None and not own and known == {fold(wanted)}:
        known.clear()
    line = _readable() if wanted is None else _numbered(wanted)
    return iter([*own, *(name for name in line if fold(name) not in known)])


def _numbered(name: str) -> Iterator[str]:
    yield name
    for number in range(2, _TRIES + 1):
        suffix = f"-{number}"
        yield name[: NAME_CHARS - len(suffix)] + suffix


def _readable() -> Iterator[str]:
    """The same line each time in one directory, even with no record of it."""
    names = [f"{colour}-{animal}" for colour, animal in product(_COLOURS.split(), _ANIMALS.split())]
    return iter(random.Random(ascii((platform.node(), Path.cwd()))).sample(names, _TRIES))
