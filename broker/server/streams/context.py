"""Runs each rule of streams inside a transaction, and names the announcements that rules make."""

import secrets
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from broker.server.core.caller import Caller
from broker.server.core.table import rules_run_by
from broker.server.store.base import Store, T, Transaction
from broker.server.streams import rights
from broker.server.streams.sql.catalog import Stream
from station_protocol.errors import NotFound
from station_protocol.uplinks import StreamUplink

CHANGED = "streams.changed"
"""The subject is a stream that grew or went. The runs that were appended to it come along."""
FREED = "streams.freed"
"""The subject is a stream, a space, and a group whose jobs are due sooner than they were."""
TICKETS = "queues.tickets"
"""The subject is a queue, the first and last seq of jobs that changed, and how many finished. The
tickets of those come along."""
NEW_PATTERNS = "streams.patterns"
"""The subject is a stream whose patterns changed. One that was deleted comes along."""

Progress = Callable[[Transaction, Stream], StreamUplink | None]
"""Says how far a stream has crossed the uplink."""


class Moment(msgspec.Struct):
    """A transaction, and its time in unix milliseconds.

    `steady` is the same until somebody sets the machine's clock, and then goes on as it went.
    Delays and deadlines go by that.
    """

    tx: Transaction
    now: int
    steady: int


class Context(Moment):
    """Who acts, and in which history of the store."""

    epoch: str
    progress: Progress
    caller: Caller


class RuleRunner:
    def __init__(self, store: Store, now: Callable[[], int]) -> None:
        self._store, self.now = store, now
        self._started_at = now() - _elapsed_ms()
        self.progress: Progress = lambda *_: None

    def steady(self) -> int:
        return self._started_at + _elapsed_ms()

    def by_itself(self, stream: str, rule: Callable[..., T], *args: Any) -> Awaitable[T]:
        """A write that the station makes, and no caller."""
        return self._store.write(
            scope_of(stream), lambda tx: rule(Moment(tx, self.now(), self.steady()), *args)
        )

    def job(self, caller: Caller, rule: Callable[..., T], *args: Any) -> Callable[[Transaction], T]:
        return partial(self._apply, caller, rule, args)

    def _apply(self, caller: Caller, rule: Callable[..., T], args: Any, tx: Transaction) -> T:
        """The jobs of one transaction share its time."""
        if (shared := tx.memo.get(self)) is None:
            shared = tx.memo[self] = (self.now(), self.steady(), self._store.epoch, self.progress)
        now, steady, epoch, progress = shared
        try:
            return rule(Context(tx, now, steady, epoch, progress, caller), *args)
        except NotFound as error:
            raise rights.as_told(caller, error) from None

    def read(self, caller: Caller, rule: Callable[..., T], op: object) -> Awaitable[T]:
        return self._store.read(self.job(caller, rule, op))

    def write(self, caller: Caller, rule: Callable[..., T], op: Any, *args: Any) -> Awaitable[T]:
        """Alone in the scope of the operation's stream."""
        return self._store.write(scope_of(op.stream), self.job(caller, rule, op, *args))


reads = rules_run_by(RuleRunner, RuleRunner.read)
writes = rules_run_by(RuleRunner, RuleRunner.write)


def _elapsed_ms() -> int:
    """Where the system has such a clock, it also counts the time that the machine slept."""
    boot = getattr(time, "CLOCK_BOOTTIME", None)
    return int(1000 * (time.monotonic() if boot is None else time.clock_gettime(boot)))


def fresh_number() -> int:
    """Random, so that no restored store can give an id a second meaning."""
    return secrets.randbits(62)


def scope_of(stream: str) -> str:
    return f"stream {stream}"
