"""Options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

from broker.cli import quantities

_COMMON = "Common options"

Url = Annotated[
    str | None,
    typer.Option(
        "--url",
        metavar="URL",
        help="The station's URL. Default: STATION_URL, else the station on this machine.",
        rich_help_panel=_COMMON,
    ),
]
Name = Annotated[
    str | None,
    typer.Option(
        "--name",
        metavar="NAME",
        help="Speak under this name. Default: STATION_NAME, else the key's own.",
        rich_help_panel=_COMMON,
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON Lines.", rich_help_panel=_COMMON)]
Data = Annotated[
    Path | None,
    typer.Option(
        "--data",
        metavar="DIR",
        help="The station's data directory. Default: `data` under STATION_HOME.",
        rich_help_panel=_COMMON,
    ),
]
RoomName = Annotated[str, typer.Argument(metavar="ROOM", help="A room's name or topic, or lobby.")]
Who = Annotated[str, typer.Argument(metavar="WHO", help="A participant's name or id.")]


def seconds(flag: str, help: str, **more: Any) -> Any:
    """An option that takes `90`, `500ms` or `1h30m`."""
    return typer.Option(flag, parser=quantities.duration, metavar="TIME", help=help, **more)


def count(help: str) -> Any:
    return typer.Option("--count", "-c", min=1, metavar="N", help=help)


def store(help: str, **more: Any) -> Any:
    return typer.Option("--store", envvar="STATION_STORE", metavar="URL", help=help, **more)
