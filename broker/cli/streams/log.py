"""`station streams`: making, filling, reading and removing streams."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from datetime import timedelta
from typing import Annotated, Any

import typer
from msgspec import UNSET

from broker.cli import jsonlines, options, pipes, quantities, tables, terminal
from broker.cli.client import Client
from broker.cli.command import Group
from broker.cli.quantities import counted, show_duration, show_size
from broker.cli.streams import jobs
from broker.cli.streams.records import Count, Only, StreamName, Timeout, record_line
from broker.cli.topics import payloads
from broker.cli.topics.payloads import Form
from broker.client.streams.records import Reader
from broker.client.streams.stream import Stream
from station_protocol.errors import InvalidRequest, StationError
from station_protocol.operations.streams import GroupInfo, StreamInfo
from station_protocol.uplinks import StreamUplink

_LINES_AT_ONCE = 512


async def list_(client: Client) -> None:
    """List the streams on whose topics your key has a right."""

    def row(info: StreamInfo) -> list[object]:
        lag = ", ".join(f"{group.name} {group.lag:,}" for group in info.groups)
        counts = ("-", "-") if info.partial else (info.records, show_size(info.bytes))
        return [info.name, " ".join(info.patterns), *counts, info.last_seq, lag]

    async with client.connect() as node:
        found = await node.streams()
    headings = "NAME|TOPICS|>RECORDS|>SIZE|>LAST SEQ|LAG"
    tables.show(found, client.json, headings, row, "no streams; `station streams open` makes one")


async def open_(
    client: Client,
    stream: StreamName,
    patterns: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATTERN…", help="Its topics. Quote them. Default: `STREAM.>`."),
    ] = None,
    max_age: Annotated[float | None, options.seconds("--max-age", "Remove older records.")] = None,
    max_bytes: Annotated[
        int | None,
        typer.Option(parser=quantities.size, metavar="SIZE", help="Past it, remove the oldest."),
    ] = None,
    keep_last: Annotated[
        bool, typer.Option("--keep-last", help="Keep only the newest record of each topic.")
    ] = False,
    forward: Annotated[
        bool, typer.Option("--forward", help="Also store it over the uplink.")
    ] = False,
    mirror: Annotated[
        bool, typer.Option("--mirror", help="Copy the stream of that name above.")
    ] = False,
) -> None:
    """Make a stream, unless it exists with these settings."""
    async with client.connect() as node:
        opened = await node.open_stream(
            stream,
            patterns,
            max_age=max_age,
            max_bytes=max_bytes,
            keep_last=keep_last or None,
            forward=forward,
            mirror=mirror,
        )
        _show(await opened.info(), client.json)


async def update(
    client: Client,
    stream: StreamName,
    patterns: Annotated[
        list[str] | None, typer.Argument(metavar="PATTERN…", help="All its topics from now on.")
    ] = None,
    max_age: Annotated[str | None, typer.Option(metavar="TIME", help="Or `none`.")] = None,
    max_bytes: Annotated[str | None, typer.Option(metavar="SIZE", help="Or `none`.")] = None,
    forward: Annotated[
        bool | None, typer.Option("--forward/--no-forward", help="Also store it over the uplink.")
    ] = None,
) -> None:
    """Change the settings that are named. A lower limit removes records."""
    async with client.connect() as node:
        changed = await node.stream(stream).update(
            patterns=patterns,
            max_age=limit(max_age, quantities.duration),
            max_bytes=limit(max_bytes, quantities.size),
            forward=forward,
        )
    _show(changed, client.json)


def limit(given: str | None, parse: Callable[[str], Any]) -> Any:
    return UNSET if given is None else None if given.lower() == "none" else parse(given)


async def info(client: Client, stream: StreamName) -> None:
    """Show a stream's settings and size, and how far each group has come."""
    async with client.connect() as node:
        _show(await node.stream(stream).info(), client.json)


async def append(
    client: Client,
    stream: StreamName,
    topic: Annotated[str, typer.Argument(metavar="TOPIC", help="Such as jobs.resize.")],
    payload: Annotated[
        str | None, typer.Argument(metavar="PAYLOAD", help="Default: stdin.")
    ] = None,
    lines: Annotated[
        bool, typer.Option("--lines", "-l", help="Each line of stdin is a record, as it comes.")
    ] = False,
    form: payloads.As = Form.auto,
    key: Annotated[
        str | None, typer.Option(metavar="KEY", help="A repeat with this key stores nothing.")
    ] = None,
    delay: Annotated[float | None, options.seconds("--delay", "Groups get it this late.")] = None,
    expect_seq: Annotated[
        int | None, typer.Option(metavar="SEQ", help="Only if this is the topic's last; 0: none.")
    ] = None,
) -> None:
    """Store a record, and print its seq once it is on disk."""
    if lines and (payload not in (None, "-") or key is not None or expect_seq is not None):
        raise InvalidRequest("--lines reads stdin; leave out the payload, --key and --expect-seq")
    async with client.connect() as node:
        handle = node.stream(stream)
        if lines:
            await _append_lines(handle, topic, payloads.lines(form), delay, client.json)
            return
        value = await payloads.given(payload, form)
        seq = await handle.append(
            topic, value, idempotency_key=key, delay=delay, expect_seq=expect_seq
        )
    if client.json:
        jsonlines.emit({"stream": stream, "topic": topic, "seq": seq})
    else:
        terminal.out(str(seq))


