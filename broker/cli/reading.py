"""Text that people hand us, however their system saved it."""

import codecs
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from broker.cli import pipes, terminal
from broker.cli.quantities import show_size
from station_protocol.errors import InvalidRequest, TooLarge
from station_protocol.limits import FRAME_BYTES

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_MOST_BYTES = 2 * FRAME_BYTES
"""More than any station takes in one piece, even as UTF-16."""


async def stdin_bytes() -> bytes:
    if sys.stdin.isatty():
        terminal.note("reading stdin; end with Ctrl-D")
    data = bytearray()
    async for chunk in pipes.stdin_chunks():
        data += chunk
        _check_size(len(data), "stdin")
    return bytes(data)


async def stdin_lines(*, binary: bool) -> AsyncIterator[bytes]:
    """Each line as it comes, without its end. Unless `binary`, UTF-16 is turned into UTF-8."""
    rest = b""
    async for chunk in pipes.stdin_chunks() if binary else _utf8_chunks():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield line if binary else line.removesuffix(b"\r")
        _check_size(len(rest), "a line of stdin")
    if rest:
        yield rest


async def text_or_stdin(given: str | None) -> str:
    if given not in (None, "-"):
        return str(given)
    return _with_plain_newlines(decode(await stdin_bytes(), "stdin")).rstrip("\n")


async def file_text(path: Path) -> str:
    if str(path) == "-":
        return await text_or_stdin(None)
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise InvalidRequest(f"cannot read {path}: {error.strerror}") from None
    _check_size(len(data), str(path))
    return _with_plain_newlines(decode(data, str(path)))


def decode(data: bytes, source: str) -> str:
    """UTF-8, or what a byte order mark says. Other encodings cannot be told apart."""
    try:
        text = data.decode(_encoding(data))
    except UnicodeDecodeError as error:
        raise _not_text(source, f"byte {error.start + 1} is 0x{data[error.start]:02x}") from None
    if "\0" in text:
        raise _not_text(source, "it holds NUL characters")
    return text


async def _utf8_chunks() -> AsyncIterator[bytes]:
    chunks, start = pipes.stdin_chunks(), b""
    marks = (codecs.BOM_UTF8, *(mark for mark, _ in _MARKS))
    async for chunk in chunks:
        start += chunk
        if not any(mark.startswith(start) for mark in marks):
            break
    if _encoding(start) == "utf-8-sig":
        yield start.removeprefix(codecs.BOM_UTF8)
        async for chunk in chunks:
            yield chunk
        return
    decoder = codecs.getincrementaldecoder(_encoding(start))()
    try:
        yield decoder.decode(start).encode()
        async for chunk in chunks:
            yield decoder.decode(chunk).encode()
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        raise _not_text("stdin", error.reason) from None


def _encoding(data: bytes) -> str:
    return next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")


def _with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _not_text(source: str, why: str) -> InvalidRequest:
    return InvalidRequest(f"{source} is not UTF-8 text ({why}); save or convert it as UTF-8")


def _check_size(size: int, source: str) -> None:
    if size > _MOST_BYTES:
        raise TooLarge(f"{source} is past {show_size(_MOST_BYTES)}; store it with `station put`")
