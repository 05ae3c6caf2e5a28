"""Batches of messages, cut to the size that NATS takes and numbered so that any loss shows."""

from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple, Self

_HEADER = Struct(">QQ?")


class Packet(NamedTuple):
    generation: int
    """Two stations that lose track of each other start again under a higher one."""
    number: int
    ends_batch: bool
    body: memoryview

    @classmethod
    def parse(cls, data: bytes) -> Self | None:
        if len(data) < _HEADER.size:
            return None
        generation, number, ends_batch = _HEADER.unpack_from(data)
        return cls(generation, number, ends_batch, memoryview(data)[_HEADER.size :])


class Packets:
    """Both directions of one generation."""

    def __init__(self, generation: int) -> None:
        self.generation = generation
        self.received = 0
        self._sent = 0
        self._pieces: list[memoryview] = []

    def cut(self, batch: bytes, largest: int) -> Iterator[bytes]:
        step, view = largest - _HEADER.size, memoryview(batch)
        for start in range(0, len(batch), step):
            header = _HEADER.pack(self.generation, self._sent, start + step >= len(batch))
            self._sent += 1
            yield header + view[start : start + step]

    def expects(self, packet: Packet) -> bool:
        return (packet.generation, packet.number) == (self.generation, self.received)

    def join(self, packet: Packet) -> bytes | memoryview | None:
        """The batch that the expected packet completes, if it does."""
        self.received += 1
        self._pieces.append(packet.body)
        if not packet.ends_batch:
            return None
        pieces, self._pieces = self._pieces, []
        return pieces[0] if len(pieces) == 1 else b"".join(pieces)
