"""Publishing, subscribing, asking and answering on topics."""

import asyncio
import re
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from itertools import count as counting
from typing import Annotated

from broker.cli import jsonlines, pipes, terminal
from broker.cli.client import Client, CliNode
from broker.cli.command import command
from broker.cli.programs import failure_of, program_of, running
from broker.cli.quantities import counted
from broker.cli.topics import payloads
from broker.cli.topics.payloads import Form, PayloadClient
from broker.client.connection.connection import Overflow
from broker.client.tasks import until_first
from broker.client.topics import requests
from broker.client.topics.event import Event
from broker.client.topics.subscription import Subscription
from station_protocol.errors import InvalidRequest, RemoteError, StationError, TooLarge
from station_protocol.frames import Discard
from station_protocol.headers import check_headers
from station_protocol.operations.presence import PresenceChange

_COMMAND_SECONDS = 60
_PARTING_SECONDS = 2

Pattern = Annotated[str, "`*` is one token, a final `>` the rest. Quote it."]
QueueGroup = Annotated[str | None, "-g NAME  Share events with this group."]
Header = Annotated[tuple[str, ...], "-H NAME:VALUE  Send a header. Repeat it for more."]
_COLOURS = {"online": "green", "offline": "dim"}

_LOOK_SECONDS = 0.25
_LOOKS_BETWEEN_DROP_REPORTS = 4
_SETTLE_SECONDS = 2.0

Handler = Callable[[Event], Awaitable[bytes | None]]
"""Gives the line to print for an event, or None if the event does not count."""


class CommandFailed(Exception):
    """Its name is what the asker sees as the type of the error."""


@command("pub")
async def pub(
    client: Client,
    topic: str,
    payload: str | None = None,
    lines: Annotated[bool, "-l  Each line of stdin is an event, as it comes."] = False,
    form: Form = "auto",
    count: Annotated[int, "-c N  Publish it this many times."] = 1,
    interval: Annotated[float, "Pause between events."] = 0,
    overflow: Annotated[Overflow, "drop|wait  At a full inbox: drop the event, or wait."] = "drop",
    header: Header = (),
) -> None:
    """Publish an event, and wait until the station has routed it."""
    if lines and payload not in (None, "-"):
        raise InvalidRequest("--lines reads stdin; leave out the payload")
    published, headers = 0, _headers(header)
    async with client.connect(overflow) as node:
        node.connection.welcome.grants.check_publish(topic)
        try:
            async for value in payloads.lines(form) if lines else _once(payload, form):
                for _ in range(count):
                    if interval and published:
                        await asyncio.sleep(interval)
                    await node.publish(topic, value, headers)
                    published += 1
        except (InvalidRequest, TooLarge) as error:
            await node.flush()
            before = f" ({counted(published, 'event')} before it went out)" * bool(published)
            raise type(error)(error.message + before) from None
        except asyncio.CancelledError:
            try:
                await node.flush(_PARTING_SECONDS)
            except (StationError, TimeoutError):
                terminal.warn(f"the station has not confirmed the last of {published} events")
            raise
        await node.flush()
    words = f"published {counted(published, 'event')} to {topic}"
    jsonlines.done(client.json, words, topic=topic, published=published)


@command("sub")
async def sub(
    client: PayloadClient,
    pattern: Pattern,
    count: int | None = None,
    timeout: float | None = None,
    group: QueueGroup = None,
    capacity: Annotated[int | None, "N  The inbox's size in events. Default: 256."] = None,
    discard: Annotated[Discard, "newest|oldest  Which event a full inbox gives up."] = "newest",
) -> None:
    """Print events, one a line, and report any loss on stderr."""

    async def line(event: Event) -> bytes:
        return payloads.raw_line(event.payload) if client.raw else _line(event, client.json)

    async with client.connect() as node:
        subscription = await node.subscribe(
            pattern, group=group, capacity=capacity, answers=False, discard=discard
        )
        await Listening(node, subscription, line).run(count, timeout, "subscribed to")


