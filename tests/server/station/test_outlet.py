"""A client's way out, with no socket and on a manual clock."""

import msgpack
import pytest

from broker.server.routing.dispatcher import Dispatcher
from broker.server.routing.groups import PATIENCE_SECONDS
from broker.server.routing.outlet import Outlet
from broker.server.routing.subscription import Subscription
from broker.server.sessions.window import Window
from station_protocol.errors import ProtocolError
from station_protocol.frames import Dropped, Events, Result, Stalled
from station_protocol.framing import FrameReader
from station_protocol.limits import KIB, LARGEST_FRAME, MIB, Limits
from station_protocol.runs import Run
from tests.clocks import ManualClock


class Station:
    def __init__(self, **limits):
        self.time = ManualClock()
        self.dispatcher = Dispatcher(Limits(**limits), self.time.clock)

    def publish(self, values, topic="t", wait=False):
        run = Run("me", topic, len(values), msgpack.packb(list(values)), wait=wait)
        self.dispatcher.publish(run)
        return run.hold


class Client:
    """It is its own link, and has one subscription."""

    def __init__(self, station, topic="t", group=None, capacity=256, oldest=False):
        self.reader, self.frames, self.read = FrameReader(LARGEST_FRAME), [], 0
        dispatcher = station.dispatcher
        self.window = Window(dispatcher.limits, dispatcher.budget)
        self.window.attach(self)
        self.outlet = Outlet(self.window, dispatcher, reports=True)
        self.outlet.on_wants_newest, self.backlog = self.window.want_newest, int
        self.subscription = Subscription(7, self.outlet, topic, group, discards_oldest=oldest)
        self.outlet.open(self.subscription, capacity)
        self.inbox = self.outlet.inboxes[7]
        dispatcher.subscribe(self.subscription, list)

    def write(self, _stream, data):
        self.frames += self.reader.feed(data)

    def send_frame(self, stream, pieces):
        self.write(stream, b"".join(pieces))

    send_later = send_frame

    def catch_up(self):
        while self.window.congested:
            self.window.credit(self.reader.offset)

    def take(self, count=None):
        arrived = len(self.values())
        self.read = arrived if count is None else self.read + count
        self.outlet.note(7, arrived, arrived - self.read, 0)

    def values(self):
        runs = (each.payloads for each in self.frames if isinstance(each, Events))
        return [value for run in runs for value in msgpack.unpackb(run)]


def behind_a_shut_window(**limits):
    station = Station(event_window=1, **limits)
    client = Client(station)
    station.publish([-1])
    client.frames.clear()
    return station, client


def test_behind_a_shut_window_the_oldest_256_wait_and_the_rest_are_counted():
    station, client = behind_a_shut_window()
    for start in range(0, 1000, 100):
        station.publish(range(start, start + 100))
    client.outlet.answer(Result(9))
    assert not client.frames
    client.catch_up()
    assert client.values() == list(range(256))
    assert (client.frames[0], client.frames[-1]) == (Dropped(7, 744), Result(9))


def test_waiting_events_are_bounded_in_bytes_and_the_count_returns_to_zero():
    station, client = behind_a_shut_window(inbox_bytes=35_000)
    for round_ in range(1, 11):
        for _ in range(5):
            station.publish([bytes(10_000)])
        client.catch_up()
        station.publish([0])
        assert client.inbox.dropped == 2 * round_
        assert station.dispatcher.budget.in_queues == 0


def test_behind_a_shut_window_an_inbox_that_discards_the_oldest_keeps_the_newest():
    station = Station(event_window=1)
    client = Client(station, capacity=3, oldest=True)
    station.publish([-1])
    for start in range(0, 100, 2):
        assert station.publish([start, start + 1], wait=True).count == 0
    client.catch_up()
    assert (client.values(), client.inbox.dropped) == ([-1, 97, 98, 99], 97)
    assert station.dispatcher.budget.in_queues == 0


@pytest.mark.parametrize("limits", [{"inbox_bytes": 2 * MIB}, {"memory_bytes": 4 * MIB}])
def test_short_of_bytes_it_still_discards_the_oldest(limits):
    station = Station(event_window=1, **limits)
    client = Client(station, oldest=True)
    for number in range(100):
        station.publish([[number, bytes(256 * KIB)]])
    client.catch_up()
    numbers = [number for number, _ in client.values()]
    assert 2 < len(numbers) < 20
    assert numbers[1:] == list(range(client.inbox.dropped + 1, 100))


@pytest.mark.parametrize(("oldest", "sent"), [(True, [0, 1, 2, 19]), (False, list(range(20)))])
def test_on_a_slow_link_events_wait_where_newer_ones_can_replace_them(oldest, sent):
    station = Station()
    client = Client(station, capacity=1, oldest=oldest)
    client.backlog = lambda: client.window.uncredited
    for number in range(20):
        station.publish([[number, bytes(100 * KIB)]])
    client.catch_up()
    assert [number for number, _ in client.values()] == sent


