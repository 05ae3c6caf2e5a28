"""The owner's operations on keys, names, sign-in links and the audit log."""

from collections.abc import Awaitable, Callable
from functools import partial
from secrets import token_hex
from typing import Any, NamedTuple

import msgspec

from broker.server.access import audit, keys, names, sign_ins
from broker.server.access.tokens import KEY_PREFIX, LINK_PREFIX, digest, new_token
from broker.server.access.withdrawals import ACCESS, RESCHEDULE
from broker.server.core.caller import KEEPER, Caller
from broker.server.core.table import rule, rules_run_by
from broker.server.datadir import DataDir
from broker.server.store.base import Store, T, Transaction
from station_protocol.errors import Forbidden, InvalidRequest, NotFound, TooMany
from station_protocol.grants import Bounds, Grants
from station_protocol.names import fold
from station_protocol.operations import admin
from station_protocol.participants import Author

SECRETS_IN_GRACE = 16

_REMEMBERED_MS = sign_ins.LIFE_SECONDS["session"] * 1000
"""An ended secret is kept to explain its refusal, and until no browser session hangs on it."""


class Context(NamedTuple):
    tx: Transaction
    caller: Caller
    now: int

    def record(self, action: str, target: str, detail: str = "") -> None:
        actor = None if self.caller is KEEPER else self.caller.author
        audit.record(self.tx, actor, action, target, self.now, detail)


class Managing:
    def __init__(self, store: Store, datadir: DataDir, now: Callable[[], int]) -> None:
        self._store, self._datadir, self._now = store, datadir, now

    def read(self, caller: Caller, rule: Callable[[Context, Any], T], op: object) -> Awaitable[T]:
        return self._store.read(lambda tx: rule(Context(tx, caller, self._now()), op))

    def write(self, caller: Caller, rule: Callable[[Context, Any], T], op: object) -> Awaitable[T]:
        return self._store.write(ACCESS, lambda tx: rule(Context(tx, caller, self._now()), op))

    @rule
    async def _rotate_key(self, caller: Caller, op: admin.RotateKey) -> admin.NewKey:
        secret, home = new_token(KEY_PREFIX), self._datadir.home()
        key_id = await self.write(caller, partial(_rotate, digest(secret), home), op)
        if key_id in keys.FIRST:
            self._datadir.replace_secret(key_id, secret)
        return admin.NewKey(op.name, secret)

    @rule
    def _read_audit(self, caller: Caller, op: admin.ReadAudit) -> Awaitable[Any]:
        return audit.read(self._store, op)

    @rule
    async def _prune_audit(self, caller: Caller, op: admin.PruneAudit) -> int:
        prune = partial(audit.prune, before=keys.after(self._now(), -op.age))
        count = sum([await file.write(ACCESS, prune) for file in self._store.files])
        deed = ("audit.prune", f"{count} entries", f"older than {op.age:.10g} s")
        await self.write(caller, lambda ctx, _: ctx.record(*deed), op)
        return count


reads = rules_run_by(Managing, Managing.read)
writes = rules_run_by(Managing, Managing.write)


@writes
def _create_key(ctx: Context, op: admin.CreateKey) -> admin.NewKey:
    if op.human:
        _check_no_model(ctx)
    key_id, secret = token_hex(16), new_token(KEY_PREFIX)
    keys.add(ctx.tx, key_id, op, ctx.now)
    keys.add_secret(ctx.tx, digest(secret), key_id, None)
    ctx.record("key.create", op.name, op.grants().describe())
    if op.expires_in is not None:
        ctx.tx.announce(ACCESS, RESCHEDULE)
    return admin.NewKey(op.name, secret)


def _rotate(new: str, home: str, ctx: Context, op: admin.RotateKey) -> str:
    """Returns the key's id. Of the first two keys, only the secret of `home` is replaced."""
    tx, now, (key_id, author) = ctx.tx, ctx.now, _named(ctx, op.name)
    first = key_id in keys.FIRST
    if op.expires_in is not None:
        if first:
            raise Forbidden(f"the {key_id} key cannot expire; rotate it without an expiry")
        expires_at = keys.after(now, op.expires_in)
        tx.change("UPDATE access_keys SET expires_at = ? WHERE id = ?", expires_at, key_id)
    tx.change("DELETE FROM key_secrets WHERE ends_at < ?", now - _REMEMBERED_MS)
    sql = "SELECT digest, ends_at, home FROM key_secrets WHERE key_id = ?"
    rows = tx.all(f"{sql} AND (ends_at IS NULL OR ends_at > ?)", key_id, now)
    working = {old: ends_at for old, ends_at, its_home in rows if not first or its_home == home}
    if op.grace and len(working) > SECRETS_IN_GRACE:
        raise TooMany(
            f"the key {author.name!r} has {SECRETS_IN_GRACE} old secrets in their grace; "
            "wait, or end them all with a grace of 0"
        )
    end = keys.after(now, op.grace)
    for old, ends_at in working.items():
        sql = "UPDATE key_secrets SET ends_at = ? WHERE digest = ?"
        tx.change(sql, min(end, ends_at or end), old)
        if ends_at is None:
            sign_ins.end_with(tx, old, author.id, owner=key_id == keys.OWNER)
    keys.add_secret(tx, new, key_id, home if first else None)
    ctx.record("key.rotate", op.name, f"grace {op.grace:.10g} s")
    tx.announce(ACCESS, RESCHEDULE)
    return key_id


