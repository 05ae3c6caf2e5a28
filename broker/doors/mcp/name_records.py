"""Which working directory each name of `station mcp` was last used in.

So worktrees that share one set-up keep their names, and a host's hook finds its session's.
"""

import os
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec

from broker.client.home import RUN_NAME, home
from station_protocol.names import fold


class Record(msgspec.Struct):
    name: str
    directory: bytes
    host: int
    """The id of the process that started the server."""
    first_used: int
    """Orders the names, so that the first server to start gets the same one each time."""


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


def of_session(wanted: str | None, directory: Path, host: int) -> str | None:
    """The name of the server that this host started, or else of the nearest directory."""
    records = load(wanted)
    for place in (directory, *directory.parents):
        if here := [each for each in records if each.directory == bytes(place)]:
            return next((each for each in here if each.host == host), here[0]).name
    return wanted


def digest(name: str) -> str:
    return sha256(fold(name).encode()).hexdigest()[:32]


def _place(wanted: str | None) -> Path:
    return home() / "mcp" / "names" / digest(wanted or "")
