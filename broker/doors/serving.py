"""What the doors share: failing to listen, and ending a caller's work with a reason."""

import asyncio
import errno
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from station_protocol.errors import Conflict, InvalidRequest, StationError
from station_protocol.urls import Address, format_address


def cannot_listen(door: str, address: Address, error: OSError) -> StationError:
    where, cure = format_address(address), f"choose another with --{door.lower()}"
    if error.errno == errno.EADDRINUSE:
        return Conflict(f"the {door} address {where} is in use; stop what listens there, or {cure}")
    return InvalidRequest(f"cannot serve {door} on {where} ({error.strerror or error}); {cure}")


class Interruptible:
    ended: StationError | None = None
    _scope: asyncio.Timeout | None = None

    def end(self, reason: StationError) -> None:
        """Cancel the work within `interruptible`, now or as it begins. That raises the reason."""
        if self.ended is None:
            self.ended = reason
            if self._scope is not None:
                self._scope.reschedule(0)

    @asynccontextmanager
    async def interruptible(self) -> AsyncIterator[None]:
        if self.ended is not None:
            raise self.ended
        try:
            async with asyncio.timeout(None) as self._scope:
                yield
        except TimeoutError:
            if self.ended is None:
                raise
            raise self.ended from None
        finally:
            self._scope = None
