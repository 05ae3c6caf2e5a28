"""The floor's log. It takes single appends, and nothing else."""

import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks.clients.bare import BareNode
from benchmarks.job import Job
from benchmarks.stage.bare import RECORD_STREAM


class BareLog:
    def __init__(self, job: Job, cleanup: AsyncExitStack) -> None:
        self._job, self._cleanup = job, cleanup
        self._of_earlier_samples = self._stored()

    async def sender(self) -> Callable[[bytes], Awaitable[object]]:
        node = await BareNode.dial(self._job)
        self._cleanup.callback(node.link.close)
        return partial(node.call, RECORD_STREAM)

    async def length(self) -> int:
        return self._stored() - self._of_earlier_samples

    def _stored(self) -> int:
        with closing(sqlite3.connect(Path(self._job.site.directory, "bare.db"))) as database:
            return int(database.execute("SELECT TOTAL(records) FROM log").fetchone()[0])


async def open_log(job: Job, name: str, cleanup: AsyncExitStack) -> BareLog:
    return BareLog(job, cleanup)
