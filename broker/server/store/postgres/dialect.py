"""Turns the portable SQL and its values into PostgreSQL's, and back."""

import functools
import itertools
import re
from decimal import Decimal
from typing import Any

_TOKEN = re.compile(r"'[^']*'|\?")


def table(sql: str) -> str:
    # The "C" collation orders text by its bytes, as SQLite does.
    sql = re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', sql)
    return re.sub(r"\s+WITHOUT ROWID\s*$", "", re.sub(r"\bBLOB\b", "BYTEA", sql))


@functools.lru_cache(maxsize=1024)
def statement(sql: str) -> bytes:
    numbers = itertools.count(1)
    return _TOKEN.sub(lambda m: f"${next(numbers)}" if m[0] == "?" else m[0], sql).encode()


def stored(value: Any) -> Any:
    """TEXT cannot hold NUL, so U+0001 escapes it, in a way that keeps order and prefixes."""
    if isinstance(value, str):
        return value.replace("\x01", "\x01\x02").replace("\x00", "\x01\x01")
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise OverflowError
        return int(value)
    return value


def loaded(value: Any) -> Any:
    if isinstance(value, str):
        if "\x01" in value:
            return value.replace("\x01\x01", "\x00").replace("\x01\x02", "\x01")
    elif isinstance(value, Decimal):  # The SUM of a BIGINT.
        return int(value)
    return value
