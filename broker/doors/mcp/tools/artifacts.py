"""Putting and getting artifacts."""

import base64
import os
from pathlib import Path
from typing import Literal

from broker.doors.mcp import brief
from broker.doors.mcp.gateway import Files, Gateway, check_inline
from broker.doors.mcp.results import Form, Result, size
from broker.doors.mcp.tools.base import Tool
from station_protocol.arguments import check_whole
from station_protocol.errors import InvalidRequest
from station_protocol.operations.artifacts import LabelArtifact, check_label

_PIECE_CHARS = 24_000


class Put(Tool, frozen=True):
    """Store a log, diff or file (content or path), and get an id for refs."""

    tool = "mesh_put"
    touches_files = True
    meant = ("content",)
    content: str | None = None
    encoding: Literal["text", "base64"] = "text"
    path: str | None = None
    name: str | None = None

    async def run(self, gateway: Gateway, form: Form) -> Result:
        if self.path is not None and not self.content:
            stored = await _files(gateway, "path").put_file(_path(self.path), self.name)
            return form.receipt(stored, id=stored)
        if self.content is None or self.path is not None:
            raise InvalidRequest("give either content or path")
        content = self.content.encode() if self.encoding == "text" else _decoded(self.content)
        check_inline(len(content))
        check_label(self.name, None)
        stored = await gateway.put(content)
        if self.name is not None:
            await gateway.call(LabelArtifact(stored, self.name))
        return form.receipt(stored, id=stored, size=len(content))


class Get(Tool, frozen=True):
    """Fetch a ref in pieces, or write it to the file `to`."""

    tool = "mesh_get"
    destructive = touches_files = True
    id: str
    to: str | None = None
    offset: int = 0

    async def run(self, gateway: Gateway, form: Form) -> Result:
        if self.to is not None:
            if self.offset:
                raise InvalidRequest("a file is written whole; leave out offset")
            path = await _files(gateway, "to").get_file(self.id, _path(self.to))
            written = path.stat().st_size
            return form.receipt(f"wrote {written} bytes", id=self.id, path=str(path), size=written)
        content = await gateway.get(self.id)
        encoding, whole = _encoded(content)
        check_whole(self.offset, "offset", 0, len(whole))
        piece = whole[self.offset : self.offset + _PIECE_CHARS]
        while size(piece) + 2 * form.is_brief * len(piece.splitlines()) > form.page_bytes:
            piece = piece[: len(piece) * 3 // 4]
        result = {"id": self.id, "size": len(content), "encoding": encoding, "content": piece}
        end = self.offset + len(piece)
        if form.is_brief:
            rest = f"\n! cut: offset={end} goes on" if end < len(whole) else ""
            return f"{len(content)} bytes, as {encoding}:\n| {brief.quoted(piece)}{rest}"
        return result | ({"next_offset": end} if end < len(whole) else {})


def _files(gateway: Gateway, argument: str) -> Files:
    if not isinstance(gateway, Files):
        raise InvalidRequest(
            f"{argument} works only with `station mcp` over stdio, since over HTTP it would name "
            "a file of the station's; leave it out, and move the content in the call itself"
        )
    return gateway


def _path(text: str) -> Path:
    if not text or "\0" in text:
        raise InvalidRequest("a path cannot be empty or hold a NUL character")
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (Path's raises on ~nobody)


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError as error:
        raise InvalidRequest(f"content is not base64: {error}") from None


def _encoded(content: bytes) -> tuple[str, str]:
    try:
        if b"\0" not in content:
            return "text", content.decode()
    except UnicodeDecodeError:
        pass
    return "base64", base64.b64encode(content).decode()
