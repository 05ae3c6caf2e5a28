"""Runs each rule of streams inside a transaction, and names the announcements that rules make."""

import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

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
CLAIMED = "streams.claimed"
"""The subject is a stream whose patterns changed. One that was deleted comes along."""

Progress = Callable[[Transaction, Stream], StreamUplink | None]
"""Says how far a stream has crossed the uplink."""


@dataclass(slots=True)
class Context:
    """Who acts, when (unix ms), in which transaction, and in which history of the store."""

    tx: Transaction
    caller: Caller
    now: int
    epoch: str
    progress: Progress


class RuleRunner:
    def __init__(self, store: Store, now: Callable[[], int]) -> None:
        self._store, self._now = store, now
        self.progress: Progress = lambda *_: None

    def job(self, caller: Caller, rule: Callable[..., T], *args: Any) -> Callable[[Transaction], T]:
        def job(tx: Transaction) -> T:
            try:
                return rule(
                    Context(tx, caller, self._now(), self._store.epoch, self.progress), *args
                )
            except NotFound as error:
                raise rights.as_told(caller, error) from None

        return job

    def read(self, caller: Caller, rule: Callable[..., T], op: object) -> Awaitable[T]:
        return self._store.read(self.job(caller, rule, op))

    def write(self, caller: Caller, rule: Callable[..., T], op: Any, *args: Any) -> Awaitable[T]:
        """Alone in the scope of the operation's stream."""
        return self._store.write(scope_of(op.stream), self.job(caller, rule, op, *args))


reads = rules_run_by(RuleRunner, RuleRunner.read)
writes = rules_run_by(RuleRunner, RuleRunner.write)


def fresh_number() -> int:
    """Random, so that no restored store can give an id a second meaning."""
    return secrets.randbits(62)


def scope_of(stream: str) -> str:
    return f"stream {stream}"
