"""What `station run` and `station hook` share: waiting until a name is wanted, not too often."""

import asyncio
import time
from typing import Annotated

import msgspec
import typer

from broker.cli.client import RETRY_SECONDS, CliNode
from station_protocol.errors import Unavailable, Unreachable
from station_protocol.operations.base import Operation, R
from station_protocol.operations.presence import SHOWN_RINGS
from station_protocol.operations.work import WaitUntilWanted, Wanted

From = Annotated[
    list[str] | None,
    typer.Option("--from", metavar="WHO", help="Only they may wake it. Repeatable."),
]
PerHour = Annotated[int, typer.Option(min=1, metavar="N", help="Wake it at most this often.")]

PER_HOUR = 60
_HOUR = 3600


class Wakings(msgspec.Struct):
    """What has woken an agent, and when (unix seconds)."""

    cursors: dict[str, int] = {}
    rings: list[str] = []
    times: list[float] = []

    async def next(self, node: CliNode, authors: list[str] | None, *, wait: bool = True) -> Wanted:
        """What has not been passed over. Safe to cancel."""
        seconds = node.limits.wait_seconds if wait else 0
        op = WaitUntilWanted(seconds, self.cursors, tuple(self.rings), tuple(authors or ()))
        while (wanted := await patiently(node, op)).timed_out and wait:
            pass
        return wanted

    def pass_over(self, wanted: Wanted) -> None:
        for each in wanted.messages:
            self.cursors[each.room_topic] = max(each.seq, self.cursors.get(each.room_topic, 0))
        self.rings = [*self.rings, *(ring.id for ring in wanted.rings)][-2 * SHOWN_RINGS :]

    def delay(self, per_hour: int) -> float:
        """The seconds until one more is allowed."""
        now = time.time()
        self.times = [each for each in self.times if now - _HOUR < each <= now]
        return self.times[-per_hour] + _HOUR - now if len(self.times) >= per_hour else 0


async def patiently(node: CliNode, op: Operation[R]) -> R:
    """It outlasts any outage. Cancelling is as for the call itself."""
    while True:
        try:
            return await node.call(op)
        except (Unreachable, Unavailable, TimeoutError):
            if node.connection.error is not None:
                raise
            await asyncio.sleep(RETRY_SECONDS)
