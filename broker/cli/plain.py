"""The commands that follow from a declaration: its fields go in, and its result is shown."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import msgspec

from broker.cli import jsonlines, quantities, tables
from broker.cli.admin.owner import Keeper, Owner
from broker.cli.client import Client
from broker.cli.command import F, command
from station_protocol.operations.admin import AccessOperation
from station_protocol.operations.base import Operation, all_operations

Op = TypeVar("Op", bound=Operation[Any])
Show = Callable[[Any, Any, bool], None]
"""It takes the operation, its result, and whether JSON is wanted."""


@cache
def declared() -> dict[str, type[Operation[Any]]]:
    """The operations that declare a command, by its words."""
    return {kind.command: kind for kind in all_operations().values() if kind.command}


def derive(
    kind: type[Operation[Any]], show: Show | None = None, help: str | None = None, **usages: str
) -> None:
    """Enter the declared command. `usages` are as for any, and the help is by default its own."""

    async def run(op: Operation[Any], caller: Client | Owner) -> None:
        (show or _show)(op, await caller.call(op), caller.json)

    owner = Keeper if issubclass(kind, AccessOperation) else Owner
    run.__annotations__ |= {"op": kind, "caller": owner if kind.right == "owner" else Client}
    run.__doc__ = help or (kind.__doc__ or "").replace("Null lifts", "`none` lifts")
    command(kind.command or "", **usages)(run)


def shows(kind: type[Operation[Any]], /, **usages: str) -> Callable[[F], F]:
    """The function prints the result for people. A docstring is the command's help."""

    def enter(view: F) -> F:
        def show(_: object, result: Any, json: bool) -> None:
            if json:
                jsonlines.emit_each(result if isinstance(result, list) else [result])
            else:
                view(result)

        derive(kind, show, view.__doc__, **usages)
        return view

    return enter


def lists(
    kind: type[Operation[Any]], headings: str, empty: str, /, **usages: str
) -> Callable[[F], F]:
    """Like `shows`, for a function that gives an item's row in a table."""

    def enter(row: Any) -> Any:
        def show(_: object, items: list[Any], json: bool) -> None:
            tables.show(items, json, headings, row, empty)

        derive(kind, show, row.__doc__, **usages)
        return row

    return enter


def confirms(
    kind: type[Op],
    say: Callable[[Op, Any], tuple[str, dict[str, object]]],
    help: str | None = None,
    /,
    **usages: str,
) -> None:
    """`say(op, result)` gives the words that confirm it, and the same as JSON."""

    def show(op: Op, result: Any, json: bool) -> None:
        words, fields = say(op, result)
        jsonlines.done(json, words, **fields)

    derive(kind, show, help, **usages)


def _show(op: Operation[Any], result: Any, json: bool) -> None:
    if result is None:
        jsonlines.done(json, "done", **msgspec.to_builtins(op))
    elif isinstance(result, list):
        headings = "|".join(_cells(result[0])).replace("_", " ").upper() if result else ""
        tables.show(result, json, headings, lambda item: [*_cells(item).values()], "none")
    elif not isinstance(result, msgspec.Struct):
        jsonlines.result(json, {"result": result}, result)
    elif json:
        jsonlines.emit(result)
    else:
        tables.facts(**_cells(result))


def _cells(value: object) -> dict[str, object]:
    fields = (
        msgspec.structs.asdict(value) if isinstance(value, msgspec.Struct) else {"value": value}
    )
    return {name: _cell(name, each) for name, each in fields.items()}


def _cell(name: str, value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) and name.endswith("_at"):
        return quantities.clock(value)
    if isinstance(value, float):
        return round(value, 3)
    return value if isinstance(value, str | int | None) else jsonlines.dumps(value)
