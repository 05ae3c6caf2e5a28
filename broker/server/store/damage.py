"""The checksum that is stored with each record, entry and part of an artifact."""

import time
import zlib
from bisect import bisect_left
from collections.abc import Callable
from pathlib import Path

import msgspec

from broker.server.store.base import Row
from station_protocol.errors import Damaged

CURE = "`station verify --repair` sets what is damaged aside"

_encode = msgspec.msgpack.encode


def checksum(row: Row) -> int:
    """Of a row's key and content, so a row that stands in another's place fails too."""
    return zlib.crc32(_encode(row))


def damaged(noun: str, name: str, first: int, last: int) -> Damaged:
    seqs = f"seq {first}" if first == last else f"seqs {first} to {last}"
    return Damaged(
        f"the {noun} {name!r} is damaged at {seqs}; read on with after_seq={last}. {CURE}",
        **{noun: name},
        first_seq=first,
        last_seq=last,
    )


def cut_short(noun: str, name: str, last_seq: int) -> Damaged:
    """For a write to a log whose own row is older than its content, as it would reuse numbers."""
    return Damaged(
        f"the {noun} {name!r} is damaged: it ends at seq {last_seq}, but holds more. {CURE}",
        **{noun: name},
    )


def aside(directory: Path, name: str) -> Path:
    """Where a repair keeps what it takes out of the store."""
    (directory / "damaged").mkdir(mode=0o700, exist_ok=True)
    return directory / "damaged" / f"{time.time_ns() // 1_000_000}-{name}"


def last_damaged(first: int, end: int, read: Callable[[int], object]) -> int:
    """Where the damage that begins at `first` ends. `read(seq)` raises within it."""

    def is_sound(seq: int) -> bool:
        try:
            read(seq)
        except Damaged:
            return False
        return True

    step = 1
    while first + step <= end and not is_sound(first + step):
        first, step = first + step, 2 * step
    return first + bisect_left(range(first + 1, min(first + step, end + 1)), True, key=is_sound)
