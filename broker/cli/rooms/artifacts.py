"""Files that the station keeps by their content."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Annotated

from broker.cli import jsonlines, pipes, tables, terminal
from broker.cli.admin.owner import Owner
from broker.cli.client import Client
from broker.cli.command import command
from broker.cli.quantities import ago, ahead, show_size
from broker.client.rooms.artifacts import Artifacts
from station_protocol.errors import InvalidRequest, TooLarge
from station_protocol.operations.artifacts import Artifact, ListArtifacts, RemoveArtifact


@command("put")
async def put(
    client: Client,
    file: Annotated[Path, "`-` reads stdin."],
    file_name: Annotated[str | None, "NAME  What messages call it. Default: its own."] = None,
    ttl: Annotated[float | None, "Remove it after this."] = None,
) -> None:
    """Store a file, and print its id, for `say --ref` and `get`."""
    async with client.connect() as node:
        with tempfile.TemporaryDirectory() as scratch:
            source = file
            if str(file) == "-":
                # The id is the hash, which the station is told before the first byte.
                await _spool(source := Path(scratch, "stdin"), node.limits.artifact_bytes)
            with tables.progress(source.name, of_bytes=True) as update:
                stored = await Artifacts(node.connection, update).put(source, file_name, ttl)
            size = source.stat().st_size
    jsonlines.result(client.json, {"id": stored, "size": size}, stored)


@command("get")
async def get(
    client: Client,
    id: Annotated[str, "What `station put` printed."],
    file: Annotated[Path | None, "[FILE]  Default: stdout."] = None,
    force: Annotated[bool, "Replace FILE if it exists."] = False,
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


@command("artifacts list")
async def list_artifacts(owner: Owner) -> None:
    """List the station's artifacts. A key other than the owner's sees those that it put."""

    def row(each: Artifact) -> tuple[object, ...]:
        times = (ago(each.created_at), ahead(each.expires_at))
        return each.id, show_size(each.size), each.refs, *times, each.name or ""

    listed: list[Artifact] = []
    async with owner.connect() as connection:
        while more := await connection.call(ListArtifacts(listed[-1].id if listed else None)):
            listed += more
    tables.show(listed, owner.json, "ID|>SIZE|>REFS|STORED|EXPIRES|NAME", row, "no artifacts")


@command("artifacts rm")
async def rm(owner: Owner, id: Annotated[str, "As `list` shows it."]) -> None:
    """Remove an artifact for good, even if messages name it."""
    gone = await owner.call(RemoveArtifact(id))
    words = f"removed {id}" if gone else f"{id} stays, as another participant has put it too"
    jsonlines.done(owner.json, words, id=id, removed=gone)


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
