"""Putting an artifact with its name and its ttl."""

from collections.abc import Awaitable, Callable
from os import PathLike
from pathlib import Path

from broker.client.connection.connection import Connection
from broker.client.rooms.artifacts import Content
from station_protocol.operations.artifacts import LabelArtifact, check_label


async def put_labelled(
    put: Callable[[Content], Awaitable[str]],
    connection: Connection,
    content: Content,
    name: str | None,
    ttl: float | None,
) -> str:
    """A file goes under its own name, unless it is given another."""
    check_label(name, ttl)
    if name is None and isinstance(content, PathLike):
        name = "".join(filter(str.isprintable, Path(content).name)).strip() or None
    stored = await put(content)
    if name is not None or ttl is not None:
        await connection.call(LabelArtifact(stored, name, ttl))
    return stored
