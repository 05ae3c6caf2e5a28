"""The names and lives of artifacts. Their content travels in transfers, not in calls."""

import re
from typing import Annotated

import msgspec

from station_protocol.arguments import check_line, check_seconds
from station_protocol.errors import InvalidRequest
from station_protocol.limits import Limits
from station_protocol.operations.base import by, operation, whole
from station_protocol.operations.rooms import LONGEST_SECONDS, RoomsOperation

FILE_NAME_CHARS = 255
LISTED_ARTIFACTS = 1000

_ID = re.compile("[0-9a-fA-F]{64}")


def artifact_id(text: str) -> str:
    if not isinstance(text, str) or not _ID.fullmatch(text):
        raise InvalidRequest("an artifact's id is the SHA-256 of its content, as 64 hex digits")
    return text.lower()


ArtifactId = Annotated[str, by(artifact_id)]


class Artifact(msgspec.Struct, frozen=True):
    """Times are unix milliseconds. `refs` counts the messages that name it."""

    id: str
    name: str | None
    size: int
    created_at: int
    expires_at: int | None
    refs: int


@operation("artifact.label", "PUT /artifacts/{id}", "put")
class LabelArtifact(RoomsOperation[None], frozen=True):
    """Give an artifact that you put a `name`, and with `ttl` the seconds until it is removed."""

    id: ArtifactId
    name: str | None = None
    ttl: float | None = None

    def check(self, limits: Limits) -> None:
        super().check(limits)
        check_label(self.name, self.ttl)


@operation("artifact.list", "GET /artifacts", "artifacts list")
class ListArtifacts(RoomsOperation[list[Artifact]], frozen=True):
    """Those that you put, or for the owner all, in the order of their ids and from `after` one."""

    after: ArtifactId | None = None
    limit: Annotated[int, whole(1, LISTED_ARTIFACTS)] = LISTED_ARTIFACTS


@operation("artifact.remove", "DELETE /artifacts/{id}", "artifacts rm")
class RemoveArtifact(RoomsOperation[bool], frozen=True):
    """Remove an artifact that you put or, as the owner, any. False if you can still fetch it."""

    id: ArtifactId


def check_label(name: str | None, ttl: float | None) -> None:
    if name is not None:
        check_line(name, "name", FILE_NAME_CHARS)
    check_seconds(ttl, "ttl", LONGEST_SECONDS)
    if ttl == 0:
        raise InvalidRequest("ttl must be above 0; leave it out for an artifact that stays")


def file_name(given: str) -> str:
    """Without directories, so that a program which saves a file under it stays where it is."""
    last = re.split(r"[/\\]", given.strip().rstrip("/\\"))[-1]
    return last if last.strip(". ") else "file"
