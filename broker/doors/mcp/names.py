"""Which name a `station mcp` speaks under, so that no two live ones are the same participant."""

import os
import platform
import random
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from hashlib import sha256
from itertools import product
from pathlib import Path

from broker.client.home import RUN_NAME, home
from broker.doors.mcp import name_records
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
            name_records.save(self._wanted, self.text)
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
    records, here = name_records.load(wanted), bytes(Path.cwd())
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
