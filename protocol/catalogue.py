"""Writes `operations.md` from the declarations: `python protocol/catalogue.py`."""

import importlib
import pkgutil
from pathlib import Path

from msgspec import inspect

from station_protocol import operations
from station_protocol.operations.base import OPERATIONS

HEAD = """# Operations

Made by `catalogue.py` from [the declarations](station_protocol/operations), whose docstrings say
what each does. Arguments and records are msgpack maps. A field with `?` may be absent.
"""


def catalogue() -> str:
    for module in pkgutil.iter_modules(operations.__path__):
        importlib.import_module(f"{operations.__name__}.{module.name}")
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

    lines = [HEAD, "| Operation | Arguments | Result |", "|---|---|---|"]
    for op, declared in sorted(OPERATIONS.items()):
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
