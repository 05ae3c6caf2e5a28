"""What the commands on streams share: their arguments, and how a record is printed."""

from typing import Annotated

import typer

from broker.cli import jsonlines, options, terminal
from broker.cli.quantities import clock
from broker.cli.topics import payloads
from broker.client.streams.records import Record

StreamName = Annotated[str, typer.Argument(metavar="STREAM", help="A stream's name.")]
Only = Annotated[
    str | None, typer.Option("--pattern", "-p", metavar="PATTERN", help="Only these topics.")
]
Count = Annotated[int | None, options.count("Stop after this many.")]
Timeout = Annotated[float | None, options.seconds("--timeout", "Stop after this long.")]


def record_line(record: Record, json: bool, raw: bool = False, **more: object) -> bytes:
    if raw:
        return payloads.raw_line(record.payload)
    if json:
        fields = {name: getattr(record, name) for name in Record.__struct_fields__}
        return jsonlines.encode(fields | payloads.fields(record.payload) | more)
    parts = [
        terminal.paint(f"{record.seq} {clock(record.stored_at)}", "dim"),
        terminal.paint(record.topic, "cyan"),
        "(removed)" if record.removed else payloads.words(record.payload),
        *(terminal.paint(f"{name}: {value}", "yellow") for name, value in more.items()),
    ]
    return terminal.encode(" ".join(parts))
