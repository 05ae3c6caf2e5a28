"""Takes from the store all that a seed cannot decide: threads, clocks, chance and free space."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from math import inf
from random import Random
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from broker.server.store.database import Connection
from broker.server.store.sqlite.reserve import Reserve
from broker.server.store.threaded import ThreadedStore
from chaos.storage.disk import Disk
from station_protocol.limits import KIB, MIB

_DISK_BYTES = 2**36


class Machine:
    def __init__(self, disk: Disk, chance: Random) -> None:
        self.wall, self.elapsed, self.boots = 1.8e9, 0.0, 0
        self.shows_full = False
        """Whether a full disk says so when it is asked. If not, it fills just before the write."""
        self._disk, self._chance = disk, chance

    @contextmanager
    def running(self) -> Iterator[None]:
        chance, store = self._chance, "broker.server.store"
        replaced = {
            "secrets.token_hex": lambda size: chance.randbytes(size).hex(),
            "secrets.randbits": chance.getrandbits,
            "os.urandom": chance.randbytes,
            "time.time": lambda: self.wall,
            "time.time_ns": count(int(self.wall * 1e9), 1_000_000).__next__,
            "shutil.disk_usage": self._usage,
            "broker.server.streams.context._elapsed_ms": lambda: int(self.elapsed * 1000),
            "broker.server.streams.throttle._COMPANY_SECONDS": -inf,  # So it never rests.
            f"{store}.terms.boot": lambda: str(self.boots),
            f"{store}.terms.place": lambda directory: "here",
            f"{store}.sqlite.connection._LOOK_SECONDS": 0,
            # With the small one, the log is checkpointed and used again every few commits.
            f"{store}.sqlite.reserve._MOST": chance.choice((512 * KIB, 8 * MIB)),
        }
        with ExitStack() as patches:
            for target, value in replaced.items():
                patches.enter_context(patch(target, value))
            patches.enter_context(patch.object(Reserve, "_resize", _resize))
            patches.enter_context(patch.multiple(ThreadedStore, _start=_start, _stop_threads=_stop))
            patches.enter_context(patch.object(asyncio.get_running_loop(), "run_in_executor", _run))
            yield

    def _usage(self, path: object) -> SimpleNamespace:
        full = self._disk.full and self.shows_full
        return SimpleNamespace(total=_DISK_BYTES, free=0 if full else _DISK_BYTES)


class _Thread:
    """In place of a thread and its queue: the work is done in the next turn of the loop."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def put(self, work: Callable[[Connection], None]) -> None:
        asyncio.get_running_loop().call_soon(work, self.connection)


def _start(part: Any) -> None:
    database, streams = part._database, part is part.streams
    part.lineage = database.lineage
    part._read_work = _Thread(database.connection(writes=False, streams=streams))
    part._write_work = _Thread(database.connection(writes=True, streams=streams))


def _stop(part: Any) -> None:
    part._read_work.connection.close()
    part._write_work.connection.close()
    if part is not part.streams:
        part._database.close()


def _run(executor: None, work: Callable[..., object], *args: object) -> asyncio.Future[object]:
    outcome = asyncio.Future[object]()
    try:
        outcome.set_result(work(*args))
    except Exception as error:
        outcome.set_exception(error)
    return outcome


def _resize(reserve: Reserve, size: int) -> None:
    """Nothing reads what the file holds, and filling it would take a third of the time."""
    reserve._path.touch()
    os.truncate(reserve._path, size)
    reserve._held = size