@writes
def _set_bounds(ctx: Context, op: admin.SetBounds) -> Bounds:
    key_id, _ = _named(ctx, op.name)
    if key_id in keys.FIRST:
        raise Forbidden(f"the {key_id} key cannot have bounds; make another key that has them")
    stored = ctx.tx.value("SELECT bounds FROM access_keys WHERE id = ?", key_id)
    given = {field: most or None for field, most in msgspec.to_builtins(op.bounds).items()}
    bounds = msgspec.structs.replace(keys.decode_bounds(stored), **given)
    stored = keys.encode_bounds(bounds)
    ctx.tx.change("UPDATE access_keys SET bounds = ? WHERE id = ?", stored, key_id)
    ctx.tx.announce(keys.BOUNDS, f"{key_id} {stored or ''}")
    listed = ", ".join(f"{field} {most}" for field, most in msgspec.to_builtins(bounds).items())
    ctx.record("key.set_bounds", op.name, listed or "none")
    return bounds


@writes
def _revoke_key(ctx: Context, op: admin.RevokeKey) -> None:
    try:
        key_id, author = _named(ctx, op.name)
    except NotFound:
        if fold(op.name) in map(fold, ctx.tx.column("SELECT name FROM access_keys")):
            return  # It was revoked before.
        raise
    if key_id in keys.FIRST:
        raise Forbidden(
            f"the {key_id} key cannot be revoked; to replace its secret, "
            f"run `station keys rotate {key_id}`"
        )
    ctx.tx.change("UPDATE access_keys SET revoked_at = ? WHERE id = ?", ctx.now, key_id)
    _unbind(ctx, author, key_id)
    ctx.record("key.revoke", op.name)


@reads
def _list_keys(ctx: Context, op: admin.ListKeys) -> list[admin.KeyInfo]:
    rows = ctx.tx.all(
        "SELECT name, human, trusted, grants, bounds, (SELECT MAX(ends_at) FROM key_secrets"
        " WHERE key_id = access_keys.id AND ends_at > ?), created_at, revoked_at, expires_at"
        " FROM access_keys ORDER BY created_at, name",
        ctx.now,
    )
    found = []
    for name, human, trusted, grants, bounds, grace, made, revoked, expires in rows:
        rights = (bool(human), bool(trusted), msgspec.json.decode(grants, type=Grants))
        bounds = keys.decode_bounds(bounds)
        found.append(admin.KeyInfo(name, *rights, made, revoked, expires, bounds, grace))
    return found


@reads
def _list_names(ctx: Context, op: admin.ListNames) -> list[admin.NameInfo]:
    rows = ctx.tx.all(
        """SELECT p.id, p.name, p.kind, k.name, p.proof, p.created_at
        FROM participants p JOIN access_keys k ON k.id = p.key_id
        WHERE p.folded IS NOT NULL AND p.proof <> 'key' ORDER BY p.folded"""
    )
    return [admin.NameInfo(Author(*row[:3]), *row[3:]) for row in rows]


@writes
def _release_name(ctx: Context, op: admin.ReleaseName) -> None:
    if (held := names.holder(ctx.tx, op.name)) is None:
        raise NotFound(f"nobody holds the name {op.name!r}; see `station names list`")
    if held.proof == "key":
        raise InvalidRequest(f"{op.name!r} is the name of a key; use `station keys revoke` instead")
    _unbind(ctx, held.author)
    ctx.record("name.release", op.name)


@writes
def _create_sign_in(ctx: Context, op: admin.CreateSignIn) -> str:
    _check_no_model(ctx)
    token = new_token(LINK_PREFIX)
    sign_ins.create_link(ctx.tx, op.name, digest(token), ctx.now)
    ctx.record("sign_in.create", op.name)
    return token


def _named(ctx: Context, name: str) -> tuple[str, Author]:
    """The id of a key that is not revoked, and its own participant."""
    held = names.holder(ctx.tx, name)
    if held is None or held.proof != "key":
        raise NotFound(f"there is no key named {name!r}, or it is revoked; see `station keys list`")
    return held.key_id, held.author


def _unbind(ctx: Context, who: Author, *keys_too: str) -> None:
    """Free its name, and end what it and those keys have open."""
    sql = "UPDATE participants SET folded = NULL, shape = NULL, folded_shape = NULL WHERE id = ?"
    ctx.tx.change(sql, who.id)
    ctx.tx.change("DELETE FROM sign_ins WHERE participant_id = ?", who.id)
    ctx.tx.announce(ACCESS, " ".join([*keys_too, who.id]))


def _check_no_model(ctx: Context) -> None:
    if ctx.caller.automated:
        raise Forbidden("a program under `station run` may not make a way to speak as a person")
