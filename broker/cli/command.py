"""Turns a function into a command: shared options come as one argument, and it may be async."""

import asyncio
import dataclasses
import inspect
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import typer

from broker import system
from broker.transport.clock import new_loop


class Group(NamedTuple):
    summary: str
    commands: Mapping[str, Callable[..., object]]


def as_command(function: Callable[..., Any]) -> Callable[..., None]:
    """A parameter whose type is a dataclass stands for one option for each of its fields."""
    declared = inspect.signature(function).parameters.values()
    bundles = {
        each.name: (each.annotation, inspect.signature(each.annotation).parameters)
        for each in declared
        if dataclasses.is_dataclass(each.annotation) and isinstance(each.annotation, type)
    }
    parameters = [each for each in declared if each.name not in bundles]
    parameters += [field for _, fields in bundles.values() for field in fields.values()]

    def command(**given: Any) -> None:
        for name, (bundle, fields) in bundles.items():
            given[name] = bundle(**{field: given.pop(field) for field in fields})
        if inspect.iscoroutinefunction(function):
            run_async(function(**given))
        else:
            function(**given)

    command.__doc__ = function.__doc__
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    vars(command)["__signature__"] = inspect.Signature(
        [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
    )
    return command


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
