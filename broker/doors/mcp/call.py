"""A call of a tool: its way to a station, and its result in the form and size an agent gets."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

import msgspec

from broker.doors.mcp import brief
from station_protocol.errors import Forbidden, StationError, TooLarge
from station_protocol.hints import reworded
from station_protocol.limits import MIB, Limits
from station_protocol.operations.base import Operation, R

INLINE_BYTES = MIB
"""The largest artifact that travels in a tool's arguments or results."""
BODY_BYTES = 4 * INLINE_BYTES

Fields = dict[str, Any]

RESULT_BYTES = 32_000
"""Hosts cut a result at some 10,000 to 25,000 tokens."""
PAGE_BYTES = RESULT_BYTES - 1000
"""What is left of a result for its entries."""

TOOL_OF = {
    "artifact.put": "mesh_put",
    "presence.list": "mesh_agents",
    "ring.list": "mesh_pending",
    "room.invite": "mesh_invite",
    "room.join": "mesh_join_room",
    "room.members": "mesh_room_state",
    "room.say": "mesh_say",
    "work.findings": "mesh_room_state",
    "work.lanes": "mesh_room_state",
}
"""For the cure of a refusal."""
Results = Literal["full", "brief"]
Result = Fields | str


class Gateway(Protocol):
    """One participant's way to a station, over the network or in this process.

    Cancelling a call frees its wait.
    """

    @property
    def name(self) -> str: ...

    @property
    def limits(self) -> Limits: ...

    def attend(self) -> AbstractAsyncContextManager[None]:
        """Surrounds each use of `limits`, `call`, `put` and `get`."""

    async def call(self, op: Operation[R]) -> R: ...

    async def put(self, content: bytes) -> str: ...

    async def get(self, artifact: str) -> bytes:
        """Refuses an artifact of more than `INLINE_BYTES`."""


@runtime_checkable
class Files(Protocol):
    """A gateway that runs on the agent's own machine, where its paths mean something."""

    async def put_file(self, path: Path, name: str | None) -> str: ...

    async def get_file(self, artifact: str, to: Path) -> Path: ...


def check_inline(size: int) -> None:
    if size > INLINE_BYTES:
        raise TooLarge(
            f"the artifact is {size} bytes; the limit is {INLINE_BYTES} bytes inside a tool call. "
            "Move it as a file, with `station mcp` over stdio or `station put` and `station get`"
        )


def user_key_refusal() -> Forbidden:
    return Forbidden(
        "a user key is refused on MCP, so that no agent can speak as a human; "
        "use an agent key, which `station keys create NAME` makes"
    )


def fields(value: object) -> Fields:
    plain: Fields = msgspec.to_builtins(value)
    return plain


def size(value: object) -> int:
    return len(msgspec.json.encode(value))


def fitted(value: object) -> Fields:
    """Shortens the longest lists until the result fits, and counts the rest in `left_out`."""
    result = fields(value)
    left_out = result.pop("left_out", {})
    lists = {name: items for name, items in result.items() if isinstance(items, list)}
    sizes = {name: size(items) for name, items in lists.items()}
    excess = size(result) - PAGE_BYTES
    while excess > 0 and (longer := [name for name in lists if len(lists[name]) > 1]):
        name = max(longer, key=sizes.__getitem__)
        freed = size(lists[name].pop()) + 1
        sizes[name] -= freed
        excess -= freed
        left_out[name] = left_out.get(name, 0) + 1
    return result | ({"left_out": left_out} if left_out else {})


def failure(error: StationError, renamed: Mapping[str, str] | None = None) -> Fields:
    error = reworded(error, TOOL_OF, renamed or {})
    return {"error": {"code": error.code, "message": error.message, **error.details}}


@dataclass
class Call:
    gateway: Gateway
    is_brief: bool
    cut_early: bool = False
    """The host cuts results at 10,000 bytes, even full ones."""
    shown: set[tuple[str, int]] = field(default_factory=set)
    """The topic and `seq` of the entries in this result, which need no notice."""

    @property
    def page_bytes(self) -> int:
        small = self.is_brief or self.cut_early
        return brief.RESULT_BYTES - 500 if small else PAGE_BYTES

    async def perform(self, op: Operation[R]) -> R:
        return await self.gateway.call(op)

    def result(self, value: object, key: str | None = None) -> Result:
        """In full, a list stands under `key`."""
        if self.is_brief:
            return brief.render(value)
        return fitted(value if key is None else {key: value})

    def receipt(self, words: str, /, **fields: object) -> Result:
        return words if self.is_brief else fields
