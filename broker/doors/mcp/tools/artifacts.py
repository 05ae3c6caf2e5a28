"""Putting and getting artifacts."""

import base64
import os
from pathlib import Path
from typing import Literal

from broker.doors.mcp import brief
from broker.doors.mcp.call import Call, Files, Gateway, Result, check_inline, size
from broker.doors.mcp.tools.base import tool
from station_protocol.arguments import check_whole
from station_protocol.errors import InvalidRequest
from station_protocol.operations.artifacts import LabelArtifact, check_label

_PIECE_CHARS = 24_000


@tool("mesh_put", touches_files=True, meant=("content",))
async def put(
    call: Call,
    content: str | None = None,
    encoding: Literal["text", "base64"] = "text",
    path: str | None = None,
    name: str | None = None,
) -> Result:
    """Store a log, diff or file (content or path), and get an id for refs."""
    if path is not None and not content:
        stored = await _files(call.gateway, "path").put_file(_path(path), name)
        return call.receipt(stored, id=stored)
    if content is None or path is not None:
        raise InvalidRequest("give either content or path")
    data = content.encode() if encoding == "text" else _decoded(content)
    check_inline(len(data))
    check_label(name, None)
    stored = await call.gateway.put(data)
    if name is not None:
        await call.perform(LabelArtifact(stored, name))
    return call.receipt(stored, id=stored, size=len(data))


@tool("mesh_get", destructive=True, touches_files=True)
async def get(call: Call, id: str, to: str | None = None, offset: int = 0) -> Result:
    """Fetch a ref in pieces, or write it to the file `to`."""
    if to is not None:
        if offset:
            raise InvalidRequest("a file is written whole; leave out offset")
        path = await _files(call.gateway, "to").get_file(id, _path(to))
        written = path.stat().st_size
        return call.receipt(f"wrote {written} bytes", id=id, path=str(path), size=written)
    content = await call.gateway.get(id)
    encoding, whole = _encoded(content)
    check_whole(offset, "offset", 0, len(whole))
    piece = whole[offset : offset + _PIECE_CHARS]
    while size(piece) + 2 * call.is_brief * len(piece.splitlines()) > call.page_bytes:
        piece = piece[: len(piece) * 3 // 4]
    result = {"id": id, "size": len(content), "encoding": encoding, "content": piece}
    end = offset + len(piece)
    if call.is_brief:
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
