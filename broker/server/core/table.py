"""The table of operations: which rule answers each, and the checks that come before any rule.

A rule is entered under the type that its `op` is annotated with, which may be a union. It is either
a method `(self, caller, op)` under `@rule`, or a function `(ctx, op)` that is one transaction,
under a service's `@reads` or `@writes`.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from types import MethodType
from typing import Any, NoReturn, TypeVar, cast, get_args

from broker.server.core.caller import Caller
from station_protocol.errors import Forbidden, StationError
from station_protocol.limits import Limits
from station_protocol.operations.base import Operation, R, Right
from station_protocol.operations.rooms import topic_of

F = TypeVar("F", bound=Callable[..., Any])
P = TypeVar("P")

Rule = Callable[[Caller, Any], Awaitable[Any]]

_ENTERED: dict[type[Operation[Any]], tuple[type, Callable[..., Awaitable[Any]]]] = {}
"""For each operation, the class of the part that answers it, and its rule as a method of that."""


def rule(method: F) -> F:
    class Entry:
        def __set_name__(self, part: type, name: str) -> None:
            setattr(part, name, method)
            _enter(method, part, method)

    return cast(F, Entry())


def rules_run_by(
    part: type[P], run: Callable[[P, Caller, Any, Any], Awaitable[Any]]
) -> Callable[[F], F]:
    """A decorator for functions, which are carried out by `run(part, caller, function, op)`."""

    def decorator(function: F) -> F:
        _enter(function, part, lambda self, caller, op: run(self, caller, function, op))
        return function

    return decorator


def _enter(annotated: Callable[..., Any], part: type, method: Callable[..., Any]) -> None:
    declared = annotated.__annotations__["op"]
    for kind in get_args(declared) or [declared]:
        if kind in _ENTERED:
            raise TypeError(f"{kind.op} has a rule already")
        _ENTERED[kind] = part, method


class Table:
    """The rules of one station."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.rules: dict[type[Operation[Any]], Rule] = {}

    def add(self, *parts: object) -> None:
        """Have these answer the operations that their classes have rules for."""
        for kind, (owner, method) in _ENTERED.items():
            for part in parts:
                if isinstance(part, owner):
                    self.rules[kind] = MethodType(method, part)

    def call(self, caller: Caller, op: Operation[R]) -> Awaitable[R]:
        """Refusals come out of the result, too. Cancelling frees a wait, but may leave a change.

        A rule that is no coroutine queues its write at once, and so in the order of these calls.
        """
        try:
            self.check(caller, op)
            return self.rules[type(op)](caller, op)
        except StationError as refusal:
            return _refuse(refusal)

    def check(self, caller: Caller, op: Operation[Any]) -> None:
        if check_right := _RIGHTS[op.right]:
            check_right(caller, op)
        op.check(self.limits)


def _check_owner(caller: Caller, op: Operation[Any]) -> None:
    if not caller.owner:
        raise Forbidden(f"{op.op} needs the owner's key; `station url --owner` prints its URL")


def _check_room(write: bool, caller: Caller, op: Operation[Any]) -> None:
    caller.grants.check_rooms()
    if caller.grants.some_rooms and (topic := topic_of(op)):
        caller.grants.check_room(topic, write=write)


_RIGHTS: dict[Right, Callable[[Caller, Operation[Any]], None] | None] = {
    "any key": None,
    "owner": _check_owner,
    "rooms": lambda caller, _: caller.grants.check_rooms(),
    "read room": partial(_check_room, False),
    "write room": partial(_check_room, True),
    "topics": None,
    "leaf": lambda caller, _: caller.grants.check_leaf(),
}


async def _refuse(error: StationError) -> NoReturn:
    raise error
