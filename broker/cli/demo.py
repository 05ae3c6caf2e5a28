"""A tour of a real station. Every figure in it is what the run gave."""

import asyncio
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AsyncExitStack, aclosing, contextmanager
from pathlib import Path
from time import perf_counter

from broker.cli import terminal
from broker.cli.agents.run import Runner
from broker.cli.client import Client, CliNode
from broker.cli.command import command
from broker.cli.quantities import counted
from broker.cli.terminal import clean, paint
from broker.client.tasks import until_first
from broker.client.topics.subscription import Subscription
from station_protocol.envelope import Message
from station_protocol.errors import Conflict, StationError

_BURST = 1000
_PATIENCE_SECONDS = 30
_AGENT = """
import re, sys
from broker.sync import connect

seq = re.search(r"^#(\\d+) ada", sys.stdin.read(), re.MULTILINE)[1]
with connect() as node:
    node.room("launch").say("Up on 9090.", in_reply_to=int(seq))
"""
_NEXT = {
    "station serve": "run a station of your own",
    "station sub 'greet.>'": "listen, in a second terminal",
    "station pub greet.ada hello": "publish, in a third",
    "station ui": "join the rooms from a browser",
    "station mcp --print-config claude-code": "bring in an agent",
}


@command("demo")
async def demo() -> None:
    """Watch messages cross a station of its own, in a few seconds."""
    from broker.server.station import Station

    async with AsyncExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="station-demo-")))
        stack.enter_context(_home_in(scratch))
        station = await stack.enter_async_context(Station(scratch / "data", port=0))
        ada, bob, cy = [
            await stack.enter_async_context(Client(station.url, name).connect())
            for name in ("ada", "bob", "cy")
        ]
        where = f"UDP port {station.address[1]}, QUIC by {station.stats().engine}"
        terminal.out(f"{paint('A station is up', 'bold green')} on {where}.")
        terminal.out("ada, bob and cy are connected to it, each with a key pair of their own.")
        async with asyncio.timeout(_PATIENCE_SECONDS):
            await _crossing(ada, bob)
            await _stalling(ada, bob, cy)
            await _asking(ada, bob)
            await _retrying(ada)
            await _correcting(ada, bob)
            await _waking(ada, cy, station.url)
    await _scene("Your turn")
    for step, why in _NEXT.items():
        terminal.out(f"  {paint(step.ljust(max(map(len, _NEXT))), 'cyan')}  {paint(why, 'dim')}")


async def _crossing(ada: CliNode, bob: CliNode) -> None:
    await _scene("1. Events cross the station")
    async with await bob.subscribe("sensors.*.temp") as subscription:
        await _line("bob", f"subscribes to {subscription.pattern}")
        for topic, degrees in (("sensors.attic.temp", 21.5), ("sensors.cellar.temp", 12.0)):
            started = perf_counter()
            await ada.publish(topic, degrees)
            event = await subscription.get()
            took = f"{(perf_counter() - started) * 1000:.1f} ms after ada published it"
            await _line("bob", f"gets {event.topic} {event.payload}", took)


async def _stalling(ada: CliNode, bob: CliNode, cy: CliNode) -> None:
    await _scene("2. A stalled reader holds nobody up, and knows exactly what it lost")
    prompt, stalled = await bob.subscribe("ticks"), await cy.subscribe("ticks")
    await _line("ada", f"publishes {_BURST:,} events; bob reads them, and cy does not")
    read: list[int] = []

    async def keep_reading() -> None:
        async for event in prompt:
            read.append(event.payload)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(keep_reading())
        for number in range(_BURST):
            await ada.publish("ticks", number)
        for node in (ada, bob, cy):
            await node.flush()
        await prompt.close()
    await _line("bob", _tally("received", len(read), prompt))
    await _line("cy", _tally("holds", stalled.pending, stalled))
    held = [(await stalled.get()).payload for _ in range(stalled.pending)]
    await ada.publish("ticks", _BURST)
    fresh = (await stalled.get()).payload
    await _line("cy", f"reads events {held[0]} to {held[-1]}, and new ones flow again: {fresh}")


