"""How a command describes a value that it takes: by a *usage*, which reads as a line of its help.

    "--reply-to -r MESSAGE  Its seq or message_id."

The flags and the placeholder come first, and may be left out. With no flag, a value is an argument
if it has no default, or a placeholder in [brackets]. Any other is an option, named after it.
"""

from collections.abc import Callable
from inspect import Parameter
from operator import not_
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import typer
from msgspec import UNSET

from broker.cli import quantities

_UNIONS: tuple[object, ...] = (Union, UnionType)
_PLACEHOLDERS: dict[str, dict[str, Any]] = {
    "TIME": {"parser": quantities.duration},
    "SIZE": {"parser": quantities.size},
    "RATE": {"parser": quantities.rate},
    "N": {"min": 1},
}
"""How the values behind these are read."""

USUAL = {
    "room": "ROOM  A room's name or topic, or lobby.",
    "who": "WHO  A participant's name or id.",
    "message_id": "MESSAGE  A message's seq or message_id.",
    "seq": "SEQ  An entry's number in its log.",
    "after_seq": "SEQ  Start after this. Default: where you are.",
    "limit": "N  At most this many.",
    "epoch": "EPOCH  Refuse a seq from another history than this.",
    "remove": "Undo it instead.",
    "mentions_only": "Only for an entry for you, or from a human.",
    "stream": "STREAM  A stream's name.",
    "queue": "QUEUE  A queue's name.",
    "group": "GROUP  A consumer group's name.",
    "topic": "TOPIC  Such as jobs.resize.",
    "pattern": "-p PATTERN  Only these topics.",
    "payload": "[PAYLOAD]  Default: stdin.",
    "form": "--as FORM  text, bytes (exactly) or json (the value). auto is text if it can be.",
    "count": "-c N  Stop after this many.",
    "timeout": "TIME  Stop after this long.",
    "timeout_seconds": "--timeout TIME  How long to wait.",
}
"""By name, the usage of a value that is given none."""


def panel(title: str) -> dict[str, Any]:
    """After a usage may stand more options of Typer, such as these."""
    return {"rich_help_panel": title}


_COMMON = panel("Common options")
STORE = {"envvar": "STATION_STORE"}

Url = Annotated[
    str | None, "The station's URL. Default: STATION_URL, else the one on this machine.", _COMMON
]
Name = Annotated[str | None, "Who speaks. Default: STATION_NAME, else the key's own.", _COMMON]
Json = Annotated[bool, "Print JSON Lines.", _COMMON]
Data = Annotated[
    Path | None, "DIR  The station's data directory. Default: `data` under STATION_HOME.", _COMMON
]


def for_typer(value: Parameter) -> tuple[Parameter, Callable[[Any], Any]]:
    """The parameter as Typer wants it, and what turns Typer's value into ours."""
    name, default = value.name.removesuffix("_"), value.default
    notes = getattr(value.annotation, "__metadata__", ())
    head, _, help = (notes[0] if notes and notes[0] else USUAL.get(name, "")).rpartition("  ")
    flags = [word for word in head.split() if word.startswith("-")]
    kind = plain(value.annotation)
    usual = "TIME" if kind is float else name.upper()
    placeholder = next((word for word in head.split() if word not in flags), usual)
    is_optional = placeholder.startswith("[")
    metavar = placeholder[1:-1] if is_optional else placeholder
    more: dict[str, Any] = {"metavar": metavar, "help": help, "show_default": "Default" not in help}
    for each in (_PLACEHOLDERS.get(metavar, {}), *notes[1:]):
        more |= each

    finish: Callable[[Any], Any] = _as_it_is
    if default is UNSET:  # `none` lifts it.
        kind, default, finish = str, None, _or_none(more.pop("parser"))
    elif get_origin(kind) is tuple:
        kind, finish = list[get_args(kind)[0]], lambda given: tuple(given or ()) or value.default  # type: ignore[misc]
        default = default or None
    elif default is True and flags:  # Its flag turns it off.
        default, finish = False, not_
    if is_optional and default is value.empty:
        default = None

    if not flags and (is_optional or default is value.empty):
        described = typer.Argument(**more)
    else:
        flag = name.replace("_", "-")
        if not any(each.startswith("--") for each in flags):
            flags.insert(0, f"--{flag}/--no-{flag}" if default is True else f"--{flag}")
        described = typer.Option(*flags, **more)
    annotation = Annotated[kind | None, described]  # type: ignore[valid-type]
    return Parameter(value.name, value.KEYWORD_ONLY, annotation=annotation, default=default), finish


def plain(kind: Any) -> Any:
    """Without notes, and of a union the first."""
    is_wrapped = get_origin(kind) is Annotated or get_origin(kind) in _UNIONS
    return plain(get_args(kind)[0]) if is_wrapped else kind


def _as_it_is(given: object) -> object:
    return given


def _or_none(parse: Callable[[str], object]) -> Callable[[str | None], object]:
    return lambda text: UNSET if text is None else None if text.lower() == "none" else parse(text)
