"""Between what is typed or printed, and the values that events carry."""

import os
import sys
from collections.abc import AsyncIterator
from enum import StrEnum
from typing import Annotated

import msgspec
import typer

from broker.cli import jsonlines, reading, terminal
from station_protocol.errors import InvalidRequest
from station_protocol.json_payloads import fits_json, to_json


class Form(StrEnum):
    auto = "auto"
    text = "text"
    bytes = "bytes"
    json = "json"


As = Annotated[
    Form,
    typer.Option(
        "--as",
        metavar="FORM",
        help="Send it as text, bytes (exactly) or json (the value). auto is text if it can be.",
    ),
]
Raw = Annotated[bool, typer.Option("--raw", help="Print only payloads; into a pipe, unescaped.")]


async def given(argument: str | None, form: Form) -> object:
    """The payload of an argument, or of all of stdin."""
    if argument is not None and argument != "-":
        return parse(os.fsencode(argument), form, "the payload")
    return parse_output(await reading.stdin_bytes(), form, "stdin")


async def lines(form: Form) -> AsyncIterator[object]:
    """A payload for each line of stdin, as it comes."""
    number = 0
    async for line in reading.stdin_lines(binary=form is Form.bytes):
        number += 1
        if form is not Form.json or line.strip():
            yield parse(line, form, f"line {number}")


def parse_output(data: bytes, form: Form, source: str) -> object:
    """Like `parse`, for what a program printed: the last newline is no part of a text."""
    value = parse(data, form, source)
    if isinstance(value, str) and form is not Form.json and value.endswith("\n"):
        return value[:-1].removesuffix("\r")
    return value


def parse(data: bytes, form: Form, source: str) -> object:
    if form is Form.bytes:
        return data
    try:
        text = reading.decode(data, source)
    except InvalidRequest:
        if form is Form.auto:
            return data
        raise
    try:
        return msgspec.json.decode(text) if form is Form.json else text
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidRequest(f"{source} is not JSON ({error}); mend it, or drop --as") from None


def check_one_format(json: bool, raw: bool) -> None:
    if json and raw:
        raise InvalidRequest("--json and --raw are two ways to print; choose one")


def fields(payload: object) -> dict[str, object]:
    """For `--json`. `encoding` says how to get the very value back from `payload`."""
    return dict(zip(("payload", "encoding"), to_json(payload), strict=True))


def words(payload: object) -> str:
    """For people, on one line."""
    if isinstance(payload, bytes):
        return terminal.clean(payload.decode(errors="backslashreplace"))
    if isinstance(payload, str):
        return terminal.clean(payload)
    return jsonlines.dumps(payload) if fits_json(payload) else terminal.clean(repr(payload))


def exact(payload: object) -> bytes:
    if isinstance(payload, bytes):
        return payload
    return (payload if isinstance(payload, str) else words(payload)).encode(errors="replace")


def raw_line(payload: object) -> bytes:
    return terminal.encode(words(payload)) if sys.stdout.isatty() else exact(payload) + b"\n"
