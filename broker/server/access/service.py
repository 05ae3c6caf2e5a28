"""Admits callers: by a key and a name, or by a browser's session."""

import time
from collections.abc import Awaitable, Callable
from functools import partial

from broker.server.access import audit, keys, sign_ins
from broker.server.access.managing import Managing
from broker.server.access.tokens import LINK_PREFIX, SESSION_PREFIX, digest, new_token
from broker.server.access.withdrawals import ACCESS, Evict, Withdrawals
from broker.server.core.caller import KEEPER, Caller
from broker.server.core.table import Table
from broker.server.datadir import DataDir
from broker.server.store.base import Store, T, Transaction
from station_protocol.errors import Unavailable
from station_protocol.framing import pack, unpack
from station_protocol.limits import Limits
from station_protocol.operations import admin
from station_protocol.operations.base import R

_ADMIT_TRIES = 20


class Access:
    """Register a caller before your next `await`: from then on `evict` is sure to name it.

    Cancelling any call here may or may not undo its change, and leaves nothing half done.
    """

    def __init__(self, store: Store, evict: Evict, clock: Callable[[], float] = time.time) -> None:
        self._store = store
        self._clock = clock
        self.withdrawals = Withdrawals(store, evict, self._now)

    async def start(self, datadir: DataDir) -> None:
        """Make the `local` and `owner` keys, with the secrets that `datadir` holds."""
        self.managing = Managing(self._store, datadir, self._now)
        local, owner = digest(datadir.secret("local")), digest(datadir.secret("owner"))
        home, now = datadir.home(), self._now()

        def install(tx: Transaction) -> None:
            keys.install(tx, keys.LOCAL, local, home, now, alone=not self._store.shared)
            keys.install(tx, keys.OWNER, owner, home, now, alone=not self._store.shared)
            for loss in self._store.losses:
                audit.record(tx, None, "store.loss", "store", now, loss)

        await self._write(install)
        await self.withdrawals.start()

    async def close(self) -> None:
        await self.withdrawals.close()

    async def admit(
        self, secret: str, name: str | None = None, identity: bytes | None = None
    ) -> Caller:
        """`identity` is an Ed25519 public key whose signature has been checked."""
        key = digest(secret)

        def speaker(tx: Transaction, bind: bool = False) -> Caller | None:
            now = self._now()
            return keys.speaker(tx, keys.caller_of(tx, key, now), name, identity, now, bind)

        async def attempt() -> Caller | None:
            return await self._store.read(speaker) or await self._write(partial(speaker, bind=True))

        return await self._unrevoked(attempt)

    async def sign_in(self, token: str) -> str:
        """Trade a sign-in link's token, or a user key, for the secret of a browser session."""
        session, now = new_token(SESSION_PREFIX), self._now()
        redeem = sign_ins.redeem_link if token.startswith(LINK_PREFIX) else sign_ins.redeem_key
        await self._write(lambda tx: redeem(tx, digest(token), digest(session), now))
        return session

    async def admit_session(self, secret: str) -> Caller:
        def caller(tx: Transaction) -> Caller:
            return sign_ins.caller_of(tx, "session", digest(secret), self._now())

        return await self._unrevoked(lambda: self._store.read(caller))

    async def sign_out(self, secret: str) -> None:
        await self._write(lambda tx: sign_ins.remove(tx, digest(secret)))

    async def manage(self, op: admin.AccessOperation[R]) -> R:
        """For someone who has the data directory itself, whether or not its station runs."""
        table = Table(Limits())
        table.add(self.managing)
        # Decoding is what checks the types at every other door: trusted="no" must not pass as true.
        checked: admin.AccessOperation[R] = unpack(pack(op), type(op))
        return await table.call(KEEPER, checked)

    async def _unrevoked(self, attempt: Callable[[], Awaitable[Caller | None]]) -> Caller:
        """A revocation that lands during an attempt cannot end its caller, so attempt again."""
        for _ in range(_ADMIT_TRIES):
            before = self.withdrawals.count
            caller = await attempt()
            if caller is not None and self.withdrawals.count == before:
                return caller
        raise Unavailable("keys are being revoked too fast to admit anyone; try again")

    def _write(self, job: Callable[[Transaction], T]) -> Awaitable[T]:
        return self._store.write(ACCESS, job)

    def _now(self) -> int:
        return int(self._clock() * 1000)
