"""Queues, through the library."""

import asyncio
import random
import threading
import time
from dataclasses import dataclass
from itertools import pairwise

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import broker
from broker import Cancelled, Conflict, Forbidden, InvalidRequest, NotFound, RemoteError, TooLarge
from station_protocol.operations.groups import REASON_CHARS, Settle, Verdict
from station_protocol.operations.queues import GROUP
from tests.processes import until


@dataclass
class Size:
    width: int


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("broker.server.streams.groups.settling.FIRST_PAUSE_MS", 1)


@pytest.fixture
async def queue(node):
    return await node.open_queue("q", max_deliveries=3)


@pytest.fixture
async def simple(lone, join):
    """On SQLite alone."""
    return await (await join(lone)).open_queue("q", max_deliveries=2)


async def echo(job):
    return job.payload


async def results(tickets):
    return await asyncio.gather(*(each.result(30) for each in tickets))


async def tidy(station):
    for _ in range(3):
        await station._backend.queues.tidy()


async def test_a_ticket_shows_progress_and_gives_the_result_to_anyone(station, queue, join, clock):
    ticket = await queue.submit("q.half", Size(8), idempotency_key="k", headers={"a": "b"})
    elsewhere, step = (await join(station)).queue("q").ticket(ticket.id), asyncio.Event()
    updates = elsewhere.updates()
    first = await anext(updates)
    assert (first.state, first.payload, first.deliveries) == ("waiting", {"width": 8}, 0)
    with pytest.raises(TimeoutError):
        await ticket.result(0)

    async def half(job):
        await job.report({"percent": 40})
        await step.wait()
        return (
            Size(job.payload.width // 2) if (job.id, job.headers) == (ticket.id, {"a": "b"}) else 0
        )

    await queue.work(half, type=Size)
    while (status := await anext(updates)).progress is None:
        pass
    assert (status.state, status.progress, status.deliveries) == ("running", {"percent": 40}, 1)
    assert [each.id for each in await queue.jobs("running")] == [ticket.id]
    step.set()
    assert [(each.state, each.result) async for each in updates] == [("done", {"width": 4})]
    await tidy(station)
    assert await elsewhere.result(0, type=Size) == Size(4)
    assert (await queue.submit("q.half", Size(8), idempotency_key="k")).id == ticket.id
    info = await queue.info()
    assert (info.waiting, info.running, info.done, info.bytes, len(info.workers)) == (0, 0, 1, 0, 1)

    await clock.advance(86_401)
    await tidy(station)
    for call in (ticket.result, ticket.status, ticket.cancel):
        with pytest.raises(NotFound, match="keep_results"):
            await call()
    assert (await queue.submit("q.half", Size(8), idempotency_key="k")).id != ticket.id


async def test_a_job_that_keeps_failing_is_a_dead_letter_with_its_traceback(station, queue):
    deliveries, mended = [], threading.Event()

    def divide(job):
        deliveries.append(job.deliveries)
        job.report(job.deliveries)
        return 1 / mended.is_set()

    await queue.work(divide)
    ticket = await queue.submit("q.a", "x", key="k")
    with pytest.raises(RemoteError, match="division by zero") as failed:
        await ticket.result(30)
    assert (failed.value.type, deliveries) == ("ZeroDivisionError", [1, 2, 3])
    await tidy(station)
    (letter,), (status,) = await queue.dead_letters(), await queue.jobs("failed")
    assert (letter.payload, status.payload, status.progress) == ("x", "x", 3)
    assert "1 / mended.is_set()" in status.traceback
    assert letter.reason.endswith(status.traceback)
    mended.set()
    assert await queue.redrive(ticket) == 1
    assert await ticket.result(30) == 1
    assert (await queue.info()).bytes == 0


async def test_what_cannot_succeed_fails_at_once_and_says_why(simple):
    async def handle(job):
        if job.topic == "q.rejected":
            await job.reject("no such user")
        return {"q.large": bytes(2_000_000), "q.odd": object()}.get(job.topic)

    await simple.work(handle, type=int)
    for topic, payload, why in [
        ("q.large", 1, "TooLarge: the job's result cannot be stored"),
        ("q.odd", 1, "result cannot be stored"),
        ("q.rejected", 1, "no such user"),
        ("q.a", "one", "InvalidPayload"),
    ]:
        ticket = await simple.submit(topic, payload)
        with pytest.raises(RemoteError, match=why):
            await ticket.result(30)
        assert (await ticket.status()).deliveries == 1


async def test_a_timeout_ends_a_handler_that_hangs(simple):
    ended = []

    def spin(job):
        try:
            while True:
                time.sleep(0.005)
        finally:
            ended.append(job.cancelled)

    async def hang(job):
        await asyncio.Future()

    for topic, handler in {"q.spin": spin, "q.hang": hang}.items():
        await simple.work(handler, topic, timeout=0.1)
        with pytest.raises(
            RemoteError, match=r"TimeoutError: the handler ran for more than 0\.1 s"
        ):
            await (await simple.submit(topic)).result(30)
    await until(lambda: ended and all(ended))


async def test_cancelling_stops_a_job_wherever_it_is(station, queue):
    log = []

    async def handle(job):
        log.append(job.payload)
        try:
            await asyncio.sleep(600 * (job.payload == "running"))
        except asyncio.CancelledError:
            await asyncio.sleep(0.05)
            log.append("interrupted")
            raise

    def told(job):
        log.append("thread")
        while not job.cancelled:
            time.sleep(0.005)
        log.append("told")

    untaken, running, parked, last = await queue.submit_many(
        "q.a", ["untaken", "running", "parked", "last"], key="k"
    )
    delayed = await queue.submit("q.a", "delayed", delay=600)
    assert await untaken.cancel()
    assert (await queue.info()).waiting == 4
    await queue.work(handle, "q.a")
    await until(lambda: log)
    assert [each.payload for each in await queue.jobs()] == ["parked", "last", "delayed"]
    for ticket in (parked, delayed, running, running):
        assert await ticket.cancel()
    await last.result(30)
    assert not await last.cancel()
    await queue.work(told, "q.b")
    threaded = await queue.submit("q.b")
    await until(lambda: "thread" in log)
    await threaded.cancel()
    await until(lambda: "told" in log)
    assert log == ["running", "interrupted", "last", "thread", "told"]
    for ticket in (untaken, running, parked, delayed, threaded):
        with pytest.raises(Cancelled):
            await ticket.result(30)
    while (info := await queue.info()).running:  # noqa: ASYNC110
        await asyncio.sleep(0.005)
    assert (info.waiting, info.done, info.cancelled, len(await queue.jobs("cancelled"))) == (
        0,
        1,
        5,
        5,
    )


async def test_a_key_keeps_its_order_through_retries_and_holds_up_no_other(station, queue, join):
    chance, done, busy, free = random.Random(1), {}, set(), asyncio.Event()

    async def handle(job):
        if job.key in busy:
            await job.reject("two at once")
        busy.add(job.key)
        await (free.wait() if job.key == "slow" else asyncio.sleep(chance.random() / 500))
        busy.remove(job.key)
        if job.deliveries < 3 and chance.random() < 0.2:
            raise OSError
        done.setdefault(job.key, []).append(job.payload)

    slow = await queue.submit_many("q.a", range(5), key="slow")
    keys = [chance.choice("abcde") for _ in range(60)]
    submits = (queue.submit(f"q.{n % 2}", n, key=key) for n, key in enumerate(keys))
    tickets = await asyncio.gather(*submits)
    for pattern in (None, "q.0", "q.*"):
        await (await join(station)).queue("q").work(handle, pattern, concurrency=2)
    await results(tickets)
    await tidy(station)
    free.set()
    await results(slow)
    assert done.pop("slow") == list(range(5))
    assert done == {key: [n for n in range(60) if keys[n] == key] for key in "abcde"}


async def test_a_rate_holds_across_workers(station, queue, join, clock):
    clock.stop()
    await queue.update(rate=2)
    tickets = await queue.submit_many("q.a", range(10))
    for _ in range(3):
        await (await join(station)).queue("q").work(echo)
    for count in (1, 2, 3):
        await tickets[count - 1].result(30)
        with pytest.raises(TimeoutError):
            await tickets[count].result(0.05)
        await clock.advance(0.5)
    await queue.update(rate=None)
    assert await results(tickets) == list(range(10))


async def test_a_full_queue_refuses_and_a_waiting_job_takes_only_its_own_room(node, clock):
    queue = await node.open_queue("q", max_bytes=3500)
    late = await queue.submit("q.a", bytes(1000), delay=600)
    tickets = await queue.submit_many("q.a", [bytes(1000)] * 2)
    with pytest.raises(TooLarge, match="full"):
        await queue.submit("q.a", bytes(1000))
    await node.publish("q.a", bytes(1000))
    with pytest.raises(broker.Unconfirmed, match="full"):
        await node.flush()
    await queue.work(echo)
    await results(tickets)
    for _ in range(5):
        await (await queue.submit("q.a", bytes(1000))).result(30)
    stream = node.stream("q")
    for call in (
        stream.purge(),
        stream.update(max_age=1),
        stream.remove("q.a"),
        stream.delete_group("workers"),
    ):
        with pytest.raises(Conflict, match="is a queue"):
            await call
    await clock.advance(601)
    assert await late.result(30) == bytes(1000)


async def test_opening_changes_nothing_and_deleting_ends_every_wait(lone, join):
    node = await join(lone)
    queue = await node.open_queue("q", rate=5, keep_results=60)
    await node.open_queue("q", rate=5)
    with pytest.raises(Conflict, match=r"keep_results=60\.0, not 1.*update"):
        await node.open_queue("q", keep_results=1)
    await node.open_stream("plain")
    with pytest.raises(Conflict, match="no queue"):
        await node.open_queue("plain")
    for call in (node.queue("plain").submit("plain.a"), node.queue("plain").work(echo)):
        with pytest.raises(NotFound, match="no queue"):
            await call
    assert [(each.name, each.rate) for each in await node.queues()] == [("q", 5)]
    old, worker = await queue.submit("q.a"), await queue.work(echo, "q.b")
    waiting = asyncio.ensure_future(old.result(30))
    await old.status()
    await queue.delete()
    for wait in (waiting, worker.wait()):
        with pytest.raises(NotFound):
            await wait
    await (await node.open_queue("q")).work(echo)
    await (await queue.submit("q.a", "new")).result(30)
    with pytest.raises(NotFound):
        await old.result(30)


async def test_closing_finishes_what_has_begun_or_hands_it_back(simple):
    begun, release = [], asyncio.Event()

    async def handle(job):
        begun.append(job.deliveries)
        await release.wait()

    first, second = await simple.submit_many("q.a", range(2))
    worker = await simple.work(handle, concurrency=1)
    await until(lambda: begun)
    await worker.close(0)
    worker = await simple.work(handle, concurrency=1)
    await until(lambda: begun == [1, 1])
    asyncio.get_running_loop().call_later(0.05, release.set)
    await worker.close()
    assert [(await each.status()).state for each in (first, second)] == ["done", "waiting"]


@pytest.mark.long
async def test_very_many_can_wait_for_results_at_once(simple, monkeypatch):
    monkeypatch.setattr("broker.client.queues.ticket._CALLS", 4)
    waits = []
    for ticket in await simple.submit_many("q.a", range(3000)):
        waits.append(asyncio.ensure_future(ticket.result()))
        if len(waits) % 100 == 0:
            await asyncio.sleep(0)
    await simple.work(echo)
    assert await asyncio.gather(*waits) == list(range(3000))
    listed = await simple.jobs("done", 450)
    assert len({each.id for each in listed}) == 450
    assert all(a.finished_at >= b.finished_at for a, b in pairwise(listed))


async def test_rights_follow_the_topics(lone, join):
    async def key(name, **grants):
        return (await join(await lone.create_key(name, **grants))).queue("q")

    whole = await (await join(lone)).open_queue("q")
    sender, worker = await key("sender", publish=["q.a"]), await key("worker", serve=["q.a"])
    stranger = await key("stranger", publish=["other.>"])
    mine, theirs = await sender.submit("q.a", 1), await whole.submit("q.b", 2)
    assert (await mine.status()).payload is None
    for call in (
        *(sender.submit("q.b"), sender.work(echo, "q.a"), sender.jobs(), sender.redrive()),
        *(sender.update(rate=1), sender.delete(), sender.schedule("s", "q.b", every=1)),
        *(worker.work(echo), worker.ticket(mine.id).cancel(), stranger.info()),
        stranger.ticket(mine.id).result(),
    ):
        with pytest.raises(Forbidden):
            await call
    await worker.work(echo, "q.a")
    assert await mine.result(30) == 1
    await whole.work(echo)
    await theirs.result(30)
    for call in (sender.ticket(theirs.id).status, sender.ticket(theirs.id).result):
        with pytest.raises(NotFound):
            await call()


async def test_a_trace_passes_from_submitter_to_worker(simple):
    await simple.work(lambda job: f"{trace.get_current_span().get_span_context().trace_id:x}")
    with TracerProvider().get_tracer("test").start_as_current_span("submit") as span:
        traced = await simple.submit("q.a")
    assert await results([traced, await simple.submit("q.a")]) == [
        f"{span.context.trace_id:x}",
        "0",
    ]


async def test_the_blocking_client_has_it_all(lone):
    def use():
        with broker.sync.connect(lone.url) as node:
            queue = node.open_queue("q")
            with pytest.raises(InvalidRequest, match="plain function"):
                queue.work(echo)
            tickets = [queue.submit("q.a", 1), *queue.submit_many("q.a", iter([2, 3]))]
            with queue.work(lambda job: job.payload * 2, concurrency=2):
                assert [*queue.ticket(tickets[0].id).updates()][-1].state == "done"
                return [each.result(30) for each in tickets]

    assert await asyncio.to_thread(use) == [2, 4, 6]


async def test_the_error_that_a_job_leaves_is_bounded(node, queue):
    def fail(job):
        raise ValueError("x" * 100_000)

    await queue.work(fail)
    ticket = await queue.submit("q.a", "x")
    with pytest.raises(RemoteError):
        await ticket.result(30)
    (letter,) = await queue.dead_letters()
    assert 1000 < len(letter.reason) <= REASON_CHARS
    verdict = Verdict("0" * 32, "reject", [1], reason="x" * (REASON_CHARS + 1))
    with pytest.raises(TooLarge, match="reason"):
        await node._connection.call(Settle("q", GROUP, [verdict]))
