"""Rotation, expiry, rights to rooms and the audit log, on both databases."""

import pytest

from broker.server.access import audit, managing
from station_protocol.errors import Forbidden, InvalidRequest, NotFound, TooMany, Unauthorized
from station_protocol.operations.admin import (
    CreateKey,
    CreateSignIn,
    ListKeys,
    PruneAudit,
    ReadAudit,
    ReleaseName,
    RevokeKey,
    RotateKey,
)
from tests.server.station.test_access import door, identity, refused  # noqa: F401

# ruff: noqa: F811


async def rotate(door, name, **options):
    return (await door.manage(RotateKey(name, **options))).secret


async def ends_after(door, seconds):
    """What the station would end, that much later."""
    door.later += seconds
    await door.withdrawals.sweep()
    # A sweep of its own, begun before the clock moved, may have ended last.
    whys = [door.revocations.get_nowait() for _ in range(door.revocations.qsize())]
    return lambda caller: next(filter(None, (why(caller) for why in whys)), None)


async def test_both_secrets_are_one_caller_until_the_grace_is_over(door):
    old, mine = await door.key("fleet"), identity()
    before = await door.admit(old, "ada", mine)
    new = await rotate(door, "Fleet", grace=60)
    after = await door.admit(new, "ada", mine)
    assert before == after == await door.admit(old, "ada", mine)
    assert not (await ends_after(door, 30))(before)
    why = await ends_after(door, 31)
    assert "rotated" in why(before) and not why(after)
    await refused(Unauthorized, "grace of this secret is over", door.admit(old))
    assert after == await door.admit(new, "ada", mine)


async def test_a_second_rotation_never_lengthens_a_grace_and_one_of_zero_ends_all(door):
    first = await door.key("fleet")
    second = await rotate(door, "fleet", grace=10)
    third = await rotate(door, "fleet", grace=100)
    door.later += 11
    await refused(Unauthorized, "rotated", door.admit(first))
    await door.admit(second)
    for _ in range(managing.SECRETS_IN_GRACE - 1):
        await rotate(door, "fleet")
    await refused(TooMany, "grace of 0", rotate(door, "fleet"))
    last = await rotate(door, "fleet", grace=0)
    for old in (second, third):
        await refused(Unauthorized, "rotated", door.admit(old))
    await door.admit(last)
    await door.manage(RevokeKey("fleet"))
    await refused(NotFound, "revoked", rotate(door, "fleet"))


@pytest.mark.parametrize("name", ["local", "owner"])
async def test_a_first_key_is_rotated_in_its_file_and_a_restart_keeps_the_grace(door, name):
    old = door.datadir.secret(name)
    new = await rotate(door, name, grace=60)
    assert door.datadir.secret(name) == new != old
    await door.close()
    await door.start(door.datadir)
    assert await door.admit(old) == await door.admit(new)
    door.later += 61
    await refused(Unauthorized, "rotated", door.admit(old))
    await refused(Forbidden, "cannot expire", rotate(door, name, expires_in=5))


async def test_a_browser_session_ends_with_the_secret_that_opened_it(door):
    key = await door.key("grace", human=True)
    by_link = await door.sign_in(await door.manage(CreateSignIn("ada")))
    old = await door.sign_in(key)
    new = await door.sign_in(await rotate(door, "grace", grace=60))
    callers = [await door.admit_session(each) for each in (old, new, by_link)]
    why = await ends_after(door, 61)
    assert [bool(why(caller)) for caller in callers] == [True, False, False]
    await refused(Unauthorized, "ended", door.admit_session(old))
    await rotate(door, "owner", grace=0)
    await refused(Unauthorized, "ended", door.admit_session(by_link))
    await door.admit_session(new)


async def test_a_key_expires_and_a_rotation_renews_it(door):
    key = await door.key("guest", human=True, expires_in=60)
    caller, session = await door.admit(key), await door.sign_in(key)
    assert "expired" in (await ends_after(door, 61))(caller)
    await refused(Unauthorized, "rotate guest --expires", door.admit(key))
    await refused(Unauthorized, "expired", door.admit_session(session))
    assert caller == await door.admit(await rotate(door, "guest", grace=0, expires_in=60))
    await refused(Unauthorized, "rotated", door.admit(key))
    await refused(InvalidRequest, "at once", door.key("never", expires_in=0))


async def test_rights_to_rooms_go_by_the_names_of_rooms(door):
    key = await door.key("s", write_rooms=("agents.room.team.*",), read_rooms=("agents.lobby",))
    grants = (await door.admit(key)).grants
    topics = ["agents.room.team.a", "agents.lobby", "agents.room.team", "agents.room.team.a.b"]
    assert [*map(grants.may_write_room, topics)] == [True, False, False, False]
    assert [*map(grants.may_read_room, topics)] == [True, True, False, False]
    assert grants.describe() == "room team.*; read-room lobby" and not grants.publish
    await refused(InvalidRequest, "matches no room", door.key("t", write_rooms=("a/b",)))
    await refused(InvalidRequest, "leave it out", door.key("t", rooms=True, read_rooms=("a",)))


async def test_the_audit_log_says_who_did_what_and_holds_no_secret(door):
    owner = await door.admit(door.owner)
    made = await door.call(owner, CreateKey("ci", publish=("ci.>",)))
    await door.admit(made.secret, "ada")
    secrets = [made.secret, await rotate(door, "ci")]
    for op in (ReleaseName("ada"), RevokeKey("ci"), RevokeKey("ci"), ListKeys()):
        await door.call(owner, op)
    await refused(NotFound, "no key", door.call(owner, RotateKey("typo")))
    log = await door.call(owner, ReadAudit())
    assert [(each.actor, each.action, each.target, each.detail) for each in log] == [
        ("owner", "key.create", "ci", "publish ci.>"),
        ("station", "key.rotate", "ci", "grace 3600 s"),
        ("owner", "name.release", "ada", ""),
        ("owner", "key.revoke", "ci", ""),
    ]
    assert not any(secret in repr(log) for secret in secrets)
    assert await door.manage(ReadAudit(2, action="key")) == [log[1], log[3]]
    assert await door.manage(ReadAudit(before=log[2].id)) == log[:2]
    door.later += 100
    assert await door.manage(PruneAudit(50)) == 4
    assert [each.action for each in await door.manage(ReadAudit())] == ["audit.prune"]


async def test_a_flood_of_one_action_pushes_out_only_its_own(door, store, monkeypatch):
    monkeypatch.setattr(audit, "ENTRIES_PER_ACTION", 3)
    await door.key("first")

    def flood(tx):
        for number in range(9):
            audit.record(tx, None, "message.redact", str(number), 2**50)
        audit.trim(tx)

    await store.write("flood", flood)
    assert [each.target for each in await door.manage(ReadAudit())] == ["first", "6", "7", "8"]
