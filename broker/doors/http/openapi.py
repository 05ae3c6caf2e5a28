"""The OpenAPI document, made from the routes and the types of their operations."""

from importlib.metadata import version
from typing import Any

import msgspec

from broker.doors.http.context import EVENT_STREAM, JSON
from broker.doors.http.route import OCTETS, Form, Route
from station_protocol.errors import Missed
from station_protocol.participants import Author

Schema = dict[str, Any]

_REFUSALS = {
    400: "The request is wrong",
    401: "The key is missing, unknown or revoked",
    403: "The key or the member may not do this",
    404: "There is no such thing, or it is private",
    409: "The state is not what the caller assumed",
    413: "Past a limit of size",
    429: "Past a limit of number",
    503: "The store is down, or the station is stopping; try again",
}
_NAME = {
    "name": "Station-Name",
    "in": "header",
    "description": "Tells apart agents that share a key. UTF-8, plain or percent-encoded.",
    "schema": {"type": "string"},
}


class Problem(msgspec.Struct):
    """`missed` and `unseen` come with a refused `require_read`, `holder` with a taken lane."""

    code: str
    message: str
    missed: list[Missed] | msgspec.UnsetType = msgspec.UNSET
    unseen: int | msgspec.UnsetType = msgspec.UNSET
    holder: Author | msgspec.UnsetType = msgspec.UNSET


class Refusal(msgspec.Struct):
    error: Problem


class _Schemas:
    def __init__(self) -> None:
        self.components: dict[str, Schema] = {}

    def of(self, kind: Any) -> Schema:
        (schema,), named = msgspec.json.schema_components(
            [kind], ref_template="#/components/schemas/{name}"
        )
        self.components.update(named)
        return schema


def document(routes: list[Route]) -> Schema:
    schemas = _Schemas()
    paths: dict[str, Schema] = {}
    for route in routes:
        if route.name is not None and route.form is not None:
            described = _operation(route, route.form, schemas)
            paths.setdefault(route.path, {})[route.method.lower()] = described
    refused = {JSON: {"schema": schemas.of(Refusal)}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "quic-station", "version": version("quic-station")},
        "paths": paths,
        "security": [{"key": []}],
        "components": {
            "schemas": schemas.components,
            "responses": {
                str(status): {"description": meaning, "content": refused}
                for status, meaning in _REFUSALS.items()
            },
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, form: Form, schemas: _Schemas) -> Schema:
    text = {"type": "string"}
    parameters: list[Schema] = [
        {"name": name, "in": "path", "required": True, "schema": text} for name in form.in_path
    ]
    if route.media_type == EVENT_STREAM and route.name != "presence.watch":
        parameters.append({"name": "Last-Event-ID", "in": "header", "schema": text})
    summary, _, rest = route.description.partition("\n\n")
    described = {
        "operationId": route.name,
        "summary": summary,
        **({"description": rest} if rest else {}),
        "parameters": parameters,
        "responses": _responses(route, schemas),
    }
    if route.admits == "anyone":
        described["security"] = []
    else:
        parameters.append(_NAME)
    fields = {name: schemas.of(field.type) for name, field in form.fields.items()}
    for name, field in form.fields.items():
        if not field.required and field.default not in (None, msgspec.NODEFAULT, msgspec.UNSET):
            fields[name]["default"] = field.default
    required = [name for name, field in form.fields.items() if field.required]
    if not form.in_body:
        parameters += (
            {"name": name, "in": "query", "required": name in required, "schema": _set(schema)}
            for name, schema in fields.items()
        )
    elif fields:
        body = {"type": "object", "properties": fields, "additionalProperties": False}
        content = {JSON: {"schema": {**body, "required": required}}}
        described["requestBody"] = {"required": bool(required), "content": content}
    if route.takes_octets:
        described["requestBody"] = {"content": {OCTETS: {"schema": {**text, "format": "binary"}}}}
    return described


def _set(schema: Schema) -> Schema:
    """A query has no null: a parameter is left out instead."""
    options: list[Schema] = schema.get("anyOf", [schema])
    return next(option for option in options if option.get("type") != "null")


def _responses(route: Route, schemas: _Schemas) -> Schema:
    responses: Schema = {}
    if route.result in (None, type(None)):
        responses["204"] = {"description": "Done"}
    else:
        binary = {"type": "string", "format": "binary"}
        schema = binary if route.result is bytes else schemas.of(route.result)
        body = {} if route.media_type == EVENT_STREAM else {"schema": schema}
        responses["200"] = {"description": "The result", "content": {route.media_type: body}}
    if route.name == "room.events":
        responses["204"] = {"description": "The room is closed, and nothing is left to send"}
    responses.update({str(s): {"$ref": f"#/components/responses/{s}"} for s in _REFUSALS})
    if route.name == "topic.request":
        refused = {JSON: {"schema": schemas.of(Refusal)}}
        responses["502"] = {"description": "The responder raised", "content": refused}
        responses["504"] = {"description": "No reply came in time", "content": refused}
    if route.name == "health":
        responses["503"] = {**responses["200"], "description": "A part is down"}
    return responses
