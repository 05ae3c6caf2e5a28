"""What all operations share."""

from typing import Any, ClassVar, Generic, TypeVar, get_args, get_origin

import msgspec

R = TypeVar("R")

OPERATIONS: dict[str, type["Operation[Any]"]] = {}
"""Each operation whose module has been imported, by its name on the wire."""


class Operation(msgspec.Struct, Generic[R], frozen=True, omit_defaults=True):
    """A call: its fields are the arguments, and `R` is the type of its result.

        class Leave(Operation[None]):
            op = "room.leave"
            room: str

    A client sends a call again after a lost link, unless `repeatable` is false. So an operation
    that creates something carries an id that the client chose.
    """

    op: ClassVar[str]
    result_type: ClassVar[Any]
    repeatable: ClassVar[bool] = True
    wait_field: ClassVar[str | None] = None
    """The field that holds how many seconds the call may wait; a repeat gets what is left."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for base in vars(cls).get("__orig_bases__", ()):
            if get_origin(base) is not Generic:
                (cls.result_type,) = get_args(base)
        if "op" in vars(cls):
            OPERATIONS[cls.op] = cls
