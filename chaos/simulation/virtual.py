"""Virtual time for the running loop: where it would sleep, its clock jumps instead."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch


class VirtualTime:
    def __init__(self, start: float = 0, busy: Callable[[], object] = bool) -> None:
        """Time stands still while the loop's executor works, or `busy` says that a thread does."""
        self.now = start
        self._busy = busy

    @contextmanager
    def running(self) -> Iterator[None]:
        loop: Any = asyncio.get_running_loop()
        really_select, really_run = loop._selector.select, loop.run_in_executor
        jobs: set[asyncio.Future[Any]] = set()

        def run_in_executor(*job: Any) -> asyncio.Future[Any]:
            jobs.add(future := really_run(*job))
            future.add_done_callback(jobs.remove)
            return future

        def select(timeout: float | None) -> Any:
            if timeout is None or (timeout and (jobs or self._busy())):
                return really_select(0.01)
            self.now += timeout
            return []

        with (
            patch.multiple(loop, time=lambda: self.now, run_in_executor=run_in_executor),
            patch.object(loop._selector, "select", select),
        ):
            yield
