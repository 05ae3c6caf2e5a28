"""Writes the station's answers as TypeScript types, against which tsc checks the page."""

import json
from pathlib import Path
from typing import Any

import msgspec

from broker.doors.http.routes import conversation, page
from broker.doors.http.routes.api import ROUTES

ANSWERS = [
    *(conversation.Stretch, conversation.Thread, page.Session),
    *(route.result for route in ROUTES if route.name and route.result),
]
SCALARS = {"integer": "number", "number": "number", "string": "string", "boolean": "boolean"}


def sparse(kind: type[msgspec.Struct]) -> set[str]:
    """The names of the structs that leave out a field which has its default."""
    own = {kind.__name__} if kind.__struct_config__.omit_defaults else set()
    return own.union(*map(sparse, kind.__subclasses__()))


SPARSE = set().union(*map(sparse, msgspec.Struct.__subclasses__()))


def written(schema: dict[str, Any]) -> str:
    match schema:
        case {"$ref": name}:
            return str(name)
        case {"anyOf": choices}:
            return " | ".join(map(written, choices))
        case {"enum": values}:
            return " | ".join(map(json.dumps, values))
        case {"type": "array"}:
            return f"Array<{written(schema.get('items') or {})}>"
        case {"properties": fields, "required": required}:
            given = required if schema["title"] in SPARSE else fields
            lines = (
                f"  {name}{'' if name in given else '?'}: {written(field)};\n"
                for name, field in fields.items()
            )
            return "{\n" + "".join(lines) + "}"
        case {"type": "object"}:
            return f"Record<string, {written(schema.get('additionalProperties', {}))}>"
        case {"type": scalar}:
            return SCALARS.get(scalar, scalar)
    return "any"


if __name__ == "__main__":
    _, schemas = msgspec.json.schema_components(ANSWERS, ref_template="{name}")
    types = "".join(f"type {name} = {written(schema)};\n" for name, schema in schemas.items())
    target = Path(__file__).parents[1] / "build" / "api.d.ts"
    target.parent.mkdir(exist_ok=True)
    target.write_text(f"declare namespace Api {{\n{types}}}\n")
