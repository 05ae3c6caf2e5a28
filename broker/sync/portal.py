"""The way from any thread into a node's event loop."""

import asyncio
import concurrent.futures
import functools
import os
import sys
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Generator
from contextlib import suppress
from inspect import get_annotations, getmembers, iscoroutinefunction
from operator import attrgetter
from typing import Any, ClassVar, Concatenate, Generic, ParamSpec, Self, TypeVar, cast, get_args
from weakref import WeakSet

from broker.transport.clock import new_loop
from station_protocol.errors import Closed, InvalidRequest, StationError

P = ParamSpec("P")
T = TypeVar("T")
A = TypeVar("A")
B = TypeVar("B")

_portals: "WeakSet[Portal]" = WeakSet()


class Portal:
    def __init__(self) -> None:
        gevent = sys.modules.get("gevent.monkey")
        if gevent is not None and gevent.is_module_patched("threading"):
            raise InvalidRequest(
                "the blocking client needs a real thread, and gevent has replaced those; "
                "call monkey.patch_all(thread=False)"
            )
        self._loop = new_loop()
        self._stop = asyncio.Event()
        self._lock = threading.RLock()  # A signal handler may close the node amid a call.
        self.error: StationError | None = None
        """Why it takes no more work."""
        _portals.add(self)
        self._thread = threading.Thread(target=self._serve, name="quic-station", daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Block for the result. An interrupt cancels the work."""
        with self._lock:
            if self.error is not None:
                work.close()
                raise self.error.with_traceback(None)
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        except concurrent.futures.CancelledError:
            raise Closed("the node is closed") from None
        finally:
            future.cancel()

    def start(self, work: Callable[[], Coroutine[Any, Any, object]]) -> None:
        """Run `work()` on the loop without waiting, unless the loop has ended."""
        if self.error is None:
            try:
                asyncio.run_coroutine_threadsafe(coroutine := work(), self._loop)
            except RuntimeError:
                coroutine.close()

    def close(self) -> None:
        with self._lock:
            if self.error is None:
                self.error = Closed("the node is closed")
                self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._stop.wait())

    def disown(self) -> None:
        """A forked child has no loop's thread: its calls would hang, and its events vanish."""
        self._lock = threading.RLock()
        self.error = self.error or InvalidRequest(
            "this node belongs to the parent process; connect after the fork"
        )


def _disown_all() -> None:
    for portal in _portals:
        portal.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)


class Blocking(Generic[A]):
    """The blocking face of an object of the asynchronous client.

    A subclass gets each public coroutine method and property of `A` that it does not have already,
    and each public attribute for which it gives only a type.
    """

    followed: ClassVar[dict[str, Any]]
    """Those, by name. `make reference` writes their types to `twins.pyi`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        inner = [each for base in vars(cls).get("__orig_bases__", ()) for each in get_args(base)]
        members = getmembers(inner[0]) if inner and isinstance(inner[0], type) else []
        cls.followed = {
            name: member
            for name, member in members
            if (iscoroutinefunction(member) or isinstance(member, property))
            and not (name.startswith(("_", "aclose")) or hasattr(cls, name))
        }
        for name, member in cls.followed.items():
            read = property(attrgetter(f"_inner.{name}"), doc=member.__doc__)
            setattr(cls, name, read if isinstance(member, property) else blocking(member))
        for name in get_annotations(cls):
            if not name.startswith("_"):
                setattr(cls, name, property(attrgetter(f"_inner.{name}")))

    def __init__(self, inner: A, portal: Portal) -> None:
        self._inner = inner
        self._portal = portal

    def __repr__(self) -> str:
        return repr(self._inner)

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return self._portal.run(work)

    def _each(self, items: AsyncIterator[T]) -> Generator[T, None, None]:
        async def following() -> T | None:
            return await anext(items, None)

        try:
            while (item := self._run(following())) is not None:
                yield item
        finally:
            # Not waited for: the garbage collector may close a generator on the loop's own thread.
            self._portal.start(cast(AsyncGenerator[T, None], items).aclose)


class Closing:
    """For one that `with` closes."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(Closed):
            self.close()  # type: ignore[attr-defined]


def blocking(
    method: Callable[Concatenate[A, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Blocking[A], P], T]:
    """The blocking twin of a method, with its signature and its documentation."""

    def twin(self: Blocking[A], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(method(self._inner, *args, **kwargs))

    functools.update_wrapper(twin, method)
    return twin


def wrapping(
    method: Callable[Concatenate[A, P], Coroutine[Any, Any, T] | T], kind: Callable[[T, Portal], B]
) -> Callable[Concatenate[Blocking[A], P], B]:
    """Like `blocking`, for a method whose result has a blocking twin too. It need not be async."""

    def twin(self: Blocking[A], /, *args: P.args, **kwargs: P.kwargs) -> B:
        made = method(self._inner, *args, **kwargs)
        return kind(self._run(made) if isinstance(made, Coroutine) else made, self._portal)

    functools.update_wrapper(twin, method, assigned=("__name__", "__doc__"))
    return twin