async def tail(
    client: Client,
    stream: StreamName,
    pattern: Only = None,
    after: Annotated[int, typer.Option(metavar="SEQ", help="Start after this seq.")] = 0,
    since: Annotated[float | None, options.seconds("--since", "Start this long ago.")] = None,
    follow: Annotated[bool, typer.Option(help="Go on with live records.")] = True,
    count: Count = None,
    timeout: Timeout = None,
    raw: payloads.Raw = False,
) -> None:
    """Print a stream's records, one a line: its history, then live."""
    payloads.check_one_format(client.json, raw)
    printer = pipes.Printer()

    async def read(reader: Reader) -> None:
        printed = 0
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                async for record in reader:
                    await printer.print(record_line(record, client.json, raw))
                    if (printed := printed + 1) == count:
                        return

    async with client.connect() as node:
        ago = None if since is None else timedelta(seconds=min(since, 1e10))
        await printer.run(
            read(node.stream(stream).records(after, pattern, since=ago, follow=follow))
        )


async def latest(
    client: Client, stream: StreamName, pattern: Only = None, raw: payloads.Raw = False
) -> None:
    """Print the newest record of each topic."""
    payloads.check_one_format(client.json, raw)
    async with client.connect() as node:
        found = await node.stream(stream).latest(pattern)
    terminal.write(b"".join(record_line(record, client.json, raw) for record in found))


async def purge(
    client: Client,
    stream: StreamName,
    before: Annotated[
        int | None, typer.Option(metavar="SEQ", help="Keep from this seq on.")
    ] = None,
) -> None:
    """Remove a stream's records, and free their space."""
    async with client.connect() as node:
        removed = await node.stream(stream).purge(before)
    words = f"removed {counted(removed, 'record')} from {stream}"
    jsonlines.done(client.json, words, stream=stream, removed=removed)


async def delete(
    client: Client,
    stream: StreamName,
    group: Annotated[
        str | None, typer.Option("--group", "-g", metavar="NAME", help="Only this group.")
    ] = None,
) -> None:
    """Remove a stream with its records and groups, or one group."""
    async with client.connect() as node:
        handle = node.stream(stream)
        await (handle.delete() if group is None else handle.delete_group(group))
    what = stream if group is None else f"the group {group} of {stream}"
    jsonlines.done(client.json, f"deleted {what}", stream=stream, group=group)


streams = Group(
    "Durable topics, and consumer groups.",
    {
        "list": list_,
        "open": open_,
        "update": update,
        "info": info,
        "append": append,
        "tail": tail,
        "latest": latest,
        "consume": jobs.consume,
        "dead-letters": jobs.dead_letters,
        "redrive": jobs.redrive,
        "discard": jobs.discard,
        "purge": purge,
        "delete": delete,
    },
)


async def _append_lines(
    stream: Stream, topic: str, values: AsyncIterator[object], delay: float | None, json: bool
) -> None:
    """Lines are stored in order, and the first that fails ends it."""
    waiting: asyncio.Queue[object] = asyncio.Queue(_LINES_AT_ONCE)
    stored = last_seq = 0

    async def read() -> None:
        try:
            async for value in values:
                await waiting.put(value)
        except StationError:
            await waiting.join()
            raise
        await waiting.join()

    async def store() -> None:
        nonlocal stored, last_seq
        while True:
            batch = [await waiting.get(), *(waiting.get_nowait() for _ in range(waiting.qsize()))]
            last_seq = (await stream.append_many(topic, batch, delay=delay))[-1]
            stored += len(batch)
            for _ in batch:
                waiting.task_done()

    try:
        await pipes.until_first(store(), read())
    except StationError as error:
        stored += error.details.get("stored", 0)
        before = f" (the first {counted(stored, 'record')} had been stored)" * bool(stored)
        raise type(error)(error.message + before) from None
    words = f"appended {counted(stored, 'record')} to {stream.name}"
    jsonlines.done(json, words, stream=stream.name, topic=topic, appended=stored, last_seq=last_seq)


def _crossing(uplink: StreamUplink) -> str:
    counts = f"{uplink.mode}, lag {uplink.lag:,}, missed {uplink.missed:,}"
    return f"{counts}; {uplink.error}" if uplink.error else counts


def _show(info: StreamInfo, json: bool) -> None:
    def row(group: GroupInfo) -> list[object]:
        oldest = show_duration(round(group.oldest_held, 1)) if group.held else None
        counts = (group.lag, group.held, oldest, group.dead_letters, group.missed)
        return [group.name, group.pattern, len(group.workers), *counts]

    if json:
        jsonlines.emit(info)
        return
    tables.facts(
        stream=info.name,
        topics=" ".join(info.patterns),
        keeps="the newest record of each topic" if info.keep_last else None,
        max_age=info.max_age and show_duration(info.max_age),
        max_bytes=info.max_bytes and show_size(info.max_bytes),
        records=None if info.partial else f"{info.records:,} ({show_size(info.bytes)})",
        uplink=info.uplink and _crossing(info.uplink),
        seq=f"{info.first_seq:,} to {info.last_seq:,}" if info.records else None,
    )
    if info.groups:
        terminal.out()
        tables.draw(
            tables.table(
                "GROUP|TOPICS|>WORKERS|>LAG|>HELD|>OLDEST|>DEAD|>MISSED", map(row, info.groups)
            )
        )
