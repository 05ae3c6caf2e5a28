"""A leaf's backlog drains while it makes requests: `python -m benchmarks.uplinks`, as root.

The peer is nats-server with a leaf node, and a stream at the centre that is sourced from the
leaf's. Both links have TLS, and each client is on its own server's loopback. The leaf's stream is
filled first, and the drain runs from making the stream at the centre until that has every record.
Requests leave at a steady pace, whether or not earlier ones were answered. The kernel's TCP is as
`sysctl net.ipv4.tcp_congestion_control` says. `quic-only` is a leaf that may open no link by TCP.
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count, islice
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import broker
from benchmarks.arithmetic import Spread, percentile
from benchmarks.job import Failed, Unavailable
from benchmarks.stage.extras import need_modules, need_program
from benchmarks.stage.network import Link, Network, network
from benchmarks.stage.process import Environment, environment, output_of, python, running
from broker.client.home import local_url
from broker.transport.certificates import make_certificate
from broker.transport.clock import new_loop

_PATIENCE = 120
_WARM_UP = 20
_TOPIC, _SERVICE = "site.readings", "centre.ask"


class Case(NamedTuple):
    link: Link
    payloads: str
    """`readings` are JSON of about 130 bytes. `random` are 130 bytes that do not compress."""
    records: int
    requests_a_second: int


CASES = {
    "clean": Case("veth", "readings", 500_000, 200),
    "poor": Case("poor", "readings", 100_000, 40),
    "poor-random": Case("poor", "random", 50_000, 40),
}


def _payloads(case: Case) -> Iterator[bytes]:
    chance = random.Random(1)
    for number in range(case.records):
        reading = {
            "device": f"sensor-{chance.randrange(200):04}",
            "at": 1_800_000_000_000 + 37 * number + chance.randrange(37),
            "temperature": round(chance.gauss(21, 3), 2),
            "humidity": round(chance.gauss(45, 9), 1),
            "battery": chance.randrange(100),
            "status": chance.choices(["ok", "low", "fault"], [97, 2, 1])[0],
        }
        yield chance.randbytes(130) if case.payloads == "random" else json.dumps(reading).encode()


class _Station:
    async def connect(self, url: str) -> None:
        self._node = await broker.connect(url, transport="tcp")

    async def fill(self, payloads: Iterator[bytes]) -> None:
        stream = await self._node.open_stream("site", forward=True)
        while some := list(islice(payloads, 1000)):
            await asyncio.gather(*[stream.append(_TOPIC, payload) for payload in some])

    async def ask(self) -> Any:
        with suppress(broker.NoResponders):
            return await self._node.request(_SERVICE, b"?", timeout=_PATIENCE)

    async def serve(self, answer: Callable[[], bytes]) -> None:
        await self._node.serve(_SERVICE, lambda _: answer())

    async def drain(self) -> Callable[[], Awaitable[int]]:
        async def length() -> int:
            return (await stream.info()).records

        stream = await self._node.open_stream("all", ["site.>"])
        return length


class _Nats:
    async def connect(self, url: str) -> None:
        import nats

        self._client = await nats.connect(url, allow_reconnect=False)
        self._js = self._client.jetstream(timeout=_PATIENCE)

    async def fill(self, payloads: Iterator[bytes]) -> None:
        await self._js.add_stream(name="site", subjects=["site.>"])
        while some := list(islice(payloads, 1000)):
            for payload in some[:-1]:
                await self._client.publish(_TOPIC, payload)
            await self._js.publish(_TOPIC, some[-1])

    async def ask(self) -> Any:
        from nats.errors import NoRespondersError

        with suppress(NoRespondersError):
            return (await self._client.request(_SERVICE, b"?", timeout=_PATIENCE)).data

    async def serve(self, answer: Callable[[], bytes]) -> None:
        async def respond(message: Any) -> None:
            await message.respond(answer())

        await self._client.subscribe(_SERVICE, cb=respond)
        await self._client.flush()

    async def drain(self) -> Callable[[], Awaitable[int]]:
        from nats.js.api import ExternalStream, StreamSource

        async def length() -> int:
            return (await self._js.stream_info("all")).state.messages

        source = StreamSource("site", external=ExternalStream("$JS.site.API"))
        await self._js.add_stream(name="all", sources=[source])
        return length


async def _at_centre(client: _Station | _Nats, case: Case) -> None:
    """Its answers are empty until the drain is over, and then say when that began and ended."""
    asked, warm, outcome = count(1), asyncio.Event(), b""

    def answer() -> bytes:
        if next(asked) == _WARM_UP:
            warm.set()
        return outcome

    await client.serve(answer)
    print("ready", flush=True)
    await warm.wait()
    began, length = monotonic(), await client.drain()
    while (found := await length()) < case.records:  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    outcome = json.dumps([began, monotonic(), found]).encode()
    await asyncio.Future()


async def _at_site(client: _Station | _Nats, case: Case) -> None:
    async def ask(due: float) -> None:
        answer = await client.ask()
        times[due] = monotonic() - due
        outcomes.extend(filter(None, [answer]))

    times: dict[float, float] = {}
    outcomes: list[bytes] = []
    await client.fill(_payloads(case))
    while await client.ask() is None:  # noqa: ASYNC110
        await asyncio.sleep(0.1)
    async with asyncio.TaskGroup() as tasks:
        due = monotonic()
        while not outcomes:
            tasks.create_task(ask(due))
            due += 1 / case.requests_a_second
            await asyncio.sleep(due - monotonic())
    began, ended, found = json.loads(outcomes[0])
    if found != case.records:
        raise Failed(f"the centre has {found} of {case.records} records")
    during = [took for due, took in times.items() if began <= due <= ended]
    figures = {
        "records a second": round(case.records / (ended - began)),
        "request p50, ms": round(1000 * percentile(during, 50), 1),
        "request p99, ms": round(1000 * percentile(during, 99), 1),
        "requests": len(during),
    }
    print(json.dumps(figures))


def _stations(
    transport: str, stack: ExitStack, net: Network, home: Path, env: Environment
) -> tuple[str, str]:
    def serve(where: tuple[str, ...], name: str, host: str, more: Environment) -> str:
        words = ("serve", "--no-http", "--data", home / name, "--listen", f"{host}:4433")
        stack.enter_context(running([*where, *python("broker", *words)], "ready", env | more))
        return local_url(home / name).reveal()

    need_modules("fast", "qh3", "uvloop")
    centre = serve(net.at_broker, "centre", net.host, {})
    make = python("broker", "keys", "create", "site", "--leaf", "--data", home / "centre")
    url = output_of([*net.at_broker, *make], env, b"", _PATIENCE).decode().strip()
    return centre, serve(
        net.at_clients, "site", "127.0.0.1", {"STATION_UPLINK": url, "STATION_TRANSPORT": transport}
    )


def _nats_servers(stack: ExitStack, net: Network, home: Path, env: Environment) -> tuple[str, str]:
    need_modules("bench", "nats")
    program, certificate = need_program("nats-server", "nats-server"), make_certificate([net.host])
    (home / "cert.pem").write_bytes(certificate.chain_pem)
    (home / "key.pem").write_bytes(certificate.key_pem)
    tls = {"cert_file": str(home / "cert.pem"), "key_file": str(home / "key.pem"), "timeout": 10}
    remote = {"url": f"tls://{net.host}:7422", "tls": {"insecure": True, "timeout": 10}}
    for where, name, leafnodes in (
        (net.at_broker, "centre", {"listen": f"{net.host}:7422", "tls": tls}),
        (net.at_clients, "site", {"remotes": [remote]}),
    ):
        jetstream = {"domain": name, "store_dir": str(home / name)}
        settings = {"listen": "127.0.0.1:4222", "jetstream": jetstream, "leafnodes": leafnodes}
        (path := home / f"{name}.conf").write_text(json.dumps(settings, indent=1))
        stack.enter_context(running([*where, program, "-c", str(path)], "ready", env))
    return "nats://127.0.0.1:4222", "nats://127.0.0.1:4222"


SYSTEMS = {
    "station": (partial(_stations, "auto"), _Station),
    "quic-only": (partial(_stations, "quic"), _Station),
    "nats": (_nats_servers, _Nats),
}


def measure(system: str, case: Case) -> dict[str, float]:
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        env, net = environment(home / "home"), stack.enter_context(network(case.link, home))
        centre, site = SYSTEMS[system][0](stack, net, home, env)
        agent = python("benchmarks.uplinks", "--agent")
        job = json.dumps([system, "centre", centre, case]).encode()
        stack.enter_context(running([*net.at_broker, *agent], "ready", env, job))
        job = json.dumps([system, "site", site, case]).encode()
        return dict(json.loads(output_of([*net.at_clients, *agent], env, job, 3 * _PATIENCE)))


async def _act(system: str, role: str, url: str, case: list[Any]) -> None:
    client = SYSTEMS[system][1]()
    await client.connect(url)
    await (_at_centre if role == "centre" else _at_site)(client, Case(*case))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.uplinks", description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--system", action="append", choices=SYSTEMS)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--size", type=float, default=1, help="a factor on the number of records")
    parser.add_argument("--agent", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.agent:
        with asyncio.Runner(loop_factory=new_loop) as runner:
            return runner.run(_act(*json.load(sys.stdin)))
    systems = given.system or list(SYSTEMS)
    print(
        f"| Link | Figure: median (range) | {' | '.join(systems)} |\n|---|---|"
        + "---|" * len(systems)
    )
    for name in given.case or CASES:
        case = CASES[name]._replace(records=round(CASES[name].records * given.size))
        runs = [[measure(system, case) for system in systems] for _ in range(given.runs)]
        for figure in runs[0][0]:
            columns = [[each[figure] for each in column] for column in zip(*runs, strict=True)]
            cells = ("{:,g} ({:,g}-{:,g})".format(*Spread.of(column)) for column in columns)
            print(f"| {name} | {figure} | {' | '.join(cells)} |", flush=True)
    return None


if __name__ == "__main__":
    try:
        main()
    except (Failed, Unavailable) as error:
        sys.exit(str(error))
