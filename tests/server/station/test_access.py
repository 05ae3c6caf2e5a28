import asyncio
import string
import time

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from broker.server.access import names, sign_ins
from broker.server.access.service import Access
from broker.server.core.table import Table
from broker.server.datadir import DataDir
from broker.server.store import participants
from broker.server.store.open import open_store
from station_protocol.errors import (
    Conflict,
    Forbidden,
    InvalidRequest,
    NotFound,
    TooMany,
    Unauthorized,
)
from station_protocol.grants import Grants
from station_protocol.limits import Limits
from station_protocol.operations.admin import (
    CreateKey,
    CreateSignIn,
    ListKeys,
    ListNames,
    ReleaseName,
    RevokeKey,
)


class Door(Access):
    """An `Access` with its data directory, a clock to move, and a record of revocations."""

    @classmethod
    async def open(cls, store, path):
        revocations = asyncio.Queue()
        door = cls(store, revocations.put_nowait, lambda: time.time() + door.later)
        door.revocations, door.later, door.datadir = revocations, 0, DataDir(path)
        await door.start(door.datadir)
        door.local, door.owner = door.datadir.secret("local"), door.datadir.secret("owner")
        return door

    def call(self, caller, op):
        table = Table(Limits())
        table.add(self.managing)
        return table.call(caller, op)

    async def key(self, name, **options):
        return (await self.manage(CreateKey(name, **options))).secret


@pytest.fixture
async def door(store, tmp_path):
    door = await Door.open(store, tmp_path / "data")
    yield door
    await door.close()


def identity():
    return Ed25519PrivateKey.generate().public_key().public_bytes_raw()


async def refused(error, cause, call):
    with pytest.raises(error, match=cause):
        await call


async def test_the_first_keys(door):
    local, owner = await door.admit(door.local), await door.admit(door.owner)
    assert (local.author.name, local.owner, owner.owner) == ("local", False, True)
    assert len(bytes.fromhex(local.author.id)) == 32
    assert [key.name for key in await door.call(owner, ListKeys())] == ["local", "owner"]
    await refused(Forbidden, "owner's key", door.call(local, ListKeys()))
    await refused(Forbidden, "cannot be revoked", door.manage(RevokeKey("Owner")))
    for wrong in ("", "qsk_wrong", "\ud83d", door.local + " "):
        await refused(Unauthorized, "unknown", door.admit(wrong))

    session = await door.sign_in(await door.manage(CreateSignIn("grace")))
    await door.start(door.datadir)
    assert (await door.admit_session(session)).owner
    (door.datadir.path / "owner.key").unlink()
    await door.start(door.datadir)
    assert await door.admit(door.datadir.secret("owner")) == owner
    await refused(Unauthorized, "unknown", door.admit(door.owner))
    await refused(Unauthorized, "sign in again", door.admit_session(session))


async def test_a_key_gets_what_is_listed_and_is_stored_hashed(door, store):
    new = await door.manage(CreateKey("ci", trusted=True, publish=("ci.>",)))
    caller = await door.admit(new.secret)
    assert caller.grants == Grants(publish=("ci.>",), subscribe=(), serve=(), rooms=False)
    assert (caller.trusted, caller.owner, caller.author.kind) == (True, False, "agent")
    assert (await door.admit(await door.key("all"))).grants == Grants()
    only_rooms = Grants(publish=(), subscribe=(), serve=())
    assert (await door.admit(await door.key("talk", rooms=True))).grants == only_rooms
    stored = await store.read(lambda tx: tx.all("SELECT * FROM key_secrets, access_keys"))
    assert new.secret[4:] not in repr((stored, new, caller))
    await refused(Conflict, "taken by a key", door.key("CI"))
    await refused(InvalidRequest, "last token", door.key("bad", serve=(">.a",)))
    await refused(InvalidRequest, "Expected `array`", door.key("bad", serve="jobs"))


async def test_a_name_is_bound_to_its_identity_and_its_key(door, store):
    mine, other_key = identity(), await door.key("other")
    ada = await door.admit(door.local, "Ada", mine)
    assert ada.author.id == mine.hex()
    commits = []
    store.on_commit = commits.append
    assert await door.admit(door.local, "ada", mine) == ada
    assert not commits
    await refused(Conflict, "another identity", door.admit(door.local, "ada", identity()))
    await refused(Conflict, "names release Ada", door.admit(door.local, "ada"))
    await refused(Conflict, "another key", door.admit(other_key, "ada", mine))
    await refused(Conflict, "bound to the name 'Ada'", door.admit(door.local, "eve", mine))
    await refused(Conflict, "taken by a key", door.admit(door.local, "other", identity()))
    await refused(Conflict, "taken", door.key("ada"))
    await refused(InvalidRequest, "invisible", door.admit(door.local, "a\u200bda", identity()))

    script = await door.admit(door.local, "script")
    assert await door.admit(door.local, "script") == script
    await refused(Conflict, "HTTP client", door.admit(door.local, "script", identity()))
    await refused(Conflict, "another key", door.admit(other_key, "script"))
    listed = [(name.author, name.key, name.proof) for name in await door.manage(ListNames())]
    assert listed == [(ada.author, "local", "identity"), (script.author, "local", "header")]

    order_eight = "c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a"
    for unusable in ("00" * 32, "01" + "00" * 31, order_eight, script.author.id):
        await refused(Unauthorized, "usable", door.admit(door.local, "x", bytes.fromhex(unusable)))


async def test_one_of_many_wins_a_name_and_a_key_has_only_so_many(door, monkeypatch):
    racers = [door.admit(door.local, "ada", identity()) for _ in range(20)]
    results = await asyncio.gather(*racers, return_exceptions=True)
    assert sum(isinstance(result, Conflict) for result in results) == 19
    monkeypatch.setattr(names, "NAMES_PER_KEY", 2)
    await door.admit(door.local, "bob")
    await refused(TooMany, "limit of 2", door.admit(door.local, "cy"))


