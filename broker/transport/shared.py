"""Shared memory, for large payloads between processes on one host. Only Linux has it.

A publisher copies payloads into a *segment* of its `Pool`, and sends a `Shared` frame that names
it. The station borrows the segment, and names it to each reader, which copies the payloads out.
A segment is a file with no name, opened through `/proc`. It goes with the last process that has it.

A segment begins with a *stamp*. That is 0 while it is free, a new even number once it is filled,
and one more while the station has it. A reader that finds it unchanged has read what was sent.
"""

import mmap
import os
import socket
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path
from pickle import PickleBuffer
from secrets import randbits
from sys import byteorder
from typing import Any

import msgspec
from msgspec.structs import replace

from broker.transport.clock import Alarm, Clock
from broker.transport.link import LinkLost
from station_protocol.errors import ProtocolError
from station_protocol.frames import SHAREABLE, Buffer, Shared
from station_protocol.framing import pack, to_body
from station_protocol.limits import KIB, MIB, Limits
from station_protocol.runs import unpack_payloads

SHARED_BYTES = 64 * KIB
"""Below this, the socket is as quick."""
IDLE_SECONDS = 2.0
_POOL_BYTES, _POOL_SEGMENTS = 64 * MIB, 32
_NAME = "quic-station"
_START = 64
"""Where the payloads begin."""


class _Segment(mmap.mmap):
    descriptor: int
    inode: int
    topic: object = None
    borrowed = 0
    """How many bytes of payloads the station has borrowed."""
    loan: object = None
    is_idle = False

    @classmethod
    def of(cls, descriptor: int, access: int = mmap.ACCESS_WRITE) -> "_Segment":
        segment = cls(descriptor, 0, access=access)
        segment.descriptor, segment.inode = os.dup(descriptor), os.fstat(descriptor).st_ino
        weakref.finalize(segment, os.close, segment.descriptor).atexit = False
        _mapped.add(segment)
        return segment

    @property
    def stamp(self) -> int:
        return int.from_bytes(self[:8], byteorder)

    @stamp.setter
    def stamp(self, stamp: int) -> None:
        # In one store. `Struct.pack_into` writes zeros first, which the publisher could see.
        self[:8] = stamp.to_bytes(8, byteorder)

    def name(self, frame: Any, size: int) -> Shared:
        inner = msgspec.Raw(to_body(replace(frame, payloads=b"")))
        return Shared(self.descriptor, self.inode, self.stamp, size, inner)

    def give_back(self, _: object) -> None:
        """On any thread."""
        self.loan = None
        self.stamp = 0


_mapped: "weakref.WeakSet[_Segment]" = weakref.WeakSet()


class _Segments:
    """A process's segments, which stay mapped for as long as they are used again and again."""

    def __init__(self, clock: Clock, process: int = 0) -> None:
        self._process = process
        self._segments: dict[int, _Segment] = {}
        self._sweeping = Alarm(clock)

    def close(self) -> None:
        self._sweeping.cancel()
        self._segments.clear()

    def _keep(self, segment: _Segment) -> None:
        self._segments[segment.inode] = segment
        self._sweeping.set(IDLE_SECONDS, self._sweep)

    def _sweep(self) -> None:
        for segment in list(self._segments.values()):
            if segment.is_idle and not self._is_needed(segment):
                del self._segments[segment.inode]
            segment.is_idle = True
        if self._segments:
            self._sweeping.set(IDLE_SECONDS, self._sweep)

    def _is_needed(self, segment: _Segment) -> bool:
        return False


