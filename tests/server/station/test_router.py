import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broker.server.routing import router as routing
from broker.server.routing.subscription import Subscription
from station_protocol.errors import Forbidden
from station_protocol.grants import Grants
from station_protocol.runs import Run, shortest
from station_protocol.topics import covers
from tests.clocks import new_router

TOPICS = st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map(".".join)
PATTERNS = st.builds(
    lambda tokens, last: ".".join([*tokens, last]),
    st.lists(st.sampled_from("ab*"), max_size=2),
    st.sampled_from("ab*>"),
)


class Sink:
    def __init__(self):
        self.runs, self.events = [], []

    def deliver(self, subscriptions, run):
        self.runs.append(run)
        topics = [run.topics] * run.count if isinstance(run.topics, str) else run.topics
        for topic, payload in zip(topics, msgpack.unpackb(run.payloads), strict=True):
            self.events.append((topic, payload, sorted(each.id for each in subscriptions)))


def run_of(*topics):
    return Run("me", shortest(list(topics)), len(topics), msgpack.packb([*range(len(topics))]))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.one_of(PATTERNS, st.integers(0, 5), st.lists(TOPICS, min_size=1)), max_size=25))
def test_each_sink_gets_each_matching_event_once_and_in_order(steps):
    router, sinks, live = new_router(), [Sink(), Sink()], []
    for number, step in enumerate(steps):
        if isinstance(step, str):
            live.append(Subscription(number, sinks[number % 2], step))
            router.add(live[-1])
        elif isinstance(step, int):
            if step < len(live):
                router.remove(live.pop(step))
        else:
            router.publish(run_of(*step))
            for sink in sinks:
                own = [each for each in live if each.sink is sink]
                matches = [[each.id for each in own if covers(each.pattern, t)] for t in step]
                expected = zip(step, range(len(step)), matches, strict=True)
                assert sink.events == [event for event in expected if event[2]]
                sink.events.clear()
    for subscription in live:
        router.remove(subscription)
    assert not router._root.children


def test_a_run_is_passed_on_whole_even_across_topics():
    router, sink, run = new_router(), Sink(), run_of("a.1", "a.2", "a.3")
    router.add(Subscription(1, sink, "a.*"))
    router.add(Subscription(2, sink, ">"))
    router.publish(run)
    assert [id(each) for each in sink.runs] == [id(run)]


def test_a_run_with_a_room_topic_delivers_nothing():
    router, sink = new_router(), Sink()
    router.add(Subscription(1, sink, ">"))
    with pytest.raises(Forbidden):
        router.publish(run_of("a", "agents.room.x"))
    assert not sink.events


def test_reading_and_serving_are_separate_grants():
    router, reader, server = new_router(), Sink(), Sink()
    router.add(Subscription(1, reader, "a", grants=Grants(serve=()), owner="reader"))
    assert router.responders("a")[1] == []
    router.add(Subscription(2, server, "a", grants=Grants(subscribe=()), owner="server"))
    router.publish(run_of("a"))
    assert (len(reader.events), len(server.events)) == (1, 0)
    targets, responders = router.responders("a")
    assert ([sink for sink, _ in targets], responders) == ([reader, server], ["server"])


def test_the_remembered_routes_are_bounded(monkeypatch):
    monkeypatch.setattr(routing, "REMEMBERED_ROUTES", 10)
    router = new_router()
    router.publish(run_of(*map(str, range(100))))
    assert len(router._routes) <= 10
