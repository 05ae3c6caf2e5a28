"""Statements on a list of values of any length."""

from collections.abc import Iterable, Iterator
from itertools import islice

_MOST = 256


def chunks(values: Iterable[object]) -> Iterator[tuple[str, list[object]]]:
    """The `(?, …)` for an `IN`, with its values.

    Lists are padded to a power of two, so that the database prepares few statements.
    """
    rest = iter(values)
    while chunk := list(islice(rest, _MOST)):
        size = 1 << (len(chunk) - 1).bit_length()
        yield f"({', '.join('?' * size)})", chunk + chunk[:1] * (size - len(chunk))
