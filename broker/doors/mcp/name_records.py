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
