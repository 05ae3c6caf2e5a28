"""Turns a function, which may be async, into a command."""

import asyncio
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from inspect import Parameter, Signature, iscoroutine, signature
from typing import Annotated, Any, TypeVar

import msgspec
import typer

from broker import system
from broker.cli import options
from broker.transport.clock import new_loop
from station_protocol.operations.base import Operation

F = TypeVar("F", bound=Callable[..., object])

COMMANDS: dict[str, tuple[Callable[..., object], Mapping[str, str]]] = {}
"""By its words, each command whose module has been imported, with the usages of its fields."""
_UNBOUNDED = {"min": None}
"""An operation checks its own numbers."""


def command(words: str, /, **usages: str) -> Callable[[F], F]:
    """Enter a function as `station WORDS`. Its docstring is the help.

    Each parameter is `Annotated` with its usage, or has a name in `options.USUAL`. One whose type
    is a dataclass stands for all of its fields. One whose type is an operation stands for the
    fields that are required or have `usages`; if none has, for all.
    """

    def enter(function: F) -> F:
        COMMANDS[words] = function, usages
        return function

    return enter


def for_typer(words: str) -> Callable[..., None]:
    function, usages = COMMANDS[words]
    own = signature(function).parameters.values()
    found = {each.name: _fields(each.annotation, usages) for each in own}
    bundles = {name: fields for name, fields in found.items() if fields is not None}
    in_order = sorted(own, key=lambda each: is_dataclass(each.annotation))
    values = [value for each in in_order for value in bundles.get(each.name, [each])]
    parameters = {each.name: options.for_typer(each) for each in values}

    def run(**typed: Any) -> None:
        given = {name: parameters[name][1](value) for name, value in typed.items()}
        for each in own:
            if (fields := bundles.get(each.name)) is not None:
                held = {field.name.removesuffix("_"): given.pop(field.name) for field in fields}
                given[each.name] = each.annotation(**held)
        if iscoroutine(work := function(**given)):
            run_async(work)

    run.__doc__ = function.__doc__
    run.__annotations__ = {name: each.annotation for name, (each, _) in parameters.items()}
    vars(run)["__signature__"] = Signature([each for each, _ in parameters.values()])
    return run


def _fields(kind: Any, usages: Mapping[str, str]) -> list[Parameter] | None:
    """None unless it is a bundle. The `_` keeps an operation's field apart from a shared option."""
    if not isinstance(kind, type):
        return None
    if not issubclass(kind, Operation):
        return [*signature(kind).parameters.values()] if is_dataclass(kind) else None
    return [
        Parameter(
            f"{each.name}_",
            Parameter.KEYWORD_ONLY,
            default=Parameter.empty if each.required else each.default,
            annotation=Annotated[options.plain(each.type), usages.get(each.name, ""), _UNBOUNDED],
        )
        for each in msgspec.structs.fields(kind)
        if each.name != kind.id_field and (each.required or each.name in usages or not usages)
    ]


def run_async(work: Coroutine[Any, Any, None]) -> None:
    """SIGINT and SIGTERM cancel the work, so that it can say goodbye."""
    with asyncio.Runner(loop_factory=new_loop) as runner:
        task = runner.get_loop().create_task(work)
        with _cancelled_by_signals(task) as received:
            try:
                runner.get_loop().run_until_complete(task)
            except asyncio.CancelledError:
                if not received:
                    raise
                raise typer.Exit(128 + received[0]) from None


@contextmanager
def _cancelled_by_signals(task: asyncio.Task[None]) -> Iterator[list[int]]:
    received: list[int] = []

    def cancel(number: int, _frame: object) -> None:
        if received:
            # The loop may be stuck in a write, so a third signal is left to the system.
            signal.signal(number, signal.SIG_DFL)
        received.append(number)
        task.get_loop().call_soon_threadsafe(task.cancel)

    ours = threading.current_thread() is threading.main_thread()
    numbers = system.STOP_SIGNALS if ours else ()
    before = {number: signal.signal(number, cancel) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
