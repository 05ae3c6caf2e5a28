"""The program that `--command` names."""

import shlex
import shutil

from station_protocol.errors import InvalidRequest


def program_of(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InvalidRequest(f"cannot read --command: {error}") from None
    if not words or shutil.which(words[0]) is None:
        raise InvalidRequest(f"--command {command!r} names no program; it is run without a shell")
    return words