@command("request")
async def request(
    client: PayloadClient,
    topic: str,
    payload: Annotated[str, "[PAYLOAD]  `-` reads stdin."] = "",
    timeout: Annotated[float, "How long to wait."] = 5,
    form: Form = "auto",
    header: Header = (),
    many: Annotated[bool, "Ask all responders, and print each reply."] = False,
    count: Annotated[int | None, "-c N  Like --many, but stop after this many."] = None,
) -> None:
    """Send a request, and print the first reply."""
    many = many or count is not None
    asked = (topic, await payloads.given(payload, form), _headers(header), timeout)
    async with client.connect() as node:
        if many:
            answers = await requests.request_many(node.connection, *asked, count)
        else:
            answers = [await requests.request(node.connection, *asked)]
    replies = [each for each in answers if each.error is None]
    for each in replies:
        if client.json:
            sender = {"sender": each.sender} if many else {}
            jsonlines.emit(_fields(topic, each.payload, each.headers) | sender)
        elif client.raw:
            terminal.write(payloads.raw_line(each.payload))
        else:
            terminal.out(payloads.words(each.payload))
    if errors := [RemoteError.of(*each.error) for each in answers if each.error]:
        who = f"{len(errors)} of {len(answers)} responders" if many else "the responder"
        raise RemoteError(f"{who} raised {errors[0]}")
    if len(replies) < (count or 1):
        raise TimeoutError(f"only {len(replies)} of {count or 'them'} replied within {timeout:g} s")


@command("reply")
async def reply(
    client: Client,
    pattern: Pattern,
    payload: Annotated[str | None, "[PAYLOAD]  The answer. `-` reads stdin."] = None,
    echo: Annotated[bool, "Answer with the request itself."] = False,
    command: Annotated[
        str | None,
        "PROGRAM  Answer with its output. It gets the request on stdin, with STATION_TOPIC and "
        "STATION_HEADERS (JSON).",
    ] = None,
    count: int | None = None,
    timeout: float | None = None,
    group: QueueGroup = None,
    form: Form = "auto",
    header: Header = (),
) -> None:
    """Answer requests, and print each one."""
    if (payload is not None) + echo + (command is not None) != 1:
        raise InvalidRequest("say how to answer, with one of PAYLOAD, --echo and --command")
    fixed = None if payload is None else await payloads.given(payload, form)
    headers = _headers(header)
    program = None if command is None else program_of(command)

    async def answer(event: Event) -> bytes | None:
        if not event.is_request:
            return None
        try:
            if program is None:
                await event.reply(event.payload if echo else fixed, headers)
            else:
                output = await _output(program, event, node.limits.payload_bytes)
                value = payloads.parse_output(output, form, "the command's output")
                await event.reply(value, headers)
        except (CommandFailed, InvalidRequest, TooLarge) as error:
            await event.fail(error)
            await pipes.warn(f"no answer on {event.topic}: {error}")
        return _line(event, client.json)

    async with client.connect() as node:
        node.connection.welcome.grants.check_serve(pattern)
        subscription = await node.subscribe(pattern, group=group)
        listening = Listening(node, subscription, answer, finishes=True)
        await listening.run(count, timeout, "subscribed, to answer on")


async def _once(payload: str | None, form: Form) -> AsyncIterator[object]:
    yield await payloads.given(payload, form)


def _headers(given: tuple[str, ...]) -> dict[str, str] | None:
    headers: dict[str, str] = {}
    for each in given:
        name, *value = re.split("[:=]", each, maxsplit=1)
        if not value or name in headers:
            raise InvalidRequest(f"give each --header once, as NAME:VALUE, not {each!r:.80}")
        headers[name] = value[0].strip()
    return check_headers(headers)


def _fields(topic: str, payload: object, headers: Mapping[str, str] | None) -> dict[str, object]:
    shown = {"headers": dict(headers)} if headers else {}
    return {"topic": topic, **payloads.fields(payload), **shown}


def _line(event: Event, json: bool) -> bytes:
    if json:
        fields = _fields(event.topic, event.payload, event.headers)
        origin = {"origin": event.origin} if event.origin else {}
        return jsonlines.encode(fields | {"sender": event.sender} | origin)
    return terminal.encode(f"{terminal.paint(event.topic, 'cyan')} {payloads.words(event.payload)}")


async def _output(program: list[str], event: Event, most_bytes: int) -> bytes:
    """Cancelling ends the program."""
    env = {"STATION_TOPIC": event.topic, "STATION_HEADERS": jsonlines.dumps(dict(event.headers))}
    try:
        async with (
            running(program, payloads.exact(event.payload), env, grace=1, stdout=PIPE) as process,
            asyncio.timeout(_COMMAND_SECONDS),
        ):
            assert process.stdout is not None
            try:
                await process.stdout.readexactly(most_bytes + 1)
            except asyncio.IncompleteReadError as end:
                if status := await process.wait():
                    raise CommandFailed(failure_of(status)) from None
                return end.partial
        raise TooLarge(f"the command printed more than the limit of {most_bytes} bytes")
    except TimeoutError:
        raise CommandFailed(f"the command ran for more than {_COMMAND_SECONDS} s") from None


