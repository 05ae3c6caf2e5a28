"""What differs between Linux, macOS and Windows. Nothing else asks which of them this is."""

import asyncio
import atexit
import errno
import os
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

LINUX, WINDOWS = sys.platform == "linux", sys.platform == "win32"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *[getattr(signal, "SIGBREAK", 0)] * WINDOWS)
TCP_NOTSENT_LOWAT = {"linux": 25, "darwin": 0x201}.get(sys.platform)
"""By number, since some builds of Python lack its name."""
DETACHED: dict[str, Any] = (
    {"creationflags": 0x0800_0200} if WINDOWS else {"start_new_session": True}
)
"""For `Popen`: apart from our terminal. On Windows, in a group of its own and with no window."""

_OWNER_ALONE = "D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)(A;OICI;FA;;;OW)"
"""And the system and its administrators, who stand for root. Files made inside inherit it."""
_UTF8, _ESCAPE_CODES, _DACL = 65001, 0x4, 0x4
_SUSPENDED_IN_NEW_GROUP, _ALL_ACCESS, _EXTENDED_LIMITS, _KILL_ON_CLOSE = 0x204, 0x1FFFFF, 9, 0x2000


def _call(library: str, function: str, *arguments: object) -> Any:
    """A function of Windows that returns 0 on failure. Its handles fit in 32 bits."""
    ctypes: Any = __import__("ctypes")
    if not (result := getattr(ctypes.WinDLL(library, use_last_error=True), function)(*arguments)):
        raise ctypes.WinError(ctypes.get_last_error())
    return result


# Sockets


def watch(port: socket.socket, read: Callable[[], object]) -> Callable[[], object]:
    """Call `read` whenever the socket has something, until the result is called."""
    loop, descriptor = asyncio.get_running_loop(), port.fileno()
    with suppress(NotImplementedError):
        loop.add_reader(descriptor, read)
        return lambda: loop.remove_reader(descriptor)
    # The default loop of Windows watches no sockets, so a thread does.
    was_read, stopped = threading.Semaphore(0), threading.Event()

    def on_loop() -> None:
        try:
            if not stopped.is_set():
                read()
        finally:
            was_read.release()

    def wait() -> None:
        with suppress(OSError, ValueError, RuntimeError):  # The socket or the loop was closed.
            while not stopped.is_set():
                if select.select([port], [], [], 1)[0]:
                    loop.call_soon_threadsafe(on_loop)
                    while not (was_read.acquire(timeout=1) or stopped.is_set()):
                        pass

    threading.Thread(target=wait, name="station socket", daemon=True).start()
    return stopped.set


# Files


def private_directory(path: Path) -> None:
    """Make it if need be, so that the files which are made in it are for this account alone."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if WINDOWS:  # Where a file's mode says nothing of who may read it.
        import ctypes

        rules, parse = ctypes.c_void_p(), "ConvertStringSecurityDescriptorToSecurityDescriptorW"
        _call("advapi32", parse, _OWNER_ALONE, 1, ctypes.byref(rules), None)
        _call("advapi32", "SetFileSecurityW", str(path), _DACL, rules)


def replace_file(draft: Path, target: Path) -> None:
    """In one step. Windows refuses that for as long as another process is reading the target."""
    for _ in range(100 * WINDOWS):
        with suppress(PermissionError):
            draft.replace(target)
            return
        time.sleep(0.01)
    draft.replace(target)


def sync_directory(directory: Path) -> None:
    if not WINDOWS:  # Which cannot open a directory.
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def open_files(wanted: int = 0) -> int | None:
    """How many files this process may have open, raised towards `wanted`. None is no limit."""
    if WINDOWS:
        return None
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = wanted if hard == resource.RLIM_INFINITY else min(hard, wanted)
    while 0 <= soft < wanted:  # macOS refuses more than a limit that it does not tell.
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return wanted
        wanted //= 2
    return None if soft < 0 else soft


def return_memory() -> None:
    """glibc keeps what is freed in the middle of its heap until it is told otherwise."""
    import ctypes

    if LINUX and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


# Terminals and processes


def prepare_console() -> None:
    """Until this process ends, a console of Windows takes UTF-8 and colours."""
    if WINDOWS:
        import ctypes

        with suppress(OSError):  # There is no console.
            for page in ("ConsoleCP", "ConsoleOutputCP"):
                atexit.register(_call, "kernel32", f"Set{page}", _call("kernel32", f"Get{page}"))
                _call("kernel32", f"Set{page}", _UTF8)
        for stream in (-11, -12):
            with suppress(OSError):
                handle, mode = _call("kernel32", "GetStdHandle", stream), ctypes.c_ulong()
                _call("kernel32", "GetConsoleMode", handle, ctypes.byref(mode))
                _call("kernel32", "SetConsoleMode", handle, mode.value | _ESCAPE_CODES)


def is_closed_pipe(error: BaseException) -> bool:
    if WINDOWS and isinstance(error, OSError) and error.filename is None:
        return error.errno in (errno.EINVAL, errno.EPIPE)
    return isinstance(error, BrokenPipeError)


def on_hangup(then: Callable[[], object]) -> None:
    if not WINDOWS:
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, then)


def split_command(command: str) -> list[str]:
    """As a shell would. On Windows a backslash is part of a path. Raises `ValueError`."""
    words = shlex.shlex(command, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", "" if WINDOWS else "\\"
    return list(words)


def join_command(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words) if WINDOWS else shlex.join(words)


@asynccontextmanager
async def in_job(
    program: Sequence[str], grace: float, **options: Any
) -> AsyncIterator[asyncio.subprocess.Process]:
    """On Windows: a process whose whole tree ends when it does, with the block, or with us.

    Leaving the block gives the tree a Ctrl-Break, and the process `grace` seconds to heed it.
    """
    import ctypes

    async def end_with_process() -> None:
        try:
            while process.returncode is None:  # noqa: ASYNC110 `wait` also waits for its pipes.
                await asyncio.sleep(0.01)
        finally:
            _call("kernel32", "TerminateJobObject", job, 1)

    flags = _SUSPENDED_IN_NEW_GROUP  # So that it starts nothing before it is in the job.
    found = shutil.which(program[0]) or program[0]  # Windows itself would find no `claude.cmd`.
    process = await asyncio.create_subprocess_exec(
        found, *program[1:], creationflags=flags, **options
    )
    job = _call("kernel32", "CreateJobObjectW", None, None)
    handle = _call("kernel32", "OpenProcess", _ALL_ACCESS, False, process.pid)
    ending = asyncio.create_task(end_with_process())
    try:
        limits = (ctypes.c_uint32 * (36 if sys.maxsize > 2**32 else 28))(0, 0, 0, 0, _KILL_ON_CLOSE)
        _call("kernel32", "SetInformationJobObject", job, _EXTENDED_LIMITS, limits, 4 * len(limits))
        _call("kernel32", "AssignProcessToJobObject", job, handle)
        with suppress(OSError):  # This one returns 0 on success.
            _call("ntdll", "NtResumeProcess", handle)
        yield process
    finally:
        try:
            if process.returncode is None:
                with suppress(OSError):  # There is no console.
                    _call("kernel32", "GenerateConsoleCtrlEvent", 1, process.pid)
                    await asyncio.wait([ending], timeout=grace)
        finally:
            ending.cancel()
            _call("kernel32", "TerminateJobObject", job, 1)
            with suppress(OSError):
                process.kill()
            await asyncio.wait([ending])
            for each in (handle, job):
                _call("kernel32", "CloseHandle", each)
