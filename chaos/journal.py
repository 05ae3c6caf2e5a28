"""What one client did and saw, written so that it outlives a SIGKILL."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

Notes = dict[str, list[list[Any]]]
"""The entries of one journal, by kind and in order."""


class Journal:
    def __init__(self, directory: Path, author: str) -> None:
        self._file = (directory / f"{author}.journal").open("ab", buffering=0)

    def note(self, kind: str, *fields: object) -> None:
        self._file.write(json.dumps([kind, *fields]).encode() + b"\n")

    def close(self) -> None:
        self._file.close()


def read_journals(directory: Path) -> dict[str, Notes]:
    journals: dict[str, Notes] = {}
    for path in sorted(directory.glob("*.journal")):
        notes = journals[path.stem] = defaultdict(list)
        for line in path.read_bytes().split(b"\n")[:-1]:  # A kill may cut the last line short.
            kind, *fields = json.loads(line)
            notes[kind].append(fields)
    return journals
