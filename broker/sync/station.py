"""A station on a thread of its own."""

import atexit
from collections.abc import Coroutine
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import Any, Self

from broker.server import station as embedded
from broker.sync.portal import Blocking, Portal, T, blocking
from station_protocol.errors import Closed, Conflict
from station_protocol.operations.stats import Stats
from station_protocol.urls import Address


class Station(Blocking[embedded.Station]):
    """Enter it with `with`. It takes the options of `broker.Station`, and serves either client.

    Without a `data_dir`, it takes a free port and a temporary directory, which closing removes.
    """

    def __init__(self, data_dir: embedded.File | None = None, **options: Any) -> None:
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

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Station {'stopped' if self._running is None else 'running'}>"

    @property
    def url(self) -> str:
        return self._inner.url

    @property
    def owner_url(self) -> str:
        return self._inner.owner_url

    @property
    def address(self) -> Address:
        return self._inner.address

    @property
    def http_url(self) -> str | None:
        return self._inner.http_url

    @property
    def http_address(self) -> Address | None:
        return self._inner.http_address

    @property
    def nats_url(self) -> str | None:
        return self._inner.nats_url

    @property
    def nats_address(self) -> Address | None:
        return self._inner.nats_address

    create_key = blocking(embedded.Station.create_key)
    revoke_key = blocking(embedded.Station.revoke_key)
    rotate_key = blocking(embedded.Station.rotate_key)
    set_key_bounds = blocking(embedded.Station.set_key_bounds)
    list_keys = blocking(embedded.Station.list_keys)
    list_names = blocking(embedded.Station.list_names)
    release_name = blocking(embedded.Station.release_name)
    audit = blocking(embedded.Station.audit)
    reload_certificate = blocking(embedded.Station.reload_certificate)
    backup = blocking(embedded.Station.backup)

    def stats(self) -> Stats:
        async def on_its_thread() -> Stats:
            return self._inner.stats()

        return self._run(on_its_thread())

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        if self._running is None:
            work.close()
            raise Closed("the station is not running; enter it with `with`")
        return self._portal.run(work)
