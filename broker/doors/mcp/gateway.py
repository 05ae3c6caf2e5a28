"""What the tools need of a station, whether it is across the network or in this process."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol, runtime_checkable

from station_protocol.errors import Forbidden, TooLarge
from station_protocol.limits import MIB, Limits
from station_protocol.operations.base import Operation, R

INLINE_BYTES = MIB
"""The largest artifact that travels in a tool's arguments or results."""
BODY_BYTES = 4 * INLINE_BYTES


class Gateway(Protocol):
    """One participant's way to a station. Cancelling a call frees its wait."""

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