@command("presence")
async def presence(client: Client, timeout: float | None = None) -> None:
    """Print who is online, and then each who comes or goes."""

    def line(change: PresenceChange) -> bytes:
        state = terminal.paint(change.state, _COLOURS[change.state])
        return terminal.encode(f"{terminal.clean(change.name)} {state}")

    async with client.connect() as node, node.watch_presence() as watch:
        await pipes.follow(watch, jsonlines.encode if client.json else line, timeout=timeout)


class Listening:
    """A subscription on its way to stdout, with an account of each event that did not get there."""

    def __init__(
        self, node: CliNode, subscription: Subscription, handle: Handler, *, finishes: bool = False
    ) -> None:
        """With `finishes`, it handles the events that it was given even when told to stop."""
        self._finishes = finishes
        self._node, self._subscription, self._handle = node, subscription, handle
        self._printer = pipes.Printer()
        self._handled = 0
        self._dropped_at_count: int | None = None
        """Once `count` is reached, later events are nobody's loss."""

    async def run(self, count: int | None, timeout: float | None, doing: str) -> None:
        """Go on until `count` events or `timeout` seconds. Cancelling still gives the account."""
        group = self._subscription.group
        terminal.note(f"{doing} {self._subscription.pattern}" + f" in group {group}" * bool(group))
        printing = self._printer.run(self._take(count, timeout))
        working = asyncio.create_task(until_first(printing, self._report()))
        try:
            await asyncio.shield(working)
        except asyncio.CancelledError:
            if self._finishes:  # A second signal ends this too.
                await self._subscription.close()
                await working
                await self._node.close()
            raise
        finally:
            working.cancel()
            await asyncio.wait([working])
            await self._settle()
            self._account()
        if count is not None and self._handled < count:
            raise TimeoutError(f"only {self._handled} of {count} came within {timeout:g} s")

    async def _take(self, count: int | None, timeout: float | None) -> None:
        taking = asyncio.create_task(self._take_to_the_end(count))
        try:
            if not (await asyncio.wait([taking], timeout=timeout))[0]:
                await self._settle()
            await taking  # What came in time is handled, however long that takes.
        finally:
            taking.cancel()
            await asyncio.wait([taking])

    async def _take_to_the_end(self, count: int | None) -> None:
        while self._handled != count and (event := await anext(self._subscription, None)):
            if (line := await self._handle(event)) is not None:
                self._handled += 1
                if self._handled == count:
                    self._dropped_at_count = self._subscription.dropped
                await self._printer.print(line)
        await self._subscription.close()

    @property
    def _dropped(self) -> int:
        at_count = self._dropped_at_count
        return self._subscription.dropped if at_count is None else at_count

    async def _settle(self) -> None:
        """Closing fetches the station's last count of drops."""
        with suppress(StationError, TimeoutError):
            if self._node.connected and self._dropped_at_count is None:
                await self._node.flush(_SETTLE_SECONDS)
        await self._subscription.close()

    async def _report(self) -> None:
        subscription, dropped, interruptions, down = self._subscription, 0, 0, False
        for look in counting():
            await asyncio.sleep(_LOOK_SECONDS)
            if self._dropped > dropped and look % _LOOKS_BETWEEN_DROP_REPORTS == 0:
                more, dropped = self._dropped - dropped, self._dropped
                await pipes.warn(f"falling behind: {more} more dropped ({dropped} so far)")
            if not (down or self._node.connected):
                down = True
                await pipes.warn("the link is lost; redialling")
            if subscription.interruptions > interruptions:
                interruptions, down = subscription.interruptions, True
                await pipes.warn("interrupted: what is published meanwhile cannot be counted")
            if down and self._node.connected:
                down = False
                await pipes.warn("subscribed again")

    def _account(self) -> None:
        satisfied = self._dropped_at_count is not None
        subscription, printer = self._subscription, self._printer
        unprinted = printer.unprinted + (0 if satisfied else subscription.pending)
        parts = (
            f"received {printer.printed}",
            f"dropped {self._dropped}",
            f"not printed {unprinted}" * bool(unprinted),
            counted(subscription.interruptions, "interruption") * bool(subscription.interruptions),
        )
        lost = self._dropped or unprinted or subscription.interruptions
        if lost or not satisfied:
            pipes.last_word(", ".join(filter(None, parts)), "yellow" if lost else "dim")
