"""A tool is a function: its parameters are the arguments, and an agent reads its docstring."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from inspect import signature
from typing import Any

import msgspec

from broker.doors.mcp.call import Fields, Result
from station_protocol.errors import InvalidRequest


def note(description: str) -> msgspec.Meta:
    return msgspec.Meta(description=description)


Entry = str | int
"""A `seq` or a `message_id`."""

TOOLS: dict[str, "Tool"] = {}


@dataclass
class Tool:
    name: str
    run: Callable[..., Awaitable[Result]]
    """It takes a `Call` first. Cancelling frees a wait; a change may be made all the same."""
    read_only: bool = False
    """It changes nothing that another participant would have to act on."""
    destructive: bool = False
    touches_files: bool = False
    """It can read or write the user's files, so a host should ask first."""
    meant: tuple[str, ...] = ("after_seq", "timeout_seconds", "timeout")
    """The optional arguments for which an empty string or 0 is a value, and no filler."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """What it calls the arguments of its operation, where that differs."""

    def __post_init__(self) -> None:
        self.description = " ".join((self.run.__doc__ or "").split())
        _, *own = signature(self.run).parameters.values()
        fields = [
            (
                each.name,
                each.annotation,
                msgspec.NODEFAULT if each.default is each.empty else each.default,
            )
            for each in own
        ]
        self._arguments = msgspec.defstruct("Arguments", fields, forbid_unknown_fields=True)
        whole = msgspec.json.schema(self._arguments)
        self.schema = _plain(whole, whole["$defs"])

    def parse(self, arguments: Fields) -> Fields:
        known = self.schema["properties"]
        for name in arguments:
            if name not in known:
                near = get_close_matches(name, known, 1)
                raise InvalidRequest(
                    f"{self.name} has no argument {name!r:.80}; "
                    + (f"did you mean {near[0]!r}? It" if near else "it")
                    + f" takes {', '.join(known) or 'none'}"
                )
        given = {
            name: _listed(value) if known[name].get("type") == "array" else value
            for name, value in arguments.items()
            if value is not None
        }
        if given.get("before_seq") in (0, "0") and given.get("after_seq") in (0, "0"):
            del given["after_seq"]
        given = _without_fillers(given, self.schema, self.meant)
        try:
            # Not strict, because some hosts quote numbers. A string argument is never converted.
            return msgspec.structs.asdict(msgspec.convert(given, self._arguments, strict=False))
        except msgspec.ValidationError as error:
            raise InvalidRequest(f"bad arguments for {self.name}: {error!s:.300}") from None


def tool(name: str, **traits: Any) -> Callable[[Callable[..., Awaitable[Result]]], Tool]:
    return lambda run: TOOLS.setdefault(name, Tool(name, run, **traits))


def _without_fillers(given: Fields, schema: Fields, meant: tuple[str, ...]) -> Fields:
    """Some models fill each optional argument with "" or 0, where others leave it out."""
    kept = {}
    for name, value in given.items():
        inner = schema["properties"].get(name, {}).get("items", {})
        if isinstance(value, list) and "properties" in inner:
            value = [_without_fillers(e, inner, ()) if isinstance(e, dict) else e for e in value]
        elif isinstance(value, list):
            value = [each for each in value if each != ""]
        optional = name in schema["properties"] and name not in schema.get("required", ())
        if not (optional and value in ("", 0) and name not in meant):
            kept[name] = value
    return kept


def _listed(value: object) -> object:
    """Some hosts send a list as its JSON text, and some models send one item without a list."""
    if not isinstance(value, str):
        return value
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(value, type=list)
    return [value]


def _plain(schema: Fields, definitions: Fields) -> Fields:
    """Without references and unions, which not every host's model accepts."""
    schema = dict(schema)
    if "anyOf" in schema:
        options = [each for each in schema.pop("anyOf") if each != {"type": "null"}]
        chosen = next((each for each in options if each.get("type") == "string"), options[0])
        return _plain(chosen | schema, definitions)
    if "$ref" in schema:
        named = definitions[schema["$ref"].rpartition("/")[2]]
        return _plain({word: named[word] for word in named if word != "description"}, definitions)
    # Every agent pays for each word of the list. An unknown argument is refused all the same.
    for word in ("title", "additionalProperties", "default", "required"):
        if word in ("title", "additionalProperties") or not schema.get(word):
            schema.pop(word, None)
    if "enum" in schema:
        schema["type"] = "string"
    if "items" in schema:
        schema["items"] = _plain(schema["items"], definitions)
    if "properties" in schema:
        inner: dict[str, Any] = schema["properties"]
        schema["properties"] = {name: _plain(each, definitions) for name, each in inner.items()}
    return schema
