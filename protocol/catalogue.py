"""Writes `operations.md` from the declarations."""

from pathlib import Path

from msgspec import inspect

from station_protocol.operations.base import all_operations

HEAD = """# Operations

Made by `make reference` from [the declarations](station_protocol/operations), whose docstrings say
more.

`Needs` is the right that a key must have; `topics` means a right to the topics concerned. Routes
are under `/api/v1`, and commands follow `station`.
"""
TYPES = """
## Arguments and results

On the wire, arguments and records are msgpack maps. A field with `?` may be absent.
"""


def catalogue() -> str:
    declarations = sorted(all_operations().items())
    records: dict[str, inspect.StructType] = {}

    def name(kind: inspect.Type) -> str:
        match kind:
            case inspect.Metadata():
                return name(kind.type)
            case inspect.StructType():
                records[kind.cls.__name__] = kind
                return kind.cls.__name__
            case inspect.UnionType():
                return " or ".join(map(name, kind.types))
            case inspect.CollectionType():
                return f"[{name(kind.item_type)}]"
            case inspect.LiteralType():
                return " or ".join(f'"{value}"' for value in kind.values)
            case inspect.DictType():
                return f"map of {name(kind.value_type)}"
        return type(kind).__name__.removesuffix("Type").lower().replace("none", "nil")

    def fields(kind: inspect.Type) -> str:
        assert isinstance(kind, inspect.StructType)
        return ", ".join(
            f"`{field.encode_name}{'' if field.required else '?'}` {name(field.type)}"
            for field in kind.fields
        )

    lines = [HEAD, "| Operation | Does | Needs | Route | Command |", "|---|---|---|---|---|"]
    for op, declared in declarations:
        does = " ".join((declared.__doc__ or "").partition("\n\n")[0].split())
        route, command = (f"`{way}`" if way else "" for way in (declared.route, declared.command))
        lines.append(f"| `{op}` | {does} | {declared.right} | {route} | {command} |")
    lines += [TYPES, "| Operation | Arguments | Result |", "|---|---|---|"]
    for op, declared in declarations:
        result = name(inspect.type_info(declared.result_type))
        lines.append(f"| `{op}` | {fields(inspect.type_info(declared))} | {result} |")
    rows: dict[str, str] = {}
    while missing := records.keys() - rows.keys():
        rows |= {record: fields(records[record]) for record in missing}
    lines += ["", "| Record | Fields |", "|---|---|"]
    lines += [f"| {record} | {row} |" for record, row in sorted(rows.items())]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("operations.md").write_text(catalogue())
