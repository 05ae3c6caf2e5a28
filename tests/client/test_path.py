"""The way of one message: how long it is, and when it is shared with others."""

import asyncio
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

import broker
import station_protocol

OURS = tuple(str(Path(package.__file__).parent) for package in (broker, station_protocol))


async def calls_of(step):
    """Each entry into a function of ours, at both ends, in a round in which no timer rang."""
    rounds = []

    def count(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(OURS):
            rounds[-1][frame.f_code.co_qualname] += 1

    for _ in range(60):
        await asyncio.sleep(0.001)
        rounds.append(Counter())
        sys.setprofile(count)
        try:
            await step()
            await asyncio.sleep(0)
        finally:
            sys.setprofile(None)
    return sorted(rounds, key=Counter.total)[len(rounds) // 4]


@pytest.mark.parametrize(("transport", "event", "request_"), [("tcp", 40, 90), ("quic", 64, 140)])
async def test_a_lone_event_and_a_request_take_a_short_path(
    station, join, transport, event, request_
):
    one, other = [await join(station, transport=transport) for _ in range(2)]
    events = await other.subscribe("t")

    async def publish():
        await one.publish("t", b"x")
        assert (await anext(events)).payload == b"x"

    async def ask():
        asking = asyncio.ensure_future(one.request("t", b"x"))
        await (await anext(events)).reply(b"y")
        assert await asking == b"y"

    for step, most in ((publish, event), (ask, request_)):
        calls = await calls_of(step)
        assert 20 < calls.total() <= most, dict(calls)


async def test_events_that_follow_each_other_share_a_frame(station, join):
    node = await join(station)
    events, replay = await node.subscribe("t", capacity=1000), node._connection.session.replay
    before = replay.written
    for _ in range(1000):
        await node.publish("t", b"x")
    await node.flush()
    assert events.pending == 1000
    assert replay.written - before < 4000  # A frame for each would take 16,000 bytes.


async def test_a_burst_does_not_keep_the_loop_from_a_program_that_then_blocks(station, join):
    node = await join(station)
    events = await node.subscribe("t", capacity=10_000)
    for _ in range(5000):
        await node.publish("t", b"")
    await node.flush()
    for call in (events.get, lambda: anext(events), lambda: node.publish("t", b"")):
        for _ in range(1000):
            await call()
        turned = []
        asyncio.get_running_loop().call_soon(turned.append, True)
        for _ in range(2):
            time.sleep(0.01)  # noqa: ASYNC251
            while node._connection.turn.flood.is_on:  # The loop stands still, and yet it ends.
                time.sleep(0.005)  # noqa: ASYNC251
            await call()
        assert turned