class Pool(_Segments):
    """A client's segments, for one session."""

    def __init__(self, clock: Clock, limits: Limits) -> None:
        super().__init__(clock)
        self._most = min(_POOL_BYTES, limits.memory_bytes // 4)
        self._stamps = count(2 + 2 * randbits(60), 2)

    def share(self, frame: Any, head: bytes) -> Shared | None:
        """The frame, with `head` and its payloads in a segment; or None, to send it as it is."""
        size = len(head) + len(frame.payloads)
        if size < SHARED_BYTES or type(frame) not in SHAREABLE:
            return None
        topic = _topic_of(frame)
        for segment in self._segments.values():
            # No more than twice the size, which is what the station counts a waiting frame as.
            fits = _START + size <= len(segment) <= 2 * size
            if fits and segment.topic == topic and not segment.stamp:
                break
        else:
            if (new := self._grow(_START + size + size // 4)) is None:
                return None
            segment = new
        segment.stamp = next(self._stamps)
        segment.topic, segment.is_idle = topic, False
        segment.seek(_START)
        segment.write(head)
        segment.write(frame.payloads)
        return segment.name(frame, size)

    def _grow(self, size: int) -> _Segment | None:
        held = self._segments.values()
        if len(held) < _POOL_SEGMENTS and sum(map(len, held)) + size <= self._most and _may_map():
            with suppress(OSError), _created(size) as descriptor:
                self._keep(segment := _Segment.of(descriptor))
                return segment
        return None

    def _is_needed(self, segment: _Segment) -> bool:
        """Until the station has it. One that a frozen reader holds up is left to the station."""
        return (stamp := segment.stamp) > 0 and stamp % 2 == 0


class Borrowed(_Segments):
    """The segments of one client, at the station."""

    def payloads(self, frame: Shared) -> Buffer:
        """A view like any other. The segment is free again once nothing refers to that."""
        segment = self._segments.get(frame.inode) or self._map(frame)
        if _START + frame.size > len(segment) or segment.stamp != frame.stamp & ~1:
            raise ProtocolError("a segment does not hold what its frame says")
        segment.stamp = frame.stamp | 1
        view = memoryview(segment)[_START : _START + frame.size]
        segment.loan = weakref.ref(view, segment.give_back)
        segment.borrowed, segment.is_idle = frame.size, False
        if segment.inode not in self._segments:
            return bytes(view)
        return memoryview(PickleBuffer(view))  # So that each slice of it keeps `view` alive.

    def _map(self, frame: Shared) -> _Segment:
        import fcntl

        try:
            with _opened(self._process, frame, os.O_RDWR) as descriptor:
                # Or its owner could cut it short under us, which kills whoever then reads it.
                if not fcntl.fcntl(descriptor, fcntl.F_GET_SEALS) & fcntl.F_SEAL_SHRINK:
                    raise ValueError("it is not sealed")
                segment = _Segment.of(descriptor)
        except (OSError, ValueError) as error:
            raise ProtocolError(f"a segment cannot be opened: {error}") from None
        if len(self._segments) < 4 * _POOL_SEGMENTS and _may_map():
            self._keep(segment)
        return segment


class Reader(_Segments):
    """The station's segments, at a client."""

    def unpack(self, named: Shared, frame: Any) -> list[Any]:
        try:
            segment = self._segments.get(named.inode) or self._map(named, frame)
        except (OSError, ValueError) as error:
            raise LinkLost(f"an event in shared memory cannot be read: {error}") from None
        segment.is_idle = False
        try:
            return unpack_payloads(memoryview(segment)[_START : _START + named.size])
        finally:
            if segment.stamp != named.stamp:
                raise LinkLost("the station has ended this session")

    def _map(self, named: Shared, frame: Any) -> _Segment:
        with _opened(self._process, named, os.O_RDONLY) as descriptor:
            segment = _Segment.of(descriptor, mmap.ACCESS_READ)
        held = sum(map(len, self._segments.values()))
        if _topic_of(frame) and held + len(segment) <= _POOL_BYTES and _may_map():
            self._keep(segment)
        return segment


def _topic_of(frame: Any) -> str | None:
    """Only a segment that serves the events of one topic may stay mapped at a reader."""
    topics = getattr(frame, "topics", None)
    return topics if type(topics) is str and not getattr(frame, "reply_to", None) else None


def pass_on(frame: Any, _head: bytes) -> Shared | None:
    """At the station: the frame for a reader on this host, if its payloads fill a segment."""
    payloads = frame.payloads
    if type(payloads) is memoryview and type(view := payloads.obj) is memoryview:
        segment = view.obj
        if type(segment) is _Segment and len(payloads) == segment.borrowed:
            return segment.name(frame, segment.borrowed)
    return None


def neighbour(own: socket.socket) -> int | None:
    """The process at the other end of a Unix socket, if its segments can be opened from here."""
    with suppress(OSError):
        if _is_supported():
            process = own.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)
            Path(f"/proc/{process}/exe").readlink()  # This takes the same right.
            return process
    return None


@cache
def _is_supported() -> bool:
    """A build of Python may lack a part, a sandbox may forbid one, and `/proc` may be another's."""
    with suppress(AttributeError, ImportError, OSError, ValueError), _created(_START) as descriptor:
        frame = Shared(descriptor, os.fstat(descriptor).st_ino, 0, 0, pack(None))
        with _opened(os.getpid(), frame, os.O_RDWR):
            return True
    return False


def _may_map() -> bool:
    """A segment takes two descriptors. Together they get a quarter of those that we may have."""
    return len(_mapped) < os.sysconf("SC_OPEN_MAX") // 8


@contextmanager
def _created(size: int) -> Iterator[int]:
    import fcntl

    descriptor = os.memfd_create(_NAME, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    try:
        os.posix_fallocate(descriptor, 0, size)  # A lack of memory shows here, and not as a signal.
        fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _opened(process: int, frame: Shared, mode: int) -> Iterator[int]:
    path = f"/proc/{process}/fd/{frame.descriptor}"
    if not os.readlink(path).startswith(f"/memfd:{_NAME} "):  # noqa: PTH115
        raise ValueError("it is not a segment")
    descriptor = os.open(path, mode | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        if os.fstat(descriptor).st_ino != frame.inode:
            raise ValueError("it is gone")
        yield descriptor
    finally:
        os.close(descriptor)
