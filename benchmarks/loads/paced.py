"""An open loop at a fixed rate. A stall counts against every message that fell due during it."""

import ctypes
import os
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from benchmarks.arithmetic import latencies
from benchmarks.clients import Clients, clients_for
from benchmarks.job import Figures, Job

_ABSOLUTE = 1
_BILLION = 10**9


async def run(job: Job) -> Figures:
    clients = clients_for(job)
    async with clients.connected(step=1):
        await offer(clients, after(job.settings.warm_up * job.work.stretch))
        return await offer(clients, after(job.seconds))


def after(seconds: float) -> Callable[[], bool]:
    end = time.monotonic() + seconds
    return lambda: time.monotonic() > end


async def offer(clients: Clients, done: Callable[[], bool], prefix: str = "") -> Figures:
    before, period = clients.sent, _BILLION // clients.job.work.rate
    first = time.monotonic_ns() + period  # On Linux this is `perf_counter`'s clock too.
    with _timer(first, period) as timer:
        while clients.sent == before or not done():
            await clients.readable(timer)
            await clients.publish(int.from_bytes(os.read(timer, 8), sys.byteorder))
    await clients.received(clients.sent)
    due = [(first + turn * period) / _BILLION for turn in range(clients.sent - before)]
    arrived = clients.tallies[0].moments[before:]
    return {f"{prefix}messages": len(due), **latencies(due, arrived, prefix)}


@contextmanager
def _timer(first_ns: int, period_ns: int) -> Iterator[int]:
    """A timerfd. The loops' own timers round to a millisecond, which would swamp the result."""
    libc = ctypes.CDLL(None, use_errno=True)
    descriptor = libc.timerfd_create(time.CLOCK_MONOTONIC, 0)
    times = struct.pack("llll", *divmod(period_ns, _BILLION), *divmod(first_ns, _BILLION))
    if descriptor < 0 or libc.timerfd_settime(descriptor, _ABSOLUTE, times, None) < 0:
        raise OSError(ctypes.get_errno(), "cannot set a timer")
    try:
        yield descriptor
    finally:
        os.close(descriptor)
