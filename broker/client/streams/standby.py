"""Keeps a worker's jobs while one call into C holds the GIL, and so stops all of its threads.

Only another process can speak for it then. That is a small one (`watchdog.py`), which connects to
the station only while it hears nothing from the worker, and sees that the worker still runs.
"""

import asyncio
import logging
import os
import pickle
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from weakref import WeakKeyDictionary

from broker.client.connection.connection import Connection
from broker.client.connection.login import Dialler
from broker.client.streams import watchdog
from broker.transport.clock import Clock
from station_protocol.errors import StationError
from station_protocol.operations.groups import KeepAlive

log = logging.getLogger(__name__)


class Standby:
    def __init__(self) -> None:
        self._calls: WeakKeyDictionary[object, KeepAlive] = WeakKeyDictionary()
        self._has_started = False
        self._process: Popen[bytes] | None = None

    def cover(self, member: object, connection: Connection, call: KeepAlive) -> None:
        """From now on, `call` is made for this process whenever it cannot make it itself."""
        if member in self._calls:
            return
        self._calls[member] = call
        if not self._has_started:
            self._has_started = True
            self._start(connection)
        if self._process is not None:
            dialler = connection.dialler.another(named=False)
            calls = list(self._calls.values())
            errand = partial(_stand_in, os.getpid(), dialler, connection.timeout, calls)
            self._tell(
                (sys.path, connection.welcome.limits.heartbeat_seconds, pickle.dumps(errand))
            )

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(OSError), process:
                process.kill()

    def _start(self, connection: Connection) -> None:
        try:
            # In a frozen program or an application server, that would start the program again.
            if not Path(sys.executable or "").name.lower().startswith("python"):
                raise OSError(f"{sys.executable} is not Python")
            self._process = Popen(
                [sys.executable, "-P", watchdog.__file__],
                stdin=PIPE,
                stdout=DEVNULL,
                stderr=DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            log.warning("a call that holds the GIL for long may cost a job: %s", error)
        else:
            connection.spawn(self._show_life(connection))

    async def _show_life(self, connection: Connection) -> None:
        while self._process is not None:
            await asyncio.sleep(connection.welcome.limits.heartbeat_seconds / 2)
            self._tell(None)

    def _tell(self, order: watchdog.Order | None) -> None:
        if self._process is not None and (pipe := self._process.stdin) is not None:
            try:
                pipe.write(pickle.dumps(order))
                pipe.flush()
            except OSError:  # Something has killed it, and the next take starts another.
                self.close()
                self._calls.clear()
                self._has_started = False


def _stand_in(pid: int, dialler: Dialler, timeout: float, calls: list[KeepAlive]) -> None:
    """In the watchdog, which ends if this raises. A worker that was suspended loses its jobs."""
    import psutil

    async def call_each() -> None:
        connection = Connection(dialler, timeout, "drop", Clock.real())
        await connection.start()
        try:
            async with asyncio.timeout(timeout):
                await asyncio.gather(*map(connection.call, calls), return_exceptions=True)
        finally:
            await connection.close()

    status = psutil.Process(pid).status()
    if status == psutil.STATUS_ZOMBIE:
        raise psutil.ZombieProcess(pid)
    if status != psutil.STATUS_STOPPED:
        with suppress(StationError, TimeoutError):
            asyncio.run(call_each())
