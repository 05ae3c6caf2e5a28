"""Files that the station keeps by their content."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from broker.cli import jsonlines, pipes, tables, terminal
from broker.cli.client import Client
from broker.cli.quantities import show_size
from broker.client.artifacts import Artifacts
from station_protocol.errors import InvalidRequest, TooLarge


async def put(
    client: Client,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="`-` reads stdin.")],
) -> None:
    """Store a file, and print its id, for `say --ref` and `get`."""
    async with client.connect() as node:
        with tempfile.TemporaryDirectory() as scratch:
            source = file
            if str(file) == "-":
                # The id is the hash, which the station is told before the first byte.
                await _spool(source := Path(scratch, "stdin"), node.limits.artifact_bytes)
            with tables.progress(source.name, of_bytes=True) as update:
                stored = await Artifacts(node.connection, update).put(source)
            size = source.stat().st_size
    if client.json:
        jsonlines.emit({"id": stored, "size": size})
    else:
        terminal.out(stored)


async def get(
    client: Client,
    id: Annotated[str, typer.Argument(metavar="ID", help="What `station put` printed.")],
    file: Annotated[Path | None, typer.Argument(metavar="FILE", help="Default: stdout.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
) -> None:
    """Fetch an artifact, and check it against its id."""
    if file is not None and str(file) != "-":
        if file.exists() and not file.is_file():
            raise InvalidRequest(f"{file} is not a regular file; name the file to write")
        if file.exists() and not force:
            raise InvalidRequest(f"{file} exists; add --force to replace it")
        size = (await _save(client, id, file)).stat().st_size
        words = f"wrote {show_size(size)} to {file}"
        jsonlines.done(client.json, words, id=id, size=size, path=str(file))
        return
    if client.json:
        raise InvalidRequest("--json would mix with the content on stdout; name a FILE")
    with tempfile.TemporaryDirectory() as scratch:
        # Through a file, so that nothing unchecked reaches the pipe.
        _print(await _save(client, id, Path(scratch, "artifact")))


async def _save(client: Client, id: str, to: Path) -> Path:
    async with client.connect() as node:
        with tables.progress(to.name, of_bytes=True) as update:
            return await Artifacts(node.connection, update).save(id, to)


async def _spool(to: Path, most_bytes: int) -> None:
    with to.open("wb") as file:
        async for chunk in pipes.stdin_chunks():
            if file.tell() + len(chunk) > most_bytes:
                raise TooLarge(
                    f"stdin is past the limit of {show_size(most_bytes)} for an artifact"
                )
            file.write(chunk)


def _print(path: Path) -> None:
    if not sys.stdout.isatty():
        with path.open("rb") as content:
            shutil.copyfileobj(content, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    with path.open(encoding="utf-8", errors="backslashreplace") as text:
        if "\0" in text.read(8192):
            raise InvalidRequest("the artifact is not text; name a FILE to write it to")
        text.seek(0)
        for line in text:
            terminal.out(terminal.clean(line.removesuffix("\n").expandtabs()))
