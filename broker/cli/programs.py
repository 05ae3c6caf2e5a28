"""Running another program, so that nothing that it starts outlives it, or this command."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from broker import system
from station_protocol.errors import InvalidRequest

_SUPERVISOR = (sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py")))


def program_of(command: str) -> list[str]:
    try:
        words = system.split_command(command)
    except ValueError as error:
        raise InvalidRequest(f"cannot read --command: {error}") from None
    if not words or shutil.which(words[0]) is None:
        raise InvalidRequest(f"--command {command!r} names no program; it is run without a shell")
    return words


@asynccontextmanager
async def running(
    program: Sequence[str],
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    *,
    grace: float = 5,
    **options: Any,
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Start `program` with `env` added to ours. `options`, such as `cwd`, are those of `Popen`.

    When it exits, or the block is left, its whole process tree gets SIGTERM, and SIGKILL after
    `grace` seconds. `wait()` and the block end only when the tree has. If this process is killed,
    so is the tree.
    """
    with tempfile.TemporaryFile() as given:
        given.write(stdin)
        given.seek(0)
        options |= {"stdin": given, "env": {**os.environ, **(env or {})}}
        async with AsyncExitStack() as tree:
            try:
                start = system.in_job if system.WINDOWS else _supervised
                process = await tree.enter_async_context(start(program, grace, **options))
            except OSError as error:
                raise InvalidRequest(f"cannot run {program[0]!r}: {error.strerror}") from None
            try:
                yield process
            finally:
                await asyncio.gather(tree.aclose(), _drain(process))


@asynccontextmanager
async def _supervised(
    program: Sequence[str], grace: float, **options: Any
) -> AsyncIterator[asyncio.subprocess.Process]:
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *(*_SUPERVISOR, str(theirs.fileno()), str(grace), *program),
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                **options,
            )
        ours.setblocking(False)
        receive = asyncio.get_running_loop().sock_recv
        try:
            if any(errno := await receive(ours, 1)):
                raise OSError(errno[0], os.strerror(errno[0]))
            yield process
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            await process.wait()


async def _drain(process: asyncio.subprocess.Process) -> None:
    """A process counts as ended only when its pipes have been read to their end."""
    for pipe in (process.stdout, process.stderr):
        while pipe is not None and await pipe.read(65_536):
            pass
    await process.wait()


def failure_of(status: int) -> str:
    if status < 0:
        return f"the command was ended by a signal: {signal.strsignal(-status)}"
    return f"the command exited with {status}"


def detach(
    program: Sequence[str], env: Mapping[str, str], stdin: bytes = b"", errors: Path | None = None
) -> subprocess.Popen[bytes]:
    """Start a program that outlives this one and its terminal. Its stderr goes to `errors`."""
    with tempfile.TemporaryFile() as given, (errors or Path(os.devnull)).open("wb") as stderr:
        given.write(stdin)
        given.seek(0)
        return subprocess.Popen(
            program,
            stdin=given,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            env={**os.environ, **env},
            **system.DETACHED,
        )
