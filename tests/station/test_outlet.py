import msgpack
import pytest

from broker.station.counters import Counters
from broker.station.outlet import Outlet
from broker.station.router import Subscription
from station_protocol.errors import ProtocolError
from station_protocol.frames import Dropped, Events, Result
from station_protocol.framing import FrameReader
from station_protocol.limits import Limits
from station_protocol.runs import Run


class Client:
    """Its window shuts at the first byte that it has not given credit for."""

    def __init__(self, **limits):
        self.reader, self.frames = FrameReader(), []
        self.outlet = Outlet(self.write, Limits(event_window=1, **limits), Counters())
        self.subscription = Subscription(7, self.outlet, "t")
        self.outlet.open(self.subscription, 256)
        self.offer([-1])
        self.frames.clear()

    def write(self, data):
        self.frames += self.reader.feed(data)

    def offer(self, values):
        run = Run("me", "t", len(values), msgpack.packb(list(values)))
        self.outlet.deliver([self.subscription], run)

    def catch_up(self):
        while self.outlet.congested:
            self.outlet.credit(self.reader.offset)

    def values(self):
        runs = (each.payloads for each in self.frames if isinstance(each, Events))
        return [value for run in runs for value in msgpack.unpackb(run)]


def test_behind_a_shut_window_the_oldest_256_wait_and_the_rest_are_counted():
    client = Client()
    for start in range(0, 1000, 100):
        client.offer(range(start, start + 100))
    client.outlet.flush(9)
    assert not client.frames
    client.catch_up()
    assert client.values() == list(range(256))
    assert (client.frames[0], client.frames[-1]) == (Dropped(7, 744), Result(9))


def test_waiting_events_are_bounded_in_bytes_and_the_count_returns_to_zero():
    client = Client(inbox_bytes=35_000)
    for round_ in range(1, 11):
        for _ in range(5):
            client.offer([bytes(10_000)])
        client.catch_up()
        client.offer([0])
        assert client.outlet.inboxes[7].dropped == 2 * round_
        assert client.outlet._queued_bytes == 0


def test_closing_an_inbox_frees_its_events_and_keeps_a_flush():
    client = Client()
    client.offer(range(300))
    client.outlet.flush(9)
    assert client.outlet.close(7).dropped == 44
    client.catch_up()
    assert (client.frames, client.outlet._queued_bytes) == ([Result(9)], 0)


def test_credit_for_what_was_never_sent_is_refused():
    client = Client()
    with pytest.raises(ProtocolError):
        client.outlet.credit(client.reader.offset + 1)
