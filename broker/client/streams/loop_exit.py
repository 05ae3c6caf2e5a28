"""Tells whether a `for` loop was left by an exception, which Python tells no iterator.

A job must go back after an exception, but not after a `break`, since the program may still be
working on it. So, as the loop lets go of its iterator, the next few steps of the program are traced
as by a debugger. That happens once for each loop, and only if it leaves a job open.
"""

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from traceback import walk_tb
from types import FrameType, TracebackType
from typing import Any

_STEPS = 4
"""Enough to reach the first `except`, `finally` or `__exit__`, or the frame's caller."""


def watch(frame: FrameType, on_error: Callable[[BaseException], None]) -> None:
    """Call `on_error` if `frame` is just now being unwound by an exception."""
    line, tracer, steps = frame.f_lineno, sys.gettrace(), 0
    before = {each: each.f_trace for each in (frame, frame.f_back) if each is not None}

    def report(error: BaseException | None, through: TracebackType | None) -> bool:
        if error is None or (frame, line) not in walk_tb(through):
            return False
        on_error(error)
        return True

    def step(where: FrameType, event: str, arg: Any) -> None:
        nonlocal steps
        if steps >= _STEPS or not (steps or where in before):
            return  # Until the frame goes on, only finalizers run.
        _, error, through = arg if event == "exception" else sys.exc_info()
        steps = _STEPS if report(error, through) else steps + 1
        if steps < _STEPS and where is frame and event == "return" and frame.f_lineno == line:
            with suppress(RuntimeError):  # With no caller, only its task will have the exception.
                task = asyncio.current_task()
                if task and getattr(task.get_coro(), "cr_frame", None) is frame:
                    task.add_done_callback(task_ended)
        if steps >= _STEPS:
            sys.settrace(tracer)
            for each, its_own in before.items():
                each.f_trace = its_own

    def task_ended(task: asyncio.Task[Any]) -> None:
        if task.cancelled():
            on_error(asyncio.CancelledError())
        elif error := task.exception():
            report(error, error.__traceback__)

    for each in before:
        each.f_trace = step
    sys.settrace(step)
