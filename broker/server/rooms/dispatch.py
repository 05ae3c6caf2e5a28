"""Which rule answers which operation.

A rule is a function `(ctx, op)`. Its decorator enters it here, under the type of its `op`.
"""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from broker.server.core.caller import Caller
from broker.server.rooms.runner import Context, RuleRunner
from station_protocol.arguments import room_topic
from station_protocol.operations.base import Operation, R

Rule = Callable[[Context, Any], Any]
F = TypeVar("F", bound=Rule)

_READS: dict[type[Any], Rule] = {}
_WRITES: dict[type[Any], Rule] = {}


def reads(rule: F) -> F:
    """It runs on a snapshot."""
    _READS[rule.__annotations__["op"]] = rule
    return rule


def writes(rule: F) -> F:
    """It runs alone in the scope of its room or, if it has none, of its caller."""
    _WRITES[rule.__annotations__["op"]] = rule
    return rule


def apply(runner: RuleRunner, caller: Caller, op: Operation[R]) -> Awaitable[R]:
    if rule := _READS.get(type(op)):
        return runner.read(caller, rule, op)
    return runner.write(topic_of(op) or caller.author.id, caller, _WRITES[type(op)], op)


def is_read(op: Operation[Any]) -> bool:
    return type(op) in _READS


def topic_of(op: Operation[Any]) -> str | None:
    room = getattr(op, "room", None)
    return None if room is None else room_topic(room)
