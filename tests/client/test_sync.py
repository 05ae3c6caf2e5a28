import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import broker
from broker import Closed, InvalidRequest, Unreachable, sync


@pytest.mark.parametrize(
    "name", ["Node", "Room", "Subscription", "Stream", "Reader", "Consumer", "Queue", "Ticket"]
)
def test_it_offers_the_same_calls_with_the_same_arguments(name):
    for call, original in inspect.getmembers(getattr(broker, name)):
        if not call.startswith("_") and call not in ("capacity", "aclose"):
            twin = getattr(getattr(sync, name), call)
            assert not inspect.iscoroutinefunction(twin)
            if callable(original):
                assert [*inspect.signature(twin).parameters] == [
                    *inspect.signature(original).parameters
                ]


async def test_threads_share_a_node_and_each_keeps_its_order(process):
    with sync.connect(process.url) as node, ThreadPoolExecutor(4) as pool:
        subscription = node.subscribe("t.*")

        def publish(thread):
            for number in range(2500):
                node.publish(f"t.{thread}", number.to_bytes(128))

        publishing = pool.map(publish, range(4))
        events = [subscription.get(20) for _ in range(10_000)]
        list(publishing)
    for thread in range(4):
        numbers = [int.from_bytes(each.payload) for each in events if each.topic == f"t.{thread}"]
        assert numbers == list(range(2500))
    assert subscription.dropped == 0


async def test_an_idle_reader_keeps_the_first_256(process):
    with sync.connect(process.url) as node, node.subscribe("t") as subscription:
        for number in range(1000):
            node.publish("t", number)
        with pytest.raises(InvalidRequest):
            node.publish("t.*", 0)
        node.flush()
        assert (subscription.pending, subscription.dropped) == (256, 744)
    assert [event.payload for event in subscription] == list(range(256))


async def test_requests_rooms_and_closing(process):
    threads = threading.active_count()
    with ThreadPoolExecutor(2) as pool, sync.connect(process.url, name="ada") as node:
        requests = node.subscribe("add")
        serving = pool.submit(lambda: [each.reply(sum(each.payload)) for each in requests])
        assert node.request("add", [1, 2]) == 3
        with pytest.raises(TimeoutError):
            node.subscribe("quiet").get(0.01)
        with pytest.raises(InvalidRequest, match="timeout"):
            requests.get("1")
        room = node.open_room("demo")
        sent = room.say("hello", refs=[node.put(b"content")])
        assert next(room.messages(after_seq=sent.message.seq - 1)) == sent.message
        assert node.get(sent.message.refs[0]) == b"content"
        waiting = pool.submit(room.wait, 60, after_seq=sent.message.seq)
    assert serving.result() == [None]
    for call in (waiting.result, node.flush, lambda: node.publish("t", 1)):
        with pytest.raises(Closed):
            call()
    await process.kill()
    with pytest.raises(Unreachable):
        sync.connect(process.url)
    assert threading.active_count() <= threads


async def test_a_script_that_never_closes_still_delivers(station, join, child):
    subscription = await (await join(station)).subscribe("t")
    await child("import sys, broker; broker.sync.connect(sys.argv[1]).publish('t', 1)", station.url)
    assert (await subscription.get(30)).payload == 1


FORKING = """
import json, os, signal, sys, broker
node = broker.sync.connect(sys.argv[1])
subscription = node.subscribe("t")
if os.fork() == 0:
    signal.alarm(20)
    for call in (lambda: node.publish("t", "lost"), node.flush, lambda: next(subscription)):
        try:
            call()
        except broker.InvalidRequest as error:
            assert "fork" in error.message
        else:
            os._exit(1)
    sys.exit(0)
status = os.wait()[1]
node.publish("t", "parent")
print(json.dumps([status, subscription.get(20).payload]), flush=True)
"""


async def test_a_forked_child_is_told_to_connect_anew_and_can_exit(station, child):
    assert await (await child(FORKING, station.url)).json() == [0, "parent"]


SIGNALLED = """
import json, signal, sys, broker
signal.alarm(50)
node = broker.sync.connect(sys.argv[1])
signal.signal(signal.SIGTERM, lambda *_: (node.publish("t", "last"), node.close()))
start = node._portal.start

def be_signalled_and_start(work):
    node._portal.start = start
    signal.raise_signal(signal.SIGTERM)
    start(work)

node._portal.start = be_signalled_and_start
node.publish("t", "first")
print(json.dumps([node.connected, node.unconfirmed]), flush=True)
"""


async def test_a_signal_handler_may_close_the_node_amid_a_publish(station, join, child):
    subscription = await (await join(station)).subscribe("t")
    assert await (await child(SIGNALLED, station.url)).json() == [False, 0]
    assert [(await subscription.get(30)).payload for _ in range(2)] == ["first", "last"]
