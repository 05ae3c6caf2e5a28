"""How each system's server is started."""

import socket
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import msgspec

from benchmarks.job import Failed, Figures, Job, Settings, Site, Work
from benchmarks.stage.extras import need_modules, need_program
from benchmarks.stage.network import Network
from benchmarks.stage.process import Process, output_of, python, running
from broker.client.home import local_url
from broker.transport.certificates import make_certificate

_WORKER = python("benchmarks.worker")


class Servers(ExitStack):
    """The servers of one case, with a directory of their own. Closing stops and removes all."""

    def __init__(self, network: Network, scratch: Path) -> None:
        super().__init__()
        self.network = network
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(dir=scratch)))
        self.home = self.directory / "home"
        self.addresses: list[str] = []
        self.pids: list[int] = []
        """Those whose CPU counts as the broker's."""
        self._processes: list[Process] = []
        certificate = make_certificate([network.host])
        self._cert, self._key = self.directory / "cert.pem", self.directory / "key.pem"
        self._cert.write_bytes(certificate.chain_pem)
        self._key.write_bytes(certificate.key_pem)

    def start(self, system: str) -> None:
        if system in ("station", "aioquic"):
            self.station(system)
        else:
            {"nats": self.nats, "zenoh": self.zenoh, "redis": self.redis}[system]()

    def station(self, system: str, *options: str) -> None:
        if system == "station":
            need_modules("fast", "qh3", "uvloop")
        address = (self.network.host, _free_port(socket.SOCK_DGRAM))
        data = self.directory / f"data-{len(self.addresses)}"
        command = python("benchmarks.stage.serve", system, "serve", "--no-http", "--data", data)
        command += ["--listen", "{}:{}".format(*address), *options]
        self._serve([*command, "--cert", str(self._cert), "--key", str(self._key)])
        # In a mesh the URL names every station, and each client is meant for one.
        self.addresses.append(replace(local_url(data), addresses=(address,)).reveal())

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
        host, port = self.network.host, _free_port(socket.SOCK_STREAM)
        command = [need_program("nats-server", "nats-server"), "-a", host, "-p", str(port)]
        self._serve([*command, "--tls", f"--tlscert={self._cert}", f"--tlskey={self._key}"])
        self.addresses.append(f"tls://{host}:{port}")

    def zenoh(self) -> None:
        need_modules("bench,fast", "zenoh", "uvloop")
        endpoint = f"quic/{self.network.host}:{_free_port(socket.SOCK_DGRAM)}"
        self._serve(python("benchmarks.stage.serve", "zenoh", endpoint, self._cert, self._key))
        self.addresses.append(endpoint)

    def redis(self) -> None:
        need_modules("bench,fast", "redis", "hiredis", "uvloop")
        host, port = self.network.host, _free_port(socket.SOCK_STREAM)
        settings = {
            "bind": host,
            "port": port,
            "dir": self.directory,
            "appendonly": "yes",
            "appendfsync": "always",
            # Snapshots and rewrites would only slow it.
            "save": "",
            "auto-aof-rewrite-percentage": 0,
        }
        options = [word for name, value in settings.items() for word in (f"--{name}", str(value))]
        self._serve([need_program("redis-server", "redis-server"), *options], ready="Ready")
        self.addresses.append(f"redis://{host}:{port}")

    def hold(self, system: str, work: Work) -> None:
        """Keep a process of clients beside the servers."""
        job = self._job(system, work, Settings(), self.addresses)
        self._processes.append(self.enter_context(running(_WORKER, "ready", self.home, job)))

    def measure(
        self, system: str, work: Work, settings: Settings, addresses: list[str], timeout: float
    ) -> Figures:
        job = self._job(system, work, settings, addresses)
        output = output_of([*self.network.at_clients, *_WORKER], self.home, job, timeout)
        if any(process.poll() is not None for process in self._processes):
            raise Failed("a process of the broker's side ended during the run")
        return msgspec.json.decode(output, type=Figures)

    def _job(self, system: str, work: Work, settings: Settings, addresses: list[str]) -> bytes:
        site = Site(addresses, self.pids, str(self.directory), str(self._cert))
        return msgspec.json.encode(Job(system, work, site, settings))

    def _serve(self, command: list[str], ready: str = "ready") -> None:
        server = self.enter_context(running([*self.network.at_broker, *command], ready, self.home))
        self._processes.append(server)
        self.pids.append(server.pid)


def _free_port(kind: int) -> int:
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
