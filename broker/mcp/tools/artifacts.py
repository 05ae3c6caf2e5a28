"""Putting and getting artifacts."""

import base64
import os
from pathlib import Path
from typing import Annotated, Literal

from broker.mcp.gateway import Files, Gateway, check_inline
from broker.mcp.results import PAGE_BYTES, Fields, size
from broker.mcp.tools.base import Tool, note
from station_protocol.arguments import check_whole
from station_protocol.errors import InvalidRequest

_PIECE_CHARS = 24_000


class Put(Tool, frozen=True):
    """Store something too large for a message, such as a log or a diff: give content or path.
    Returns: id, for the refs of mesh_say.
    """

    tool = "mesh_put"
    content: Annotated[str, note("At most 1 MiB.")] | None = None
    encoding: Literal["text", "base64"] = "text"
    path: Annotated[str, note("A file of yours. Not over HTTP.")] | None = None

    async def run(self, gateway: Gateway) -> Fields:
        if self.path is not None and self.content is None:
            return {"id": await _files(gateway, "path").put_file(_path(self.path))}
        if self.content is None or self.path is not None:
            raise InvalidRequest("give either content or path")
        content = self.content.encode() if self.encoding == "text" else _decoded(self.content)
        check_inline(len(content))
        return {"id": await gateway.put(content), "size": len(content)}


class Get(Tool, frozen=True):
    """Fetch an artifact by an id from a message's refs.
    Returns: content, encoding (text or base64), and next_offset while more remains.
    """

    tool = "mesh_get"
    destructive = True
    id: str
    to: Annotated[str, note("A file to write or replace instead. Not over HTTP.")] | None = None
    offset: Annotated[int, note("The next_offset of the piece before.")] = 0

    async def run(self, gateway: Gateway) -> Fields:
        if self.to is not None:
            if self.offset:
                raise InvalidRequest("a file is written whole; leave out offset")
            path = await _files(gateway, "to").get_file(self.id, _path(self.to))
            return {"id": self.id, "path": str(path), "size": path.stat().st_size}
        content = await gateway.get(self.id)
        encoding, whole = _encoded(content)
        check_whole(self.offset, "offset", 0, len(whole))
        piece = whole[self.offset : self.offset + _PIECE_CHARS]
        while size(piece) > PAGE_BYTES:
            piece = piece[: len(piece) * 3 // 4]
        result = {"id": self.id, "size": len(content), "encoding": encoding, "content": piece}
        end = self.offset + len(piece)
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