async def _asking(ada: CliNode, bob: CliNode) -> None:
    await _scene("3. In a room, an answer is never missed, however fast it comes")
    room = await ada.open_room("launch", purpose="ship it")
    await bob.room("launch").join()

    async def answer() -> Message:
        heard = bob.room("launch").messages()
        async with aclosing(heard):
            question = await anext(each async for each in heard if each.kind == "question_asked")
        await bob.room("launch").say("8080.", kind="answer_given", in_reply_to=question.message_id)
        return question

    started = perf_counter()
    question, reply = await asyncio.gather(answer(), room.ask("@bob which port do we use?"))
    took = f"both on disk, {(perf_counter() - started) * 1000:.0f} ms in all"
    await _said(question, "asks")
    await _said(reply, "answers", took)


async def _retrying(ada: CliNode) -> None:
    await _scene("4. A retry is absorbed")
    room = ada.room("launch")
    for verb in ("says", "retries"):
        sent = await room.say("Building the image.", idempotency_key="build-1")
        await _said(sent.message, verb, f"duplicate: {sent.duplicate}")


async def _correcting(ada: CliNode, bob: CliNode) -> None:
    await _scene("5. A send that is out of date is refused, and then corrected")
    room = ada.room("launch")
    seen = (await room.read()).next_after_seq
    await _said((await bob.room("launch").say("8080 is taken. Use 9090.")).message, "says")
    try:
        await room.say("Deploying on 8080.", after_seq=seen, require_read=True)
    except Conflict as refusal:
        missed = refusal.missed[-1]
        await _line("ada", f'tries "Deploying on 8080.", having read up to #{seen}')
        unseen = counted(refusal.unseen, "unseen entry", "unseen entries")
        await _line("", paint(f"refused, for {unseen}: #{missed.seq} {missed.preview}", "yellow"))
    else:
        raise StationError("the station took a send that was out of date; please report this")
    seen = (await room.read()).next_after_seq
    sent = await room.say("Deploying on 9090.", after_seq=seen, require_read=True)
    await _said(sent.message, "reads, and says", f"unseen: {sent.unseen_before_send}")


async def _waking(ada: CliNode, cy: CliNode, url: str) -> None:
    await _scene("6. An idle agent is woken by a mention")
    await cy.room("launch").join()
    runner = Runner(cy, [sys.executable, "-P", "-c", _AGENT], url, tell=lambda _: None)
    await _line("cy", "is a script under `station run`, which starts it only when it is wanted")

    async def ask() -> None:
        room, started = ada.room("launch"), perf_counter()
        sent = await room.say("@cy is it up?", wait_reply_seconds=_PATIENCE_SECONDS, direct=True)
        took = f"{perf_counter() - started:.1f} s later"
        await _said(sent.message, "asks")
        if sent.reply is not None:
            await _said(sent.reply, "is started, and answers", took)

    await until_first(runner.serve(), ask())


def _tally(verb: str, count: int, subscription: Subscription) -> str:
    dropped = subscription.dropped
    kept = round(20 * count / _BURST)
    bar = paint(terminal.glyph("█", "#") * kept, "green")
    bar += paint(terminal.glyph("░", ".") * (20 - kept), "red")
    return f"{bar} {verb} {count:,}, dropped {paint(dropped, 'bold red' if dropped else 'bold')}"


async def _scene(title: str) -> None:
    await _pause(0.35)
    terminal.out(f"\n{paint(title, 'bold')}")


async def _said(message: Message, verb: str, aside: str = "") -> None:
    await _line(message.author.name, clean(f'{verb} #{message.seq} "{message.text}"'), aside)


async def _line(who: str, what: str, aside: str = "") -> None:
    await _pause(0.1)
    colour = {"ada": "cyan", "bob": "magenta"}.get(who, "blue")
    aside = aside and paint(f"  ({aside})", "dim")
    terminal.out(f"  {paint(who.ljust(3), f'bold {colour}')} {what}{aside}")


async def _pause(seconds: float) -> None:
    """Only for the eye."""
    if sys.stdout.isatty():
        await asyncio.sleep(seconds)


@contextmanager
def _home_in(directory: Path) -> Iterator[None]:
    before = os.environ.get("STATION_HOME")
    os.environ["STATION_HOME"] = str(directory)
    try:
        yield
    finally:
        del os.environ["STATION_HOME"]
        if before is not None:
            os.environ["STATION_HOME"] = before
