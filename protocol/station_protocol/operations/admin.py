"""What only the owner's key may do: keys, names, sign-in links and backups. Times are unix ms."""

from typing import Literal

import msgspec

from station_protocol.grants import Grants
from station_protocol.operations.base import Operation
from station_protocol.participants import Author

Proof = Literal["identity", "header", "key", "link"]
"""What shows that a caller is a name's holder: an Ed25519 identity and a key, a key and the
`Station-Name` header, the key of that name, or a sign-in link from the owner."""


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


class NameInfo(msgspec.Struct, frozen=True):
    author: Author
    key: str
    """The name of the key that it is bound to."""
    proof: Proof
    created_at: int


class CreateKey(Operation[NewKey], frozen=True):
    """With none of the last four the key may do everything; with any, only what is listed."""

    op = "keys.create"
    repeatable = False
    name: str
    human: bool = False
    trusted: bool = False
    publish: tuple[str, ...] = ()
    subscribe: tuple[str, ...] = ()
    serve: tuple[str, ...] = ()
    rooms: bool = False


class ListKeys(Operation[list[KeyInfo]], frozen=True):
    """Oldest first, revoked ones included."""

    op = "keys.list"


class RevokeKey(Operation[None], frozen=True):
    """Ends the key's connections, waits and browser sessions, and frees its own name."""

    op = "keys.revoke"
    name: str


class ListNames(Operation[list[NameInfo]], frozen=True):
    """The names of nodes and of people who signed in by link, in order of name."""

    op = "names.list"


class ReleaseName(Operation[None], frozen=True):
    """Ends the holder's connections, and lets anyone take the name."""

    op = "names.release"
    repeatable = False
    name: str


class CreateSignIn(Operation[str], frozen=True):
    """A token with which one browser can sign in, once and soon, as the human `name`."""

    op = "sign_in.create"
    name: str


class Backup(Operation[None], frozen=True):
    """Copies the station to `path`, a new or empty directory on the station's machine."""

    op = "station.backup"
    repeatable = False
    path: str
