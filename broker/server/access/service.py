"""Admits callers, and carries out the owner's operations on keys, names and the audit log."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from msgspec import to_builtins

from broker.server.access import audit, keys, names, rotation, sign_ins
from broker.server.access.tokens import KEY_PREFIX, LINK_PREFIX, SESSION_PREFIX, digest, new_token
from broker.server.access.withdrawals import ACCESS, RESCHEDULE, Evict, Withdrawals
from broker.server.core.caller import KEEPER, Caller
from broker.server.core.table import Table, rule, rules_run_by
from broker.server.datadir import DataDir
from broker.server.store.base import Store, T, Transaction
from station_protocol.errors import Forbidden, Unavailable
from station_protocol.framing import pack, unpack
from station_protocol.grants import Bounds
from station_protocol.limits import Limits
from station_protocol.operations import admin
from station_protocol.operations.base import R

_ADMIT_TRIES = 20


class Context(NamedTuple):
    tx: Transaction
    caller: Caller
    now: int

    def record(self, action: str, target: str, detail: str = "") -> None:
        actor = None if self.caller is KEEPER else self.caller.author
        audit.record(self.tx, actor, action, target, self.now, detail)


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

    async def manage(self, op: admin.AccessOperation[R]) -> R:
        """For someone who has the data directory itself, whether or not its station runs."""
        table = Table(Limits())
        table.add(self)
        # Decoding is what checks the types at every other door: trusted="no" must not pass as true.
        checked: admin.AccessOperation[R] = unpack(pack(op), type(op))
        return await table.call(KEEPER, checked)

    def read(self, caller: Caller, rule: Callable[[Context, Any], T], op: object) -> Awaitable[T]:
        return self._store.read(lambda tx: rule(Context(tx, caller, self._now()), op))

    def write(self, caller: Caller, rule: Callable[[Context, Any], T], op: object) -> Awaitable[T]:
        return self._write(lambda tx: rule(Context(tx, caller, self._now()), op))

    @rule
    async def _rotate(self, caller: Caller, op: admin.RotateKey) -> admin.NewKey:
        secret, home = new_token(KEY_PREFIX), self._datadir.home()

        def rotate(ctx: Context, op: admin.RotateKey) -> str:
            key_id = rotation.rotate(ctx.tx, op, digest(secret), home, ctx.now)
            ctx.record("key.rotate", op.name, f"grace {op.grace:.10g} s")
            ctx.tx.announce(ACCESS, RESCHEDULE)
            return key_id

        key_id = await self.write(caller, rotate, op)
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

    @rule
    def _read_audit(self, caller: Caller, op: admin.ReadAudit) -> Awaitable[Any]:
        return audit.read(self._store, op)

    @rule
    async def _prune_audit(self, caller: Caller, op: admin.PruneAudit) -> int:
        now = self._now()
        prune = partial(audit.prune, before=keys.after(now, -op.age))
        count = sum([await file.write(ACCESS, prune) for file in self._store.files])
        deed = ("audit.prune", f"{count} entries", f"older than {op.age:.10g} s")
        await self._write(lambda tx: Context(tx, caller, now).record(*deed))
        return count

    def _now(self) -> int:
        return int(self._clock() * 1000)


reads = rules_run_by(Access, Access.read)
writes = rules_run_by(Access, Access.write)


@writes
def _create_key(ctx: Context, op: admin.CreateKey) -> admin.NewKey:
    _check_no_model(ctx, making_a_person=op.human)
    secret = new_token(KEY_PREFIX)
    keys.create(ctx.tx, op, digest(secret), ctx.now)
    ctx.record("key.create", op.name, op.grants().describe())
    if op.expires_in is not None:
        ctx.tx.announce(ACCESS, RESCHEDULE)
    return admin.NewKey(op.name, secret)


@writes
def _set_bounds(ctx: Context, op: admin.SetBounds) -> Bounds:
    bounds = keys.set_bounds(ctx.tx, op.name, op.bounds)
    listed = ", ".join(f"{field} {most}" for field, most in to_builtins(bounds).items())
    ctx.record("key.set_bounds", op.name, listed or "none")
    return bounds


@writes
def _revoke_key(ctx: Context, op: admin.RevokeKey) -> None:
    if ids := keys.revoke(ctx.tx, op.name, ctx.now):
        ctx.record("key.revoke", op.name)
    ctx.tx.announce(ACCESS, " ".join(ids))


@reads
def _list_keys(ctx: Context, op: admin.ListKeys) -> list[admin.KeyInfo]:
    return keys.listing(ctx.tx, ctx.now)


@reads
def _list_names(ctx: Context, op: admin.ListNames) -> list[admin.NameInfo]:
    return names.listing(ctx.tx)


@writes
def _release_name(ctx: Context, op: admin.ReleaseName) -> None:
    ctx.tx.announce(ACCESS, names.release(ctx.tx, op.name).id)
    ctx.record("name.release", op.name)


@writes
def _create_sign_in(ctx: Context, op: admin.CreateSignIn) -> str:
    _check_no_model(ctx, making_a_person=True)
    token = new_token(LINK_PREFIX)
    sign_ins.create_link(ctx.tx, op.name, digest(token), ctx.now)
    ctx.record("sign_in.create", op.name)
    return token


def _check_no_model(ctx: Context, *, making_a_person: bool) -> None:
    if making_a_person and ctx.caller.automated:
        raise Forbidden("a program under `station run` may not make a way to speak as a person")
