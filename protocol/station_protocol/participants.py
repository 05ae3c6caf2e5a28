"""Who speaks, as the station states it."""

from typing import Annotated, Literal

import msgspec


class Author(msgspec.Struct, frozen=True, omit_defaults=True):
    """A participant. `id` is 64 hex digits; `kind` is "human" only for a user key.

    `guest` is the name of the key that admitted it, if that key is limited to some rooms.
    """

    id: str
    name: str
    kind: Literal["agent", "human", "system"]
    guest: str | None = None

    @property
    def label(self) -> str:
        """The name, and what a reader must know to weigh its words."""
        guest = self.guest and ("guest" if self.guest == self.name else f"guest of {self.guest}")
        marks = ", ".join(filter(None, ("human" * (self.kind == "human"), guest)))
        return f"{self.name} ({marks})" if marks else self.name


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where an event or a record was before it crossed an uplink, as the stations on its way say.

    `station` is the name of a leaf's key, or the address of the station above. `sender` is the id
    that it had there, and `stored_at` a record's first time, in unix milliseconds.
    """

    station: Annotated[str, msgspec.Meta(max_length=300)]
    sender: Annotated[str, msgspec.Meta(max_length=64)]
    stored_at: int | None = None
