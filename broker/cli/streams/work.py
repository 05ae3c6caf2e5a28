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

from broker.cli import options, pipes, terminal
from broker.cli.admin.logs import Format, Level, log_to_stderr
from broker.cli.client import Client, connect_soon
from broker.cli.command import run_async
from broker.cli.quantities import counted
from broker.cli.streams.queues import QueueName
from broker.cli.streams.records import Only
from station_protocol.errors import InvalidRequest, NotFound, StationError, Unreachable, from_wire

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_OPENING_SECONDS = 10
"""How long it waits for a queue that an app, starting beside it, is about to open."""


async def work(
    client: Client,
    queue: QueueName,
    function: Annotated[
        str,
        typer.Argument(metavar="MODULE:FUNCTION", help="Looked for here, and then as Python does."),
    ],
    processes: Annotated[int, typer.Option(min=1, max=1024, metavar="N")] = 1,
    concurrency: Annotated[
        int, typer.Option(min=1, metavar="N", help="Jobs at a time, in each.")
    ] = 16,
    pattern: Only = None,
    timeout: Annotated[float | None, options.seconds("--timeout", "End a job after this.")] = None,
    type_: Annotated[
        str | None, typer.Option("--type", metavar="MODULE:CLASS", help="That of the payloads.")
    ] = None,
) -> None:
    """Call a function for each job of a queue. SIGTERM or Ctrl-C finishes the jobs under way."""
    plan = _Plan(client, queue, function, concurrency, pattern, timeout, type_)
    children = [_Child(plan) for _ in range(processes)]

    async def announce() -> None:
        for child in children:
            await child.ready.wait()
        terminal.note(f"working on {queue}, in {counted(processes, 'process', 'processes')}")
        await asyncio.Future()

    try:
        with suppress(asyncio.CancelledError):
            await pipes.until_first(*(child.keep_alive() for child in children), announce())
        terminal.note("finishing the jobs under way; signal again to hand them back")
    finally:
        for _ in range(2):
            with suppress(asyncio.CancelledError):
                await asyncio.gather(*(child.stop() for child in children))


@dataclass(frozen=True)
class _Plan:
    client: Client
    queue: str
    function: str
    concurrency: int
    pattern: str | None
    timeout: float | None
    kind: str | None


class _Child:
    """A worker process. It says None once it works, or the error that ends it."""

    def __init__(self, plan: _Plan) -> None:
        self.ready = asyncio.Event()
        self._plan = plan
        self._process: Any = None

    async def keep_alive(self) -> None:
        pause, spawning = _FIRST_PAUSE, multiprocessing.get_context("spawn")
        while True:
            self._pipe, theirs = spawning.Pipe()
            self._process, began = (
                spawning.Process(target=_main, args=(self._plan, theirs)),
                monotonic(),
            )
            with theirs:
                self._process.start()
            with suppress(EOFError, OSError):
                while (said := await pipes.aside(self._pipe.recv)) is None:
                    self.ready.set()
                if not (said[0] == Unreachable.code and self.ready.is_set()):
                    raise from_wire(said[0], said[1], {})
            await self.stop()
            pause = (
                _FIRST_PAUSE
                if monotonic() - began > _LONGEST_PAUSE
                else min(2 * pause, _LONGEST_PAUSE)
            )
            await pipes.warn(f"a worker ended with {self._process.exitcode}; starting another")
            await asyncio.sleep(pause)

    async def stop(self) -> None:
        if self._process is not None:
            with suppress(OSError):
                self._pipe.send(None)
            await pipes.aside(self._process.join)


def _main(plan: _Plan, parent: Connection) -> None:
    try:
        sys.path.insert(0, os.getcwd())  # noqa: PTH109
        handler, kind = _load(plan.function), plan.kind and _load(plan.kind)
        log_to_stderr(Level.warning, Format.text)  # Unless the module has set up its own.
        run_async(_work(plan, parent, handler, kind))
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


async def _work(plan: _Plan, parent: Connection, handler: Any, kind: Any) -> None:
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
    async with connect_soon(plan.client.connect) as node:
        queue, deadline = node.queue(plan.queue), monotonic() + _OPENING_SECONDS
        while True:
            try:
                worker = await queue.work(
                    handler,
                    plan.pattern,
                    concurrency=plan.concurrency,
                    timeout=plan.timeout,
                    type=kind,
                )
                break
            except NotFound:
                if monotonic() > deadline:
                    raise
                await asyncio.sleep(2 * _FIRST_PAUSE)
        parent.send(None)
        with suppress(asyncio.CancelledError):
            async with worker:
                await worker.wait()
