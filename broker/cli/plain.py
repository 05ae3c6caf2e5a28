"""The commands that follow from a declaration alone: its fields go in, and its result is shown."""

from collections.abc import Callable
from inspect import Parameter, Signature, cleandoc
from typing import Annotated, Any

import msgspec
import typer
from msgspec import inspect as types

from broker.cli import jsonlines, quantities, tables, terminal
from broker.cli.admin.owner import Keeper, Owner
from broker.cli.client import Client
from station_protocol.arguments import room_topic
from station_protocol.operations import admin, messages, presence, rooms
from station_protocol.operations.base import Operation, all_operations

_FIELDS = {
    "room": ("ROOM", "A room's name or topic, or lobby."),
    "who": ("WHO", "A participant's name or id."),
    "message_id": ("MESSAGE", "A message's seq or message_id."),
    "seq": ("SEQ", "An entry's number in its log."),
    "remove": ("", "Undo it instead."),
    "epoch": ("EPOCH", "Refuse a seq from another history than this."),
}
"""The placeholder and the help of a field, where its name alone would not do."""

_DONE: dict[type[Any], Callable[[Any, Any], tuple[str, dict[str, object]]]] = {
    rooms.Join: lambda op, room: (f"joined {room.name}", {"joined": room.topic}),
    rooms.Leave: lambda op, _: (f"left {op.room}", {"left": room_topic(op.room)}),
    rooms.CloseRoom: lambda op, _: (f"closed {op.room}", {"closed": room_topic(op.room)}),
    rooms.DeleteRoom: lambda op, _: (f"deleted {op.room}", {"deleted": room_topic(op.room)}),
    rooms.SetPurpose: lambda op, _: ("purpose set", {"purpose": op.purpose}),
    rooms.Invite: lambda op, _: (f"invited {op.who} to {op.room}", {"invited": op.who}),
    rooms.Remove: lambda op, _: (f"removed {op.who} from {op.room}", {"removed": op.who}),
    messages.MarkRead: lambda op, seq: (f"read to #{seq}", {"read_seq": seq}),
    messages.MarkUnread: lambda op, seq: (f"read to #{seq}", {"read_seq": seq}),
    messages.Redact: lambda op, _: (f"redacted {op.message_id}", {"redacted": op.message_id}),
    messages.Pin: lambda op, _: (
        f"{'unpinned' if op.remove else 'pinned'} {op.message_id}",
        {"pinned": not op.remove},
    ),
    presence.SetStatus: lambda op, _: (
        "status set" if op.text.strip() else "status cleared",
        {"status": op.text},
    ),
    admin.RevokeKey: lambda op, _: (f"revoked the key {op.name}", {"revoked": op.name}),
    admin.ReleaseName: lambda op, _: (f"released the name {op.name}", {"released": op.name}),
}
"""How a command confirms, in words and as JSON, where that says more than its result."""


def declared() -> dict[str, type[Operation[Any]]]:
    """The operations that declare a command, by its words."""
    return {kind.command: kind for kind in all_operations().values() if kind.command}


def command(kind: type[Operation[Any]]) -> Callable[..., object]:
    """Required fields are arguments, and the others options."""

    async def run(caller: Client | Owner, **given: Any) -> None:
        values = {name[:-1]: value for name, value in given.items() if value is not None}
        op = msgspec.convert(values, kind)
        _show(op, await caller.call(op), caller.json)

    owner = Keeper if issubclass(kind, admin.AccessOperation) else Owner
    caller = owner if kind.right == "owner" else Client
    described = types.type_info(kind)
    assert isinstance(described, types.StructType)
    parameters = [_parameter(each) for each in described.fields if each.name != kind.id_field]
    vars(run)["__signature__"] = Signature(
        [Parameter("caller", Parameter.KEYWORD_ONLY, annotation=caller), *parameters]
    )
    run.__doc__ = cleandoc(kind.__doc__ or "")
    return run


def _parameter(field: types.Field) -> Parameter:
    kind = field.type.types[0] if isinstance(field.type, types.UnionType) else field.type
    metavar, help = _FIELDS.get(field.name, (field.name.upper(), None))
    taken, flag = _python_type(kind), field.name.replace("_", "-")
    more: dict[str, Any] = {}
    if taken is float:  # All such fields are seconds.
        metavar, more = "TIME", {"parser": quantities.duration}
    name = f"{field.name}_"  # A field may be called as one of the shared options is.
    if field.required:
        argument = typer.Argument(metavar=metavar, help=help, **more)
        return Parameter(name, Parameter.KEYWORD_ONLY, annotation=Annotated[taken, argument])
    flags = f"--{flag}/--no-{flag}" if field.default is True else f"--{flag}"
    option = typer.Option(flags, metavar=metavar, help=help, **more)
    default = field.default if isinstance(field.default, int | float | str) else None
    return Parameter(
        name, Parameter.KEYWORD_ONLY, annotation=Annotated[taken | None, option], default=default
    )


def _python_type(kind: types.Type) -> Any:
    if isinstance(kind, types.CollectionType):
        return list[_python_type(kind.item_type)]  # type: ignore[misc]
    return {types.BoolType: bool, types.IntType: int, types.FloatType: float}.get(type(kind), str)


def _show(op: Operation[Any], result: Any, json: bool) -> None:
    if done := _DONE.get(type(op)):
        words, fields = done(op, result)
        jsonlines.done(json, words, **fields)
    elif result is None:
        jsonlines.done(json, "done", **msgspec.to_builtins(op))
    elif isinstance(result, list):
        headings = "|".join(_cells(result[0])).replace("_", " ").upper() if result else ""
        tables.show(result, json, headings, lambda item: [*_cells(item).values()], "none")
    elif json:
        jsonlines.emit(result if isinstance(result, msgspec.Struct) else {"result": result})
    elif isinstance(result, msgspec.Struct):
        tables.facts(**_cells(result))
    else:
        terminal.out(terminal.clean(result))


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
