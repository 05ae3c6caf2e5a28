"""An authenticated participant, as every front door presents it to the services."""

from contextlib import ExitStack
from dataclasses import dataclass, field

from station_protocol.envelope import STATION
from station_protocol.grants import Bounds, Grants
from station_protocol.participants import Author


@dataclass(frozen=True, slots=True)
class Caller:
    author: Author
    key_id: str
    """The access key that admitted it. Never the secret, and never used for another key."""
    grants: Grants
    trusted: bool = False
    owner: bool = False
    bounds: Bounds | None = field(default=None, compare=False)
    """As they were at its login. With others, it is the same caller."""
    automated: bool = False
    """It came by MCP, or from under `station run`."""
    secret_id: str | None = field(default=None, compare=False)
    """The digest of the secret that it showed. With another of that key, it is the same caller."""
    node: int = field(default=0, compare=False)
    """The number that the links of one node have in common, if it gave one."""
    session: ExitStack | None = field(default=None, compare=False)
    """At a door that has sessions: it is closed when the caller's ends."""

    @property
    def operator(self) -> bool:
        """Whether it is whoever runs the station: its owner, or its `local` key under no name."""
        return not self.automated and (self.owner or self.author.name == self.key_id == "local")


KEEPER = Caller(STATION, "", Grants(), owner=True)
"""Whoever has the data directory itself, and so needs no key."""
