"""Work that runs beside other work, as a task or on a thread."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


async def until_first(*work: Coroutine[Any, Any, Any]) -> Any:
    """Run all until one of them returns or fails. Cancelling cancels them all."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return min(done, key=tasks.index).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def aside(function: Callable[..., T], *arguments: object) -> T:
    """Like `asyncio.to_thread`, but a call that never returns cannot keep the process alive."""
    outcome: Future[T] = Future()
    threading.Thread(target=fulfil, args=(outcome, function, *arguments), daemon=True).start()
    return await asyncio.wrap_future(outcome)


def fulfil(outcome: Future[T], function: Callable[..., T], *arguments: object) -> None:
    """Make the call on this thread, for an event loop that awaits its outcome."""
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            # A future refuses `StopIteration`, and `SystemExit` would end the loop.
            if isinstance(error, Exception) and not isinstance(error, StopIteration):
                outcome.set_exception(error)
            else:
                wrapped = RuntimeError(f"the handler raised {error!r}")
                wrapped.__cause__ = error
                outcome.set_exception(wrapped)
