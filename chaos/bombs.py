"""Small inputs that ask for much: deep nesting, huge declared lengths, and slow text."""

from collections.abc import Callable, Iterator
from functools import partial
from time import process_time

from chaos import invariants
from chaos.puppet import peak_memory
from chaos.samples import sample_frames
from station_protocol.framing import encode
from station_protocol.limits import MIB, Limits

_MOST = b"\xff\xff\xff\xff"
_VALUES = (
    *(
        opener * depth + b"\xc0"
        for opener in (b"\x91", b"\x81\0")
        for depth in (900, 1100, 500_000)
    ),
    b"\x81" * 100_000 + b"\0" * 100_001,
    b"\x81" + b"\x91" * 900 + b"\0\0",
    *(marker + _MOST for marker in (b"\xdd", b"\xdf", b"\xc6", b"\xdb", b"\xc9")),
    *(marker + b"\x07\xff\xff\xff" for marker in (b"\xdd", b"\xdf")),
    b"\xdc\xff\xff" * 100_000,
    b"\xdd\x00\x07\xff\xff" * 900 + bytes(2**19),
)
_SYLLABLES = ("@", "@a", "`", "` ``", "```\n", "> ", " ", "\n ", "://", ".", "a.", "@a.", ",", "%")
_LINKS = ("http://)", "http://a)")


def defuse() -> dict[str, float]:
    """Raises if a parser fails on one. Returns what the worst of them cost."""
    before = peak_memory()
    seconds = []
    for bomb in _bombs():
        began = process_time()
        bomb()
        seconds.append(process_time() - began)
    grown = peak_memory() - before
    return {
        "inputs": len(seconds),
        "slowest, ms": round(1000 * max(seconds)),
        "grew, MiB": grown // MIB,
    }


def _bombs() -> Iterator[Callable[[], object]]:
    yield partial(invariants.read_frames, [_MOST])
    bodies = [encode(frame)[4:] for frame in sample_frames()]
    for value in _VALUES:
        yield partial(invariants.runs, b"\x91" + value)
        yield partial(invariants.runs, value)
        # In place of each part of each frame, and as one more field at its end.
        for body in bodies:
            places = [body[:cut] for cut in range(min(len(body), 12))]
            for start in (*places, bytes([body[0] + 1]) + body[1:]):
                size = len(start) + len(value)
                yield partial(invariants.read_frames, [size.to_bytes(4) + start + value])
        for valid in invariants.corpus("envelopes"):
            yield partial(invariants.envelopes, valid[:1] + b"\x81\xa4data\x81\xa1a" + value)
    for syllable in _SYLLABLES + _LINKS:
        text = (syllable * Limits().text_bytes)[: Limits().text_bytes].encode()
        for check in (invariants.mentions, invariants.urls, invariants.topics):
            yield partial(check, text)
