"""What a route is, how its arguments are read, and how one is made from a declared operation."""

import difflib
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from inspect import cleandoc
from typing import Any, Generic, Literal, NamedTuple, TypeVar, get_args

import msgspec
from starlette.responses import Response

from broker.doors.http import bodies
from broker.doors.http.context import JSON, ROUTE_OF, RequestContext
from station_protocol.errors import InvalidRequest, StationError, TooLarge
from station_protocol.hints import reworded
from station_protocol.operations.base import Operation, all_operations

S = TypeVar("S", bound=msgspec.Struct)
API = "/api/v1"
OCTETS = "application/octet-stream"

_WITH_BODY = ("POST", "PUT", "PATCH")

Handle = Callable[[RequestContext, Any], Awaitable[None]]
Admits = Literal["anyone", "key", "key or session"]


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
            if value is not None or msgspec.UnsetType in get_args(field.type):  # Null lifts it.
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


class NoArguments(msgspec.Struct):
    pass


@dataclass(frozen=True)
class Route:
    """`handle(ctx, arguments)` answers it. The OpenAPI document lists those with a `name`."""

    method: str
    path: str
    form: Form[Any] | None
    handle: Handle
    admits: Admits = "key or session"
    name: str | None = None
    description: str = ""
    result: Any = None
    media_type: str = JSON
    takes_octets: bool = False
    headers: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.name is not None:
            ROUTE_OF[self.name] = f"{self.method} {self.path}"


def plain(
    method: str,
    path: str,
    handle: Handle,
    arguments: type[msgspec.Struct] = NoArguments,
    **options: Any,
) -> Route:
    """A route with a handler of its own, whose docstring describes it."""
    in_body = method in _WITH_BODY and not options.get("takes_octets")
    form = Form(arguments, path, in_body=in_body)
    return Route(method, path, form, handle, description=cleandoc(handle.__doc__ or ""), **options)


def translated(
    declared: type[Operation[Any]],
    handle: Handle,
    arguments: type[msgspec.Struct] = NoArguments,
    **options: Any,
) -> Route:
    """The declared route of an operation whose fields do not suit JSON."""
    return plain(*_declared(declared), handle, arguments, name=declared.op, **options)


def operation(
    declared: type[Operation[Any]],
    *,
    names: Mapping[str, str] | None = None,
    defaults: Mapping[str, Any] | None = None,
    perform: Callable[[RequestContext, Any], Awaitable[Any]] = RequestContext.call,
    described_by: object = None,
    media_type: str = JSON,
) -> Route:
    """The declared route, which takes the operation's fields and answers with its result."""
    method, path = _declared(declared)
    form = Form(declared, path, in_body=method in _WITH_BODY, names=names, defaults=defaults)

    async def handle(ctx: RequestContext, op: Operation[Any]) -> None:
        waits = op.wait_field is not None and getattr(op, op.wait_field)
        try:
            result = await (ctx.kept_alive(perform(ctx, op)) if waits else perform(ctx, op))
        except (InvalidRequest, TooLarge) as error:
            raise form.reword(error) from None
        if media_type == JSON:
            await ctx.reply(result)
        else:
            await ctx.respond(Response(result, media_type=media_type))

    return Route(
        method,
        path,
        form,
        handle,
        name=declared.op,
        description=cleandoc((described_by or declared).__doc__ or ""),
        result=declared.result_type,
        media_type=media_type,
    )


def with_declared(written: list[Route]) -> list[Route]:
    """These, and each other route that an operation declares."""
    taken = {(route.method, route.path) for route in written}
    declared = [kind for kind in all_operations().values() if kind.route]
    return written + [operation(kind) for kind in declared if _declared(kind) not in taken]


def _declared(kind: type[Operation[Any]]) -> tuple[str, str]:
    method, path = (kind.route or "").split()
    return method, API + path