async def test_names_that_look_taken_are_refused(door):
    for name in ("ada", "paul", "modem", "Иван", "李雷", "worker-1", "worker-2", "josé", "jose"):
        await door.admit(door.local, name, identity())
    for twin in ("\u0430da", "\u0391DA", "pau1", "PauI", "rnodern", "Ив\x61н", "l0cal", "stati0n"):
        await refused(Conflict, "looks like", door.admit(door.local, twin, identity()))
    for same in ("\uff41da", "jose\u0301", "иван"):
        await refused(Conflict, "taken", door.key(same))


def test_the_shortcut_for_ascii_agrees_with_the_full_table():
    text = string.ascii_letters + string.digits + "-_."
    assert text.translate(names._ASCII) == text.translate(names._prototypes())


async def test_releasing_a_name_ends_its_holder_and_frees_it(door, store):
    ada, bob = await door.admit(door.local, "ada", identity()), await door.admit(door.local, "bob")
    await door.manage(ReleaseName("ADA"))
    ends = door.revocations.get_nowait()
    assert ends(ada) and not ends(bob)
    await refused(NotFound, "nobody", door.manage(ReleaseName("ada")))
    await refused(InvalidRequest, "keys revoke", door.manage(ReleaseName("local")))
    heir = await door.admit(door.local, "ada", identity())
    for who, found in [("Ada", heir.author), (ada.author.id, ada.author), ("nobody", None)]:
        assert await store.read(lambda tx, who=who: participants.find(tx, who)) == found


async def test_revoking_a_key_ends_all_it_admitted_and_its_nodes_may_move_on(door):
    old, mine = await door.key("fleet"), identity()
    callers = [await door.admit(old), await door.admit(old, "ada", mine)]
    await door.manage(RevokeKey("fleet"))
    ends = door.revocations.get_nowait()
    assert all(map(ends, callers)) and not ends(await door.admit(door.local))
    await door.manage(RevokeKey("fleet"))
    await refused(NotFound, "no key", door.manage(RevokeKey("typo")))
    new = await door.key("fleet")
    await refused(Unauthorized, "revoked", door.admit(old, "ada", mine))
    await refused(Conflict, "taken", door.admit(new, "ada", identity()))
    moved = await door.admit(new, "ada", mine)
    assert moved.author == callers[1].author
    assert not ends(moved)
    assert (await door.admit(new)).author.id != callers[0].author.id


async def test_a_revocation_that_overtakes_an_admit_is_not_missed(door, store, monkeypatch):
    secret, read = await door.key("ci"), store.read

    async def overtaken(job):
        result = await read(job)
        await door.manage(RevokeKey("ci"))
        return result

    monkeypatch.setattr(store, "read", overtaken)
    await refused(Unauthorized, "revoked", door.admit(secret))


async def test_a_link_signs_a_human_in_once_and_soon(door):
    token, late = [await door.manage(CreateSignIn("grace")) for _ in range(2)]
    await refused(Unauthorized, "session", door.admit_session(token))
    session = await door.sign_in(token)
    grace = await door.admit_session(session)
    assert (grace.author.name, grace.author.kind, grace.owner) == ("grace", "human", True)
    await refused(Unauthorized, "used", door.sign_in(token))
    await refused(Unauthorized, "unknown", door.admit(session))
    await refused(Conflict, "a person", door.admit(door.owner, "grace"))
    await refused(Conflict, "taken", door.manage(CreateSignIn("local")))
    door.later = sign_ins.LIFE_SECONDS["link"] + 1
    await refused(Unauthorized, "expired", door.sign_in(late))
    assert (await door.admit(await door.key("grace", human=True))).author == grace.author
    door.later += sign_ins.LIFE_SECONDS["session"]
    await refused(Unauthorized, "ended", door.admit_session(session))


async def test_a_user_key_speaks_as_itself_and_its_sessions_end_with_it(door, monkeypatch):
    monkeypatch.setattr(sign_ins, "PER_PERSON", 2)
    secret, sessions = await door.key("grace", human=True), []
    await refused(Forbidden, "no name", door.admit(secret, "ada", identity()))
    await refused(Forbidden, "agent key", door.sign_in(door.owner))
    for door.later in range(3):
        sessions.append(await door.sign_in(secret))
    await door.sign_out(sessions[1])
    for ended in sessions[:2]:
        await refused(Unauthorized, "ended", door.admit_session(ended))
    assert await door.admit_session(sessions[2]) == await door.admit(secret)
    await door.manage(RevokeKey("grace"))
    await refused(Unauthorized, "ended", door.admit_session(sessions[2]))


async def test_stations_share_keys_and_hear_of_revocations_even_after_a_gap(postgres, tmp_path):
    url = postgres.new_database()
    stores = [await open_store(tmp_path, url, mesh=True) for _ in range(2)]
    one, two = [await Door.open(store, tmp_path / str(n)) for n, store in enumerate(stores)]
    local = await two.admit(one.local)
    assert local == await one.admit(two.local)
    heard, missed = [await two.admit(await one.key(name)) for name in ("heard", "missed")]
    await one.manage(RevokeKey("heard"))
    assert (await two.revocations.get())(heard)
    unannounced = "UPDATE access_keys SET revoked_at = 1 WHERE name = 'missed'"
    await stores[0].write("s", lambda tx: tx.change(unannounced))
    postgres.restart()
    ends = await two.revocations.get()
    assert ends(missed) and not ends(local)
    for closable in (one, two, *stores):
        await closable.close()
