"""Private PostgreSQL and NATS servers on loopback, which tests may stop, kill and freeze."""

import contextlib
import signal
import time

import psutil

from examples import servers
from examples.servers import find_program, free_port

__all__ = ["Nats", "Postgres", "Server", "find_program", "free_port"]


class Server(servers.Server):
    def stop(self):
        if self.process is not None:
            self.thaw()
        super().stop()

    def kill(self):
        family = self.freeze()
        self._signal(signal.SIGKILL)
        self.process.wait(60)
        self.process = None
        while any(map(_runs, family)):
            time.sleep(0.01)

    def restart(self):
        self.stop()
        self.start()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        return self._signal(signal.SIGSTOP)

    def thaw(self):
        self._signal(signal.SIGCONT)

    def _signal(self, number):
        if self.process.poll() is not None:
            return []
        parent = psutil.Process(self.process.pid)
        family = [*parent.children(recursive=True), parent]
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.send_signal(number)
        return family


def _runs(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Postgres(servers.Postgres, Server):
    pass


class Nats(servers.Nats, Server):
    pass
