"""What a route is, and how it follows from a function or from a declared operation."""

import difflib
import re
from collections.abc import Awaitable, Callable, Mapping
from inspect import Parameter, cleandoc, isasyncgenfunction, signature
from typing import Any, Literal, NamedTuple, TypeVar, get_args

import msgspec
from starlette.responses import Response

from broker.doors.http import bodies
from broker.doors.http.context import EVENT_STREAM, JSON, ROUTE_OF, RequestContext
from station_protocol.errors import InvalidRequest, StationError, TooLarge
from station_protocol.hints import reworded
from station_protocol.limits import KIB, MIB
from station_protocol.operations.base import Operation, all_operations

H = TypeVar("H", bound=Callable[..., object])
API = "/api/v1"
OCTETS = "application/octet-stream"

_WITH_BODY = ("POST", "PUT", "PATCH")
_JSON_BYTES, _BYTES_WITHOUT_KEY = MIB, 4 * KIB

Admits = Literal["anyone", "key", "key or session"]


class Field(NamedTuple):
    attribute: str
    type: Any
    required: bool
    default: Any


class Form:
    """The arguments of a handler. One called `op` stands for the fields of that operation.

    `names` maps attributes to what HTTP calls them, where that differs.
    """

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        path: str,
        in_body: bool,
        names: Mapping[str, str],
        defaults: Mapping[str, Any],
    ) -> None:
        self.in_body = in_body
        self.in_path: list[str] = re.findall(r"{(\w+)}", path)
        self._names, self._defaults = names, defaults
        self._operation = parameters["op"].annotation if "op" in parameters else None
        if self._operation is None:
            own = [
                (p.name, p.annotation, p.default is p.empty, p.default) for p in parameters.values()
            ]
        else:
            declared = msgspec.structs.fields(self._operation)
            own = [(each.name, each.type, each.required, each.default) for each in declared]
        self.fields = {
            names.get(name, name): Field(name, kind, required, defaults.get(name, default))
            for name, kind, required, default in own
            if name not in self.in_path
        }

    async def read(self, ctx: RequestContext, most_bytes: int) -> dict[str, Any]:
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
        values = ctx.request.path_params | self._values(given)
        return {"op": self._operation(**values)} if self._operation else values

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


class Route:
    """`handle(ctx, …)` answers it, and gives it its arguments, its result and its description.

    What that returns is the answer, and what it yields is a stream of Server-Sent Events. A `raw`
    one gets no arguments, and writes its own answer. OpenAPI lists the routes that have a `name`.
    """

    def __init__(
        self,
        where: str | type[Operation[Any]],
        handle: Callable[..., Any],
        name: str | None = None,
        *,
        admits: Admits = "key or session",
        names: Mapping[str, str] | None = None,
        defaults: Mapping[str, Any] | None = None,
        result: Any = None,
        media_type: str = JSON,
        takes_octets: bool = False,
        raw: bool = False,
    ) -> None:
        """`where` is like `GET /healthz`, or else the operation that declares it."""
        own, doc = signature(handle), handle.__doc__
        if not isinstance(where, str):
            name, doc = where.op, doc or where.__doc__
            where = (where.route or "").replace(" ", f" {API}")
        self.method, self.path = where.split()
        self.name, self.description = name, cleandoc(doc or "")
        self.admits, self.takes_octets = admits, takes_octets
        self.result, self.media_type = result or own.return_annotation, media_type
        if isasyncgenfunction(handle):
            self.result, self.media_type = str, EVENT_STREAM
        parameters = dict([*own.parameters.items()][1:])
        in_body = self.method in _WITH_BODY and not takes_octets
        form = Form(parameters, self.path, in_body, names or {}, defaults or {})
        self._handle, self.form = handle, None if raw else form
        if name is not None:
            ROUTE_OF[name] = where

    async def answer(self, ctx: RequestContext) -> None:
        if self.form is None:
            await self._handle(ctx)
            return
        most_bytes = _BYTES_WITHOUT_KEY if self.admits == "anyone" else _JSON_BYTES
        given = await self.form.read(ctx, most_bytes)
        work = self._handle(ctx, **given)
        if self.media_type == EVENT_STREAM:
            await ctx.stream(work)
            return
        waits = (op := given.get("op")) and op.wait_field and getattr(op, op.wait_field)
        try:
            result = await (ctx.kept_alive(work) if waits else work)
        except (InvalidRequest, TooLarge) as error:
            raise self.form.reword(error) from None
        if self.media_type != JSON and isinstance(result, str):
            result = Response(result, media_type=self.media_type)
        await (ctx.respond(result) if isinstance(result, Response) else ctx.reply(result))


ROUTES: list[Route] = []
"""Those of the modules that have been imported."""


def route(
    where: str | type[Operation[Any]], name: str | None = None, **options: Any
) -> Callable[[H], H]:
    def enter(handle: H) -> H:
        ROUTES.append(Route(where, handle, name, **options))
        return handle

    return enter


def derive(kind: type[Operation[Any]], **options: Any) -> None:
    """Enter the declared route, which takes the operation's fields and answers with its result."""

    def call(ctx: RequestContext, op: Operation[Any]) -> Awaitable[object]:
        return ctx.call(op)

    call.__annotations__ |= {"op": kind, "return": kind.result_type}
    route(kind, **options)(call)


def derive_the_rest() -> None:
    taken = {f"{each.method} {each.path.removeprefix(API)}" for each in ROUTES}
    for kind in all_operations().values():
        if kind.route and kind.route not in taken:
            derive(kind)
