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
from station_protocol.operations.base import Operation

API = "/api/v1"
OCTETS = "application/octet-stream"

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
    in_body = method == "POST" and not options.get("takes_octets")
    form = Form(arguments, path, in_body=in_body)
    return Route(method, path, form, handle, description=cleandoc(handle.__doc__ or ""), **options)


def operation(
    method: str,
    path: str,
    declared: type[Operation[Any]],
    *,
    names: Mapping[str, str] | None = None,
    defaults: Mapping[str, Any] | None = None,
    perform: Callable[[RequestContext, Any], Awaitable[Any]] = RequestContext.call,
    described_by: object = None,
    media_type: str = JSON,
) -> Route:
    """A route that takes the operation's fields and answers with its result."""
    form = Form(declared, path, in_body=method in ("POST", "PUT"), names=names, defaults=defaults)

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
        API + path,
        form,
        handle,
        name=declared.op,
        description=cleandoc((described_by or declared).__doc__ or ""),
        result=declared.result_type,
        media_type=media_type,
    )
