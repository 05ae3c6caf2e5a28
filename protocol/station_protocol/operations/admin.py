"""What only the owner's key may do: keys, names, sign-in links, the audit log and backups.

Times are unix milliseconds, and durations are seconds.
"""

from typing import Annotated, Literal

import msgspec

from station_protocol.arguments import check_seconds
from station_protocol.errors import InvalidRequest, TooMany
from station_protocol.grants import Bounds, Grants, room_pattern
from station_protocol.limits import Limits
from station_protocol.operations.base import Operation, R, by, operation, seconds, whole
from station_protocol.participants import Author
from station_protocol.topics import check_pattern

PATTERNS_PER_KEY = 256
GRACE_SECONDS = 3600.0
AUDIT_PAGE = 1000

_LONGEST = 100 * 366 * 86_400

Proof = Literal["identity", "header", "key", "link"]
"""What shows that a caller is a name's holder: an Ed25519 identity and a key, a key and the
`Station-Name` header, the key of that name, or a sign-in link from the owner."""


def _check_expiry(seconds: float | None) -> None:
    check_seconds(seconds, "expires_in", _LONGEST)
    if seconds == 0:
        raise InvalidRequest("a key cannot expire at once; leave the expiry out to have none")


Expiry = Annotated[float, by(_check_expiry)]


class NewKey(msgspec.Struct, frozen=True):
    """The only time that the secret is shown."""

    name: str
    secret: str

    def __repr__(self) -> str:
        return f"NewKey(name={self.name!r}, secret=...)"

    def __rich_repr__(self) -> list[tuple[str, str]]:
        return [("name", self.name)]


class KeyInfo(msgspec.Struct, frozen=True):
    name: str
    human: bool
    trusted: bool
    grants: Grants
    created_at: int
    revoked_at: int | None
    expires_at: int | None = None
    bounds: Bounds = Bounds()
    grace_ends_at: int | None = None
    """Until when a secret that a rotation replaced still works."""


class AuditEntry(msgspec.Struct, frozen=True):
    at: int
    id: str
    actor_id: str | None
    actor: str
    """A participant's name. `station` is the station itself, or whoever has its data directory."""
    action: str
    target: str
    detail: str


class NameInfo(msgspec.Struct, frozen=True):
    author: Author
    key: str
    """The name of the key that it is bound to."""
    proof: Proof
    created_at: int


class AccessOperation(Operation[R], frozen=True):
    """Any call that the access service answers, which it can do for a stopped station too."""

    load = "none"


@operation("keys.create", command="keys create", repeatable=False)
class CreateKey(AccessOperation[NewKey], frozen=True):
    """With no patterns and no `rooms` the key may do everything; else only what is listed."""

    name: str
    human: bool = False
    trusted: bool = False
    publish: tuple[str, ...] = ()
    subscribe: tuple[str, ...] = ()
    serve: tuple[str, ...] = ()
    rooms: bool = False
    write_rooms: tuple[str, ...] = ()
    read_rooms: tuple[str, ...] = ()
    bounds: Annotated[Bounds, by(Bounds.check)] = Bounds()
    expires_in: Expiry | None = None
    leaf: bool = False

    def check(self, limits: Limits) -> None:
        super().check(limits)
        if self.rooms and (self.write_rooms or self.read_rooms):
            raise InvalidRequest(
                "--rooms allows every room; leave it out to allow only those of "
                "--room and --read-room"
            )

    def grants(self) -> Grants:
        uses = (self.publish, self.subscribe, self.serve, self.write_rooms, self.read_rooms)
        if any(isinstance(patterns, str) for patterns in uses):
            raise InvalidRequest("give a key's patterns as a list, such as ['sensors.>']")
        patterns = [pattern for use in uses for pattern in use]
        if len(patterns) > PATTERNS_PER_KEY:
            raise TooMany(f"a key has at most {PATTERNS_PER_KEY} patterns; use wildcards")
        for pattern in patterns:
            check_pattern(pattern)
        if not (patterns or self.rooms):
            return Grants(rooms=False, leaf=True) if self.leaf else Grants()
        grants = Grants(
            publish=self.publish, subscribe=self.subscribe, serve=self.serve, rooms=self.rooms
        )
        if self.leaf:
            grants = msgspec.structs.replace(grants, leaf=True)
        if not (self.write_rooms or self.read_rooms):
            return grants
        write, read = (tuple(map(room_pattern, use)) for use in (self.write_rooms, self.read_rooms))
        return msgspec.structs.replace(grants, rooms=True, write_rooms=write, read_rooms=read)


@operation("keys.rotate", command="keys rotate", repeatable=False)
class RotateKey(AccessOperation[NewKey], frozen=True):
    """Gives the key a new secret. Its older ones work for at most `grace` more."""

    name: str
    grace: Annotated[float, seconds(_LONGEST)] = GRACE_SECONDS
    expires_in: Expiry | None = None


@operation("keys.set_bounds", command="keys set-bounds")
class SetBounds(AccessOperation[Bounds], frozen=True):
    """Changes the bounds that are given, at once, and answers with all. A bound of 0 is lifted."""

    name: str
    bounds: Annotated[Bounds, by(lambda bounds: bounds.check(least=0))] = Bounds()


@operation("keys.list", command="keys list")
class ListKeys(AccessOperation[list[KeyInfo]], frozen=True):
    """Oldest first, revoked ones included."""


@operation("keys.revoke", command="keys revoke")
class RevokeKey(AccessOperation[None], frozen=True):
    """End a key's connections, waits and browser sessions for good, and free its own name."""

    name: str


@operation("names.list", command="names list")
class ListNames(AccessOperation[list[NameInfo]], frozen=True):
    """The names of nodes and of people who signed in by link, in order of name."""


@operation("names.release", command="names release", repeatable=False)
class ReleaseName(AccessOperation[None], frozen=True):
    """Let anyone take a name, and end its holder's connections."""

    name: str


@operation("sign_in.create", command="ui")
class CreateSignIn(AccessOperation[str], frozen=True):
    """A token with which one browser can sign in, once and soon, as the human `name`."""

    name: str


@operation("audit.read", command="audit")
class ReadAudit(AccessOperation[list[AuditEntry]], frozen=True):
    """The newest entries, oldest first. `before` is an entry's id, and `action` may be a prefix."""

    limit: Annotated[int, whole(1, AUDIT_PAGE)] = 100
    since: int = 0
    action: str | None = None
    before: str | None = None


@operation("audit.prune", command="audit", repeatable=False)
class PruneAudit(AccessOperation[int], frozen=True):
    """Removes the entries older than `age`, says how many, and leaves one that tells of it."""

    age: Annotated[float, seconds(_LONGEST)]


@operation("station.backup", command="backup", load="none", repeatable=False)
class Backup(Operation[None], frozen=True):
    """Copies the station to `path`, a new or empty directory on the station's machine."""

    path: str


class Verified(msgspec.Struct):
    """How many are sound, what is damaged, and what a repair has dealt with."""

    records: int = 0
    entries: int = 0
    artifacts: int = 0
    damage: list[str] = []
    repaired: list[str] = []


@operation("station.verify", command="verify", load="none", repeatable=False)
class Verify(Operation[Verified], frozen=True):
    """Checks every stored record, entry and artifact. `repair` sets the damaged ones aside."""

    repair: bool = False
