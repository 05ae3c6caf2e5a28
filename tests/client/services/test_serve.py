import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from broker import InvalidRequest, NoResponders, RemoteError, Unauthorized, sync
from tests.processes import until

LONG = 60


@pytest.fixture
async def asker(station, join):
    return await join(station)


@pytest.fixture
async def server(station, join):
    return await join(station, "server")


class Gate:
    """A handler that waits until it is opened."""

    def __init__(self):
        self.opened, self.entered = asyncio.Event(), asyncio.Queue()

    async def __call__(self, event):
        self.entered.put_nowait(event.payload)
        await self.opened.wait()
        return event.payload

    async def ask(self, asker, server, count):
        asked = [asyncio.create_task(asker.request("t", n, timeout=LONG)) for n in range(count)]
        await self.entered.get()
        await asker.flush()
        await server.flush()
        return asyncio.gather(*asked, return_exceptions=True)


@pytest.mark.parametrize("closing", ["service", "node"])
async def test_concurrency_is_bounded_and_closing_drains(asker, server, closing):
    service = await server.serve("t", gate := Gate(), concurrency=3)
    answers = await gate.ask(asker, server, 10)
    await until(lambda: service.active >= 3)  # A worker that was just hired begins a turn later.
    assert (service.active, service.pending) == (3, 7)
    closed = asyncio.create_task((service if closing == "service" else server).close())
    await service.subscription.close()
    with pytest.raises(NoResponders):
        await asker.request("t", timeout=LONG)
    assert not closed.done()
    gate.opened.set()
    await closed
    assert await answers == list(range(10))
    assert (service.handled, service.failed, service.active) == (10, 0, 0)
    await service.wait()


async def test_a_drain_that_runs_out_tells_each_asker(asker, server, caplog):
    service = await server.serve("t", gate := Gate(), concurrency=2)
    answers = await gate.ask(asker, server, 5)
    await service.close(timeout=0.01)
    assert [error.details["reason"] for error in await answers] == ["gone"] * 5
    assert "5 unfinished" in caplog.text


async def test_services_share_requests_and_take_events(station, join, asker):
    seen = asyncio.Queue()
    services = [await (await join(station)).serve("t.*", seen.put) for _ in range(2)]
    for _ in range(10):
        assert await asker.request("t.a", timeout=LONG) is None
    await until(lambda: sum(service.handled for service in services) == 10)
    assert [service.handled for service in services] == [5, 5]
    await asker.publish("t.b", "event")
    assert [(await seen.get()).payload for _ in range(11)][-1] == "event"


async def test_no_handler_can_stop_its_service(asker, server, caplog):
    mark = contextvars.ContextVar("mark", default="clean")

    async def handle(event):
        before = mark.get()
        mark.set("dirty")
        if event.payload == "cancel":
            raise asyncio.CancelledError
        if event.payload == "raise":
            raise ValueError("x" * 10_000)
        return {"odd": object(), "large": bytes(2**21)}.get(event.payload, before)

    service = await server.serve("t", handle, concurrency=1)
    for payload, kind in [
        ("odd", "InvalidRequest"),
        ("large", "TooLarge"),
        ("raise", "ValueError"),
    ]:
        with pytest.raises(RemoteError, match=kind):
            await asker.request("t", payload, timeout=LONG)
    with pytest.raises(NoResponders):
        await asker.request("t", "cancel", timeout=LONG)
    await asker.publish("t", "raise")
    assert await asker.request("t", timeout=LONG) == "clean"
    assert service.failed == 4 and "Traceback" in caplog.text


async def test_a_handler_may_close_its_service_or_its_node(asker, server):
    async def stop(_):
        await service.close()
        return "stopping"

    service = await server.serve("stop", stop)
    quitting = await server.serve("quit", lambda _: server.close())
    assert await asker.request("stop", timeout=LONG) == "stopping"
    await service.wait()
    with pytest.raises(NoResponders, match="went away"):
        await asker.request("quit", timeout=LONG)
    await quitting.wait()


async def test_wait_raises_what_ended_the_node(station, join):
    node = await join(await station.create_key("worker", serve=["t"]))
    service = await node.serve("t", print)
    await station.revoke_key("worker")
    with pytest.raises(Unauthorized):
        await service.wait()


@pytest.mark.parametrize(
    ("handler", "options"), [("add", {}), (print, {"concurrency": 0}), (print, {"type": "int"})]
)
async def test_bad_arguments_leave_nothing(station, server, handler, options):
    with pytest.raises(InvalidRequest):
        await server.serve("t", handler, **options)
    assert station.stats().subscriptions == 0


async def test_blocking_handlers_run_side_by_side_and_drain(process):
    together, closing = threading.Barrier(4), threading.Event()

    def handle(event):
        if event.payload == "exit":
            raise SystemExit
        together.wait(LONG)
        closing.wait(LONG)
        return server.id == event.sender

    threads = set(threading.enumerate())
    with sync.connect(process.url) as asker, sync.connect(process.url, name="s") as server:
        with pytest.raises(InvalidRequest, match="plain function"):
            server.serve("t", Gate.ask)
        service = server.serve("t", handle, concurrency=3)
        server.serve(
            "own", lambda event: event.reply(server.request("echo", 1, timeout=LONG), {"a": "b"})
        )
        server.serve("echo", lambda event: event.payload)
        assert asker.request_event("own", timeout=LONG).headers == {"a": "b"}
        with pytest.raises(RemoteError, match="SystemExit"):
            asker.request("t", "exit", timeout=LONG)
        with ThreadPoolExecutor(4) as pool:
            answers = [pool.submit(asker.request, "t", timeout=LONG) for _ in range(3)]
            together.wait(LONG)
            closed = pool.submit(server.close)
            closing.set()
            assert [answer.result() for answer in answers] == [False] * 3
            closed.result()
        service.wait()
    for thread in set(threading.enumerate()) - threads:
        thread.join(LONG)
        assert not thread.is_alive()


async def test_a_blocking_program_that_just_ends_finishes_its_requests(station, asker, child):
    source = """
import sys, threading, time
from broker import sync
asked = threading.Event()
sync.connect(sys.argv[1]).serve("t", lambda _: (asked.set(), time.sleep(0.1), "done")[-1])
print("ready", flush=True)
asked.wait()
"""
    await (await child(source, station.url)).line()
    assert await asker.request("t", timeout=LONG) == "done"
