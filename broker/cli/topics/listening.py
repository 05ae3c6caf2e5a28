"""A subscription on its way to stdout, with an account of every event that did not get there."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count as counting

from broker.cli import pipes, terminal
from broker.cli.client import CliNode
from broker.cli.quantities import counted
from broker.client.topics.event import Event
from broker.client.topics.subscription import Subscription
from station_protocol.errors import StationError

_LOOK_SECONDS = 0.25
_LOOKS_BETWEEN_DROP_REPORTS = 4
_SETTLE_SECONDS = 2.0

Handler = Callable[[Event], Awaitable[bytes | None]]
"""Gives the line to print for an event, or None if the event does not count."""


class Listening:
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
        working = asyncio.create_task(pipes.until_first(printing, self._report()))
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
