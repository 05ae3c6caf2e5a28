"""Admits callers, and carries out the owner's operations on keys, names and the audit log."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import cast

from msgspec import to_builtins

from broker.server.access import audit, keys, names, rotation, sign_ins
from broker.server.access.tokens import KEY_PREFIX, LINK_PREFIX, SESSION_PREFIX, digest, new_token
from broker.server.access.withdrawals import ACCESS, RESCHEDULE, Evict, Withdrawals
from broker.server.core.caller import Caller
from broker.server.datadir import DataDir
from broker.server.store.base import Store, T, Transaction
from station_protocol.errors import Forbidden, InvalidRequest, Unavailable
from station_protocol.operations import admin
from station_protocol.operations.base import R
from station_protocol.participants import Author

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
        self._datadir = datadir
        local, owner = digest(datadir.secret("local")), digest(datadir.secret("owner"))
        home, now = datadir.home(), self._now()

        def install(tx: Transaction) -> None:
            keys.install(tx, keys.LOCAL, local, home, now, alone=not self._store.shared)
            keys.install(tx, keys.OWNER, owner, home, now, alone=not self._store.shared)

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
            return keys.speaker(tx, key, name, identity, self._now(), bind=bind)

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
        session = digest(secret)
        return await self._unrevoked(
            lambda: self._store.read(
                lambda tx: sign_ins.caller_of(tx, "session", session, self._now())
            )
        )

    async def sign_out(self, secret: str) -> None:
        await self._write(lambda tx: sign_ins.remove(tx, digest(secret)))

    async def call(self, caller: Caller, op: admin.AccessOperation[R]) -> R:
        check_owner(caller, op.op)
        return await self.manage(op, caller.author)

    async def manage(self, op: admin.AccessOperation[R], actor: Author | None = None) -> R:
        """With no `actor`, it is for someone who has the data directory itself."""
        op.check()
        now = self._now()
        match op:
            case admin.ListKeys():
                return cast(R, await self._store.read(lambda tx: keys.listing(tx, now)))
            case admin.ListNames():
                return cast(R, await self._store.read(names.listing))
            case admin.ReadAudit() as query:
                return cast(R, await self._store.read(lambda tx: audit.read(tx, query)))
            case admin.RotateKey() as rotate:
                return cast(R, await self._rotate(rotate, actor, now))
        return cast(R, await self._write(lambda tx: _change(tx, op, actor, now)))

    async def _rotate(self, op: admin.RotateKey, actor: Author | None, now: int) -> admin.NewKey:
        secret, home = new_token(KEY_PREFIX), self._datadir.home()

        def rotate(tx: Transaction) -> str:
            key_id = rotation.rotate(tx, op, digest(secret), home, now)
            audit.record(tx, actor, "key.rotate", op.name, now, f"grace {op.grace:.10g} s")
            tx.announce(ACCESS, RESCHEDULE)
            return key_id

        key_id = await self._write(rotate)
        if key_id in keys.FIRST:
            self._datadir.replace_secret(key_id, secret)
        return admin.NewKey(op.name, secret)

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


def check_owner(caller: Caller, doing: str) -> None:
    if not caller.owner:
        raise Forbidden(f"{doing} needs the owner's key; `station url --owner` prints its URL")


def _change(tx: Transaction, op: object, actor: Author | None, now: int) -> object:
    record = partial(audit.record, tx, actor, now=now)
    match op:
        case admin.CreateKey():
            secret = new_token(KEY_PREFIX)
            keys.create(tx, op, digest(secret), now)
            record("key.create", op.name, detail=keys.grants_of(op).describe())
            if op.expires_in is not None:
                tx.announce(ACCESS, RESCHEDULE)
            return admin.NewKey(op.name, secret)
        case admin.SetBounds(name, changes):
            bounds = keys.set_bounds(tx, name, changes)
            listed = ", ".join(f"{field} {most}" for field, most in to_builtins(bounds).items())
            record("key.set_bounds", name, detail=listed or "none")
            return bounds
        case admin.CreateSignIn(name):
            token = new_token(LINK_PREFIX)
            sign_ins.create_link(tx, name, digest(token), now)
            record("sign_in.create", name)
            return token
        case admin.RevokeKey(name):
            if ids := keys.revoke(tx, name, now):
                record("key.revoke", name)
            tx.announce(ACCESS, " ".join(ids))
            return None
        case admin.ReleaseName(name):
            tx.announce(ACCESS, names.release(tx, name).id)
            record("name.release", name)
            return None
        case admin.PruneAudit(age):
            count = audit.prune(tx, keys.after(now, -age))
            record("audit.prune", f"{count} entries", detail=f"older than {age:.10g} s")
            return count
    raise InvalidRequest(f"{type(op).__name__} is not an operation on keys or names")
