"""A station on a thread of its own."""

import atexit
from collections.abc import Coroutine
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import Any, Self

from broker.server import station as embedded
from broker.server.options import File
from broker.sync import twins
from broker.sync.portal import Blocking, Closing, Portal, T
from station_protocol.errors import Closed, Conflict
from station_protocol.operations.stats import Stats


class Station(twins.Station, Blocking[embedded.Station], Closing):
    """Enter it with `with`. It takes the options of `broker.Station`, and serves either client.

    Without a `data_dir`, it takes a free port and a temporary directory, which closing removes.
    """

    def __init__(self, data_dir: File | None = None, **options: Any) -> None:
        self._temporary: TemporaryDirectory[str] | None = None
        if data_dir is None:
            self._temporary = TemporaryDirectory(prefix="station-")
            data_dir, options = self._temporary.name, {"port": 0, **options}
        self._inner = embedded.Station(data_dir, **options)
        self._running: ExitStack | None = None

    def start(self) -> None:
        if self._running is not None:
            raise Conflict("this station is running already")
        with ExitStack() as parts:
            if self._temporary is not None:
                parts.callback(self._temporary.cleanup)
            self._portal = Portal()
            parts.callback(self._portal.close)
            parts.callback(lambda: self._portal.run(self._inner.close()))
            self._portal.run(self._inner.start())
            self._running = parts.pop_all()
        atexit.register(self.close)

    def close(self) -> None:
        """Tell the clients and stop."""
        atexit.unregister(self.close)
        running, self._running = self._running, None
        if running is not None:
            running.close()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __repr__(self) -> str:
        return f"<Station {'stopped' if self._running is None else 'running'}>"

    def stats(self) -> Stats:
        async def on_its_thread() -> Stats:
            return self._inner.stats()

        return self._run(on_its_thread())

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        if self._running is None:
            work.close()
            raise Closed("the station is not running; enter it with `with`")
        return self._portal.run(work)
