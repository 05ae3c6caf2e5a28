"""Who speaks, as the station states it."""

from typing import Literal

import msgspec


class Author(msgspec.Struct, frozen=True):
    """A participant. `id` is 64 hex digits; `kind` is "human" only for a user key."""

    id: str
    name: str
    kind: Literal["agent", "human", "system"]
