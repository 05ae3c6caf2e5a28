"""Dialling: every address, one deadline, and the real reason for a failure."""

import asyncio
import random
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from itertools import count
from time import monotonic
from typing import NamedTuple, TypeVar

from broker.transport.quic import paths
from broker.transport.quic.engine import Engine
from broker.transport.quic.link import Link
from broker.transport.quic.udp import SocketAddress, Source, Udp
from station_protocol.errors import StationError, Unreachable
from station_protocol.urls import Address, format_address

T = TypeVar("T")

_NEXT_ADDRESS_SECONDS = 0.25
_NEXT_ROUND_SECONDS = 2.0
_SLOWING_ROUNDS = 2
_NARROW_IN_A_ROW = 6
"""So that mere loss does not pass for a narrow path."""
_PROBE_SECONDS = (0.2, 0.4, 0.6)


class Target(NamedTuple):
    host: str
    family: int
    peer: SocketAddress


class LinkLost(Unreachable):
    """A link ended under a call. Another link may do better."""


async def dial(
    addresses: Sequence[Address],
    engine: Engine,
    greet: Callable[[Link, str], Awaitable[T]],
    timeout: float,
    *,
    in_crowd: bool = False,
) -> T:
    """The result of the first `greet(link, host)` to succeed. It must set the link's receiver.

    Attempts overlap, because a slow one cannot be told from a dead one. An address that gives a
    definite refusal is not tried again. `in_crowd` says that many others may be dialling too: then
    a station that has answered the probe is only busy, and a second attempt would add to its work.
    Cancelling leaves no socket or task behind.
    """
    attempts: dict[asyncio.Task[T], Target] = {}
    links: dict[object, Link] = {}
    answered: set[object] = set()
    refusals: list[BaseException] = []
    why = "no answer"

    async def attempt(target: Target) -> T:
        task = asyncio.current_task()
        link, measured = await _open(target, engine)
        links[task] = link
        if measured and in_crowd:
            answered.add(task)
        greeting = greet(link, target.host)
        link.transmit()
        return await greeting

    try:
        async with asyncio.timeout(timeout):
            targets = await resolve(addresses)
            for turn in count():
                if not targets:
                    # A station that said no knows more than an address where there was none.
                    raise min(refusals, key=lambda error: isinstance(error, Unreachable))
                targets.append(target := targets.pop(0))
                if target not in [attempts[task] for task in attempts if task in answered]:
                    attempts[asyncio.create_task(attempt(target))] = target
                rounds = min((turn + 1) // len(targets), _SLOWING_ROUNDS)
                pause = _NEXT_ROUND_SECONDS * rounds or _NEXT_ADDRESS_SECONDS
                done, _ = await asyncio.wait(attempts, timeout=pause, return_when="FIRST_COMPLETED")
                for task in done:
                    target, error = attempts.pop(task), task.exception()
                    if error is None:
                        del links[task]
                        return task.result()
                    if isinstance(error, LinkLost):
                        why = error.message
                        await asyncio.sleep(_NEXT_ADDRESS_SECONDS)
                    elif target in targets:
                        refusals.append(error)
                        targets.remove(target)
    except TimeoutError:
        pass
    finally:
        for task in attempts:
            task.cancel()
        for link in links.values():
            link.close()
        await asyncio.gather(*attempts, return_exceptions=True)
    for refusal in refusals:
        if not isinstance(refusal, Unreachable):
            raise refusal
    raise Unreachable(
        f"cannot reach a station at {','.join(map(format_address, addresses))} within {timeout:g} s"
        f" ({why}); check that it runs there, and that UDP gets through"
    )


async def resolve(addresses: Sequence[Address]) -> list[Target]:
    """In random order of address, so that clients spread over the stations of a mesh."""

    async def look_up(host: str, port: int) -> list[Target]:
        try:
            found = socket.getaddrinfo(host, port, 0, socket.SOCK_DGRAM, 0, socket.AI_NUMERICHOST)
        except (OSError, UnicodeError):
            found = []
            with suppress(OSError, UnicodeError):
                loop = asyncio.get_running_loop()
                found = await loop.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
        return [Target(host, family, peer) for family, *_, peer in found]

    shuffled = random.sample(addresses, len(addresses))
    found = await asyncio.gather(*(look_up(*address) for address in shuffled))
    targets = list(dict.fromkeys(target for group in found for target in group))
    if not targets:
        raise Unreachable(f"cannot resolve the host {shuffled[0][0]!r}; check the URL")
    return targets


async def measure(udp: Udp, peer: SocketAddress) -> int | None:
    """The largest packet that went to `peer` and back, or None if no probe was answered."""
    answered: list[int] = []
    complete = asyncio.Event()

    def receive(data: bytes, segment: int, _peer: SocketAddress, _source: Source) -> None:
        if paths.is_answer(data):
            answered.append(segment)
            if segment <= paths.SMALLEST_PACKET or len(data) % segment:
                complete.set()

    udp.receive, udp.on_refused = receive, complete.set
    sizes = paths.sizes_to_probe(peer)
    for patience in _PROBE_SECONDS:
        for size in sizes:
            udp.send([paths.probe(size)], peer, [])
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await complete.wait()
        if answered:
            return max((size for size in answered if size in sizes), default=sizes[-1])
        if complete.is_set():
            raise _nothing_listens(peer)
    return None


async def watch_path(link: Link, seconds: float) -> None:
    """End the link if its path stops carrying its packets, so that the next one measures anew.

    The heartbeat cannot tell: its small packets go on crossing while a stream is stuck for ever.
    """
    target = Target("", socket.AF_INET6 if ":" in link.peer[0] else socket.AF_INET, link.peer)
    narrow = 0
    while narrow < _NARROW_IN_A_ROW:
        await asyncio.sleep(0 if narrow else seconds)
        if link.closed:
            return
        size = None
        with suppress(Unreachable), closing(open_socket(target)) as udp:
            size = await measure(udp, target.peer)
        narrow = narrow + 1 if size == paths.SMALLEST_PACKET else 0
    link.close("the path no longer carries packets of its size")


def open_socket(target: Target) -> Udp:
    udp = None
    try:
        udp = Udp(target.family, lambda *_: None)
        udp.connect(target.peer)
    except OSError as error:
        if udp is not None:
            udp.close()
        raise Unreachable(f"cannot reach {format_address(target.peer)}: {error.strerror}") from None
    return udp


async def _open(target: Target, engine: Engine) -> tuple[Link, bool]:
    """The link, and whether anything answered the probe."""
    udp = open_socket(target)
    try:
        measured = await measure(udp, target.peer)
        size = measured or paths.SMALLEST_PACKET
        quic = engine.dial(target.host, target.peer, paths.cid_stating(size), size, monotonic())
    except BaseException:
        udp.close()
        raise
    link = Link(quic, udp, target.peer, lambda _: udp.close())
    # A path that took the largest size has no network in it.
    link.may_narrow = size == paths.ETHERNET_PACKET
    udp.receive = link.receive
    udp.on_refused = lambda: link.close("the station's port is closed")
    return link, measured is not None


def _nothing_listens(peer: SocketAddress) -> StationError:
    return Unreachable(
        f"nothing is listening on UDP {format_address(peer)}; start a station with `station serve`"
    )
