"""`--json`: one object a line, in UTF-8."""

import re
from collections.abc import Iterable

import msgspec

from broker.cli import terminal


def dumps(value: object) -> str:
    """JSON allows raw characters that a terminal would act on. Escaped, they mean the same."""
    return terminal.UNSAFE.sub(_escape, msgspec.json.encode(value).decode())


def encode(value: object) -> bytes:
    return f"{dumps(value)}\n".encode()


def emit(value: object) -> None:
    terminal.write(encode(value))


def emit_each(values: Iterable[object]) -> None:
    terminal.write(b"".join(map(encode, values)))


def result(json: bool, value: object, line: object) -> None:
    """Print a result as JSON, or else as `line`."""
    if json:
        emit(value)
    else:
        terminal.out(terminal.clean(line))


def done(json: bool, words: str, /, **fields: object) -> None:
    """Confirm an action that has no result: in words, or with `--json` as `fields`."""
    if json:
        emit(fields)
    else:
        terminal.note(words)


def _escape(found: re.Match[str]) -> str:
    return f"\\u{ord(found[0]):04x}"
