"""One connection takes its turn, at the loop and at the store, and holds a bounded amount."""

import asyncio
from dataclasses import replace
from itertools import count

import pytest

from broker import Station
from broker.server.routing import router
from broker.server.routing.subscription import Subscription
from broker.server.sessions import calls, intake
from broker.server.sessions.calls import QUERY, SEND, SHARE, WAIT, Calls
from broker.transport import pending_logins
from broker.transport.clock import Clock
from chaos.abuser import leave_gap
from station_protocol import frames
from station_protocol.limits import MIB
from station_protocol.runs import Run, join_payloads, unpack_payloads
from tests.clocks import new_router
from tests.processes import until
from tests.raw import RawClient


@pytest.fixture
async def clock():
    """One by which each step takes a third of a turn."""
    ticks = count()
    return replace(Clock.real(), now=lambda: next(ticks) * intake.TURN_SECONDS / 3)


async def test_a_flood_is_worked_off_in_order_and_others_go_between(clock):
    done = []
    flood, other = intake.Intake(clock, print), intake.Intake(clock, print)
    flood.take(map(done.append, range(50)), 50)
    flood.take(map(done.append, range(50, 100)), 50)
    other.take(map(done.append, ["other"]), 1)
    await until(lambda: len(done) == 101)
    assert done.index("other") < 5
    assert [each for each in done if each != "other"] == list(range(100))


async def test_the_link_is_paused_only_while_too_much_waits(clock):
    done, pauses = [], []
    way_in = intake.Intake(clock, pauses.append)
    for _ in range(5):
        way_in.take(map(done.append, range(10)), MIB)
    assert pauses[-1]
    await until(lambda: len(done) == 50 and not pauses[-1])


class Store:
    def __init__(self):
        self.jobs, self.answers = [], []
        self.calls = Calls(self._begin, self.answers.append, 10_000)

    def call(self, number, load):
        self.calls.start(number, None, load)

    def _begin(self, _op):
        self.jobs.append(asyncio.get_running_loop().create_future())
        return self.jobs[-1]


async def test_calls_past_a_share_of_the_store_begin_in_order():
    store, at_once = Store(), SHARE // QUERY.parts
    for number in range(100):
        store.call(number, SEND if number == at_once + 1 else QUERY)
    assert len(store.jobs) == at_once
    for number in range(100):
        await until(lambda: len(store.jobs) > number)  # noqa: B023
        store.jobs[number].set_result(number)
    await until(lambda: len(store.answers) == 100)
    assert [(each.id, each.value) for each in store.answers] == [
        (number, number) for number in range(100)
    ]


async def test_cancelling_does_not_buy_a_larger_share():
    store = Store()
    for number in range(5 * SHARE):
        store.call(number, SEND)
        store.calls.cancel(number)
        await asyncio.sleep(0)
    assert len(store.jobs) == SHARE
    for job in store.jobs:
        job.set_result(None)
    await until(lambda: not store.calls.running)
    assert (len(store.jobs), store.answers) == (SHARE, [])


async def test_waits_give_their_share_back_and_end_when_cancelled(monkeypatch):
    monkeypatch.setattr(calls, "_WAIT_BEGINS_SECONDS", 0.001)
    store = Store()
    for number in range(200):
        store.call(number, WAIT)
    await until(lambda: len(store.jobs) == 200)
    store.calls.cancel(7)
    assert [number for number, job in enumerate(store.jobs) if job.cancelled()] == [7]


def crowded(patterns, groups=None):
    table = new_router()
    for number, pattern in enumerate(patterns):
        table.add(Subscription(number, table, pattern, groups and f"{groups}{number // 2}"))
    return table


def run_on(topics, events=100):
    return Run("ada", topics, events, join_payloads(list(range(events))))


@pytest.mark.parametrize(
    ("groups", "topics"), [(None, ["a", "b"] * 50), (None, list(map(str, range(100)))), ("g", "a")]
)
def test_a_run_that_costs_much_is_cut_into_pieces(groups, topics):
    table, run = crowded(["a", *[">"] * (4000 if groups else 2000)], groups), run_on(topics)
    assert not table.is_light(run)
    pieces = list(table.pieces(run))
    assert max(piece.count for piece in pieces) <= router.PIECE_EFFORT // 2000
    assert [n for piece in pieces for n in unpack_payloads(piece.payloads)] == list(range(100))


@pytest.mark.parametrize("topics", ["a", ["a", "b"] * 50])
def test_a_run_for_one_large_audience_stays_whole(topics):
    table, run = crowded([">"] * 1000), run_on(topics)
    assert list(table.pieces(run)) == [run]
    assert table.is_light(run)


def test_remembered_routes_are_bounded_by_their_width(monkeypatch):
    monkeypatch.setattr(router, "REMEMBERED_TARGETS", 1000)
    topics = list(map(str, range(100)))
    table = crowded([*topics, *[">"] * 99])
    list(table.pieces(run_on(topics)))
    assert len(table._routes) <= 10


async def test_credit_for_a_download_that_was_never_sent_is_refused(station, join):
    artifact = await (await join(station)).put(bytes(2 * MIB))
    async with RawClient(station.url) as client:
        await client.log_in()
        client.send(frames.Download(artifact), 4)
        client.send(frames.Credit(2**40), 4)
        assert "never sent" in (await client.next(frames.Goodbye)).message


@pytest.mark.parametrize("transport", ["quic", "tcp", "local"])
async def test_strangers_who_hold_every_place_keep_nobody_out(
    station, join, exits, monkeypatch, transport
):
    monkeypatch.setattr(pending_logins, "MOST_PENDING_LOGINS", 3)
    strangers = [
        await exits.enter_async_context(RawClient(station.url, None, transport)) for _ in range(3)
    ]
    await join(station, transport=transport)
    await until(lambda: strangers[0].link.closed)
    assert not strangers[2].link.closed


async def test_a_stranger_cannot_make_aioquic_hold_a_large_gap(tmp_path):
    async with (
        Station(tmp_path / "data", port=0, engine="aioquic") as station,
        RawClient(station.url, "aioquic") as stranger,
    ):
        ended = []
        stranger.on_lost = ended.append
        leave_gap(stranger.link)
        await until(lambda: ended)
    assert "Over connection data limit" in ended[0]


@pytest.mark.parametrize("transport", ["quic", "tcp", "local"])
async def test_only_so_much_is_taken_from_a_stranger(station, transport):
    async with RawClient(station.url, None, transport) as stranger:
        stranger.send(frames.Hello([2]))
        await stranger.next(frames.Challenge)
        (link,) = station._state().server.sessions.pending_logins._links
        taken = []
        link.receiver.on_data = lambda _stream, data, _end: taken.append(len(data))
        stranger.send(bytes(1000))
        await until(lambda: taken)
        stranger.send(bytes(MIB))
        await until(lambda: link.allowance < 0)
    assert sum(taken) < pending_logins.BYTES_BEFORE_LOGIN


async def test_a_flood_of_empty_records_pauses_its_link(station):
    async with RawClient(station.url, None, "local") as client:
        await client.log_in()
        ((far, _),) = station._running.server.sessions._links.items()
        pauses, pause = [], far.pause
        far.pause = lambda paused: (pauses.append(paused), pause(paused))
        while True not in pauses and len(pauses) < 50:
            client.link.socket.write((frames.PUBLISH_STREAM.to_bytes(4) + bytes(4)) * 50_000)
            pauses.append(None)
            await asyncio.sleep(0.01)
    assert True in pauses
