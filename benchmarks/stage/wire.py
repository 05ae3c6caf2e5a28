"""A bad link between two TUN devices: `NEAR FAR LOSS DELAY_SECONDS [BITS_A_SECOND]`.

It works on IP packets, so TCP and UDP suffer alike, and it needs no netem in the kernel.
"""

import fcntl
import os
import random
import select
import struct
import sys
from contextlib import suppress
from heapq import heappop, heappush
from math import inf
from time import monotonic

_TUNSETIFF = 0x400454CA
_BARE_IP_PACKETS = 0x1001
_HELD_PACKETS = 10_000
_QUEUE_SECONDS = 0.1
"""What waits for a narrow link. Past that, packets are dropped, as by a router."""
_SEED = 1


def _open(name: str) -> int:
    device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _BARE_IP_PACKETS))
    return device


def forward(near: int, far: int, loss: float, delay: float, rate: float = inf) -> None:
    chance, other = random.Random(_SEED), {near: far, far: near}
    held: list[tuple[float, int, bytes]] = []
    free_at = {near: 0.0, far: 0.0}
    while True:
        patience = max(0.0, held[0][0] - monotonic()) if held else None
        for device in select.select([near, far], [], [], patience)[0]:
            packet = os.read(device, 65536)
            leaves_at = max(free_at[device], now := monotonic()) + 8 * len(packet) / rate
            if leaves_at - now < _QUEUE_SECONDS and len(held) < _HELD_PACKETS:
                free_at[device] = leaves_at
                if chance.random() >= loss:
                    heappush(held, (leaves_at + delay, other[device], packet))
        while held and held[0][0] <= monotonic():
            _, device, packet = heappop(held)
            with suppress(OSError):  # The other end is not up yet.
                os.write(device, packet)


if __name__ == "__main__":
    devices = _open(sys.argv[1]), _open(sys.argv[2])
    print("ready", flush=True)
    forward(*devices, *map(float, sys.argv[3:]))
