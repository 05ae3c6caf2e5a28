"""What an operation declares. Its route, command and reference entry follow from that."""

from collections.abc import Hashable
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar, get_args, get_origin

import msgspec

from station_protocol import operations
from station_protocol.limits import Limits

R = TypeVar("R")

Right = Literal["any key", "owner", "rooms", "read room", "write room", "topics", "leaf"]
"""What a call needs of its key. `read room` and `write room` are about its `room`, if it gives one.
With `topics` the rule decides, as only the store knows which topics a stream holds."""

Load = Literal["query", "send", "none"]
"""Its part of a link's share of the store. A `send` is one small write that shares a commit. With
`none` it leaves the store alone, is the owner's, or is bounded in bytes by its rule."""

OPERATIONS: dict[str, type["Operation[Any]"]] = {}
"""Each operation whose module has been imported, by its name on the wire."""


class Cost(NamedTuple):
    """What a call counts against its key's bounds. Calls with the same `repeat` pay once."""

    repeat: Hashable
    rate: Literal["events", "sends"]
    units: int
    stored_bytes: int


class Operation(msgspec.Struct, Generic[R], frozen=True, omit_defaults=True):
    """A call: its fields are the arguments, and `R` is the type of its result.

        class Leave(Operation[None], frozen=True):
            op = "room.leave"
            right = "read room"
            route = "POST /rooms/{room}/leave"
            command = "room leave"
            room: str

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

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = vars(cls)
        for base in own.get("__orig_bases__", ()):
            if get_origin(base) is not Generic:
                (cls.result_type,) = get_args(base)
        if "op" in own:
            cls.route, cls.command = own.get("route"), own.get("command")  # Never inherited.
            OPERATIONS[cls.op] = cls

    def check(self, limits: Limits) -> None:
        """Refuse arguments that no state of the station could make right."""

    def cost(self) -> Cost | None:
        """None if it stores nothing that a key's bounds count."""
        return None


def all_operations() -> dict[str, type[Operation[Any]]]:
    for module in iter_modules(operations.__path__):
        import_module(f"{operations.__name__}.{module.name}")
    return OPERATIONS
