"""What a route is, and how one is made from a declared operation."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from inspect import cleandoc
from typing import Any, Literal

import msgspec
from starlette.responses import Response

from broker.doors.http.context import JSON, RequestContext
from broker.doors.http.form import Form
from broker.doors.http.refusals import ROUTE_OF
from station_protocol.errors import InvalidRequest, TooLarge
from station_protocol.operations.base import Operation, all_operations

API = "/api/v1"
OCTETS = "application/octet-stream"

_WITH_BODY = ("POST", "PUT", "PATCH")

Admits = Literal["anyone", "key", "key or session"]


class NoArguments(msgspec.Struct):
    pass


@dataclass(frozen=True)
class Route:
    """`handle(ctx, arguments)` answers it. The OpenAPI document lists those with a `name`."""

    method: str
    path: str
    form: Form[Any] | None
    handle: Callable[[RequestContext, Any], Awaitable[None]]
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
    handle: Callable[[RequestContext, Any], Awaitable[None]],
    arguments: type[msgspec.Struct] = NoArguments,
    **options: Any,
) -> Route:
    """A route with a handler of its own, whose docstring describes it."""
    in_body = method in _WITH_BODY and not options.get("takes_octets")
    form = Form(arguments, path, in_body=in_body)
    return Route(method, path, form, handle, description=cleandoc(handle.__doc__ or ""), **options)


def translated(
    declared: type[Operation[Any]],
    handle: Callable[[RequestContext, Any], Awaitable[None]],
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
