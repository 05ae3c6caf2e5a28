"""Private PostgreSQL and NATS servers on loopback, for `cluster.py` and for the tests."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg


def free_port():
    """Below the ports that the system hands out, so nobody takes it while its server is down."""
    while True:
        port = 15_000 + secrets.randbelow(15_000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def find_program(name, package, *patterns):
    found = [path for pattern in patterns for path in sorted(Path("/").glob(f"{pattern}/{name}"))]
    program = str(found[-1]) if found else shutil.which(name)
    if program is None:
        raise RuntimeError(f"{name} is not installed; run: apt-get install {package}")
    return program


class Server:
    """Use it in a `with`. It keeps its port and its files from one start to the next."""

    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port = free_port()
        self.directory = Path(tempfile.mkdtemp(prefix="station-server-"))
        self.process = None
        self.account = {}
        self.own_session = False

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.directory)

    def start(self):
        """Return once it answers. Does nothing if it runs."""
        if self.process is not None:
            return
        log = self.directory / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command(),
                stdout=output,
                stderr=output,
                cwd=self.directory,
                start_new_session=self.own_session,
                **self.account,
            )
        deadline = time.monotonic() + 60
        while not self.answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the server did not start:\n{log.read_text()}")
            time.sleep(0.02)

    def stop(self):
        if self.process is not None:
            self.process.send_signal(signal.SIGCONT)
            self.process.send_signal(self.stop_signal)
            self.process.wait(60)
            self.process = None


class Postgres(Server):
    stop_signal = signal.SIGINT  # SIGTERM would wait for the clients to leave.

    def __init__(self, *, fsync=False):
        super().__init__()
        self.fsync = fsync
        self.password = secrets.token_hex(12)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            import pwd

            users = {user.pw_name: user for user in pwd.getpwall()}
            user = users.get("postgres") or users["nobody"]
            self.account = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            os.chown(self.directory, user.pw_uid, user.pw_gid)
        (self.directory / "password").write_text(self.password)
        (self.directory / "password").chmod(0o644)
        options = "-D data -U station -A password --pwfile password -E UTF8 --no-locale --no-sync"
        subprocess.run(
            [self.program("initdb"), *options.split()],
            cwd=self.directory,
            check=True,
            stdout=subprocess.DEVNULL,
            **self.account,
        )

    @staticmethod
    def program(name):
        return find_program(name, "postgresql", "usr/lib/postgresql/*/bin")

    def command(self):
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "shared_buffers": "32MB",
            "dynamic_shared_memory_type": "mmap",
            "fsync": "on" if self.fsync else "off",
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        return [self.program("postgres"), "-D", "data", *options]

    def answers(self):
        try:
            psycopg.connect(self.url("postgres"), connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True

    def url(self, database):
        return f"postgresql://station:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of a fresh, empty database."""
        name = f"station_{secrets.token_hex(6)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class Nats(Server):
    def __init__(self, config=""):
        """`config` holds lines of nats-server's configuration file, such as `max_payload: 4096`."""
        super().__init__()
        self.url = f"nats://127.0.0.1:{self.port}"
        (self.directory / "nats.conf").write_text(f"listen: 127.0.0.1:{self.port}\n{config}\n")

    def command(self):
        return [find_program("nats-server", "nats-server", "usr/sbin"), "-c", "nats.conf"]

    def answers(self):
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=5) as connection:
                return connection.recv(4) == b"INFO"
        except OSError:
            return False
