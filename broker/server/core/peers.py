"""The other stations of a mesh, as far as live state needs them."""

from collections.abc import Callable
from typing import Protocol


class Peers(Protocol):
    def answer(self, question: str, respond: Callable[[bytes], bytes]) -> None:
        """Say how this station answers when another one asks `question`."""

    async def ask(self, question: str, body: bytes) -> list[bytes]:
        """The answers of the other stations that can be reached now. It never raises."""


class Alone:
    """The peers of a single station: none."""

    def answer(self, question: str, respond: Callable[[bytes], bytes]) -> None:
        pass

    async def ask(self, question: str, body: bytes) -> list[bytes]:
        return []
