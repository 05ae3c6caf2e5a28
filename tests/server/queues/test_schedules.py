import asyncio
from datetime import datetime

import pytest

from broker import InvalidRequest, Station
from tests.server.streams.conftest import Clock
from tests.servers import Nats


async def go_to(station, clock, time):
    await clock.advance(
        datetime.fromisoformat(time).timestamp() - station._backend.streams._clock()
    )
    await station._backend.queues.tick()


@pytest.mark.parametrize("day", ["2031-03-30", "2031-10-26"])
async def test_a_change_of_summer_time_makes_one_job(day, lone, join):
    clock, queue = Clock(lone), await (await join(lone)).open_queue("q")
    await go_to(lone, clock, f"{day}T00:00+01:00")
    await queue.schedule("nightly", "q.a", cron="30 2 * * *", timezone="Europe/Berlin")
    for minutes in range(0, 240, 20):
        await go_to(lone, clock, f"{day}T{minutes // 60:02}:{minutes % 60:02}Z")
    assert (await queue.info()).waiting == 1


async def test_missed_ticks_make_one_job_and_a_full_queue_puts_it_off(station, node, clock):
    async def waiting_after(seconds):
        await clock.advance(seconds)
        await station._backend.queues.tick()
        return (await queue.info()).waiting

    queue = await node.open_queue("q")
    clock.stop()
    first = await queue.schedule("s", "q.a", "old", every=60)
    assert await waiting_after(59) == 0
    assert (await queue.schedule("s", "q.a", "new", every=60, key="k")).next_at == first.next_at
    assert [await waiting_after(each) for each in (2, 6000, 1)] == [1, 2, 2]
    (info,) = await queue.schedules()
    status = await queue.ticket(info.last_job).status()
    assert (status.payload, status.key, (info.next_at - first.next_at) % 60_000) == ("new", "k", 0)
    await queue.update(max_bytes=1)
    assert await waiting_after(60) == 2
    assert "full" in (await queue.schedules())[0].error
    await queue.update(max_bytes=None)
    assert await waiting_after(0) == 3
    assert [await queue.unschedule("s") for _ in range(2)] == [True, False]
    assert await waiting_after(600) == 3


async def test_a_schedule_stops_with_its_key(lone, join):
    clock, queue = Clock(lone), await (await join(lone)).open_queue("q")
    limited = await join(await lone.create_key("cron", publish=["q.>"]))
    await limited.queue("q").schedule("s", "q.a", every=60)
    await lone.revoke_key("cron")
    await clock.advance(61)
    await lone._backend.queues.tick()
    assert "revoked" in (await queue.schedules())[0].error
    assert (await queue.info()).waiting == 0


async def test_a_bad_schedule_is_refused_with_the_cause(lone, join):
    queue = await (await join(lone)).open_queue("q")
    for cause, options in [
        ("Bad minute", {"cron": "61 * * * *"}),
        ("cron line", {"cron": "0 0 30 2 *"}),
        ("no time zone", {"cron": "0 3 * * *", "timezone": "Mars/Olympus"}),
        ("no time zone", {"cron": "0 3 * * *", "timezone": "../passwd"}),
        ("either", {}),
        ("either", {"cron": "0 3 * * *", "every": 1}),
        ("every", {"every": -1}),
        ("not a topic", {"every": 1, "topic": "other.a"}),
    ]:
        with pytest.raises(InvalidRequest, match=cause):
            await queue.schedule(**{"name": "s", "topic": "q.a"} | options)


async def test_stations_of_a_mesh_make_each_tick_once(tmp_path, postgres, exits, join):
    options = {"store": postgres.new_database(), "backplane": exits.enter_context(Nats()).url}
    stations = [
        await exits.enter_async_context(Station(tmp_path / n, port=0, **options)) for n in "ab"
    ]
    here, there = (
        await (await join(stations[0])).open_queue("q"),
        (await join(stations[1])).queue("q"),
    )
    clocks = [Clock(each) for each in stations]
    await here.schedule("s", "q.a", "tick", every=600)
    for _ in range(3):
        await asyncio.gather(*(clock.advance(601) for clock in clocks))
        await asyncio.gather(*(each._backend.queues.tick() for each in stations))
    assert (await here.info()).waiting == 3
    waiting = asyncio.ensure_future(here.ticket((await here.schedules())[0].last_job).result(30))
    await there.work(lambda job: job.payload)
    assert await waiting == "tick"
