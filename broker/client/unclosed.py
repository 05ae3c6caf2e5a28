"""What becomes of a node that its program never closes."""

import atexit
import logging
import os
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress

log = logging.getLogger(__name__)


class Unclosed:
    """`asyncio.run` ends by closing each suspended asynchronous generator, and waits for that.

    So one of those closes the node, after the program's own tasks have ended. If the loop just
    stops instead, all that can be done is to say at exit what was lost.
    """

    def __init__(self, close: Callable[[], Awaitable[None]], in_doubt: Callable[[], int]) -> None:
        self._close: Callable[[], Awaitable[None]] | None = close
        self._in_doubt = in_doubt
        self._process = os.getpid()
        self._generator = self._until_the_loop_ends()
        with suppress(StopIteration):
            self._generator.asend(None).send(None)
        atexit.register(self._warn)

    def cancel(self) -> None:
        """The node is being closed."""
        atexit.unregister(self._warn)
        if self._close is not None:
            self._close = None
            with suppress(StopIteration):
                self._generator.aclose().send(None)

    async def _until_the_loop_ends(self) -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            close, self._close = self._close, None
            if close is not None:
                await close()

    def _warn(self) -> None:
        self.cancel()
        if self._process == os.getpid() and (count := self._in_doubt()):
            log.warning("%d events may not have reached the station: close() the node", count)
