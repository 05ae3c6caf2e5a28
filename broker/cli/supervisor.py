"""The parent of one program. It ends all that the program started, and then exits as that did.

`programs.running` starts it as a script, with one end of a socket. If the other end closes, the
command was killed, and the tree is killed at once. It imports little, as each run waits for it.
"""

# ruff: noqa: PTH123, PTH208

import os
import select
import signal
import sys
import time

_SET_CHILD_SUBREAPER = 36


class Tree:
    def __init__(self, program: list[str]) -> None:
        if sys.platform == "linux":  # Orphans then become our children, even from a new session.
            import ctypes

            ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        ignored = (signal.SIGPIPE, signal.SIGXFSZ)
        self.root = os.posix_spawnp(program[0], program, os.environ, setpgroup=0, setsigdef=ignored)
        self.status: int | None = None

    def reap(self) -> bool:
        """Whether any of it is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.root:
                    self.status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return _send(-self.root, 0)
        return True

    def send(self, number: int) -> bool:
        """Whether any of it could be signalled."""
        targets = _descendants(os.getpid()) if sys.platform == "linux" else [-self.root]
        return sum(_send(each, number) for each in targets) > 0


def _send(process: int, number: int) -> bool:
    try:
        os.kill(process, number)
    except OSError:
        return False
    return True


def _descendants(ancestor: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                parent = int(stat.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        children.setdefault(parent, []).append(int(name))
    found = [ancestor]
    for process in found:
        found += children.get(process, ())
    return found[1:]


def supervise(lifeline: int, grace: float, program: list[str]) -> int:
    os.set_inheritable(lifeline, False)
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    try:
        tree = Tree(program)
    except OSError as error:
        os.write(lifeline, bytes([error.errno or 1]))
        return 127
    try:
        os.write(lifeline, b"\0")
        while tree.reap() and tree.status is None:
            if lifeline in select.select([lifeline, signals], [], [])[0]:
                break
            if signal.SIGTERM in os.read(signals, 4096):
                break
        deadline = time.monotonic() + grace
        if tree.reap() and tree.send(signal.SIGTERM):
            while tree.reap() and time.monotonic() < deadline:
                if select.select([lifeline], [], [], 0.01)[0]:
                    break
    finally:
        while tree.reap() and tree.send(signal.SIGKILL):
            time.sleep(0.005)
    return 1 if tree.status is None else tree.status


if __name__ == "__main__":
    status = supervise(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:])
    if status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)
