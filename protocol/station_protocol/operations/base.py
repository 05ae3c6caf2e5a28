"""What an operation declares. Its route, command and reference entry follow from that."""

from collections.abc import Callable, Hashable
from functools import partial
from importlib import import_module
from inspect import get_annotations
from pkgutil import iter_modules
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Generic,
    Literal,
    NamedTuple,
    TypeVar,
    Union,
    get_args,
    get_origin,
)

import msgspec

from station_protocol import operations
from station_protocol.arguments import MAX_SEQ, check_id, check_line, check_seconds, check_whole
from station_protocol.errors import InvalidRequest
from station_protocol.limits import Limits

R = TypeVar("R")
K = TypeVar("K", bound=type["Operation[Any]"])
_UNIONS: tuple[object, ...] = (Union, UnionType)

Right = Literal["any key", "owner", "rooms", "read room", "write room", "topics", "leaf"]
"""What a call needs of its key. `read room` and `write room` are about its `room`, if it gives one.
With `topics` the rule decides, as only the store knows which topics a stream holds."""

Load = Literal["query", "send", "none"]
"""Its part of a link's share of the store. A `send` is one small write that shares a commit. With
`none` it leaves the store alone, is the owner's, or is bounded in bytes by its rule."""

Check = Callable[[Any, str], object]
"""It takes a field's value and name, and raises the refusal."""

OPERATIONS: dict[str, type["Operation[Any]"]] = {}
"""Each operation whose module has been imported, by its name on the wire."""


class Cost(NamedTuple):
    """What a call counts against its key's bounds. Calls with the same `repeat` pay once."""

    repeat: Hashable
    rate: Literal["events", "sends"]
    units: int
    stored_bytes: int


def whole(least: int, most: int = MAX_SEQ) -> Check:
    return lambda value, name: check_whole(value, name, least, most)


def seconds(most: float) -> Check:
    return lambda value, name: check_seconds(value, name, most)


def line(most_chars: int, *, blank: bool = False) -> Check:
    return lambda value, name: check_line(value, name, most_chars, blank=blank)


def at_most(count: int) -> Check:
    return lambda items, name: check_whole(len(items), f"the number of {name}", 0, count)


def every(check: Check, what: str) -> Check:
    return lambda items, _: [check(item, what) for item in items]


def by(check: Callable[[Any], object]) -> Check:
    """For a check that names the argument itself."""
    return lambda value, _: check(value)


def _checks_of(options: tuple[Any, ...]) -> list[Check]:
    kind = options[0]
    if get_origin(kind) is Annotated:
        return list(filter(callable, kind.__metadata__))
    if get_origin(kind) is Literal:
        return [partial(_check_choice, get_args(kind))]
    return [check_whole] if set(options) - {NoneType} == {int} else []


def _check_choice(choices: tuple[str, ...], value: object, name: str) -> None:
    if value not in choices:
        raise InvalidRequest(f"{name} {value!r:.80} is unknown; use one of {', '.join(choices)}")


class Operation(msgspec.Struct, Generic[R], frozen=True, omit_defaults=True):
    """A call: its fields are the arguments, and `R` is the type of its result.

        @operation("room.leave", "POST /rooms/{room}/leave", "room leave", right="read room")
        class Leave(Operation[None], frozen=True):
            room: str

    A field may be `Annotated` with its checks. Without any, an `int` must not be negative, a
    `Literal` must be one of its values, and `id_field` and `wait_field` are checked as such.

    A client sends a call again after a lost link, unless `repeatable` is false. So an operation
    that creates something carries an id that the client chose.
    """

    op: ClassVar[str]
    result_type: ClassVar[Any]
    right: ClassVar[Right] = "owner"
    load: ClassVar[Load] = "query"
    route: ClassVar[str | None] = None
    """The method, and the path below `/api/v1`. Fields that the path lacks go in the query or, for
    POST, PUT and PATCH, in the body."""
    command: ClassVar[str | None] = None
    """The words after `station`. Unless a function answers to them, the fields make the command."""
    repeatable: ClassVar[bool] = True
    id_field: ClassVar[str | None] = None
    """The field that a client fills with 32 fresh hex digits, so that a repeat does nothing."""
    wait_field: ClassVar[str | None] = None
    """The field that holds how many seconds the call may wait; a repeat gets what is left."""

    _checks: ClassVar[tuple[tuple[str, Check, bool], ...]] = ()
    """Each checked field, its check, and whether it may be None."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, kind in get_annotations(cls).items():
            options = get_args(kind) if get_origin(kind) in _UNIONS else (kind,)
            for check in [check_id] if name == cls.id_field else _checks_of(options):
                cls._checks += ((name, check, NoneType in options),)
        for base in vars(cls).get("__orig_bases__", ()):
            if get_origin(base) is not Generic:
                (cls.result_type,) = get_args(base)

    def check(self, limits: Limits) -> None:
        """Refuse arguments that no state of the station could make right."""
        for name, check, optional in self._checks:
            if (value := getattr(self, name)) is not None or not optional:
                check(value, name)
        if (wait := self.wait_field) is not None:
            what = "timeout" if wait == "timeout_seconds" else wait
            check_seconds(getattr(self, wait), what, limits.wait_seconds)

    def cost(self) -> Cost | None:
        """None if it stores nothing that a key's bounds count."""
        return None


def operation(
    op: str,
    route: str | None = None,
    command: str | None = None,
    *,
    right: Right | None = None,
    load: Load | None = None,
    repeatable: bool = True,
) -> Callable[[K], K]:
    """Enter a class in the table. Unless given, its `right` and `load` are those of its base."""

    def enter(kind: K) -> K:
        kind.op, kind.route, kind.command = op, route, command
        kind.right, kind.load = right or kind.right, load or kind.load
        kind.repeatable &= repeatable
        OPERATIONS[op] = kind
        return kind

    return enter


def all_operations() -> dict[str, type[Operation[Any]]]:
    for module in iter_modules(operations.__path__):
        import_module(f"{operations.__name__}.{module.name}")
    return OPERATIONS
