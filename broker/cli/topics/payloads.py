"""Between what is typed or printed, and the values that events carry."""

import os
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from broker.cli import jsonlines, reading, terminal
from broker.cli.client import Client
from broker.cli.quantities import clock
from broker.client.streams.records import Record
from station_protocol.errors import InvalidRequest
from station_protocol.json_payloads import fits_json, to_json

Form = Literal["auto", "text", "bytes", "json"]


@dataclass(frozen=True)
class PayloadClient(Client):
    """A client that prints payloads."""

    raw: Annotated[bool, "Print only payloads; into a pipe, unescaped."] = False

    def __post_init__(self) -> None:
        if self.json and self.raw:
            raise InvalidRequest("--json and --raw are two ways to print; choose one")

    def line(self, record: Record) -> bytes:
        return raw_line(record.payload) if self.raw else record_line(record, self.json)


async def given(argument: str | None, form: Form) -> object:
    """The payload of an argument, or of all of stdin."""
    if argument is not None and argument != "-":
        return parse(os.fsencode(argument), form, "the payload")
    return parse_output(await reading.stdin_bytes(), form, "stdin")


async def lines(form: Form) -> AsyncIterator[object]:
    """A payload for each line of stdin, as it comes."""
    number = 0
    async for line in reading.stdin_lines(binary=form == "bytes"):
        number += 1
        if form != "json" or line.strip():
            yield parse(line, form, f"line {number}")


def parse_output(data: bytes, form: Form, source: str) -> object:
    """Like `parse`, for what a program printed: the last newline is no part of a text."""
    value = parse(data, form, source)
    if isinstance(value, str) and form != "json" and value.endswith("\n"):
        return value[:-1].removesuffix("\r")
    return value


def parse(data: bytes, form: Form, source: str) -> object:
    if form == "bytes":
        return data
    try:
        text = reading.decode(data, source)
    except InvalidRequest:
        if form == "auto":
            return data
        raise
    try:
        return msgspec.json.decode(text) if form == "json" else text
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidRequest(f"{source} is not JSON ({error}); mend it, or drop --as") from None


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


def record_line(record: Record, json: bool, **more: object) -> bytes:
    if json:
        held = {name: getattr(record, name) for name in Record.__struct_fields__}
        return jsonlines.encode(held | fields(record.payload) | more)
    parts = [
        terminal.paint(f"{record.seq} {clock(record.stored_at)}", "dim"),
        terminal.paint(record.topic, "cyan"),
        "(removed)" if record.removed else words(record.payload),
        *(terminal.paint(f"{name}: {value}", "yellow") for name, value in more.items()),
    ]
    return terminal.encode(" ".join(parts))
