"""Reading with `type=`: a payload that does not fit is an error for that event alone."""

import logging
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import msgspec
from msgspec.structs import replace

from station_protocol.errors import InvalidPayload
from station_protocol.values import converter

log = logging.getLogger(__name__)

X = TypeVar("X", bound=msgspec.Struct)


class Typed(Generic[X]):
    """Gives events or records a payload of one type. Any thread may call it."""

    def __init__(
        self, kind: Any, on_invalid: Callable[[X, InvalidPayload], None] = lambda *_: None
    ) -> None:
        self.invalid = 0
        self._convert = converter(kind)
        self._on_invalid = on_invalid

    def one(self, item: X) -> X:
        untyped: Any = item
        try:
            return replace(item, payload=self._convert(untyped.payload))
        except InvalidPayload as error:
            self.invalid += 1
            self._on_invalid(item, error)
            raise InvalidPayload.of(f"on {untyped.topic!r}, {error}", untyped.payload) from None

    def valid(self, items: Iterable[X]) -> list[X]:
        """The others are counted, and logged ever more rarely."""
        valid = []
        for item in items:
            try:
                valid.append(self.one(item))
            except InvalidPayload as error:
                if self.invalid.bit_count() == 1:
                    log.warning(
                        "skipped an invalid payload (%d so far): %r", self.invalid, str(error)
                    )
        return valid
