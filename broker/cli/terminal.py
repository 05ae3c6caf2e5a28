"""Results go to stdout and remarks to stderr. Text from elsewhere passes `clean` on the way."""

import io
import os
import re
import sys
from typing import TextIO

from broker import system

# Controls, line separators, what reorders a line, and the halves of a surrogate pair.
UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_COLOURS = ("red", "green", "yellow", "blue", "magenta", "cyan")
_CODES = {"bold": 1, "dim": 2} | {name: code for code, name in enumerate(_COLOURS, 31)}


def prepare() -> None:
    """A stream that is closed, or lacks a character, must not end the command."""
    system.prepare_console()
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def clean(text: object) -> str:
    """One line, in which what a terminal would act on is spelled out instead."""
    return UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def paint(text: object, style: str = "", stream: TextIO | None = None) -> str:
    """`clean(text)`, in colour if it is bound for a terminal."""
    if not (style and is_colourful(stream or sys.stdout)):
        return clean(text)
    codes = ";".join(str(_CODES[word]) for word in style.split())
    return f"\x1b[{codes}m{clean(text)}\x1b[0m"


def is_colourful(stream: TextIO) -> bool:
    return not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb" and stream.isatty()


def glyph(fancy: str, plain: str) -> str:
    return fancy if sys.stdout.encoding.lower().startswith("utf") else plain


def encode(line: str) -> bytes:
    return f"{line}\n".encode(sys.stdout.encoding, "backslashreplace")


def out(line: str = "") -> None:
    """Print a line whose parts have been cleaned."""
    write(encode(line))


def write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def note(text: str, style: str = "dim") -> None:
    print(paint(text, style, sys.stderr), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    note(text, "yellow")
