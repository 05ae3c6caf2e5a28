"""The arguments of a route: read from a path, a query or a JSON body, and refused by name."""

import difflib
import re
from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from broker.doors.http import bodies
from broker.doors.http.context import RequestContext
from station_protocol.cures import reworded
from station_protocol.errors import InvalidRequest, StationError

S = TypeVar("S", bound=msgspec.Struct)


class Field(NamedTuple):
    attribute: str
    type: Any
    required: bool
    default: Any


class Form(Generic[S]):
    """`names` maps the struct's attributes to what HTTP calls them, where that differs."""

    def __init__(
        self,
        struct: type[S],
        path: str = "",
        *,
        in_body: bool = False,
        names: Mapping[str, str] | None = None,
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        self.struct = struct
        self.in_body = in_body
        self.in_path: list[str] = re.findall(r"{(\w+)}", path)
        self._names, self._defaults = names or {}, defaults or {}
        self.fields = {
            self._names.get(each.name, each.name): Field(
                each.name, each.type, each.required, self._defaults.get(each.name, each.default)
            )
            for each in msgspec.structs.fields(struct)
            if each.name not in self.in_path
        }

    async def read(self, ctx: RequestContext, most_bytes: int) -> S:
        """Cancelling loses the body."""
        given: dict[str, Any] = {}
        for name, value in ctx.request.query_params.multi_items():
            if self.in_body:
                raise InvalidRequest(
                    f"unknown query parameter {name!r:.80}; this route takes a JSON body"
                )
            if name in given:
                raise InvalidRequest(f"the query parameter {name!r:.80} is given twice")
            given[name] = value
        if self.in_body:
            given = bodies.json_object(await bodies.whole(ctx, most_bytes))
        return self.struct(**ctx.request.path_params, **self._values(given))

    def reword(self, error: StationError) -> StationError:
        """The same refusal, in the names that the caller used."""
        # A refusal calls `timeout_seconds` a timeout.
        names = {key.removesuffix("_seconds"): name for key, name in self._names.items()}
        return reworded(error, {}, names)

    def _values(self, given: dict[str, Any]) -> dict[str, Any]:
        values = dict(self._defaults)
        for name, value in given.items():
            field = self.fields.get(name)
            if field is None:
                raise self._unknown(name)
            if value is not None:
                values[field.attribute] = self._convert(name, value, field.type)
        for name, field in self.fields.items():
            if field.required and field.attribute not in values:
                raise InvalidRequest(f"the {self._noun} {name!r} is missing; add it")
        return values

    def _convert(self, name: str, value: object, kind: Any) -> Any:
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
            value = int(value)  # JSON has one kind of number, and some encoders write 7 as 7.0.
        try:
            msgspec.json.encode(value)
            return msgspec.convert(value, kind, strict=self.in_body)
        except UnicodeEncodeError:
            raise InvalidRequest(f"{name} holds a lone surrogate; send valid Unicode") from None
        except (msgspec.ValidationError, OverflowError, RecursionError) as error:
            problem = str(error).replace("`$", f"`{name}")[:200]
            raise InvalidRequest(f"the {self._noun} {name!r} is wrong: {problem}") from None

    def _unknown(self, name: str) -> InvalidRequest:
        meant = self._names.get(name) or next(
            iter(difflib.get_close_matches(name[:80].lower(), self.fields, 1)), None
        )
        known = ", ".join(self.fields) or "none"
        cure = f"did you mean {meant!r}?" if meant else f"this route takes {known}"
        return InvalidRequest(f"unknown {self._noun} {name!r:.80}; {cure}")

    @property
    def _noun(self) -> str:
        return "field" if self.in_body else "query parameter"