def test_a_group_that_discards_the_oldest_is_never_kept_waiting():
    station = Station()
    members = [Client(station, group="g", capacity=1, oldest=True) for _ in range(2)]
    for number in range(10):
        station.publish([number])
    assert sorted(value for each in members for value in each.values()) == list(range(10))


def test_credit_for_what_was_never_sent_is_refused():
    _, client = behind_a_shut_window()
    with pytest.raises(ProtocolError):
        client.window.credit(client.reader.offset + 1)


def test_a_new_link_gets_what_the_last_one_did_not_deliver():
    station = Station()
    client = Client(station)
    station.publish([1])
    arrived = client.reader.offset
    station.publish([2])
    client.window.attach(None)
    station.publish([3])
    client.frames.clear()
    client.window.attach(client, resumed=True)
    station.publish([4])
    assert not client.frames
    client.window.credit(arrived)
    assert client.values() == [2, 3, 4]
    client.window.attach(client, resumed=True)
    with pytest.raises(ProtocolError, match="only where a frame"):
        client.window.credit(arrived + 1)


def test_past_the_budget_the_fullest_lose_first_and_each_loss_is_counted():
    station = Station(memory_bytes=16 * MIB)
    modest, *greedy = (Client(station, f"t{number}") for number in range(5))
    for turn in range(100):
        for number in range(0 if turn % 20 == 0 else 1, 5):
            station.publish([bytes(256 * KIB)], f"t{number}")
            assert station.dispatcher.budget.used <= 16 * MIB
    for client in (modest, *greedy):
        client.catch_up()
    assert (len(modest.values()), modest.inbox.dropped) == (5, 0)
    assert all(len(each.values()) + each.inbox.dropped == 100 for each in greedy)
    assert all(Dropped(7, each.inbox.dropped) in each.frames for each in greedy)
    for client in (modest, *greedy):
        client.window.close()
    assert station.dispatcher.budget.used == 0


def test_of_a_run_that_no_frame_holds_only_the_event_that_is_too_large_is_lost():
    station = Station()
    client = Client(station)
    station.publish([1, bytes(3 * MIB), 2])
    assert (client.values(), client.inbox.dropped) == ([1, 2], 1)


def test_a_waiting_publisher_is_held_until_its_events_fit():
    station = Station()
    client = Client(station)
    fitting, beyond = (station.publish(range(200), wait=True) for _ in range(2))
    assert (fitting.count, beyond.count) == (0, 1)
    for _ in range(143):  # Slow, but never idle for 5 s.
        station.time.advance(4)
        client.take(1)
    assert beyond.count == 1
    client.take(1)
    assert beyond.count == 0


def test_a_reader_that_takes_nothing_for_5_s_is_not_waited_for_until_it_reads():
    station = Station()
    client = Client(station)
    hold = station.publish(range(300), wait=True)
    station.time.advance(4.9)
    assert hold.count == 1
    station.time.advance(0.2)
    assert (hold.count, client.frames[-1]) == (0, Stalled(7))
    assert (station.publish([1], wait=True).count, client.frames[-1].wait) == (0, False)
    client.take(1)
    assert (station.publish([1], wait=True).count, client.frames[-1].wait) == (1, True)


def test_large_events_hold_a_publisher_before_they_fill_the_slots():
    station = Station()
    Client(station)
    holds = [station.publish([bytes(MIB)], wait=True).count for _ in range(10)]
    assert holds == [0] * 7 + [1] * 3


def test_a_burst_to_a_group_goes_to_whoever_makes_room():
    station = Station()
    busy, prompt, away = (Client(station, group="g") for _ in range(3))
    away.outlet.set_linked(False)
    hold = station.publish(range(2000))
    while hold.count:
        prompt.take()
    assert (len(busy.values()), away.values()) == (256, [])
    assert sorted(busy.values() + prompt.values()) == list(range(2000))
    assert prompt.values() == sorted(prompt.values())


def test_when_no_member_makes_room_the_events_are_given_out_all_the_same():
    station = Station()
    members = [Client(station, group="g") for _ in range(2)]
    hasty, patient = station.publish(range(1000)), station.publish(range(10), wait=True)
    station.time.advance(2 * PATIENCE_SECONDS)
    assert ([len(each.values()) for each in members], hasty.count) == ([500, 500], 0)
    assert patient.count == 1
    station.time.advance(5)
    assert ([len(each.values()) for each in members], patient.count) == ([505, 505], 0)
    assert station.dispatcher.budget.in_queues == 0


def test_what_waits_for_a_group_is_not_lost_when_its_members_leave():
    station = Station()
    members = [Client(station, group="g") for _ in range(3)]
    station.publish(range(1000))
    for member in members:
        station.dispatcher.unsubscribe(member.subscription)
    assert sorted(value for each in members for value in each.values()) == list(range(1000))
