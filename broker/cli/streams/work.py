"""`station work`: runs a function as a queue's worker, in processes that it keeps alive."""

import asyncio
import logging
import multiprocessing
import os
import pkgutil
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from time import monotonic
from typing import Annotated, Any

import typer

from broker.cli import pipes, terminal
from broker.cli.admin.logs import log_to_stderr
from broker.cli.client import Client, connect_soon
from broker.cli.command import command, run_async
from broker.cli.quantities import counted
from broker.client.tasks import aside, until_first
from station_protocol.errors import InvalidRequest, NotFound, StationError, Unreachable, from_wire

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_OPENING_SECONDS = 10
"""How long it waits for a queue that an app, starting beside it, is about to open."""


@dataclass(frozen=True)
class _Plan:
    queue: str
    function: Annotated[str, "MODULE:FUNCTION  Looked for here, and then as Python does."]
    processes: Annotated[int, "N  Worker processes.", {"max": 1024}] = 1
    concurrency: Annotated[int, "N  Jobs at a time, in each."] = 16
    pattern: str | None = None
    timeout: Annotated[float | None, "End a job after this."] = None
    kind: Annotated[str | None, "--type MODULE:CLASS  That of the payloads."] = None


@command("work")
async def work(plan: _Plan, client: Client) -> None:
    """Call a function for each job of a queue. SIGTERM or Ctrl-C finishes the jobs under way."""
    children = [_Child(client, plan) for _ in range(plan.processes)]

    async def announce() -> None:
        for child in children:
            await child.ready.wait()
        terminal.note(
            f"working on {plan.queue}, in {counted(plan.processes, 'process', 'processes')}"
        )
        await asyncio.Future()

    try:
        with suppress(asyncio.CancelledError):
            await until_first(*(child.keep_alive() for child in children), announce())
        terminal.note("finishing the jobs under way; signal again to hand them back")
    finally:
        for _ in range(2):
            with suppress(asyncio.CancelledError):
                await asyncio.gather(*(child.stop() for child in children))


class _Child:
    """A worker process. It says None once it works, or the error that ends it."""

    def __init__(self, client: Client, plan: _Plan) -> None:
        self.ready = asyncio.Event()
        self._client, self._plan = client, plan
        self._process: Any = None

    async def keep_alive(self) -> None:
        pause, spawning = _FIRST_PAUSE, multiprocessing.get_context("spawn")
        while True:
            self._pipe, theirs = spawning.Pipe()
            self._process = spawning.Process(target=_main, args=(self._client, self._plan, theirs))
            began = monotonic()
            with theirs:
                self._process.start()
            with suppress(EOFError, OSError):
                while (said := await aside(self._pipe.recv)) is None:
                    self.ready.set()
                if not (said[0] == Unreachable.code and self.ready.is_set()):
                    raise from_wire(said[0], said[1], {})
            await self.stop()
            was_steady = monotonic() - began > _LONGEST_PAUSE
            pause = _FIRST_PAUSE if was_steady else min(2 * pause, _LONGEST_PAUSE)
            await pipes.warn(f"a worker ended with {self._process.exitcode}; starting another")
            await asyncio.sleep(pause)

    async def stop(self) -> None:
        if self._process is not None:
            with suppress(OSError):
                self._pipe.send(None)
            await aside(self._process.join)


def _main(client: Client, plan: _Plan, parent: Connection) -> None:
    try:
        sys.path.insert(0, os.getcwd())  # noqa: PTH109
        handler, kind = _load(plan.function), plan.kind and _load(plan.kind)
        log_to_stderr("warning", "text")  # Unless the module has set up its own.
        run_async(_work(client, plan, parent, handler, kind))
    except StationError as error:
        parent.send((error.code, error.message))
    except (typer.Exit, asyncio.CancelledError, KeyboardInterrupt):  # Stopped as it started.
        pass


def _load(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        if not isinstance(error, ImportError | AttributeError | ValueError):
            logging.getLogger("broker").exception("importing %s failed", name)
        raise InvalidRequest(
            f"cannot import {name!r}: {type(error).__name__}: {error}; name it like tasks:resize"
        ) from None


async def _work(client: Client, plan: _Plan, parent: Connection, handler: Any, kind: Any) -> None:
    """Each word from the parent cancels it: the first to finish, and the second to hand back."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    signal.signal(signal.SIGINT, lambda *_: None)  # The parent gets Ctrl-C too, and decides.
    stops = 0

    def stop(count: int) -> None:
        nonlocal stops
        if task is not None and count > stops:
            stops = count
            task.cancel()

    def listen() -> None:
        with suppress(EOFError, OSError, RuntimeError):
            for count in range(1, 3):
                parent.recv()
                loop.call_soon_threadsafe(stop, count)
            parent.recv()
        os._exit(1)

    signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(stop, 1))
    threading.Thread(target=listen, daemon=True).start()
    async with connect_soon(client.connect) as node:
        queue, deadline = node.queue(plan.queue), monotonic() + _OPENING_SECONDS
        terms: dict[str, Any] = {"concurrency": plan.concurrency, "timeout": plan.timeout}
        while True:
            try:
                worker = await queue.work(handler, plan.pattern, type=kind, **terms)
                break
            except NotFound:
                if monotonic() > deadline:
                    raise
                await asyncio.sleep(2 * _FIRST_PAUSE)
        parent.send(None)
        with suppress(asyncio.CancelledError):
            async with worker:
                await worker.wait()
