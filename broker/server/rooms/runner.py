"""Runs each rule of rooms inside a transaction, and gives it its `Context`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

import msgspec

from broker.server.core.caller import Caller
from broker.server.core.clock import Clock
from broker.server.core.janitor import Background
from broker.server.core.table import rules_run_by
from broker.server.rooms.membership.rooms import Room
from broker.server.store import terms
from broker.server.store.base import Store, Transaction
from station_protocol.envelope import STATION
from station_protocol.errors import Conflict
from station_protocol.grants import Grants
from station_protocol.limits import Limits
from station_protocol.operations.rooms import topic_of
from station_protocol.participants import Author

P = ParamSpec("P")
T = TypeVar("T")

ENTRIES = "rooms.entries"
"""The subject is the topic, id and last `seq` of a room whose log grew."""
NUDGES = "rooms.nudges"
"""The subject is a participant whose rooms or rings changed."""
RINGS = "rooms.rings"
"""The subject is a callee and a ring that it has yet to hear."""
DEADLINES = "rooms.deadlines"
"""The subject is a time on the steady clock at which something lapses."""

THE_STATION = Caller(STATION, "", Grants())

Rosters = dict[int, tuple[int, frozenset[str]]]
"""By room id: a `Room.roster` number, and the members that it stands for."""


@dataclass(frozen=True)
class Settings:
    retention_seconds: float | None = None
    """The age at which entries are pruned, in a room that has no retention of its own."""
    budget: int | None = None
    """A new room's: how many messages agents may send with no word from a person."""
    collect_pruned_artifacts: bool = False
    """Whether an artifact goes with the last message that named it, when that is pruned."""


class Context(msgspec.Struct):
    """All that a rule may know: who acts, when (unix ms), and in which transaction."""

    tx: Transaction
    caller: Caller
    me: Author
    now: int
    epoch: str
    limits: Limits
    settings: Settings
    rosters: Rosters
    clock: Clock
    """For deadlines, which are stored as `clock.steady()` gives them."""

    def epoch_of(self, room: Room) -> str:
        return f"{self.epoch}.{room.id:x}" if room.own_epoch else self.epoch

    def check_epoch(self, room: Room, epoch: str | None, seq: int = 0) -> None:
        if epoch is None:
            return
        then, _, its_id = epoch.partition(".")
        held = terms.holds(self.tx, terms.ROOMS, room.id, self.epoch, then, seq)
        deleted = its_id != self.epoch_of(room).partition(".")[2]
        if deleted or not held:
            deleted = deleted and terms.holds(self.tx, terms.ROOMS, room.id, self.epoch, then, 0)
            what = (
                f"the {room.topic} that you knew was deleted"
                if deleted
                else "the station's store was restored from a backup or a copy"
            )
            raise Conflict(
                f"{what}, so the seq numbers that you hold may name other messages now; "
                "read the room again from the start",
                reason="deleted" if deleted else "restored",
                epoch=self.epoch_of(room),
            )


Rule = Callable[Concatenate[Context, P], T]


class RuleRunner:
    def __init__(self, store: Store, limits: Limits, settings: Settings, clock: Clock) -> None:
        self.store, self.limits, self.settings, self.clock = store, limits, settings, clock
        self._rosters: Rosters = {}
        self.background = Background()

    def read(self, caller: Caller, rule: Rule[P, T], *args: P.args, **kw: P.kwargs) -> Awaitable[T]:
        return self.store.read(partial(self._apply, caller, rule, args, kw))

    def write(
        self, scope: str, caller: Caller, rule: Rule[P, T], *args: P.args, **kw: P.kwargs
    ) -> Awaitable[T]:
        return self.store.write(scope, partial(self._apply, caller, rule, args, kw))

    def _apply(self, caller: Caller, rule: Rule[..., T], args: Any, kw: Any, tx: Transaction) -> T:
        me, now, epoch = caller.author, self.clock.now(), self.store.epoch
        ctx = Context(
            tx, caller, me, now, epoch, self.limits, self.settings, self._rosters, self.clock
        )
        return rule(ctx, *args, **kw)


def _write_in_scope(runner: RuleRunner, caller: Caller, rule: Any, op: Any) -> Awaitable[Any]:
    return runner.write(topic_of(op) or caller.author.id, caller, rule, op)


reads = rules_run_by(RuleRunner, RuleRunner.read)
"""For a rule that runs on a snapshot."""
writes = rules_run_by(RuleRunner, _write_in_scope)
"""For a rule that runs alone in the scope of its room or, if it has none, of its caller."""
