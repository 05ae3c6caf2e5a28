"""What a program that embeds a station can do with its keys and names."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from broker.server.access.service import Access
from station_protocol.arguments import as_tuple
from station_protocol.grants import Bounds
from station_protocol.operations import admin


class KeyKeeper(ABC):
    @property
    @abstractmethod
    def _access(self) -> Access: ...

    @abstractmethod
    def _url_with(self, secret: str) -> str: ...

    async def create_key(
        self,
        name: str,
        *,
        human: bool = False,
        trusted: bool = False,
        leaf: bool = False,
        publish: Sequence[str] = (),
        subscribe: Sequence[str] = (),
        serve: Sequence[str] = (),
        rooms: bool = False,
        write_rooms: Sequence[str] = (),
        read_rooms: Sequence[str] = (),
        max_connections: int | None = None,
        max_events: int | None = None,
        max_sends: int | None = None,
        max_stored: int | None = None,
        expires_in: float | None = None,
    ) -> str:
        """Make an access key, and return its URL: the only time that the key is shown.

        With any patterns, or with `rooms`, the key gets only what they list. `max_events` and
        `max_sends` are for each second, `max_stored` is in bytes, and `expires_in` in seconds.
        """
        patterns = (as_tuple(publish), as_tuple(subscribe), as_tuple(serve))
        some_rooms = (as_tuple(write_rooms), as_tuple(read_rooms))
        bounds = Bounds(max_connections, max_events, max_sends, max_stored)
        op = admin.CreateKey(
            name, human, trusted, *patterns, rooms, *some_rooms, bounds, expires_in, leaf
        )
        return self._url_with((await self._access.manage(op)).secret)

    async def rotate_key(
        self, name: str, *, grace: float = admin.GRACE_SECONDS, expires_in: float | None = None
    ) -> str:
        """Return the key's URL with a new secret. The old one works for `grace` more seconds."""
        return self._url_with(
            (await self._access.manage(admin.RotateKey(name, grace, expires_in))).secret
        )

    async def set_key_bounds(
        self,
        name: str,
        *,
        max_connections: int | None = None,
        max_events: int | None = None,
        max_sends: int | None = None,
        max_stored: int | None = None,
    ) -> Bounds:
        """Change those that are given, and return all. 0 lifts a bound. No connection is ended."""
        bounds = Bounds(max_connections, max_events, max_sends, max_stored)
        return await self._access.manage(admin.SetBounds(name, bounds))

    async def revoke_key(self, name: str) -> None:
        """End the key's connections and waits, for good."""
        await self._access.manage(admin.RevokeKey(name))

    async def list_keys(self) -> list[admin.KeyInfo]:
        return await self._access.manage(admin.ListKeys())

    async def list_names(self) -> list[admin.NameInfo]:
        return await self._access.manage(admin.ListNames())

    async def release_name(self, name: str) -> None:
        """Let another identity take the name, and end its holder's connections."""
        await self._access.manage(admin.ReleaseName(name))

    async def audit(self, *, action: str | None = None, limit: int = 100) -> list[admin.AuditEntry]:
        """The newest entries of the audit log, oldest first."""
        return await self._access.manage(admin.ReadAudit(limit, action=action))
