"""What a refusal tells its caller to do, as data that each front door puts in its own words.

`details["cure"]` has the `operation` to call, and the `words` that end the message, with `{}` where
that operation is named. `details["argument"]` is the argument at fault, as the message names it.
"""

from collections.abc import Mapping
from typing import TypeVar

from station_protocol.errors import StationError

E = TypeVar("E", bound=StationError)

LIBRARY = {
    "artifact.put": "put()",
    "presence.list": "agents()",
    "ring.list": "rings()",
    "room.invite": "invite()",
    "room.join": "join()",
    "room.members": "members()",
    "room.say": "room.say()",
    "work.findings": "findings()",
    "work.lanes": "lanes()",
}
"""Each operation that a cure may name, as the message itself names it."""


def with_hint(refusal: E, operation: str, words: str) -> E:
    message = f"{refusal.message}; {words.replace('{}', LIBRARY[operation])}"
    return type(refusal)(message, **refusal.details, cure={"operation": operation, "words": words})


def reworded(refusal: E, operations: Mapping[str, str], arguments: Mapping[str, str]) -> E:
    """The same refusal, with a door's own names for operations and arguments."""
    message, details = refusal.message, refusal.details
    if (cure := details.get("cure")) and (own := operations.get(cure["operation"])):
        said = cure["words"].replace("{}", LIBRARY.get(cure["operation"], ""))
        if message.endswith(said):
            message = message.removesuffix(said) + cure["words"].replace("{}", own)
    if own := arguments.get(details.get("argument", "")):
        message = message.replace(details["argument"], own, 1)
        details = details | {"argument": own}
    return type(refusal)(message, **details)
