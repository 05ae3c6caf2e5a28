"""How each system's server is started."""

import socket
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import msgspec

from benchmarks.job import Failed, Figures, Job, Settings, Site, Transport, Unavailable, Work
from benchmarks.queues import PEERS
from benchmarks.stage.extras import need_modules, need_program, own_environment
from benchmarks.stage.network import Network
from benchmarks.stage.process import ROOT, Process, environment, output_of, python, running
from broker.client.home import local_url
from broker.transport.certificates import make_certificate
from station_protocol.urls import parse_url

_WORKER = python("benchmarks.worker")


class Servers(ExitStack):
    """The servers of one case, with a directory of their own. Closing stops and removes all."""

    def __init__(
        self, network: Network, scratch: Path, transport: Transport = "quic", source: Path = ROOT
    ) -> None:
        super().__init__()
        self.network, self.transport = network, transport
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(dir=scratch)))
        self._env = environment(self.directory / "home", source)
        self._worker = _WORKER
        self.addresses: list[str] = []
        self.pids: list[int] = []
        """Those whose CPU counts as the broker's."""
        self._processes: list[Process] = []
        certificate = make_certificate([network.host])
        self._cert, self._key = self.directory / "cert.pem", self.directory / "key.pem"
        self._cert.write_bytes(certificate.chain_pem)
        self._key.write_bytes(certificate.key_pem)

    def start(self, system: str) -> None:
        if system in ("station", "aioquic", "unindexed"):
            self.station(system)
        elif system.startswith("zenoh"):
            self.zenoh(system)
        elif system in PEERS:
            self.job_queue(system)
        else:
            others = {"nats": self.nats, "redis": self.redis, "jetstream": self.jetstream}
            (others | {"door": self.door, "queue": self.queue, "bare": self.bare})[system]()

    def station(self, system: str, *options: str) -> None:
        if system == "station":
            need_modules("fast", "qh3", "uvloop")
        address = (self.network.host, _free_port())
        data = self.directory / f"data-{len(self.addresses)}"
        command = python("benchmarks.stage.serve", system, "serve", "--no-http", "--data", data)
        command += ["--listen", "{}:{}".format(*address), *options]
        self._serve([*command, "--cert", str(self._cert), "--key", str(self._key)])
        # In a mesh the URL names every station, and each client is meant for one.
        self.addresses.append(replace(local_url(data), addresses=(address,)).reveal())

    def door(self) -> None:
        """A station's NATS port, with TLS wherever nats-server has it."""
        need_modules("bench", "nats")
        address, tls = f"{self.network.host}:{_free_port()}", self.transport != "local"
        self.station("station", "--nats", address, *["--nats-tls"] * tls)
        key = parse_url(self.addresses.pop()).key
        self.addresses.append(f"{'tls' if tls else 'nats'}://{key}@{address}")

    def bare(self) -> None:
        need_modules("fast", "qh3", "uvloop")
        is_local = self.transport == "local"
        address = str(self._socket_path()) if is_local else f"{self.network.host}:{_free_port()}"
        self._serve(python("benchmarks.stage.bare", self.transport, address, self._cert, self._key))
        self.addresses.append(address)

    def mesh(self, system: str) -> None:
        """Two stations. The backplane's CPU counts as the broker's."""
        need_modules("cluster", "psycopg", "nats")
        need_program("nats-server", "nats-server")
        need_program("pg_ctlcluster", "postgresql")
        servers = import_module("tests.servers")
        store = self.enter_context(servers.Postgres(fsync=True)).new_database()
        backplane = self.enter_context(servers.Nats())
        self.pids.append(backplane.process.pid)
        for _ in range(2):
            self.station(system, "--store", store, "--backplane", backplane.url)

    def nats(self) -> None:
        need_modules("bench,fast", "nats", "uvloop")
        host, port = self.network.host, _free_port()
        command = [need_program("nats-server", "nats-server"), "-a", host, "-p", str(port)]
        if self.transport == "local":  # It has no Unix socket.
            self._serve(command)
            self.addresses.append(f"nats://{host}:{port}")
        else:
            self._serve([*command, "--tls", f"--tlscert={self._cert}", f"--tlskey={self._key}"])
            self.addresses.append(f"tls://{host}:{port}")

    def jetstream(self) -> None:
        """Without TLS, like Redis."""
        need_modules("bench,fast", "nats", "uvloop")
        host, port = self.network.host, _free_port()
        command = [need_program("nats-server", "nats-server"), "-a", host, "-p", str(port)]
        self._serve([*command, "--jetstream", "--store_dir", str(self.directory)])
        self.addresses.append(f"nats://{host}:{port}")

    def zenoh(self, system: str) -> None:
        need_modules("bench,fast", "zenoh", "uvloop")
        if system == "zenoh-shm" and not hasattr(import_module("zenoh"), "shm"):
            raise Unavailable("this build of Zenoh has no shared memory")
        if self.transport == "local":
            endpoint = f"unixsock-stream/{self._socket_path()}"
        else:
            scheme = "quic" if self.transport == "quic" else "tls"
            endpoint = f"{scheme}/{self.network.host}:{_free_port()}"
        self._serve(python("benchmarks.stage.serve", system, endpoint, self._cert, self._key))
        self.addresses.append(endpoint)

    def queue(self) -> None:
        self.station("station")
        self._env |= {"STATION_URL": self.addresses[0], "STATION_TRANSPORT": self.transport}
        output_of(python("broker", "queues", "open", "bench"), self._env, b"", 60)
        self._serve(python("broker", "work", "bench", "benchmarks.queues.on_queue:echo"), "")

    def job_queue(self, system: str) -> None:
        """On a Redis as it comes, which syncs nothing before it answers."""
        peer = PEERS[system]
        scripts = own_environment(system, *peer.packages, "hiredis", "msgspec", "uvloop")
        self.redis(appendonly="no")
        self._env |= {"BENCH_REDIS": self.addresses[0], "C_FORCE_ROOT": "1"}
        self._worker = [str(scripts / "python"), *_WORKER[1:]]
        program, *words = peer.worker.replace("{}", f"benchmarks.queues.on_{system}").split()
        self._serve([str(scripts / program), *words], "")

    def redis(self, appendonly: str = "yes") -> None:
        need_modules("bench,fast", "redis", "hiredis", "uvloop")
        if self.transport == "local":
            path = self._socket_path()
            listen, address = {"port": 0, "unixsocket": path}, f"unix://{path}"
        else:
            host, port = self.network.host, _free_port()
            listen, address = {"bind": host, "port": port}, f"redis://{host}:{port}"
        settings = {
            **listen,
            "dir": self.directory,
            "appendonly": appendonly,
            "appendfsync": "always",
            # Snapshots and rewrites would only slow it.
            "save": "",
            "auto-aof-rewrite-percentage": 0,
        }
        options = [word for name, value in settings.items() for word in (f"--{name}", str(value))]
        self._serve([need_program("redis-server", "redis-server"), *options], ready="accept")
        self.addresses.append(address)

    def hold(self, system: str, work: Work) -> None:
        """Keep a process of clients beside the servers."""
        job = self._job(system, work, Settings(), self.addresses)
        self._processes.append(self.enter_context(running(_WORKER, "ready", self._env, job)))

    def measure(
        self, system: str, work: Work, settings: Settings, addresses: list[str], timeout: float
    ) -> Figures:
        job = self._job(system, work, settings, addresses)
        output = output_of([*self.network.at_clients, *self._worker], self._env, job, timeout)
        if any(process.poll() is not None for process in self._processes):
            raise Failed("a process of the broker's side ended during the run")
        return msgspec.json.decode(output, type=Figures)

    def _job(self, system: str, work: Work, settings: Settings, addresses: list[str]) -> bytes:
        site = Site(addresses, self.pids, str(self.directory), str(self._cert), self.transport)
        return msgspec.json.encode(Job(system, work, site, settings))

    def _serve(self, command: list[str], ready: str = "ready") -> None:
        server = self.enter_context(running([*self.network.at_broker, *command], ready, self._env))
        self._processes.append(server)
        self.pids.append(server.pid)

    def _socket_path(self) -> Path:
        """Not in `directory`, whose path may be too long for a socket."""
        return Path(self.enter_context(tempfile.TemporaryDirectory()), "socket")


def _free_port() -> int:
    """For TCP and for UDP, since a station listens on both."""
    while True:
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
            tcp.bind(("127.0.0.1", 0))
            with suppress(OSError):
                udp.bind(tcp.getsockname())
                return int(tcp.getsockname()[1])
