"""What `station run` and `station hook` share: waiting until a name is wanted, not too often."""

import asyncio
import secrets
import time
from math import inf
from typing import Annotated

import msgspec

from broker.cli.client import RETRY_SECONDS, CliNode
from broker.cli.quantities import show_duration
from station_protocol.envelope import Message
from station_protocol.errors import Unavailable, Unreachable
from station_protocol.operations.base import Operation, R
from station_protocol.operations.presence import SHOWN_RINGS
from station_protocol.operations.team import EndRun, StartRun, WaitUntilWanted, Wanted

From = Annotated[
    list[str] | None,
    "--from WHO  Only they may wake it: a name, a guest's key, or '*' for all but guests. "
    "Repeatable.",
]
PerHour = Annotated[int, "N  Agents wake it at most this often."]

PER_HOUR, ATTEMPTS = 60, 5
_HOUR = 3600
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0


class Wakings(msgspec.Struct):
    """What has woken an agent, and when (unix seconds)."""

    cursors: dict[str, int] = {}
    rings: list[str] = []
    times: list[float] = []

    async def next(
        self, node: CliNode, authors: list[str] | None, wait: float = 0, *, people: bool = False
    ) -> Wanted:
        """What has not been passed over. Safe to cancel."""
        wait, named = min(wait, node.limits.wait_seconds), tuple(authors or ())
        op = WaitUntilWanted(wait, self.cursors, tuple(self.rings), named, people)
        return await patiently(node, op)

    async def until_wanted(self, node: CliNode, authors: list[str] | None) -> None:
        while (await self.next(node, authors, inf)).timed_out:
            pass

    async def allowed(
        self, node: CliNode, authors: list[str] | None, per_hour: int, program: str
    ) -> Wanted:
        """The news, once one more waking is within `per_hour` or a person asks for it."""
        news, is_noted = await self.next(node, authors), False
        while not news.timed_out and (delay := self.delay(per_hour)):
            urgent = await self.next(node, authors, delay * is_noted, people=True)
            if urgent.timed_out and not is_noted:
                limit = f"has had its {per_hour} runs in an hour, and waits {show_duration(delay)}"
                run = await start_run(node, program, news)
                await patiently(node, EndRun(run, "limited", None, limit))
                is_noted = True
            news = await self.next(node, authors)
            if not urgent.timed_out:
                return joined(news, urgent.messages)
        return news

    def pass_over(self, wanted: Wanted) -> None:
        for each in wanted.messages:
            self.cursors[each.room_topic] = max(each.seq, self.cursors.get(each.room_topic, 0))
        self.rings = [*self.rings, *(ring.id for ring in wanted.rings)][-2 * SHOWN_RINGS :]

    def delay(self, per_hour: int) -> float:
        """The seconds until one more is allowed."""
        now = time.time()
        self.times = [each for each in self.times if now - _HOUR < each <= now]
        return self.times[-per_hour] + _HOUR - now if len(self.times) >= per_hour else 0


def joined(news: Wanted, more: list[Message]) -> Wanted:
    messages = {(each.room_topic, each.seq): each for each in (*news.messages, *more)}
    return msgspec.structs.replace(news, messages=[messages[key] for key in sorted(messages)])


def pause_after(attempt: int) -> float:
    return min(_FIRST_PAUSE * 2.0 ** min(attempt - 1, 20), _LONGEST_PAUSE)


async def start_run(
    node: CliNode, program: str, news: Wanted, attempt: int = 1, *, summons: bool = False
) -> str:
    seqs: dict[str, list[int]] = {}
    for each in news.messages:
        seqs.setdefault(each.room_topic, []).append(each.seq)
    op = StartRun(secrets.token_hex(16), program, seqs, attempt, summons)
    await patiently(node, op)
    return op.id


async def patiently(node: CliNode, op: Operation[R]) -> R:
    """It outlasts any outage. Cancelling is as for the call itself."""
    while True:
        try:
            return await node.call(op)
        except (Unreachable, Unavailable, TimeoutError):
            if node.connection.error is not None:
                raise
            await asyncio.sleep(RETRY_SECONDS)
