"""Where a broker and its clients run: on loopback, or in two network namespaces of our own."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from benchmarks.job import Unavailable
from benchmarks.stage.extras import need_program
from benchmarks.stage.process import environment, python, running

Link = Literal["loopback", "veth", "lossy", "poor"]

MTU = 1500
LOSS = 0.02
DELAY_SECONDS = 0.010
POOR = (LOSS, 0.050, 10_000_000)
"""Loss, seconds each way, and bits a second."""
BROKER_HOST, CLIENT_HOST = "10.77.0.1", "10.77.0.2"


class Network(NamedTuple):
    host: str = "127.0.0.1"
    at_broker: tuple[str, ...] = ()
    """The words that go before a command to run it there."""
    at_clients: tuple[str, ...] = ()


@contextmanager
def network(link: Link, home: Path) -> Iterator[Network]:
    """The namespaces are joined to each other and to nothing else."""
    if link == "loopback":
        yield Network()
        return
    if sys.platform != "linux" or os.geteuid() != 0:
        raise Unavailable("network namespaces need root on Linux")
    program = need_program("ip", "iproute2")

    def ip(words: str) -> None:
        done = subprocess.run([program, *words.split()], capture_output=True, check=False)
        if done.returncode:
            raise Unavailable(f"`ip {words}` failed: {done.stderr.decode().strip()}")

    near, far = (f"station-bench-{os.getpid()}-{link}-{side}" for side in ("broker", "clients"))
    made = Network(BROKER_HOST, (program, "netns", "exec", near), (program, "netns", "exec", far))
    with ExitStack() as cleanup:
        for namespace in (near, far):
            ip(f"netns add {namespace}")
            cleanup.callback(ip, f"netns delete {namespace}")
        if link == "veth":
            ip(f"-n {near} link add near type veth peer name far")
        else:
            weather = POOR if link == "poor" else (LOSS, DELAY_SECONDS)
            wire = python("benchmarks.stage.wire", "near", "far", *weather)
            cleanup.enter_context(running([*made.at_broker, *wire], "ready", environment(home)))
        ip(f"-n {near} link set far netns {far}")
        for namespace, device, host in ((near, "near", BROKER_HOST), (far, "far", CLIENT_HOST)):
            ip(f"-n {namespace} address add {host}/30 dev {device}")
            ip(f"-n {namespace} link set {device} mtu {MTU} up")
            ip(f"-n {namespace} link set lo up")
        yield made
