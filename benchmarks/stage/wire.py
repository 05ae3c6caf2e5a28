"""A bad link between two TUN devices: `NEAR FAR LOSS DELAY_SECONDS`.

It works on IP packets, so TCP and UDP suffer alike, and it needs no netem in the kernel.
"""

import fcntl
import os
import random
import select
import struct
import sys
from collections import deque
from contextlib import suppress
from time import monotonic

_TUNSETIFF = 0x400454CA
_BARE_IP_PACKETS = 0x1001
_HELD_PACKETS = 10_000
_SEED = 1


def _open(name: str) -> int:
    device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _BARE_IP_PACKETS))
    return device


def forward(near: int, far: int, loss: float, delay: float) -> None:
    chance, other = random.Random(_SEED), {near: far, far: near}
    held: deque[tuple[float, int, bytes]] = deque()
    while True:
        patience = max(0.0, held[0][0] - monotonic()) if held else None
        for device in select.select([near, far], [], [], patience)[0]:
            packet = os.read(device, 65536)
            if chance.random() >= loss and len(held) < _HELD_PACKETS:
                held.append((monotonic() + delay, other[device], packet))
        while held and held[0][0] <= monotonic():
            _, device, packet = held.popleft()
            with suppress(OSError):  # The other end is not up yet.
                os.write(device, packet)


if __name__ == "__main__":
    devices = _open(sys.argv[1]), _open(sys.argv[2])
    print("ready", flush=True)
    forward(*devices, float(sys.argv[3]), float(sys.argv[4]))
