"""Admits callers, carries out the owner's operations, and spreads revocations."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from typing import Any, ClassVar, cast

from broker.rooms.caller import Caller
from broker.station.access import keys, names, sign_ins
from broker.station.datadir import DataDir
from broker.station.tokens import KEY_PREFIX, LINK_PREFIX, SESSION_PREFIX, digest, new_token
from broker.store.base import Store, T, Transaction
from station_protocol.errors import Forbidden, InvalidRequest, StationError, Unavailable
from station_protocol.operations import admin
from station_protocol.operations.base import Operation, R

# Both the scope of every write here, and the channel for the ids of what has lost its access.
_ACCESS = "access"
_ADMIT_TRIES = 20
_CATCH_UP_SECONDS = 0.5


class Access:
    """Register a caller before your next `await`: from then on `on_revoked` is sure to name it.

    Cancelling any call here may or may not undo its change, and leaves nothing half done.
    """

    OPERATIONS: ClassVar[tuple[type[Operation[Any]], ...]] = (
        admin.CreateKey,
        admin.ListKeys,
        admin.RevokeKey,
        admin.ListNames,
        admin.ReleaseName,
        admin.CreateSignIn,
    )

    def __init__(
        self,
        store: Store,
        on_revoked: Callable[[Callable[[Caller], bool]], None],
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._store = store
        self._on_revoked = on_revoked
        self._clock = clock
        self._revocations = 0
        self._behind = False
        self._catching_up: asyncio.Task[None] | None = None
        self._closed = False
        store.listen(_ACCESS, self._heard)

    async def start(self, datadir: DataDir) -> None:
        """Make the `local` and `owner` keys, with the secrets that `datadir` holds."""
        local, owner = digest(datadir.secret("local")), digest(datadir.secret("owner"))
        home, now = datadir.home(), self._now()

        def install(tx: Transaction) -> None:
            keys.install(tx, keys.LOCAL, local, home, now, alone=not self._store.shared)
            keys.install(tx, keys.OWNER, owner, home, now, alone=not self._store.shared)

        await self._write(install)

    async def close(self) -> None:
        self._closed = True
        if self._catching_up is not None:
            self._catching_up.cancel()
            await asyncio.wait([self._catching_up])

    async def admit(
        self, secret: str, name: str | None = None, identity: bytes | None = None
    ) -> Caller:
        """`identity` is an Ed25519 public key whose signature has been checked."""
        key = digest(secret)

        async def attempt() -> Caller | None:
            known = await self._store.read(lambda tx: keys.speaker(tx, key, name, identity, None))
            now = self._now()
            return known or await self._write(lambda tx: keys.speaker(tx, key, name, identity, now))

        return await self._unrevoked(attempt)

    async def sign_in(self, token: str) -> str:
        """Trade a sign-in link's token, or a user key, for the secret of a browser session."""
        session, now = new_token(SESSION_PREFIX), self._now()
        redeem = sign_ins.redeem_link if token.startswith(LINK_PREFIX) else sign_ins.redeem_key
        await self._write(lambda tx: redeem(tx, digest(token), digest(session), now))
        return session

    async def admit_session(self, secret: str) -> Caller:
        session, now = digest(secret), self._now()
        return await self._unrevoked(
            lambda: self._store.read(lambda tx: sign_ins.caller_of(tx, "session", session, now))
        )

    async def sign_out(self, secret: str) -> None:
        await self._write(lambda tx: sign_ins.remove(tx, digest(secret)))

    async def call(self, caller: Caller, op: Operation[R]) -> R:
        if not caller.owner:
            raise Forbidden(f"{op.op} needs the owner's key; `station url --owner` prints its URL")
        return await self.manage(op)

    async def manage(self, op: Operation[R]) -> R:
        """Carry out an operation for someone who has the data directory itself."""
        return cast(R, await self._manage(op, self._now()))

    async def _manage(self, op: object, now: int) -> object:
        match op:
            case admin.CreateKey():
                secret = new_token(KEY_PREFIX)
                await self._write(lambda tx: keys.create(tx, op, digest(secret), now))
                return admin.NewKey(op.name, secret)
            case admin.CreateSignIn(name):
                token = new_token(LINK_PREFIX)
                await self._write(lambda tx: sign_ins.create_link(tx, name, digest(token), now))
                return token
            case admin.ListKeys():
                return await self._store.read(keys.listing)
            case admin.ListNames():
                return await self._store.read(names.listing)
            case admin.RevokeKey(name):
                return await self._withdraw(lambda tx: keys.revoke(tx, name, now))
            case admin.ReleaseName(name):
                return await self._withdraw(lambda tx: [names.release(tx, name).id])
        raise InvalidRequest(f"{type(op).__name__} is not an operation on keys or names")

    def _withdraw(self, job: Callable[[Transaction], Collection[str]]) -> Awaitable[object]:
        return self._write(lambda tx: tx.announce(_ACCESS, " ".join(job(tx))))

    async def _unrevoked(self, attempt: Callable[[], Awaitable[Caller | None]]) -> Caller:
        """A revocation that lands during an attempt cannot end its caller, so attempt again."""
        for _ in range(_ADMIT_TRIES):
            before = self._revocations
            caller = await attempt()
            if caller is not None and self._revocations == before:
                return caller
        raise Unavailable("keys are being revoked too fast to admit anyone; try again")

    def _heard(self, subject: str | None, local: object) -> None:
        if subject is not None:
            self._end(subject.split())
        elif not self._closed:
            self._behind = True
            if self._catching_up is None or self._catching_up.done():
                self._catching_up = asyncio.create_task(self._catch_up())

    async def _catch_up(self) -> None:
        while self._behind:
            self._behind = False
            try:
                ids = await self._store.read(
                    lambda tx: keys.revoked_ids(tx) | names.released_ids(tx)
                )
            except StationError:
                self._behind = True
                await asyncio.sleep(_CATCH_UP_SECONDS)
            else:
                self._end(ids)

    def _end(self, ids: Collection[str]) -> None:
        self._revocations += 1
        self._on_revoked(lambda caller: caller.key_id in ids or caller.author.id in ids)

    def _write(self, job: Callable[[Transaction], T]) -> Awaitable[T]:
        return self._store.write(_ACCESS, job)

    def _now(self) -> int:
        return int(self._clock() * 1000)
